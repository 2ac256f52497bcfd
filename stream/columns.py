"""Arrow batches to and from NumPy, and a queue of them."""

from collections.abc import Mapping, Sequence
from math import prod

import numpy as np
import pyarrow as pa

from stream.state import State, Stateful


def to_batch(columns: Mapping[str, np.ndarray | pa.Array]) -> pa.RecordBatch:
    """A batch over the same memory. A matrix becomes a column of fixed-size lists."""
    return pa.record_batch({name: _to_arrow(values) for name, values in columns.items()})


def _to_arrow(values: np.ndarray | pa.Array) -> pa.Array:
    if not isinstance(values, np.ndarray):
        return values
    array = pa.array(values.reshape(-1))
    for axis in range(values.ndim - 1, 0, -1):
        shape = pa.list_(array.type, values.shape[axis])
        length = prod(values.shape[:axis])
        array = pa.Array.from_buffers(shape, length, [None], children=[array])
    return array


def column(batch: pa.RecordBatch, name: str) -> np.ndarray:
    """A read-only view of a numeric column that has no nulls, in the shape it was given."""
    array, shape = batch[name], [batch.num_rows]
    start, count = 0, len(array)
    # `values` ignores a slice, which `flatten` does not, but takes a fraction of its time.
    while isinstance(array, pa.FixedSizeListArray):
        shape.append(size := array.type.list_size)
        start, count, array = (start + array.offset) * size, count * size, array.values
    return array.to_numpy()[start : start + count].reshape(shape)


def filled(numbers: pa.Array, missing: float) -> np.ndarray:
    """The numbers, with `missing` for each null."""
    if numbers.null_count == len(numbers):
        return np.full(len(numbers), missing, numbers.type.to_pandas_dtype())
    return numbers.fill_null(missing).to_numpy()


def concatenate(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    parts = [batch for batch in batches if batch.num_rows] or batches[:1]
    return parts[0] if len(parts) == 1 else pa.concat_batches(parts)


def take(batch: pa.RecordBatch, rows: np.ndarray) -> pa.RecordBatch:
    """As `batch.take`, for at most as many rows, with no work for the columns that are all null."""
    indices = pa.array(rows)
    columns = [
        each.slice(0, len(rows)) if each.null_count == len(each) else each.take(indices)
        for each in batch.columns
    ]
    return pa.record_batch(columns, schema=batch.schema)


def count_through(batch: pa.RecordBatch, name: str, limit: int) -> int:
    """How many rows have at most `limit` in a sorted column."""
    return int(np.searchsorted(column(batch, name), limit, "right"))


class BatchQueue(Stateful):
    """Rows in the order they were pushed."""

    def __init__(self) -> None:
        self._batches: list[pa.RecordBatch] = []
        self._schema: pa.Schema | None = None

    def __len__(self) -> int:
        return sum(batch.num_rows for batch in self._batches)

    def push(self, batch: pa.RecordBatch) -> None:
        self._schema = batch.schema
        if batch.num_rows:
            self._batches.append(batch)

    def pop(self, count: int) -> pa.RecordBatch:
        """The first `count` rows. Something must have been pushed, to give them a schema."""
        taken = []
        while count:
            head = self._batches.pop(0)
            if count < head.num_rows:
                self._batches.insert(0, head.slice(count))
            taken.append(head.slice(0, count))
            count -= taken[-1].num_rows
        return concatenate(taken) if taken else pa.RecordBatch.from_pylist([], self._schema)

    def pop_through(self, name: str, limit: int) -> list[pa.RecordBatch]:
        """From every pushed batch, each sorted by the column, the rows with at most `limit`."""
        cuts = [(batch, count_through(batch, name, limit)) for batch in self._batches]
        self._batches = [batch.slice(cut) for batch, cut in cuts if cut < batch.num_rows]
        return [batch.slice(0, cut) for batch, cut in cuts if cut]

    def first(self, name: str) -> int | None:
        """The lowest value of a column that each pushed batch is sorted by."""
        return min((batch[name][0].as_py() for batch in self._batches), default=None)

    def state_dict(self) -> State:
        return {"rows": self._schema and pa.Table.from_batches(self._batches, self._schema)}

    def load_state_dict(self, state: State) -> None:
        rows = state["rows"]
        self._schema, self._batches = (
            (None, []) if rows is None else (rows.schema, rows.to_batches())
        )
