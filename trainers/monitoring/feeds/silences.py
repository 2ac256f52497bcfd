"""Telling when a type of event stops coming, by event time."""

from collections.abc import Collection

import numpy as np

from features.settings import FeatureSettings
from stream.duration import DAY, NEVER
from stream.state import State, Stateful
from trainers.monitoring.alerts import Alerts, when
from trainers.monitoring.feeds.rhythm import Rhythm
from trainers.monitoring.feeds.ticks import TICK, how_long, kept
from trainers.outages.pauses import Pauses
from trainers.outages.ranges import OPEN

KIND, IMPRESSIONS = "topic_silent", "impression"

# A hole has at least this many impressions on each side. Fewer have wrong dates.
_GOES_ON = 10
# The labels that straggle in after a log's last impression are fewer than this share of the usual.
_STRAGGLERS = 0.1
# Until a night has been seen, labels are witnesses only if no more than this share comes alone.
_ALONE = 0.05


class Silences(Stateful):
    """A label's silence is witnessed by impressions, and theirs by labels that find none.

    A log may simply have ended, so a silence of everything is told only once it is over, and dated
    back. On Kafka, which has no end, it is told at once.
    """

    saved = ("_rhythms", "_usual", "_hole", "_told", "_shown")

    def __init__(
        self, least: int, features: FeatureSettings, pauses: Pauses, alerts: Alerts
    ) -> None:
        self._least, self._features, self._pauses, self._alerts = least, features, pauses, alerts
        self._layout = features.layout
        self._types = [IMPRESSIONS, *self._layout.tasks]
        self._roots = [k for k, parent in enumerate(self._layout.parents) if parent < 0]
        self._rhythms = [Rhythm() for _ in self._types]
        self._usual = [0.0, 0.0, 0.0]  # events of tasks with no parent, their organic ones, time
        self._hole = [NEVER, 0, 0, 0, 0]  # its start, limit, end, `longest`, and impressions since
        self._told = [False] * len(self._types)
        self._shown = 0  # impressions
        self._found: list[list[int]] = []  # each one's type, when it was told, and its end
        # The types whose topic has an alert of its own.
        self.explained: Collection[str] = ()

    def take(self, end: int, events: list[int], organic: list[int]) -> None:
        """The tick up to `end` had these many events of each type."""
        self._take_impressions(end, events, organic)
        for task in range(len(self._types) - 1):
            rhythm = self._rhythms[1 + task]
            if events[1 + task]:
                self._hear(1 + task, end, excused=self._is_excused(task, end))
            elif rhythm.last > NEVER and not self._told[1 + task]:
                rhythm.witnesses += events[0]
                self._judge_labels(task, end)

    def pass_time(self, end: int) -> None:
        """The clock of a stream that has no end has come to the end of a tick."""
        rhythm = self._rhythms[0]
        if self._shown >= _GOES_ON and (due := rhythm.last + self._limit()) <= end:
            self._tell(0, due, due, "")

    def whole_since(self, now: int) -> np.ndarray:
        """`[T]`: as far as was known `now`, the end of the last silence that touched the task."""
        since, tasks = np.full(len(self._types) - 1, NEVER), range(len(self._types) - 1)
        for index, told, end in self._found:
            if told + self._features.lateness <= now:
                touched = [index - 1 in (-1, k, *self._layout.ancestors(k)) for k in tasks]
                until = end if end + self._features.lateness <= now else now
                np.maximum(since, until, out=since, where=np.array(touched))
        return since

    def state_dict(self) -> State:
        return super().state_dict() | {"found": self._found}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._found = state["found"]

    def _limit(self) -> int:
        return -(-self._rhythms[0].limit(self._least) // TICK) * TICK

    def _take_impressions(self, end: int, events: list[int], organic: list[int]) -> None:
        rhythm, usual = self._rhythms[0], self._usual
        alone, length = sum(organic[1 + k] for k in self._roots), end - rhythm.last
        if events[0]:
            is_hole = rhythm.last > NEVER and length > self._limit()
            if is_hole and not self._told[0] and self._shown >= _GOES_ON:
                self._hole = [rhythm.last, self._limit(), end, rhythm.longest, 0]
            if is_hole or self._told[0]:
                for each in self._rhythms[1:]:
                    each.excuse(end)
            elif rhythm.last > NEVER:
                share, labels = kept(length // TICK), sum(events[1 + k] for k in self._roots)
                usual[:] = (
                    a * share + b for a, b in zip(usual, (labels, alone, length), strict=True)
                )
            self._shown += events[0]
            self._tell_hole(end, events[0])
            self._hear(0, end, alarming=is_hole)
        elif rhythm.last > NEVER:
            rhythm.witnesses += alone
            usual_labels, usually_alone, time = usual
            can_tell = rhythm.watched >= DAY or usually_alone < _ALONE * usual_labels
            go_on = rhythm.witnesses * time >= _STRAGGLERS * usual_labels * length
            if can_tell and go_on and length >= self._least and rhythm.is_witnessed():
                due = min(end, rhythm.last + self._limit())
                self._tell(0, end, due, f", while {rhythm.witnesses:,} labels came" * (due == end))

    def _tell_hole(self, now: int, impressions: int) -> None:
        start, limit, end, longest, since = self._hole
        self._hole[-1] += impressions
        if start > NEVER and since + impressions >= _GOES_ON:
            self._open(IMPRESSIONS, start, start + limit, longest, "")
            self._resolve(IMPRESSIONS, start, end)
            self._hole[0] = NEVER
            self._found.append([0, now, end])

    def _judge_labels(self, task: int, end: int) -> None:
        rhythm = self._rhythms[1 + task]
        # An outage is found a wait late, and must come first.
        if rhythm.is_witnessed() and end - rhythm.last >= (
            rhythm.limit(self._least) + self._features.wait
        ):
            if self._is_excused(task, end):
                rhythm.excuse(end)
            else:
                self._tell(1 + task, end, end, f", while {rhythm.witnesses:,} impressions came")

    def _is_excused(self, task: int, end: int) -> bool:
        """Whether the silence overlaps an outage, an exclusion, or an ancestor's silence."""
        last = self._rhythms[1 + task].last
        if end - last <= TICK:
            return False
        paused = self._pauses.whole_since(end + self._features.lateness)[task] > last
        return paused or any(self._told[1 + each] for each in self._layout.ancestors(task))

    def _hear(self, index: int, end: int, alarming: bool = False, excused: bool = False) -> None:
        rhythm = self._rhythms[index]
        if self._told[index]:
            self._resolve(self._types[index], rhythm.last, end)
            next(each for each in reversed(self._found) if each[0] == index)[2] = end
        elif excused:
            rhythm.excuse(end)
        rhythm.hear(end, healthy=not (alarming or self._told[index]))
        self._told[index] = False

    def _tell(self, index: int, now: int, due: int, evidence: str) -> None:
        if not self._told[index]:
            self._told[index], rhythm = True, self._rhythms[index]
            self._found.append([index, now, OPEN])
            self._open(self._types[index], rhythm.last, due, rhythm.longest, evidence)

    def _open(self, name: str, start: int, due: int, longest: int, evidence: str) -> None:
        if name not in self.explained:
            told = (
                f"No {name} event has come for {how_long(due - start)}, since {when(start)}"
                f"{evidence}. Its longest healthy silence is about {how_long(longest)}."
            )
            self._alerts.open(due + self._features.lateness, KIND, told, name, since=start)

    def _resolve(self, name: str, start: int, end: int) -> None:
        told = f"The {name} events came back by {when(end)}, after {how_long(end - start)}."
        self._alerts.resolve(end + self._features.lateness, KIND, told, name)
