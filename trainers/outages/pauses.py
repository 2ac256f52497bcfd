"""Which outcomes count for which tasks, and the alerts that say so."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from features.settings import FeatureSettings
from stream.duration import NEVER
from stream.state import State, Stateful
from trainers.monitoring.alerts import Alerts, when
from trainers.outages.detector import ACCEPTED, RETURNED, STOPPED, Detector
from trainers.outages.ranges import OPEN, Range, in_force
from trainers.outages.requests import Requests
from trainers.outages.settings import OutageSettings
from trainers.outcomes import CORRECTION, KIND, KNOWN, task_bits

_ENDINGS = {
    RETURNED: "the labels came back",
    ACCEPTED: "the labels stayed few for outages.accept_after, which is now taken as their rate",
}


class Pauses(Stateful):
    """A task pauses in its own ranges and in its ancestors'."""

    saved = ("_detector",)

    def __init__(
        self, settings: OutageSettings, features: FeatureSettings, alerts: Alerts, run: Path | None
    ) -> None:
        self._settings, self._layout = settings, features.layout
        self._alerts, self._run, self.detects = alerts, run, settings.detect
        self._features, self._tasks = features, list(self._layout.tasks)
        self._windows = np.array([task.window for task in self._layout.tasks.values()])
        lines = [[k, *self._layout.ancestors(k)] for k in range(len(self._tasks))]
        self._paused_by = {
            task: np.array([k in line for line in lines]) for k, task in enumerate(self._tasks)
        }
        self._detector = Detector(features, settings.accept_after)
        self.detected: list[Range] = []
        self._requests = Requests()
        self._gather()

    def read_requests(self, clock: int) -> None:
        """Take up what operators have added and removed since the last call."""
        if self._run and (requests := Requests.read(self._run)) != self._requests:
            self._requests = requests
            self._gather()
        for each in self.detected:
            dismissed = each.id in self._requests.dismissed
            if each.end == OPEN and (dismissed or not self._settings.detect):
                self._detector.forget(self._layout.kinds[each.task])
                reason = "it was dismissed" if dismissed else "detection was switched off"
                self._close(each.task, clock, clock, reason)

    def observe(self, outcomes: np.ndarray, at: np.ndarray, users: np.ndarray) -> None:
        if not self._settings.detect:
            return
        for index, kind, known, since in self._detector.observe(outcomes, at, users):
            if kind == STOPPED:
                self._open(self._tasks[index], known, since)
            else:
                self._close(self._tasks[index], known, since, _ENDINGS[kind])

    def counted(self, at: np.ndarray, until: np.ndarray, now: np.ndarray | int) -> np.ndarray:
        """`[B, T]`: as far as was known `now`, the task's labels all came from `at` to `until`.

        The detector runs ahead of the steps by as much as a batch, which must not show.
        """
        counted = np.ones((len(at), len(self._tasks)), np.bool_)
        for each, inside in self._not_over(at, now):
            reach = np.minimum(until[:, None], at[:, None] + self._windows)
            counted &= ~(inside[:, None] & (each.start <= reach) & self._paused_by[each.task])
        return counted

    def uncounted(self, outcomes: np.ndarray, at: np.ndarray) -> np.ndarray:
        """`[B]` bits: the tasks for which each outcome stays out of statistics and posteriors.

        A correction counts if its sample did, unless it comes within a range of its own task.
        """
        known, features = outcomes[:, KNOWN], self._features
        tasks = task_bits(~self.counted(at, at + features.wait, known))
        came, is_late = known - features.lateness, outcomes[:, KIND] == CORRECTION
        for each, inside in self._not_over(came, known):
            tasks[inside & is_late & (each.start <= came)] |= 1 << self._layout.kinds[each.task]
        return tasks

    def whole_since(self, now: int) -> np.ndarray:
        """`[T]`: as far as was known `now`, the time since which all the task's labels came."""
        since = np.full(len(self._tasks), NEVER)
        for each in self._ranges:
            if max(each.opened, each.start) <= now:
                end = now if now < each.closed else min(each.end, now)
                np.maximum(since, end, out=since, where=self._paused_by[each.task])
        return since

    def hidden_since(self, now: np.ndarray) -> np.ndarray:
        """`[B, T]`: the start of the outage that was known to hide each task's labels, or `OPEN`.

        Only tasks that the wait settles, since a visit would show few of the others' labels anyway.
        """
        since = np.full((len(now), len(self._tasks)), OPEN)
        settled = self._windows <= self._features.wait
        for each in self._ranges:
            if (during := (each.opened <= now) & (now < each.closed)).any():
                hidden = during[:, None] & self._paused_by[each.task] & settled
                np.minimum(since, each.start, out=since, where=hidden)
        return since

    def spoil_stages(self, period: int) -> bool:
        """Whether the lifecycle window that ends with `period` lacks labels that stages rest on."""
        lifecycle = self._features.lifecycle
        end, roles = period + lifecycle.period, np.isin(self._tasks, [*lifecycle.roles.values()])
        since = self.whole_since(end - 1 + self._features.lateness)
        return bool((since[roles] > end - lifecycle.window).any())

    def state_dict(self) -> State:
        return super().state_dict() | {"detected": list(self.detected)}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.detected = [Range(*each) for each in state["detected"]]
        self._gather()

    def _not_over(
        self, times: np.ndarray, now: np.ndarray | int
    ) -> Iterator[tuple[Range, np.ndarray]]:
        """Each range, and which `times` are before its end as that was known `now`."""
        if self._ranges and len(times):
            earliest, first_known = times.min(), np.min(now)
            for each in self._ranges:
                if earliest < each.end or first_known < each.closed:
                    yield each, (each.opened <= now) & ((now < each.closed) | (times < each.end))

    def _gather(self) -> None:
        self._ranges = in_force(self.detected, self._settings, self._requests, self._layout)

    def _open(self, task: str, known: int, start: int) -> None:
        name = f"outage-{len(self.detected) + 1}"
        self.detected.append(Range(name, "detected", task, start, opened=known, closed=OPEN))
        self._gather()
        paused = ", ".join(np.array(self._tasks)[self._paused_by[task]])
        told = (
            f"The {task} labels have stopped, or are under a fifth of the usual, since "
            f"{when(start)}, while impressions go on. Learning is paused for {paused}. If the feed "
            f"is sound and the users have changed, run `nearline exclude RUN remove {name}`."
        )
        self._alerts.open(known, "label_outage", told, subject=task, since=start)

    def _close(self, task: str, known: int, end: int, reason: str) -> None:
        index = max(i for i, each in enumerate(self.detected) if each.task == task)
        outage = self.detected[index]._replace(end=end, closed=known, reason=reason)
        self.detected[index] = outage
        self._gather()
        told = f"The {task} outage from {when(outage.start)} ({outage.id}) ended at {when(end)}"
        self._alerts.resolve(known, "label_outage", f"{told}: {reason}.", subject=task)
