"""From the journal through a shard to the trainer's inbox, with every kind of repeat between."""

import random
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from features.delivery import FEED, Delivery, Inbox
from features.shard import Shard
from stream import packing
from stream.duration import NEVER
from stream.errors import RunError
from stream.journal import RECORDS, Ending, Entry, Span, placed, source_name
from stream.packing import pack, unpack
from stream.state import read_state, write_state
from tests.features.random_logs import as_batch, random_log, random_settings
from tests.features.runs import exactly, final_clock, joined, run
from tests.features.test_job import SETTINGS, TICK, seconds, shown

SOURCES = 3


def entry(settings, sources, ranges, ending=None):
    """What ingest writes for a range of offsets of some sources, each a list of events."""
    spans, rows = [], []
    for index, (source, (start, end)) in enumerate(ranges.items()):
        mark = max((event["ts"] - 1 for event in sources[source][:end]), default=NEVER)
        spans.append(Span(source_name("t", source), start, end, mark))
        rows += [(sources[source][at], index, at, source) for at in range(start, end)]
    rows.sort(key=lambda row: row[0]["ts"])
    where = [np.array([row[n] for row in rows], np.int64) for n in (1, 2)]
    raw = [{"topic": "t", "partition": p, "offset": at, "raw": str(e)} for e, _, at, p in rows]
    events = placed(as_batch([row[0] for row in rows], settings), *where)
    records = placed(pa.RecordBatch.from_pylist(raw, RECORDS), *where)
    return Entry({"t": SOURCES}, spans, events, records, ending)


def journal(log, settings, rng):
    """Ingest often goes back, as after a crash, and then cuts the sources elsewhere."""
    sources = [[] for _ in range(SOURCES)]
    for event in log:
        rng.choice(sources).append(event)
    read, values = [0] * SOURCES, []
    while any(at < len(events) for at, events in zip(read, sources, strict=True)):
        ranges = {}
        for source in rng.sample(range(SOURCES), rng.randint(1, SOURCES)):
            start = max(read[source] - rng.choice([0, 0, 3, 30]), 0)
            end = min(start + rng.randint(0, 25), len(sources[source]))
            ranges[source], read[source] = (start, end), max(read[source], end)
        values += pack(entry(settings, sources, ranges))
    last = max(final_clock([event], settings) for event in log)
    return values + list(pack(entry(settings, sources, {}, Ending({}, last, last, False))))


def feed_topic(values, settings, rng=None, folder=None):
    """With `rng`, the worker often dies as it writes, and the next goes on from a snapshot."""
    shard, written, saved = Shard(settings), [], False
    while shard.offset < len(values):
        for offset in range(shard.offset, len(values))[: rng.randint(1, 5) if rng else 1]:
            shard.take(offset, Entry.of(*unpack(values[offset])))
        messages = [value for delivery in shard.deliver() for value in pack(delivery)]
        if rng and rng.random() < 0.25:
            written += messages[: rng.randint(0, len(messages))]
            shard = Shard(settings)
            if saved:
                shard.load_state_dict(read_state(folder))
            continue
        written += messages
        if rng and rng.random() < 0.6:
            write_state(shard.state_dict(), folder)
            saved = True
    return written


def received(values, settings):
    inbox = Inbox(len(settings.layout.tasks))
    taken = filter(None, (inbox.take(Delivery.of(*unpack(value))) for value in values))
    feeds, records = zip(*taken, strict=True)
    assert inbox.outlook_status.ending
    assert [feed.clock for feed in feeds] == sorted(feed.clock for feed in feeds)
    rows = {part: exactly(getattr(joined(feeds), part)) for part in FEED}
    places = [(row["partition"], row["offset"]) for each in records for row in each.to_pylist()]
    return rows, places, inbox.status


@pytest.fixture(params=[packing.LARGEST_MESSAGE, 14_000], ids=["whole", "split"])
def limit(request, monkeypatch):
    monkeypatch.setattr(packing, "LARGEST_MESSAGE", request.param)
    return request.param


@pytest.mark.parametrize("seed", range(8))
def test_repeats_and_crashes_leave_what_one_job_gives(seed, limit, tmp_path):
    settings, rng = random_settings(seed), random.Random(seed)
    log = random_log(settings, seed)
    entries = journal(log, settings, rng)
    written = feed_topic(entries, settings, rng, tmp_path)
    rows, places, status = received(written, settings)

    [job], [feeds] = run(log, settings)
    assert rows == {part: exactly(getattr(joined(feeds), part)) for part in FEED}
    assert (status.tally, status.late) == (job.tally.tolist(), 0)
    assert len(places) == len(set(places)) == len(log)
    assert max(map(len, entries + written)) <= limit


@pytest.mark.parametrize("seed", range(8))
def test_late_events_give_the_same_rows_however_entries_are_grouped(seed, tmp_path):
    settings, rng = random_settings(seed), random.Random(seed)
    log = random_log(settings, seed)
    for _ in range(20):
        log.append(log.pop(rng.randrange(len(log))))
    entries = journal(log, settings, rng)
    one_by_one = received(feed_topic(entries, settings), settings)
    assert one_by_one[2].late
    assert received(feed_topic(entries, settings, rng, tmp_path), settings) == one_by_one


def test_large_entries_and_deliveries_are_split(monkeypatch):
    settings = random_settings(1)
    log = random_log(settings, 1, size=600)
    last = final_clock(log, settings)
    whole = entry(settings, [log], {0: (0, len(log))}, Ending({}, last, last, False))
    expected = received(feed_topic(list(pack(whole)), settings), settings)
    monkeypatch.setattr(packing, "LARGEST_MESSAGE", 14_000)
    entries = list(pack(whole))
    written = feed_topic(entries, settings)
    assert 2 < len(entries) < len(written) - 2
    rows, places, status = received(written, settings)
    assert (rows, sorted(places), status) == (expected[0], sorted(expected[1]), expected[2])


def test_a_gap_in_the_journal_or_the_feed_is_never_skipped():
    settings = random_settings(1)
    log = random_log(settings, 1)
    first, second, third = (entry(settings, [log], {0: (n, n + 5)}) for n in (0, 5, 10))
    shard = Shard(settings)
    shard.take(0, first)
    with pytest.raises(RunError, match="lacks offsets 5 to 10"):
        shard.take(1, third)
    shard.deliver()
    shard.take(1, second)
    with pytest.raises(RunError, match="5 records are missing"):
        Inbox(len(settings.layout.tasks)).take(shard.deliver()[0])


@pytest.mark.parametrize("value", [None, b"", b"hello", b'{"a": 1}\n', b'[1, {}, ["x"]]\nxyz'])
def test_a_foreign_message_is_named_as_such(value):
    with pytest.raises(RunError, match="something else has written"):
        unpack(value)


def test_a_sample_is_delivered_when_the_clock_passes_its_wait():
    log = [shown(0), shown(60 + TICK, user="bo")]
    shard = Shard(SETTINGS)
    shard.take(0, replace(entry(SETTINGS, [log], {0: (0, 2)}), topics={"t": 1}))
    [delivery] = shard.deliver()
    assert delivery.status.clock == seconds(60)
    assert delivery.rows["samples"]["known"].to_pylist() == [seconds(65)]
