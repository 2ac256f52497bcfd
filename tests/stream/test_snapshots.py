import pytest

from stream import snapshots
from stream.errors import RunError
from stream.snapshots import Fenced, Snapshots


def owner(folder):
    each = Snapshots(folder)
    each.claim()
    return each


def test_the_next_owner_goes_on_from_the_latest_and_older_ones_are_pruned(tmp_path):
    first = owner(tmp_path)
    assert first.load() is None
    for position in (9, 10, 200):
        first.save(position, {"at": position}, note=[position])
    assert (owner(tmp_path).load(), Snapshots(tmp_path).note()) == ({"at": 200}, [200])
    assert len(list(tmp_path.glob("0*"))) == 2


def test_a_former_owner_commits_nothing(tmp_path):
    former = owner(tmp_path)
    owner(tmp_path).save(1, {"by": "new"})
    with pytest.raises(Fenced):
        former.save(2, {"by": "former"})
    assert Snapshots(tmp_path).load() == {"by": "new"}


def test_nor_does_one_that_was_frozen_just_before_its_rename(tmp_path, monkeypatch):
    former, publish = owner(tmp_path), snapshots.publish

    def frozen(draft, target):
        owner(tmp_path)
        publish(draft, target)

    monkeypatch.setattr(snapshots, "publish", frozen)
    with pytest.raises(Fenced):
        former.save(2, {"by": "former"})
    assert Snapshots(tmp_path).load() is None


def test_a_damaged_snapshot_is_named(tmp_path):
    owner(tmp_path).save(7, {})
    next(tmp_path.glob("0*/state.json")).write_text("{")
    with pytest.raises(RunError, match="0007 cannot be read"):
        Snapshots(tmp_path).load()
