"""A live run against its input topics, by the wall clock: its lag, and the topics' silences."""

from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

from stream.duration import MINUTE, NEVER, SECOND
from stream.kafka.cluster import Partition
from stream.state import State, Stateful
from trainers.monitoring.alerts import Alerts, when
from trainers.monitoring.feeds.rhythm import Rhythm
from trainers.monitoring.feeds.settings import FeedSettings
from trainers.monitoring.feeds.silences import IMPRESSIONS, KIND
from trainers.monitoring.feeds.ticks import how_long

Offsets = Mapping[Partition, int]

_LAG = "lag"
# After this long between two looks, the trainer or the broker was down.
_LONGEST_WITNESSED = 2 * MINUTE
_MOST_SIGHTS = 1000
# A run is catching up if its clock goes this much faster than the wall, as through an old log.
_GAINING = 1.2


class _Standing(NamedTuple):
    wall: int
    records: int
    clock: int


class Lag:
    """How long the oldest record that has not reached the trainer has been in sight."""

    def __init__(self, threshold: int) -> None:
        self._threshold = threshold
        self._sights: deque[tuple[int, Offsets]] = deque()  # ends that are yet to be read up to
        self._past: deque[_Standing] = deque()  # from a threshold ago
        self.length, self.records = 0, dict[str, int]()
        # Records that had waited for long before the first look are only newly in sight.
        self.is_known = False

    def look(self, wall: int, clock: int, ends: Offsets, read: Offsets) -> None:
        sights, past = self._sights, self._past
        if not sights or sights[-1][1] != ends:
            sights.append((wall, ends))
        while sights and all(read.get(at, 0) >= end for at, end in sights[0][1].items()):
            sights.popleft()
            self.is_known = True
        if len(sights) > _MOST_SIGHTS:
            self._sights = sights = deque(list(sights)[::2])
        self.length = wall - sights[0][0] if sights else 0
        self.records = dict.fromkeys((at.topic for at in ends), 0)
        for at, end in ends.items():
            self.records[at.topic] += max(end - read.get(at, 0), 0)
        if past and wall - past[-1].wall > _LONGEST_WITNESSED:
            past.clear()
        past.append(_Standing(wall, sum(self.records.values()), clock))
        while len(past) > 1 and wall - past[1].wall >= self._threshold:
            past.popleft()

    def is_stuck(self) -> bool:
        """Behind by the threshold, and no nearer for that long."""
        then, now = self._past[0], self._past[-1]
        passed = now.wall - then.wall
        gains = now.records < then.records or now.clock - then.clock > _GAINING * passed
        return min(self.length, passed) >= self._threshold and not gains


class TopicWatch(Stateful):
    """`types` has the type of event that each input topic implies, if any."""

    def __init__(
        self, settings: FeedSettings, types: Mapping[str, str | None], alerts: Alerts
    ) -> None:
        self._settings, self._types, self._alerts = settings, types, alerts
        self._rhythms = {topic: Rhythm() for topic in types}
        self._written = dict.fromkeys(types, 0)  # the sum of each topic's ends
        self._looked = NEVER
        self._lag = Lag(settings.lag)

    def look(self, wall: int, clock: int, ends: Offsets, read: Offsets, alert: bool) -> None:
        """The partitions' `ends`, and how far they are `read`. Without `alert`, none opens."""
        ts, alert = clock if clock > NEVER else wall, alert and self._settings.detect
        self._lag.look(wall, clock, ends, read)
        self._judge_lag(wall, ts, alert)
        for topic in self._types:
            written = sum(end for at, end in ends.items() if at.topic == topic)
            if written and written != self._written[topic]:
                self._written[topic] = written
                self._hear(topic, wall, ts)
            elif alert:
                self._judge_silence(topic, wall, ts)
        for subject in self._alerts.of_kind(KIND):
            if subject.startswith("topic ") and subject[len("topic ") :] not in self._types:
                self._resolve(ts, KIND, f"The run no longer reads the {subject}.", subject)
        self._looked = wall

    def explained(self) -> set[str]:
        """The types of event whose silence a topic's alert has told."""
        told = self._alerts.of_kind(KIND)
        return {kind or IMPRESSIONS for t, kind in self._types.items() if f"topic {t}" in told}

    def status(self) -> dict[str, Any]:
        if not (records := self._lag.records):
            return {}
        topics = {
            topic: {
                "lag_records": records.get(topic, 0),
                "silent_seconds": (self._looked - each.last) / SECOND
                if each.last > NEVER
                else None,
            }
            for topic, each in self._rhythms.items()
        }
        lag = {"lag_seconds": self._lag.length / SECOND, "lag_records": sum(records.values())}
        return lag | {"topics": topics}

    def state_dict(self) -> State:
        topics = {t: [self._written[t], each.state_dict()] for t, each in self._rhythms.items()}
        return {"looked": self._looked, "topics": topics}

    def load_state_dict(self, state: State) -> None:
        self._looked = state["looked"]
        for topic in self._types.keys() & state["topics"]:
            self._written[topic], rhythm = state["topics"][topic]
            self._rhythms[topic].load_state_dict(rhythm)

    def _judge_lag(self, wall: int, ts: int, alert: bool) -> None:
        lag = self._lag
        if alert and lag.is_stuck():
            most = max(lag.records, key=lag.records.__getitem__)
            told = (
                f"The run is {how_long(lag.length)} behind its input, and is not catching up: "
                f"{sum(lag.records.values()):,} records wait, the oldest since "
                f"{when(wall - lag.length)}, and most are in the topic {most}. See that ingest and "
                "the feature workers are running."
            )
            self._alerts.open(ts, _LAG, told)
        elif not self._settings.detect:
            self._resolve(ts, _LAG, "Detection was switched off.")
        elif lag.is_known and lag.length < self._settings.lag / 2:
            self._resolve(ts, _LAG, "The run has caught up with its input.")

    def _hear(self, topic: str, wall: int, ts: int) -> None:
        rhythm, subject = self._rhythms[topic], f"topic {topic}"
        length = wall - rhythm.last
        told = f"The {subject} has records again, after {how_long(length)}."
        self._resolve(ts, KIND, told, subject)
        if wall - self._looked > _LONGEST_WITNESSED:
            rhythm.excuse(wall)
        rhythm.hear(wall, healthy=wall - rhythm.last <= rhythm.limit(self._settings.least_silence))

    def _judge_silence(self, topic: str, wall: int, ts: int) -> None:
        rhythm, settings, kind = self._rhythms[topic], self._settings, self._types[topic]
        length = wall - rhythm.last
        limit = settings.topic_silence or rhythm.limit(settings.least_silence)
        if rhythm.last == NEVER or length < limit:
            return
        silent, outages = (self._alerts.of_kind(each) for each in (KIND, "label_outage"))
        if IMPRESSIONS not in silent and kind not in silent and kind not in outages:
            told = (
                f"The topic {topic} has had no record for {how_long(length)}, since "
                f"{when(rhythm.last)}. Its longest healthy silence is {how_long(rhythm.longest)}."
            )
            self._alerts.open(ts, KIND, told, f"topic {topic}", since=ts - length)

    def _resolve(self, ts: int, kind: str, told: str, subject: str = "") -> None:
        """No earlier than it opened, which was by the wall if the run had no clock yet."""
        if row := self._alerts.of_kind(kind).get(subject):
            self._alerts.resolve(max(ts, row["ts"]), kind, told, subject)
