"""Counts that decay in event time."""

from collections.abc import Callable, Sequence

import numpy as np

from features.keyed import NO_ROW, KeyedRows
from stream.duration import SECOND
from stream.kernel import AHEAD, kernel, prefetch
from stream.state import Stateful

# What a step of a timeline does: `READ`, or add 1 to each count whose bit is set. Bit 0 counts
# impressions, and bit 1 + k the labels of task k.
READ = -1
IMPRESSION_BIT = 1


class DecayedCounts(Stateful):
    """For each key and half-life: impressions, then each task's labels.

    An event at time s counts `0.5 ** ((t - s) / half_life)` at time t. A key with no event for
    longer than `expiry` starts again from nothing.
    """

    saved = ("table",)

    def __init__(
        self,
        tasks: int,
        half_lives: Sequence[int],
        expiry: int,
        table: Callable[..., KeyedRows] = KeyedRows,
    ) -> None:
        self._rates = -1 / np.array(half_lives, np.float64)
        self._expiry = expiry
        self.table = table(counts=(np.float64, len(half_lives), 1 + tasks))

    def run(
        self, at: np.ndarray, keys: np.ndarray, marks: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Go through a timeline whose steps each have a row of `keys`.

        For each read and key, returns the counts `[half-life, 1 + task]`, and the seconds since
        the key's last event, or NaN.
        """
        rows = self.table.rows(keys)
        counts = self.table["counts"]
        shape = (int(np.count_nonzero(marks == READ)), keys.shape[1])
        read, idle = np.zeros(shape + counts.shape[1:], np.float32), np.empty(shape, np.float32)
        _run(at, rows, marks, self.table["seen"], counts, self._rates, self._expiry, read, idle)
        return read, idle


@kernel
def _run(
    at: np.ndarray,
    rows: np.ndarray,
    marks: np.ndarray,
    seen: np.ndarray,
    counts: np.ndarray,
    rates: np.ndarray,
    expiry: int,
    read: np.ndarray,
    idle: np.ndarray,
) -> None:
    out = 0
    for i in range(len(at)):
        ahead = min(i + AHEAD, len(at) - 1)
        for key in range(rows.shape[1]):
            prefetch(seen, rows[ahead, key])
            prefetch(counts, rows[ahead, key])
            row = rows[i, key]
            live = row != NO_ROW and at[i] - seen[row] <= expiry
            gap = at[i] - seen[row] if live else 0
            if marks[i] == READ:
                idle[out, key] = gap / SECOND if live else np.nan
                for h in range(len(rates) if live else 0):
                    kept = np.exp2(gap * rates[h])
                    for c in range(counts.shape[2]):
                        read[out, key, h, c] = counts[row, h, c] * kept
            elif row != NO_ROW and marks[i]:
                seen[row] = at[i]
                for h in range(len(rates)):
                    kept = np.exp2(gap * rates[h]) if gap else 1.0 * live
                    for c in range(counts.shape[2]):
                        counts[row, h, c] = counts[row, h, c] * kept + (marks[i] >> c & 1)
        out += marks[i] == READ
