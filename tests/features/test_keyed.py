import numpy as np
import pyarrow as pa
import pytest

from features.keyed import NO_ROW, KeyedRows, NamedRows
from stream.duration import NEVER
from stream.hashing import NO_KEY, hash_text
from stream.state import read_state, write_state


def keys(*values):
    return np.array(values, np.int64)


def reloaded(table, fresh, folder):
    write_state(table.state_dict(), folder)
    fresh.load_state_dict(read_state(folder))
    return fresh


def test_a_new_row_is_zeros_and_has_never_been_seen():
    table = KeyedRows(counts=(np.float32, 2, 3))
    first, second, again = table.rows(keys(5, -9, 5))
    assert first == again != second
    assert table["key"][[first, second]].tolist() == [5, -9]
    assert table["seen"].tolist() == [NEVER, NEVER]
    np.testing.assert_array_equal(table["counts"], np.zeros((2, 2, 3), np.float32), strict=True)


def test_find_and_no_key_add_no_row():
    table = KeyedRows()
    assert table.find(keys(5, NO_KEY)).tolist() == [NO_ROW, NO_ROW]
    assert table.rows(keys(NO_KEY)).tolist() == [NO_ROW]
    assert table.rows(keys()).tolist() == []
    assert len(table) == 0


def test_rows_have_the_shape_of_the_keys_whatever_their_layout():
    table, given = KeyedRows(), keys([1, 2, 3], [4, 5, 1]).T
    given.flags.writeable = False
    rows = table.rows(given)
    assert table["key"][rows].tolist() == given.tolist()


@pytest.mark.parametrize("shift", [0, 40], ids=["spread", "colliding"])
def test_a_table_behaves_as_a_dict_through_growth_drops_and_reloads(shift, tmp_path):
    rng = np.random.default_rng(shift)
    universe = rng.choice(np.arange(-(2**20), 2**20), 3000, replace=False) * 2 + 1 << shift
    table, expected = KeyedRows(total=(np.int64,)), {}
    for step in range(12):
        batch = rng.choice(universe, rng.integers(2500))
        rows = table.rows(batch)
        np.add.at(table["total"], rows, 1)
        for key in batch.tolist():
            expected[key] = expected.get(key, 0) + 1
        if step % 3 == 1:
            table.keep(table["total"] % 2 == 0)
            expected = {key: total for key, total in expected.items() if total % 2 == 0}
        if step % 4 == 2:
            table = reloaded(table, KeyedRows(total=(np.int64,)), tmp_path)
        found = zip(universe.tolist(), table.find(universe), strict=True)
        assert {key: table["total"][row] for key, row in found if row != NO_ROW} == expected
        assert len(table) == len(expected)


def test_expire_frees_only_rows_older_than_the_lifetime():
    table = KeyedRows()
    rows = table.rows(keys(1, 2, 3, 4))
    table["seen"][rows[:3]] = [89, 90, 100]
    table.expire(100, lifetime=10)
    assert sorted(table["key"]) == [2, 3]
    table.expire(111, lifetime=10)
    assert len(table) == 0


def test_an_empty_table_can_be_saved_and_then_used(tmp_path):
    table = reloaded(NamedRows(), NamedRows(), tmp_path)
    assert table.text(table.name(keys(7), pa.array(["hat"]))).to_pylist() == ["hat"]


def test_named_rows_keep_their_text_through_drops_and_reloads(tmp_path):
    table = NamedRows()
    for texts in (["hat", None, "thé", "hat"], ["map", "hat"], ["cup"]):
        text = pa.array(texts, pa.string())
        assert table.text(table.name(hash_text(text), text)).to_pylist() == texts
    table.keep(table["key"] != hash_text(pa.array(["thé"]))[0])
    table = reloaded(table, NamedRows(), tmp_path)
    rows = table.find(hash_text(pa.array(["cup", "thé", "hat", "map"])))
    assert table.text(rows).to_pylist() == ["cup", None, "hat", "map"]


def test_named_rows_take_their_text_from_the_given_places():
    table = NamedRows()
    rows = table.name(keys(7, 8), pa.array(["eight", "unused", "seven"]), at=keys(2, 0))
    assert table.text(rows).to_pylist() == ["seven", "eight"]


def test_changes_are_the_rows_touched_and_bring_a_copy_up_to_date():
    random = np.random.default_rng(0)
    table, copy = NamedRows(value=(np.int64,)), NamedRows(value=(np.int64,))

    def contents(each):
        names = each.text(np.arange(len(each))).to_pylist()
        return dict(zip(names, zip(each["key"], each["value"], strict=True), strict=True))

    for turn, size in enumerate([5000, 20, 20, 0, 20, 20]):
        table.track_changes()
        if turn == 4:
            table.keep(table["key"] % 3 == 0)
        names = pa.array(random.integers(0, 9000, size).astype(str))
        rows = table.name(hash_text(names), names)
        table["value"][rows] += 1
        changes = table.changes()
        assert sorted(changes["rows"]["text"]["text"].to_pylist()) == sorted(set(names.to_pylist()))
        assert (len(changes["dropped"]) > 0) == (turn == 4)
        copy.apply_changes(changes)
    assert contents(copy) == contents(table)
