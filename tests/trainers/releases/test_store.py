import json
import shutil

import numpy as np
import pytest

from trainers.releases.store import Entry, Refused, Store


def add(store, value, parent=None):
    entry = Entry(0, 0, "passed", parent=parent and (parent.name, parent.checksum))
    return store.add(entry, {"delta" if parent else "full": {"value": np.full(100, value)}})


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "flipped": flip_a_bit,
    "torn": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "empty": lambda path: path.write_bytes(b""),
    "missing": lambda path: path.unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("file", ["release.json", "full/state.json", "full/arrays.safetensors"])
def test_damage_to_any_file_is_refused(tmp_path, file, damage):
    store = Store(tmp_path)
    name = add(store, 7).name
    assert store.read(store.entry(name), "full")["value"][0] == 7
    DAMAGE[damage](store.root / name / file)
    with pytest.raises(Refused, match=f"{name} is damaged"):
        store.read(store.entry(name), "full")


def test_a_delta_is_refused_on_another_release_of_its_parents_name(tmp_path):
    store, other = Store(tmp_path / "a"), Store(tmp_path / "b")
    base = add(store, 1)
    delta = add(store, 2, base)
    assert [each.name for each in store.chain(delta.name)] == [base.name, delta.name]
    add(other, 3)
    shutil.copytree(other.root / base.name, store.root / base.name, dirs_exist_ok=True)
    with pytest.raises(Refused, match="was made for another"):
        store.chain(delta.name)


def test_no_name_is_given_twice(tmp_path):
    store = Store(tmp_path)
    first, second = add(store, 1), add(store, 2)
    # As after a crash between the rename and the pointer, and in the middle of the next draft.
    store.point("current", first.name)
    (store.root / "unfinished" / "full").mkdir(parents=True)
    third = add(Store(tmp_path), 3)
    store.remove(third.name)
    assert [second.name, third.name, add(Store(tmp_path), 4).name] == [
        "r000002",
        "r000003",
        "r000004",
    ]


def test_a_pointer_names_only_a_release(tmp_path):
    store = Store(tmp_path)
    add(store, 1)
    (store.root / "pinned.json").write_text(json.dumps({"release": "../lake", "written": 0}))
    assert store.pointer("pinned") is None
    assert store.pointer("current") == "r000001"
