"""Events and rejects, summed by event time."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream.columns import column, to_batch
from stream.duration import NEVER

EVENTS, ORGANIC, ORPHANS = range(3)


def count_events(
    starts: np.ndarray, shown: np.ndarray, responses: pa.RecordBatch, tasks: int
) -> np.ndarray:
    """`[len(starts), 1 + tasks, 3]`: from each start to the next, for impressions and each task."""
    counts = np.zeros((len(starts), 1 + tasks, 3), np.int64)
    counts[:, 0, EVENTS] = np.diff(np.searchsorted(shown, starts), append=len(shown))
    if len(responses):
        stretch = np.searchsorted(starts, column(responses, "at"), "right") - 1
        cells, orphan = stretch * tasks + column(responses, "task"), column(responses, "orphan") > 0
        organic = orphan | (column(responses, "shown") == NEVER)
        for kind, chosen in enumerate((cells, cells[organic], cells[orphan])):
            counts[:, 1:, kind] = np.bincount(chosen, minlength=len(starts) * tasks).reshape(
                -1, tasks
            )
    return counts


def traffic_rows(hours: np.ndarray, counts: np.ndarray, types: list[str]) -> pa.RecordBatch:
    """Of the table `traffic`. `hours` may repeat."""
    hours, places = np.unique(hours, return_inverse=True)
    sums = np.zeros((len(hours), *counts.shape[1:]), np.int64)
    np.add.at(sums, places, counts)
    hour, kind = np.nonzero(sums[:, :, EVENTS])
    figures = zip(("events", "organic", "orphans"), sums[hour, kind].T.copy(), strict=True)
    return to_batch({"hour": hours[hour], "type": pa.array(types).take(kind), **dict(figures)})


def sum_rejects(rows: pa.RecordBatch, unit: int) -> pa.RecordBatch:
    """`at`, `reason`, `records` and `example`, with one row for each `unit` of time and reason.

    The example is the least, which does not depend on the order of the rows.
    """
    rows = rows.set_column(0, "at", pa.array(column(rows, "at") // unit * unit))
    rows = rows.sort_by([(name, "ascending") for name in ("at", "reason", "example")])
    reasons = pc.dictionary_encode(rows["reason"]).indices.to_numpy()
    firsts = np.flatnonzero(np.diff(column(rows, "at"), prepend=0) | np.diff(reasons, prepend=-1))
    records = np.add.reduceat(column(rows, "records"), firsts)
    return rows.take(firsts).set_column(2, "records", pa.array(records))
