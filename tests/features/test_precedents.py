"""What a request that brings only ids is given, when the log had its fields on impressions."""

from copy import deepcopy

import pytest

from features.mirror import Mirror
from tests.features.random_logs import as_batch
from tests.features.runs import exactly
from tests.features.test_job import SETTINGS, event, seconds, shown
from tests.features.test_mirror import following, tell


def shards_with(*logs, restart=False):
    mirrors = []
    for log in logs:
        job, mirror = following()
        mirror.take(tell(job, log, seconds(100)))
        mirrors.append(Mirror(SETTINGS, deepcopy(job.state_dict())) if restart else mirror)
    return mirrors


def assert_filled(shards, request, **fields):
    """As if the request had carried these fields, and no others."""
    bare, full = (as_batch([shown(110, **request, **more)], SETTINGS) for more in ({}, fields))
    assert exactly(shards[0].exposures(bare, shards)) == exactly(shards[0].exposures(full))


@pytest.mark.parametrize("restart", [False, True])
def test_fields_come_from_the_latest_impression_on_any_shard(restart):
    shards = shards_with(
        [shown(1, segment="old", category="a", price=1), shown(2, item="map", segment="s")],
        [shown(3, user="bo", segment="t", category="b", price=1, page="home")],
        [shown(0, user="cy", category="c", price=1)],
        restart=restart,
    )
    assert_filled(shards, {}, segment="s", category="b", price=1)
    assert_filled(shards, {"user": None, "item": "unknown"})
    assert_filled(shards, {"category": "own", "price": 9}, segment="s")


def test_attributes_win_and_a_field_that_impressions_have_stopped_carrying_is_missing():
    log = [event("item", 0, category="a"), shown(1, category="b", segment="s"), shown(2, item="x")]
    assert_filled(shards_with(log), {})


@pytest.mark.parametrize(
    ("price", "expected"),
    [
        (lambda user, item: item, {"price": 1}),
        (lambda user, item: 10 + user, {"price": 10}),
        (lambda user, item: 3 * user + item, {}),
    ],
    ids=["the item's", "the user's", "neither's"],
)
def test_a_number_is_taken_from_whoever_keeps_it(price, expected):
    pairs = [(user, item) for user in range(3) for item in range(3)]
    log = [
        shown(n, user=f"u{u}", item=f"i{i}", price=price(u, i)) for n, (u, i) in enumerate(pairs)
    ]
    assert_filled(shards_with(log), {"user": "u0", "item": "i1"}, **expected)
