"""A mirror against the job that it follows: a request gets what an impression would have got."""

import random
from copy import deepcopy
from itertools import pairwise

import pyarrow as pa
import pytest

from features.encoding import CORRECTS, OPEN
from features.job import FeatureJob
from features.mirror import Mirror
from features.news import News
from stream import packing
from stream.errors import RunError
from stream.events import IMPRESSION, UNDATED, field_column
from stream.packing import pack, unpack
from tests.features.random_logs import as_batch, random_log, random_settings
from tests.features.runs import exactly, random_cuts
from tests.features.test_job import SETTINGS, event, seconds, shown
from tests.features.test_job_properties import bytes_by_part

SERVED = [
    "at",
    "ts",
    "keys",
    "numeric",
    "position",
    "counts",
    "idle",
    "activity",
    "window",
    "history",
    "history_age",
]
USERS = ("ann", "bo", "7", "stranger", None)


def request(user, ts, settings):
    """Candidates in no sorted order, of which one brings its own value of every field."""
    fields = settings.layout.fields
    own = {field_column(name): "a" for name in fields.categorical}
    own |= {field_column(name): 3.0 for name in fields.numeric}
    row = {"kind": IMPRESSION, "ts": ts, "user_id": user, "impression_id": "request"}
    items = ["map", "hat", "unknown", "7", "thé"]
    rows = [row | {"item_id": item} | (own if item == "7" else {}) for item in items]
    return as_batch(rows, settings)


def by_the_job(job, requests, ts):
    """The exposures of all the requests, were they impressions, by user and item."""
    job = deepcopy(job)
    job.push(pa.concat_batches(requests))
    exposures = job.advance(max(ts, job.clock + 1)).exposures
    ids = zip(*(exposures[name].to_pylist() for name in ("user_id", "item_id")), strict=True)
    asked = exposures["impression_id"].to_pylist()
    rows = zip(ids, exactly(exposures.select(SERVED)), asked, strict=True)
    return {key: row for key, row, name in rows if name == "request"}


def assert_mirrors(mirror, job, ts, settings):
    requests = [request(user, ts, settings) for user in USERS]
    expected = by_the_job(job, requests, ts)
    for user, each in zip(USERS, requests, strict=True):
        wanted = [expected[user, item] for item in each["item_id"].to_pylist()]
        assert exactly(mirror.exposures(each)) == wanted


def sent(news):
    return [News.of(*unpack(value)) for value in pack(news)]


def following(settings=SETTINGS):
    job = FeatureJob(settings, followed=True)
    return job, Mirror(settings, deepcopy(job.state_dict()))


def tell(job, log, clock, settings=SETTINGS):
    job.push(as_batch(log, settings))
    job.advance(clock)
    return job.news(clock + 1 + settings.lateness)


@pytest.mark.parametrize("seed", range(16))
def test_it_equals_the_job_whatever_is_repeated_or_split(seed, monkeypatch):
    monkeypatch.setattr(packing, "LARGEST_MESSAGE", 4_200 if seed % 2 else 100_000)
    settings, rng = random_settings(seed), random.Random(seed)
    log = random_log(settings, seed)
    (job, mirror), saved, start, told = following(settings), None, 0, []
    for cut in random_cuts(log, seed, 10):
        clock = next(row["ts"] for row in log[cut:] if row["ts"] > UNDATED) - 1
        taken = [row for row in log[start:] if row["ts"] <= clock]
        if saved and rng.random() < 0.5:
            # Another worker goes on from a snapshot, and cuts the same work elsewhere.
            job, since = deepcopy(saved)
            taken = log[since:start] + taken
        start = sum(row["ts"] <= clock for row in log)
        new = sent(tell(job, taken, clock, settings))
        for news in new + rng.sample(told, min(len(told), 2)):
            mirror.take(news)
        told += new
        saved = (deepcopy(job), start) if rng.random() < 0.4 else saved
        if rng.random() < 0.2:
            mirror = Mirror(settings, deepcopy(job.state_dict()))
        assert mirror.now == clock + 1 + settings.lateness
        # An open label is served as organic, so that is as far as the two must agree.
        is_settled = (job.recent[:, CORRECTS] != OPEN).all()
        assert_mirrors(mirror, job, mirror.now if is_settled else clock + 1, settings)


@pytest.mark.parametrize("seed", range(20, 28))
def test_it_sees_the_events_that_the_job_has_yet_to_take(seed):
    settings = random_settings(seed)
    log = random_log(settings, seed)
    job, through = FeatureJob(settings), log[-1]["ts"] + settings.lateness
    job.push(as_batch(log, settings))
    # Past the last silence that is long enough to pass for a wrong date.
    times = [row["ts"] for row in log]
    starts = [after for before, after in pairwise(times) if after - before > settings.expiry]
    job.advance(max([times[-20], *starts]))
    mirror = Mirror(settings, deepcopy(job.state_dict()), through)
    assert mirror.now == through + 1
    for ts in (log[-1]["ts"] + 1, mirror.now, mirror.now + settings.lifecycle.period):
        assert_mirrors(mirror, job, ts, settings)


def test_a_click_shows_as_soon_as_the_clock_passes_it_and_counts_once_its_impression_comes():
    job, mirror = following()

    def served(name):
        return mirror.exposures(request("ann", mirror.now, SETTINGS))[name][0].as_py()

    mirror.take(tell(job, [event("click", 10, "r")], seconds(10)))
    assert (served("history_age")[0], served("window")) == (pytest.approx(5), [1, 0, 0, 0, 0])
    mirror.take(tell(job, [shown(12, "r")], seconds(12)))
    assert served("window") == [1, 1, 1, 0, 0]
    assert_mirrors(mirror, job, mirror.now, SETTINGS)


def test_an_outlook_gives_way_to_what_does_come():
    job, _ = following()
    tell(job, [shown(0, "r"), event("click", 20, "r"), shown(30, item="map")], seconds(10))
    mirror = Mirror(SETTINGS, deepcopy(job.state_dict()), seconds(35))
    mirror.take(tell(job, [shown(15, item="cup")], seconds(25)))
    assert mirror.now == seconds(35) + 1
    assert_mirrors(mirror, job, mirror.now, SETTINGS)


def test_requests_change_nothing():
    job, mirror = following()
    log = [event("item", 0, category="a"), shown(0), event("click", 1), shown(9)]
    mirror.take(tell(job, log, seconds(10)))
    before = bytes_by_part(mirror.state_dict())
    first = exactly(mirror.exposures(request("ann", mirror.now, SETTINGS)))
    for number in range(20):
        mirror.exposures(request(f"user {number % 2 * number}", seconds(number), SETTINGS))
        mirror.exposures(request("ann", seconds(number * 100_000), SETTINGS))
    assert bytes_by_part(mirror.state_dict()) == before
    assert exactly(mirror.exposures(request("ann", mirror.now, SETTINGS))) == first


@pytest.mark.parametrize(
    ("lost", "then"),
    [([shown(0)], [shown(1)]), ([shown(0)], []), ([event("item", 0, category="a")], [])],
)
def test_a_gap_is_never_skipped(lost, then):
    job, mirror = following()
    tell(job, lost, 0)
    with pytest.raises(RunError, match=r"1 .* are missing"):
        mirror.take(tell(job, then, seconds(1)))
