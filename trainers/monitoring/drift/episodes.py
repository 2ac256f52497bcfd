"""When a change opens a `stage_drift` alert, and when that resolves."""

from collections.abc import Callable
from typing import Any

import numpy as np

from features.keyed import NO_ROW
from features.settings import FeatureSettings
from stream.duration import NEVER
from stream.state import Stateful
from trainers.delays import slow_tasks
from trainers.monitoring.alerts import Alerts, when
from trainers.monitoring.drift import wording
from trainers.monitoring.drift.behaviour import Calendar
from trainers.monitoring.drift.groups import EVERYONE, STAGE, Groups
from trainers.monitoring.drift.reading import Reading, causes
from trainers.monitoring.drift.shares import MEASURES

KIND = "stage_drift"
# A group has gone once it has this share of the traffic that it had.
_GONE = 0.05
# Lost labels show as orphans, which take hours where all of a task's children are slow. So a fall
# in such a task for all users alike must be this many hours old.
_PATIENCE = 20


class Episodes(Stateful):
    """One change has many effects: on other tasks, on the groups that overlap, and days later on
    the stages. So while an alert is open, another needs other values of its field, or a new jump.
    """

    saved = ("_open", "_calm_since")

    def __init__(
        self, features: FeatureSettings, groups: Groups, alerts: Alerts, noise: float
    ) -> None:
        self._layout, self._groups, self._alerts = features.layout, groups, alerts
        self._noise, self._calendar = noise, Calendar(features)
        parents, slow = np.array(self._layout.parents), np.array(slow_tasks(features))
        self._slow_to_tell = set(parents[slow]) - set(parents[~slow])
        self._open: dict[str, dict[str, Any]] = {}  # by subject
        self._calm_since = NEVER  # what rests on earlier events still shows the last change

    def __bool__(self) -> bool:
        return bool(self._open)

    @property
    def last_change(self) -> int:
        return max((episode["since"] for episode in self._open.values()), default=NEVER)

    def consider(
        self,
        now: int,
        readings: list[Reading],
        whole_since: np.ndarray,
        jump: Callable[[], Reading | None] | None = None,
    ) -> None:
        """`whole_since` is for each measure. `jump` is the first reading, against recent days."""
        found = []
        for reading in readings:
            strength = reading.strength(self._noise)
            strength *= reading.rests_from >= np.maximum(whole_since, self._calm_since)
            if self._open and strength.any():
                strength *= self._is_news(strength, jump if reading is readings[0] else None)
            row, measure = np.unravel_index(np.abs(strength).argmax(), strength.shape)
            found.append((float(strength[row, measure]), int(row), int(measure), reading))
        z, row, measure, reading = max(found, key=lambda each: abs(each[0]))
        if z:
            self._raise(now, reading, row, measure, np.sign(z))

    def review(self, now: int, readings: list[Reading], whole_since: np.ndarray) -> None:
        """At the end of a day or a period, resolve what has been over at two of them in a row."""
        for subject, episode in list(self._open.items()):
            if episode["of_users"] != (readings[0].measures is MEASURES):
                continue
            endings = (self._ending(episode, each, whole_since) for each in readings)
            ending, start = next(filter(None, endings), (None, None))
            if ending and episode["over_since"] is not None:
                self._calm_since = episode["over_since"]
                self._resolve(
                    now, subject, f"is over: {ending} since {when(episode['over_since'])}"
                )
            episode["over_since"] = start

    def blame_feed(self, now: int, is_losing: np.ndarray) -> None:
        """Take back a recent fall in a task whose labels turn out to be lost."""
        for subject, episode in list(self._open.items()):
            is_fall = not episode["of_users"] and episode["change"] < 0
            is_recent = now - episode["opened"] <= self._calendar.day
            if is_fall and is_recent and is_losing[episode["measure"]]:
                self._resolve(now, subject, "is withdrawn: a broken feed may explain it")

    def end_all(self, now: int, reason: str) -> None:
        for subject in list(self._open):
            self._resolve(now, subject, f"is no longer watched: {reason}")

    def _is_news(
        self, strength: np.ndarray, jump: Callable[[], Reading | None] | None
    ) -> np.ndarray:
        field, named = self._groups["field"][:, None], self._named()[:, None]
        news = (field == field[named]).any(axis=1, keepdims=True) & (field >= 0)
        if jump and (recent := jump()):
            news = news | (recent.strength(self._noise) * strength > 0) & (field != STAGE)
        return news & ~named

    def _named(self) -> np.ndarray:
        """Which groups an open alert names."""
        ids = [each for episode in self._open.values() for each in episode["ids"]]
        return (self._groups["id"][:, None] == ids).any(axis=1)

    def _raise(self, now: int, reading: Reading, row: int, measure: int, sign: float) -> None:
        groups, rows = self._groups, np.array([row])
        each = reading.onset(rows, measure).comparison
        named = [cause.rows for cause in causes(each, row, measure, sign, groups, self._noise)]
        if self._open:
            taken = self._named()
            named = [rows[~taken[rows]] for rows in named if not taken[rows].all()]
        # A small group may have changed beyond doubt, yet not hold most of everyone's change.
        if row != EVERYONE and (self._open or not named):
            named = [each for each in named if row in each] or [rows]
        named = named or [rows]
        since, each, _ = onset = reading.onset(rows := named[0], measure)
        if (subject := wording.subject(groups, rows)) in self._open:
            return
        may_be_loss = (
            sign < 0 and reading.measures is not MEASURES and measure in self._slow_to_tell
        )
        if may_be_loss and rows[0] == EVERYONE and now - since < _PATIENCE * self._calendar.hour:
            return
        detail = wording.sentence(reading, measure, named, onset, groups, self._layout)
        self._alerts.open(now, KIND, detail, subject, since)
        self._open[subject] = {
            "ids": groups["id"][rows].tolist(),
            "of_users": reading.measures is MEASURES,
            "measure": measure,
            "change": float(each.of_unions(rows, measure).change[-1, 0]),
            "share": float(each.trials[rows, measure].sum() / each.trials[EVERYONE, measure]),
            "since": since,
            "opened": now,
            "over_since": None,
        }

    def _ending(
        self, episode: dict[str, Any], reading: Reading, whole_since: np.ndarray
    ) -> tuple[str, int] | None:
        """How the reading shows the episode to be over. No evidence is no ending."""
        each, measure = reading.comparison, episode["measure"]
        rows = self._groups.rows_of(np.array(episode["ids"]))
        rows = rows[rows != NO_ROW]
        if reading.start < max(whole_since[measure], episode["since"]):
            return None
        if reading.strength(self._noise)[rows].any():
            return None
        if _GONE * episode["share"] * each.trials[EVERYONE, measure] > max(
            each.trials[rows, measure].sum(), 1
        ):
            return "they have had next to no traffic", reading.start
        if not len(rows):
            return None
        union, change = each.of_unions(rows, measure), episode["change"]
        which = EVERYONE if rows[0] == EVERYONE else -1
        left = min(np.sign(change) * moved[which, 0] for moved in (union.change, union.gap))
        weights = each.trials[rows, measure] + 1e-9
        sizes = np.minimum(reading.size(each.expected), reading.size(each.like_the_rest))
        is_small = left <= 0 or np.average(sizes[rows, measure], weights=weights) < 0.5
        if is_small and left + 2 * union.error[which, 0] < abs(change):
            return "they have been as in the reference", reading.start
        return None

    def _resolve(self, now: int, subject: str, told: str) -> None:
        del self._open[subject]
        self._alerts.resolve(now, KIND, f"The change among {subject} {told}.", subject)
