"""Drive feature jobs through a log, and compare what they emit with the reference."""

import random
from collections import Counter
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.testing import assert_allclose, assert_array_equal

from features.delivery import FEED
from features.feed import DESCRIPTION, Feed
from features.job import FeatureJob
from features.stages import pseudo_labels
from stream.columns import column, concatenate
from stream.duration import SECOND
from stream.events import field_column
from stream.hashing import hash_text
from stream.routing import route
from tests.features import reference
from tests.features.random_logs import as_batch


def final_clock(log, settings):
    """A clock at which every window of the log has ended."""
    return log[-1]["ts"] + settings.hold + settings.lateness


def random_cuts(log, seed, count=12):
    return sorted(random.Random(f"cuts {seed}").choices(range(1, len(log)), k=count))


def run(log, settings, cuts=(), shards=1, after_cut=None):
    """The jobs at the `final_clock`, and each one's feeds. `after_cut` may replace a job."""
    jobs = [FeatureJob(settings) for _ in range(shards)]
    feeds = [[] for _ in jobs]
    events = as_batch(log, settings)
    for start, end in pairwise([0, *cuts, len(log)]):
        clock = log[end]["ts"] - 1 if end < len(log) else final_clock(log, settings)
        if end < len(log) and start % 2:
            # The lowest clock that a reader may give, where the one above is the highest.
            clock = log[end - 1]["ts"] - 1
        for shard, part in enumerate(route(events.slice(start, end - start), shards)):
            jobs[shard].push(part)
            feeds[shard].append(jobs[shard].advance(clock))
            if after_cut:
                jobs[shard] = after_cut(jobs[shard])
    return jobs, feeds


def joined(feeds):
    parts = (concatenate([getattr(feed, part) for feed in feeds]) for part in FEED)
    return Feed(feeds[-1].clock, *parts)


def exactly(batch):
    """The rows as text that differs wherever a float does, and in which NaN equals NaN."""
    return [repr(row) for row in batch.to_pylist()]


def output(jobs, feeds):
    """All that each shard gave."""
    return [
        {
            "exposures": exactly(feed.exposures),
            "samples": exactly(feed.samples),
            "corrections": exactly(feed.corrections),
            "responses": exactly(feed.responses),
            "summaries": exactly(feed.summaries),
            "tally": job.tally.tolist(),
        }
        for job, feed in zip(jobs, map(joined, feeds), strict=True)
    ]


def reference_for(log, settings, feeds):
    """The reference, with its free ties settled as the jobs settled them."""
    numeric = [field_column(name) for name in settings.layout.fields.numeric]
    ties = [
        row | dict(zip(numeric, row["numeric"], strict=True))
        for shard in feeds
        for row in joined(shard).exposures.to_pylist()
    ]
    return reference.Reference(log, settings, ties)


def assert_matches_reference(log, settings, jobs, feeds):
    expected = reference_for(log, settings, feeds)
    shards = [joined(shard) for shard in feeds]
    assert sum(job.tally for job in jobs).tolist() == expected.tally()

    by_position = {shown.row["position"]: shown for shown in expected.impressions}
    positions = [column(feed.exposures, "position").tolist() for feed in shards]
    assert sorted(position for shard in positions for position in shard) == sorted(by_position)
    for feed, shard in zip(shards, positions, strict=True):
        impressions = [by_position[position] for position in shard]
        _assert_labels(feed, impressions, expected)
        if impressions:
            _assert_fields(feed.exposures, impressions, settings.layout.fields)
            _assert_features(feed.exposures, impressions, expected)
            _assert_histories(feed.exposures, impressions, expected)

    told = ("known", "task", "orphan", "shown")
    responses = (row for feed in shards for row in feed.responses.to_pylist())
    assert Counter(tuple(map(row.get, told)) for row in responses) == Counter(expected.responses())

    summaries = [row for feed in shards for row in feed.summaries.to_pylist()]
    summaries.sort(key=lambda row: (row["period"], row["user_id"]))
    assert summaries == expected.summaries(shards[0].clock)


def _assert_labels(feed, impressions, expected):
    samples, corrections = [], Counter()
    for number, shown in enumerate(impressions, 1):
        known, labels = expected.sample(shown)
        samples.append({"at": shown.ts, "known": known, "number": number, "labels": labels})
        corrections.update((known, number, bit) for known, bit in expected.corrections(shown))
    assert feed.samples.to_pylist() == samples
    given = [(row["known"], row["number"], row["labels"]) for row in feed.corrections.to_pylist()]
    assert Counter(given) == corrections


def _keys(texts):
    return hash_text(pa.array(texts, pa.string())).tolist()


def _assert_fields(exposures, impressions, fields):
    for number, (row, shown) in enumerate(zip(exposures.to_pylist(), impressions, strict=True), 1):
        texts = [shown.fields[name] for name in fields.categorical]
        assert (row["number"], row["ts"], row["at"]) == (number, shown.ts, shown.ts)
        assert [row[name] for name in DESCRIPTION] == [shown.row.get(name) for name in DESCRIPTION]
        assert [row[field_column(name)] for name in fields.categorical] == texts
        assert row["keys"] == _keys([shown.user, shown.item, *texts])
    numbers = [[shown.fields[name] for name in fields.numeric] for shown in impressions]
    assert_array_equal(column(exposures, "numeric"), np.array(numbers, np.float64), strict=True)


def _assert_features(exposures, impressions, expected):
    features = [expected.features(shown) for shown in impressions]
    for name in ("counts", "idle", "activity"):
        wanted = np.array([each[name] for each in features], np.float32)
        # Float32 has no relative precision near its least numbers.
        assert_allclose(column(exposures, name), wanted, 1e-6, 1e-30, err_msg=name, strict=True)
    windows = [each["window"] for each in features]
    assert exposures["window"].to_pylist() == windows
    wanted = [reference.pseudo_labels(window) for window in windows]
    assert_allclose(pseudo_labels(column(exposures, "window")), wanted, 1e-6)


def _assert_histories(exposures, impressions, expected):
    length = expected.settings.features.history
    items = sorted({event.item for event in expected.events})
    item_of = dict(zip(_keys(items), items, strict=True))
    given = zip(exposures["history"].to_pylist(), column(exposures, "history_age"), strict=True)
    for shown, (keys, ages) in zip(impressions, given, strict=True):
        named = [item_of[key] if key else None for key in keys]
        allowed = expected.histories(shown)
        assert any(
            named == [item for item, _ in history] + [None] * (length - len(history))
            and all(
                abs(age * SECOND - (shown.ts - ts)) <= 1e-6 * (shown.ts - ts)
                for age, (_, ts) in zip(ages.tolist(), history, strict=False)
            )
            for history in allowed
        ), (shown, named, ages, allowed)
