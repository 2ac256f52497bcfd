import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from stream.columns import BatchQueue, column, concatenate, count_through, to_batch
from stream.state import read_state, write_state


def batch(*times):
    return to_batch({"ts": np.array(times, np.int64)})


def times(rows):
    return rows["ts"].to_pylist()


def queue_of(*batches):
    queue = BatchQueue()
    for each in batches:
        queue.push(each)
    return queue


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.float32])
@pytest.mark.parametrize("shape", [(5,), (5, 1), (5, 2, 3), (0,), (0, 2, 3), (5, 0), (5, 2, 0)])
def test_an_array_comes_back_in_its_shape_also_from_slices_and_joins(shape, dtype):
    values = np.arange(np.prod(shape), dtype=dtype).reshape(shape)
    rows = to_batch({"x": values})
    assert_array_equal(column(rows, "x"), values, strict=True)
    assert_array_equal(column(rows.slice(1, 3), "x"), values[1:4], strict=True)
    joined = concatenate([rows.slice(0, 2), rows.slice(2)])
    assert_array_equal(column(joined, "x"), values, strict=True)


def test_a_strided_array_keeps_its_values():
    values = np.arange(12).reshape(3, 4)
    assert to_batch({"x": values.T})["x"].to_pylist() == values.T.tolist()
    assert to_batch({"x": values[:, 1]})["x"].to_pylist() == [1, 5, 9]


def test_a_column_is_a_read_only_view_and_arrow_arrays_pass_through():
    values = np.array([[1.0, np.nan]])
    rows = to_batch({"x": values, "id": pa.array(["hat"])})
    assert np.shares_memory(column(rows, "x"), values)
    assert not column(rows, "x").flags.writeable
    assert rows["id"].to_pylist() == ["hat"]


def test_concatenating_only_empty_batches_keeps_the_schema():
    assert concatenate([batch(), batch()]).equals(batch())
    assert times(concatenate([batch(), batch(1), batch(), batch(2, 3)])) == [1, 2, 3]


def test_count_through_includes_the_limit():
    assert [count_through(batch(1, 2, 2, 4), "ts", limit) for limit in range(5)] == [0, 1, 3, 3, 4]


def test_a_queue_pops_rows_in_order_across_batches():
    queue = queue_of(batch(1, 2, 3), batch(), batch(4), batch(5, 6))
    assert [times(queue.pop(count)) for count in (1, 2, 2)] == [[1], [2, 3], [4, 5]]
    assert len(queue) == 1


def test_pop_through_takes_from_every_batch_when_their_times_overlap():
    queue = queue_of(batch(2, 5), batch(7), batch(1, 3, 3), batch())
    assert queue.first("ts") == 1
    assert [times(rows) for rows in queue.pop_through("ts", 3)] == [[2], [1, 3, 3]]
    assert (len(queue), queue.first("ts")) == (2, 5)
    assert [times(rows) for rows in queue.pop_through("ts", 7)] == [[5], [7]]
    assert (len(queue), queue.first("ts")) == (0, None)


@pytest.mark.parametrize("batches", [[], [[4, 9], [1, 7]]])
def test_a_saved_queue_keeps_its_batches_apart_since_each_is_sorted_alone(batches, tmp_path):
    write_state(queue_of(*(batch(*each) for each in batches)).state_dict(), tmp_path)
    queue = queue_of(batch(0))
    queue.load_state_dict(read_state(tmp_path))
    assert [times(rows) for rows in queue.pop_through("ts", 9)] == batches
