import numpy as np
import pytest

from stream.columns import column
from stream.duration import DAY, HOUR
from tests.trainers.monitoring.feeds.watched import DEFAULT, START, Watched, hours, shop, without


@pytest.fixture(scope="module")
def events():
    return without(shop(DEFAULT.layout, days=4, visits=800), None, 96, 999)


def some(events, share, start=0, end=96):
    """The times of that share of the events between two hours."""
    ts = column(events, "ts")
    ts = ts[(start <= hours(ts)) & (hours(ts) < end)]
    return ts[np.random.default_rng(start).random(len(ts)) < share]


@pytest.mark.parametrize("share", [0.01, 0.2])
def test_a_steady_share_is_no_jump_nor_is_a_steady_rate(events, share):
    by_time = np.random.default_rng(0).integers(START, START + 4 * DAY, int(share * len(events)))
    for times in (some(events, share), by_time):
        assert Watched(DEFAULT).reject(times).replay(events).kinds == []


def test_a_jump_is_told_once_with_its_main_reason(events):
    watched = Watched(DEFAULT).reject(some(events, 0.01)).reject(some(events, 0.1, 58, 66), "worse")
    assert watched.replay(events).kinds == ["rejects_jump", "rejects_jump_resolved"]
    opened, closed = watched.told
    assert hours(opened["since"]) == pytest.approx(58, abs=0.2) and hours(opened["ts"]) < 59
    assert '"worse", as at log:' in opened["detail"] and "where 1." in opened["detail"]
    assert 66 < hours(closed["ts"]) < 68.5


def test_a_log_that_ends_in_nothing_but_rejects_is_told(events):
    watched = Watched(DEFAULT).reject(some(events, 1, 60)).replay(without(events, None, 60, 999))
    assert watched.kinds == ["rejects_jump"] and watched.told[0]["ts"] < START + 60.2 * HOUR
