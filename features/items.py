"""Statistics of items and of the whole population, which no one shard can know."""

import numpy as np

from features.counters import EVERYONE, READ, DecayedCounts
from features.keyed import KeyedRows
from features.settings import FeatureSettings
from features.timeline import interleave
from stream.duration import SECOND
from stream.kernel import kernel
from stream.state import Stateful


class ItemStatistics(Stateful):
    """Read at each exposure, and written when a sample or a correction is known."""

    saved = ("_counts", "_ages")

    def __init__(self, settings: FeatureSettings) -> None:
        self._expiry = settings.expiry
        tasks = len(settings.layout.tasks)
        self._counts = DecayedCounts(tasks, settings.features.half_lives, self._expiry)
        self._ages = KeyedRows(first=(np.int64,))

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
