"""Counts of impressions and labels by score, from which AUCs follow without the scores."""

from typing import NamedTuple

import numpy as np

from features.keyed import KeyedRows
from stream.hashing import pair_keys
from stream.kernel import in_place_kernel
from stream.state import Stateful

# Bins are equally wide in the logit, from minus this to this.
_REACH = 16
# Sums are whole numbers of this, so that they do not depend on the order of their terms.
_UNIT = 2.0**-30
_EDGE = 1e-7


class Cells(NamedTuple):
    """`[N]` each: a stretch of time, a task, a part of the users, and when the count is whole."""

    due: np.ndarray
    start: np.ndarray
    task: np.ndarray
    part: np.ndarray


class Counted(NamedTuple):
    cells: Cells
    counts: np.ndarray  # [N, models, 2, bins]: trials, and labels
    sums: np.ndarray  # [N, models, 2]: of the predictions, and of the log loss


class Histograms(Stateful):
    """A trial counts as a negative until its label is added, which may be days later."""

    saved = ("_rows",)

    def __init__(self, models: int, bins: int) -> None:
        self._rows = KeyedRows(
            cell=(np.int64, 4), counts=(np.int32, models, 2, bins), sums=(np.int64, models, 2)
        )

    def add(self, cells: Cells, p: np.ndarray, trials: np.ndarray, labels: np.ndarray) -> None:
        """`p` is `[N, models]`, and the others say which rows bring a trial and a label."""
        # Odd numbers, since 0 is no key.
        times = pair_keys(2 * cells.due + 1, 2 * cells.start + 1)
        rows = self._rows.rows(pair_keys(times, (cells.task << 32) + cells.part + 1))
        table = self._rows
        ids = np.column_stack(cells)
        _add(rows, ids, p, trials, labels, table["cell"], table["counts"], table["sums"])

    def pop(self, through: int, fewest: int = 1) -> Counted | None:
        """The cells that are due by then, if there are enough."""
        due = self._rows["cell"][:, 0] <= through
        if np.count_nonzero(due) < fewest:
            return None
        counted = self._copy(due)
        self._rows.keep(~due)
        return counted

    def peek(self, through: int, tasks: np.ndarray) -> Counted:
        """The cells that are due by then, and the others of the tasks in this `[T]` mask."""
        cells = Cells(*self._rows["cell"].T)
        return self._copy((cells.due <= through) | tasks[cells.task])

    def _copy(self, chosen: np.ndarray) -> Counted:
        table, rows = self._rows, np.flatnonzero(chosen)
        rows = rows[np.lexsort(table["cell"][rows].T[::-1])]
        cells = Cells(*table["cell"][rows].T)
        return Counted(cells, table["counts"][rows], table["sums"][rows] * _UNIT)


@in_place_kernel
def _add(
    rows: np.ndarray,
    cells: np.ndarray,
    scores: np.ndarray,
    trials: np.ndarray,
    labels: np.ndarray,
    ids: np.ndarray,
    counts: np.ndarray,
    sums: np.ndarray,
) -> None:
    bins = counts.shape[3]
    for i in range(len(rows)):
        row = rows[i]
        for j in range(cells.shape[1]):
            ids[row, j] = cells[i, j]
        for model in range(scores.shape[1]):
            p = min(np.float64(scores[i, model]), 1.0) if scores[i, model] > 0 else 0.0
            if_one, if_zero = -np.log(max(p, _EDGE)), -np.log(max(1 - p, _EDGE))
            place = min(max(int((if_zero - if_one + _REACH) * bins / (2 * _REACH)), 0), bins - 1)
            if trials[i]:
                counts[row, model, 0, place] += 1
                sums[row, model, 0] += int(p / _UNIT + 0.5)
                sums[row, model, 1] += int(if_zero / _UNIT + 0.5)
            if labels[i]:
                counts[row, model, 1, place] += 1
                sums[row, model, 1] += int(if_one / _UNIT + 0.5) - int(if_zero / _UNIT + 0.5)
