from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from stream.columns import column
from stream.duration import HOUR
from stream.events import IMPRESSION
from tests.trainers.monitoring.feeds.watched import (
    CLICK,
    START,
    WITH_STAYS,
    Watched,
    shop,
    without,
)
from trainers.monitoring.feeds.settings import FeedSettings


@pytest.fixture(scope="module")
def events():
    events = shop(WITH_STAYS.layout, days=3, visits=800)
    ios = events["user_id"].cast("int64").to_numpy() % 3 == 0
    return without(without(events, CLICK, 32, 40, among=ios), IMPRESSION, 58, 62)


@pytest.fixture(scope="module")
def rejects(events):
    times = column(events, "ts")
    return np.append(times[::100], times[np.searchsorted(times, START + 14 * HOUR) :][:400:2])


@pytest.fixture(scope="module")
def whole(events, rejects):
    return Watched(WITH_STAYS).reject(rejects).replay(events)


def test_the_tables_count_every_event_and_reject_in_its_hour(events, rejects, whole):
    names = {kind: name for name, kind in WITH_STAYS.layout.kinds.items()}
    hours = (column(events, "ts") // HOUR * HOUR).tolist()
    counts = Counter(zip(hours, map(names.get, events["kind"].to_pylist()), strict=True))
    given = [((row["hour"], row["type"]), row["events"]) for row in whole.lake.rows["traffic"]]
    assert sorted(given) == sorted(counts.items())
    given = [(row["hour"], row["records"]) for row in whole.lake.rows["rejects"]]
    assert sorted(given) == sorted(Counter((rejects // HOUR * HOUR).tolist()).items())


def test_nothing_depends_on_batches_restarts_or_when_rejects_come(events, rejects, whole):
    assert {"label_loss", "rejects_jump", "topic_silent"} <= set(whole.kinds)
    times, cut = column(events, "ts"), Watched(WITH_STAYS)
    # Besides the random ones, cuts just before each alert, when its evidence is half in.
    places = np.searchsorted(times, [row["ts"] - HOUR // 20 for row in whole.told])
    places = sorted({0, *places, *np.random.default_rng(0).integers(1, len(events), 25)})
    for start, end in pairwise(places):
        cut.reject(rejects[(times[start] <= rejects) & (rejects < times[end])][::-1])
        cut.take(events[start:end]).restart()
    cut.reject(rejects[times[end] <= rejects]).replay(events[end:])
    assert cut.told == whole.told and cut.feeds.status() == whole.feeds.status()
    assert all(cut.lake.rows[name] == whole.lake.rows[name] for name in ("traffic", "rejects"))
    for now in range(START, START + 72 * HOUR, HOUR // 4):
        for asked in ("whole_since", "doubted"):
            assert (getattr(cut.feeds, asked)(now) == getattr(whole.feeds, asked)(now)).all()


def test_with_detection_off_the_tables_go_on(events, rejects, whole):
    blind = Watched(WITH_STAYS, FeedSettings(detect=False)).reject(rejects).replay(events)
    assert blind.kinds == [] and blind.lake.rows["traffic"] == whole.lake.rows["traffic"]
