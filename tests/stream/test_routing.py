import pyarrow as pa
import pytest

from stream.duration import Duration
from stream.events import IMPRESSION, ITEM_UPDATE, USER_UPDATE, EventLayout, Task
from stream.routing import route

SCHEMA = EventLayout({"click": Task(Duration(1))}).schema
CLICK = 0


def shards_of(events, shards):
    """For each (kind, user, item), the shards that get it."""
    rows = [
        {"ts": ts, "kind": kind, "user_id": user, "item_id": item}
        for ts, (kind, user, item) in enumerate(events)
    ]
    parts = [
        part["ts"].to_pylist() for part in route(pa.RecordBatch.from_pylist(rows, SCHEMA), shards)
    ]
    assert len(parts) == shards
    assert all(part == sorted(set(part)) for part in parts)
    return [[shard for shard, part in enumerate(parts) if ts in part] for ts in range(len(rows))]


def test_a_users_shard_never_changes():
    events = [(IMPRESSION, user, "hat") for user in ("a", "7", "thé", "u1", "u2")]
    assert shards_of(events, 7) == [[1], [3], [4], [2], [5]]


@pytest.mark.parametrize("shards", [1, 2, 5])
def test_all_of_a_users_events_go_to_one_shard_and_the_shards_are_even(shards):
    users = [f"u{number}" for number in range(1000)]
    shown = shards_of([(IMPRESSION, user, "hat") for user in users], shards)
    assert shards_of([(CLICK, user, "map") for user in users], shards) == shown
    assert shards_of([(USER_UPDATE, user, None) for user in users], shards) == shown
    counts = [shown.count([shard]) for shard in range(shards)]
    assert sum(counts) == 1000
    assert min(counts) > 800 / shards


def test_every_shard_gets_an_items_attributes_once():
    events = [(ITEM_UPDATE, None, "hat"), (ITEM_UPDATE, "ann", "map")]
    assert shards_of(events, 3) == [[0, 1, 2], [0, 1, 2]]


def test_anonymous_events_go_by_item_and_do_not_move_the_others():
    items, known = [f"i{number}" for number in range(40)], [(CLICK, "ann", "hat")]
    shown = shards_of([(IMPRESSION, None, item) for item in items], 3)
    mixed = shards_of([(CLICK, None, item) for item in items] + known, 3)
    assert mixed == shown + shards_of(known, 3)
    assert {tuple(shards) for shards in shown} == {(0,), (1,), (2,)}


def test_an_empty_batch_gives_each_shard_an_empty_batch():
    empty = pa.RecordBatch.from_pylist([], SCHEMA)
    assert route(empty, 3) == [empty] * 3
