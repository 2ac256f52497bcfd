import shutil

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from stream.state import Stateful, read_state, write_state


class Counter(Stateful):
    saved = ("count",)

    def __init__(self, count=0):
        self.count = self.unsaved = count


class Owner(Stateful):
    saved = ("part", "listed", "named")

    def __init__(self, first=0, second=0, third=0):
        self.part = Counter(first)
        self.listed = [Counter(second)]
        self.named = {"main": Counter(third)}


@pytest.fixture
def round_trip(tmp_path):
    def through_disk(state):
        folder = tmp_path / "state"
        folder.mkdir()
        write_state(state, folder)
        loaded = read_state(folder)
        # Old checkpoints are pruned while what was loaded from them lives on.
        shutil.rmtree(folder)
        return loaded

    return through_disk


def test_json_values_come_back_exactly(round_trip):
    state = {"clock": -(2**61) + 1, "none": None, "list": [0.1, float("inf"), "thé", True, {}]}
    assert round_trip(state) == state


@pytest.mark.parametrize(
    "array",
    [
        np.array([-(2**63), 2**63 - 1]),
        np.array([np.nan, np.inf, 0.1], np.float32),
        np.array([True, False]),
        np.zeros((0, 3, 2), np.int32),
        np.zeros((4, 0, 2)),
        np.array(2.5),
        np.arange(12).reshape(3, 4).T,
        np.arange(12)[::-3],
    ],
    ids=["int64", "float32", "bool", "no rows", "no columns", "scalar", "transposed", "strided"],
)
def test_an_array_keeps_its_values_type_and_shape_and_can_be_written_to(array, round_trip):
    first, second = round_trip({"twice": [array, array]})["twice"]
    assert_array_equal(first, array, strict=True)
    first[...] = 0
    assert_array_equal(second, array, strict=True)


def test_tables_come_back_each_in_its_place(round_trip):
    table = pa.table({"id": ["hat", None, "map"], "ts": [1, 2, 3]})
    state = {"whole": table, "more": [table.slice(1), table.schema.empty_table()]}
    assert round_trip(state) == state


def test_parts_are_restored_in_place_and_only_in_what_they_save(round_trip):
    owner = Owner()
    parts = [owner.part, owner.listed[0], owner.named["main"]]
    owner.load_state_dict(round_trip(Owner(1, 2, 3).state_dict()))
    assert [owner.part, owner.listed[0], owner.named["main"]] == parts
    assert [(part.count, part.unsaved) for part in parts] == [(1, 0), (2, 0), (3, 0)]


def test_a_state_with_another_number_of_parts_is_refused():
    owner = Owner()
    owner.listed.append(Counter())
    with pytest.raises(ValueError, match="shorter"):
        owner.load_state_dict(Owner().state_dict())


def test_a_failed_write_is_an_os_error_which_commands_print_plainly(tmp_path):
    (tmp_path / "arrays.safetensors").mkdir()
    with pytest.raises(OSError, match="cannot write to"):
        write_state({"values": np.zeros(3)}, tmp_path)
