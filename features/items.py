"""Statistics of items and of the whole population, which no one shard can know."""

from typing import NamedTuple

import numpy as np

from features.counters import EVERYONE, READ, DecayedCounts
from features.keyed import NO_ROW, KeyedRows
from features.settings import FeatureSettings
from features.timeline import interleave
from stream.duration import NEVER, SECOND
from stream.kernel import kernel
from stream.state import Stateful

# An excess is shrunk by this many usual impressions, as a hold may have begun a moment ago.
_PRIOR_IMPRESSIONS = 10


class Excess(NamedTuple):
    """How many more labels than usual an impression has had `since` a time."""

    since: int
    labels: list[list[float]]  # for each half-life and task


class ItemStatistics(Stateful):
    """Read at each exposure, and written when a sample or a correction is known."""

    saved = ("_counts", "_ages", "paused_since")

    def __init__(self, settings: FeatureSettings) -> None:
        self._expiry = settings.expiry
        tasks = len(settings.layout.tasks)
        self._counts = DecayedCounts(tasks, settings.features.half_lives, self._expiry)
        self._ages = KeyedRows(first=(np.int64,))
        self.paused_since = np.full(tasks, -NEVER)  # when each task's outage began, if it has one
        self.excess: Excess | None = None  # a server's, while the gate holds candidates back
        self._longest = int(np.argmax(settings.features.half_lives))

    def run(
        self,
        at: np.ndarray,
        items: np.ndarray,
        known: np.ndarray,
        known_items: np.ndarray,
        marks: np.ndarray,
    ) -> dict[str, np.ndarray]:
        """Features for exposures of `items`, between outcomes that add `marks` to `known_items`.

        `counts` and `idle` are for the item and then the population. `age` is in seconds since the
        item's first exposure.
        """
        at = at.copy()
        order = interleave(at, known)
        keys = np.full((len(order), 2), EVERYONE)
        keys[:, 0] = np.concatenate([items, known_items])[order]
        steps = np.concatenate([np.full(len(at), READ), marks])[order]
        counts, idle = self._counts.run(np.concatenate([at, known])[order], keys, steps)
        rows = self._ages.rows(items)
        age = _age(at, rows, self._ages["seen"], self._ages["first"], self._expiry)
        return {"counts": counts, "idle": idle, "age": age}

    def read(self, at: np.ndarray, items: np.ndarray) -> dict[str, np.ndarray]:
        """What `run` would give for exposures of `items` at `at`, with nothing changed."""
        at = np.require(at, np.int64, ["C", "W"])
        counts, idle = self._counts.read(at, np.column_stack([items, np.full(len(at), EVERYONE)]))
        rows = self._ages.find(items)
        # The kernel writes, so it gets a copy of each item's row, or an empty one.
        seen, first, found = np.full(len(at), NEVER), at.copy(), rows != NO_ROW
        seen[found], first[found] = (self._ages[name][rows[found]] for name in ("seen", "first"))
        age = _age(at, np.arange(len(at)), seen, first, self._expiry)
        statistics = {"counts": counts, "idle": idle, "age": age.clip(min=0)}
        if (paused_for := (at[:, None] - self.paused_since).clip(min=0)).any():
            statistics["paused_for"] = paused_for
        if excess := self.excess:
            statistics["held_for"] = (at[:, None] - excess.since).clip(min=0)
            statistics["excess"] = np.array(excess.labels)
        return statistics

    def excess_over(self, earlier: "ItemStatistics", since: int, now: int) -> Excess:
        """Over the rates of a copy from `since`. An outage's unseen labels count as usual ones."""
        before, after = (
            each._counts.read(np.array([now]), np.array([[EVERYONE]]))[0][0, 0].astype(np.float64)
            for each in (earlier, self)
        )
        usual, added = before[self._longest], after - before
        excess = added[:, 1:] - added[:, :1] * usual[1:] / max(usual[0], 1)
        return Excess(since, (excess / (added[:, :1] + _PRIOR_IMPRESSIONS)).clip(-1, 1).tolist())

    def take_counts(self, other: "ItemStatistics") -> None:
        """Go back to the counts of an earlier copy, which is spent. Items keep their ages."""
        self._counts = other._counts

    def expire(self, clock: int) -> None:
        for table in (self._counts.table, self._ages):
            table.expire(clock, self._expiry)


@kernel
def _age(
    at: np.ndarray, rows: np.ndarray, seen: np.ndarray, first: np.ndarray, expiry: int
) -> np.ndarray:
    age = np.empty(len(at), np.float32)
    for i, row in enumerate(rows):
        if at[i] - seen[row] > expiry:
            first[row] = at[i]
        seen[row] = at[i]
        age[i] = (at[i] - first[row]) / SECOND
    return age
