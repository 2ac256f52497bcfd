import numpy as np
import pyarrow as pa
import pytest

from stream.columns import column
from stream.duration import HOUR, NEVER
from stream.events import IMPRESSION
from tests.trainers.monitoring.feeds.watched import (
    CLICK,
    START,
    WITH_STAYS,
    Watched,
    hours,
    shop,
    without,
)
from trainers.outages.settings import OutageSettings

SILENT = ["topic_silent", "topic_silent_resolved"]


def test_impressions_that_stop_while_clicks_go_on_are_told_though_they_never_return(events):
    (told,) = Watched(WITH_STAYS).replay(without(events, IMPRESSION, 12, 999)).told
    assert (told["kind"], told["subject"]) == ("topic_silent", "impression")
    assert hours(told["since"]) == pytest.approx(12, abs=0.1) and hours(told["ts"]) < 13


def test_a_hole_in_a_log_is_told_as_a_live_run_tells_it(events):
    holed = without(without(events, None, 60, 72), None, 96, 999)
    replayed, live = Watched(WITH_STAYS).replay(holed), Watched(WITH_STAYS)
    assert replayed.kinds == SILENT
    opened, closed = (hours(row["ts"]) for row in replayed.told)
    assert 60 < opened < 66 and closed == pytest.approx(72, abs=0.5)
    since = [replayed.feeds.whole_since(START + hour * HOUR)[CLICK] for hour in (59, 80)]
    assert since[0] == NEVER and hours(since[1]) == pytest.approx(closed, abs=0.01)

    live.feeds.endless = True
    before = np.searchsorted(hours(column(holed, "ts")), 60)
    assert live.take(holed[:before], START + 70 * HOUR).told == replayed.told[:1]
    assert live.replay(holed[before:]).told == replayed.told


def test_the_end_of_a_log_is_no_silence_though_purchases_and_a_misdated_record_follow(events):
    assert hours(events["ts"][-1].as_py()) > 96 + 24
    stray = events[:1].set_column(0, "ts", pa.array([START + 500 * HOUR]))
    assert Watched(WITH_STAYS).take(events).replay(stray).kinds == []


def test_nights_and_the_first_weekend_are_no_silence():
    events = shop(
        WITH_STAYS.layout, 16, 100, open_at=lambda h: (h % 24 // 8 == 1) & (h % 168 < 120)
    )
    assert Watched(WITH_STAYS).replay(events).kinds == []


def test_labels_that_stop_are_told_where_no_outage_is_looked_for(events):
    watched = Watched(WITH_STAYS, None, OutageSettings(detect=False))
    watched.replay(without(events, WITH_STAYS.layout.kinds["stay"], 56, 80))
    assert [(row["kind"], row["subject"]) for row in watched.told] == [(k, "stay") for k in SILENT]
