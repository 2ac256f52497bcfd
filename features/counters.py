"""Counts that decay in event time."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from features.keyed import NO_ROW, KeyedRows
from stream.duration import SECOND
from stream.kernel import AHEAD, in_place_kernel, prefetch, unsigned
from stream.state import Stateful

# What a step of a timeline does: `READ`, or add 1 to each count whose bit is set. Bit 0 counts
# impressions, and bit 1 + k the labels of task k.
READ = -1
IMPRESSION_BIT = 1
# Bit `UNSEEN + k` says that an impression's label for task k could not be seen. It counts as the
# key's own rate, which so stays as it is. The step's last key must be `EVERYONE`.
UNSEEN = 32

# The key of the whole population. Any would do, but stored runs have this one.
EVERYONE = 0x5692161D100B05E5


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
        dtype: DTypeLike = np.float64,
    ) -> None:
        self._rates = -1 / np.array(half_lives, np.float64)
        self._expiry = expiry
        self.table = table(counts=(dtype, len(half_lives), 1 + tasks))

    def run(
        self, at: np.ndarray, keys: np.ndarray, marks: np.ndarray, steps: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Go through a timeline whose steps each have a row of `keys`, or the one `steps` names.

        For each read and key, returns the counts `[half-life, 1 + task]`, and the seconds since
        the key's last event, or NaN.
        """
        rows = self.table.rows(keys)
        return self._follow(at, rows if steps is None else rows.take(steps, axis=0), marks)

    def read(self, at: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `run` with only reads, but it adds no row.

        A time before a key's last event gives the counts as of that event.
        """
        return self._follow(at, self.table.find(keys), np.full(len(at), READ))

    def _follow(
        self, at: np.ndarray, rows: np.ndarray, marks: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        counts = self.table["counts"]
        shape = (int(np.count_nonzero(marks == READ)), rows.shape[1])
        read, idle = np.zeros(shape + counts.shape[1:], np.float32), np.empty(shape, np.float32)
        _run(at, rows, marks, self.table["seen"], counts, self._rates, self._expiry, read, idle)
        return read, idle


@in_place_kernel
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
    horizons, width, out = unsigned(len(rates)), unsigned(counts.shape[2]), unsigned(0)
    for i in range(len(at)):
        for key in range(rows.shape[1]):
            ahead = rows[min(i + AHEAD, len(at) - 1), key]
            prefetch(seen, ahead)
            prefetch(counts, ahead)
            row, mark = unsigned(rows[i, key]), marks[i]
            live = rows[i, key] != NO_ROW and at[i] - seen[row] <= expiry
            gap = at[i] - seen[row] if live else 0
            if mark == READ:
                gap = max(gap, 0)
                idle[out, key] = gap / SECOND if live else np.nan
                for h in range(horizons if live else unsigned(0)):
                    kept = np.exp2(gap * rates[h])
                    for c in range(width):
                        read[out, key, h, c] = counts[row, h, c] * kept
            elif rows[i, key] != NO_ROW and mark:
                seen[row] = at[i]
                for h in range(horizons):
                    if gap or not live:
                        kept = np.exp2(gap * rates[h]) if live else 0.0
                        for c in range(width):
                            counts[row, h, c] *= kept
                    bits, c = mark & (1 << UNSEEN) - 1, 0
                    while bits:
                        counts[row, h, c] += bits & 1
                        bits, c = bits >> 1, c + 1
        if marks[i] >> UNSEEN > 0:
            _count_unseen(counts, rows, i, marks[i] >> UNSEEN, rates)
        out += unsigned(marks[i] == READ)


@in_place_kernel
def _count_unseen(
    counts: np.ndarray, rows: np.ndarray, i: int, tasks: int, rates: np.ndarray
) -> None:
    """Rates are of the longest horizon, less this impression, and shrunk by one label."""
    longest, everyone = 0, rows[i, -1]
    for h in range(len(rates)):
        longest = h if rates[h] > rates[longest] else longest
    for c in range(1, counts.shape[2]):
        usual = counts[everyone, longest, c] / max(counts[everyone, longest, 0] - 1, 1)
        for key in range(rows.shape[1]):
            row = rows[i, key]
            if tasks >> (c - 1) & 1 and usual > 0 and row != NO_ROW:
                rate = (counts[row, longest, c] + 1) / (counts[row, longest, 0] - 1 + 1 / usual)
                for h in range(len(rates)):
                    counts[row, h, c] += rate
