import numpy as np
import pyarrow as pa
import pytest

from stream.duration import DAY, HOUR, NEVER, Duration
from tests.trainers.monitoring.feeds.watched import (
    CLICK,
    DEFAULT,
    START,
    WITH_STAYS,
    Watched,
    hours,
    shop,
    without,
)
from trainers.monitoring.feeds.settings import FeedSettings
from trainers.outages.settings import Exclusion, OutageSettings

LOST = ["label_loss", "label_loss_resolved"]


def users(events):
    return events["user_id"].cast("int64").to_numpy()


@pytest.mark.parametrize("share", [1 / 3, 1 / 2])
def test_a_partial_loss_is_told_once_with_its_share_and_its_bounds(events, share):
    watched = Watched(WITH_STAYS).replay(without(events, CLICK, 56, 68, share))
    assert watched.kinds == LOST
    opened, closed = (row["ts"] for row in watched.told)
    (loss,) = watched.feeds.status()["losses"]
    assert 56 < hours(opened) < 57.5 and "platform" not in watched.told[0]["detail"]
    assert loss["share"] == pytest.approx(share, abs=0.07)
    assert [hours(loss["start"]), hours(loss["end"])] == pytest.approx([56, 68], abs=0.5)
    # As it was known at each time, though the watch has seen it all.
    for now, since in ((opened - 1, NEVER), (closed - 1, closed - 1), (closed, loss["end"])):
        assert watched.feeds.whole_since(now).tolist() == [since] * 3


def test_slow_purchases_with_no_id_show_a_platforms_loss_and_do_not_prolong_it():
    events = shop(DEFAULT.layout, days=5, visits=2000)
    watched = Watched(DEFAULT).replay(without(events, CLICK, 56, 80, among=users(events) % 3 == 0))
    assert [kind for kind in watched.kinds if kind != "label_loss_located"] == LOST
    assert "platform=ios holds 100%" in " ".join(row["detail"] for row in watched.told)
    opened, closed = watched.told[0]["ts"], watched.told[-1]["ts"]
    assert 56 < hours(opened) < 60 and 80 < hours(closed) < 100
    doubted = [
        watched.feeds.doubted(now).tolist() for now in (START + 56 * HOUR, opened - 1, opened)
    ]
    assert doubted == [[False, False], [True, True], [False, False]]


@pytest.mark.parametrize("unclicked", [0, 0.003])
def test_users_who_click_less_are_no_loss_even_if_they_buy_without_clicking(unclicked):
    events = shop(DEFAULT.layout, 5, 2000, clicks=lambda h: 1 - 0.7 * (h > 72), unclicked=unclicked)
    watched = Watched(DEFAULT).replay(events)
    assert watched.kinds == [] and not watched.feeds.doubted(START + 4 * DAY).any()


def test_one_user_with_a_blocked_tracker_is_no_loss(events):
    user = np.where(users(events) % 8 == 0, 0, users(events))
    one = events.set_column(2, "user_id", pa.array(user.astype(str)))
    watched = Watched(WITH_STAYS).replay(without(one, CLICK, 56, 96, among=user == 0))
    assert sum(row["orphans"] for row in watched.lake.rows["traffic"]) > 100
    assert watched.kinds == []


def test_an_outage_is_not_told_twice_unless_its_detector_is_off(events):
    broken = without(events, CLICK, 56, 68)
    assert Watched(WITH_STAYS).replay(broken).kinds == ["label_outage", "label_outage_resolved"]
    assert "label_loss" in Watched(WITH_STAYS, None, OutageSettings(False)).replay(broken).kinds


def test_a_loss_within_an_excluded_range_is_not_told(events):
    known = OutageSettings(exclude={"a": Exclusion("2026-01-07T08:00", "2026-01-07T20:00")})
    assert Watched(WITH_STAYS, None, known).replay(without(events, CLICK, 56, 68, 0.5)).kinds == []


def test_a_loss_that_lasts_is_taken_as_usual(events):
    watched = Watched(WITH_STAYS, FeedSettings(accept_after=Duration(12 * HOUR)))
    assert watched.replay(without(events, CLICK, 56, 999, 0.5)).kinds == LOST
    assert "taken as usual" in watched.told[1]["detail"]
