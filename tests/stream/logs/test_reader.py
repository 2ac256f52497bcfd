import json
import random
from _thread import interrupt_main
from itertools import pairwise
from threading import Timer

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from stream.duration import DAY
from stream.errors import InputError
from stream.events import IMPRESSION, ITEM_UPDATE, UNDATED, USER_UPDATE, EventLayout, Fields
from stream.logs import staging
from stream.logs.mapping import InputMapping, Label, Table
from stream.logs.reader import LogReader
from stream.logs.records import TOO_NEW, TOO_OLD
from stream.logs.sources import find_sources

LOG = "user_id,item_id,ts\nu,i,10\nu,i,20\n"


@pytest.mark.parametrize("size", [1, 7, 100, 5000])
def test_batches_are_sorted_across_files_and_never_split_a_time(read, write, size):
    rng = random.Random(size)
    times = [rng.randrange(200) for _ in range(3000)]
    first = write("a.csv", "item_id,ts\n" + "".join(f"i,{ts}\n" for ts in times[:1000]))
    second = write("b.jsonl", [{"item_id": "i", "ts": ts} for ts in times[1000:]])
    batches = [batch["ts"].to_pylist() for batch in read(first, second, size=size).batches]
    assert [ts for batch in batches for ts in batch] == [ts * 1000 for ts in sorted(times)]
    assert all(earlier[-1] < later[0] for earlier, later in pairwise(batches))
    assert max(map(len, batches)) <= size + 2 * max(map(times.count, set(times)))


def test_a_resumed_source_gives_what_is_left_and_no_rejects_again(read, write):
    path = write("a.csv", "item_id,ts,c,d\na,1,0,0\nb,10,1,15\nc,20,0,0\nd,30,0,0\n,40,0,0\n")
    settings = {"labels": {"click": Label("c", delay="d")}, "max_rejected": 0}
    log = read(path, after=20_000, earliest=5_000, **settings)
    assert log["item_id", "kind", "ts"] == [("b", 0, 25_000), ("d", IMPRESSION, 30_000)]
    assert (log.records, log.impressions, log.rejected) == (5, 4, [])


def test_records_outside_the_runs_time_are_rejected_but_old_attributes_are_not(read, write):
    rows = "impression,i,9\nimpression,i,10\nitem,i,1\nclick,i,2200-01-01\n"
    log = read(write("a.csv", "type,item_id,ts\n" + rows), earliest=10_000)
    assert log["kind"] == [ITEM_UPDATE, IMPRESSION]
    assert log.faults == [(2, TOO_OLD), (5, TOO_NEW)]


def test_a_reject_is_placed_at_its_own_time_or_else_at_its_neighbours(read, write):
    def line(ts, item="hat"):
        return json.dumps({"type": "impression", "user_id": "ann", "item_id": item, "ts": ts})

    first = 1_767_225_600_000
    lines = [
        "{",
        line(first + 2),
        line(first + 9, None),
        line(first),
        line("soon"),
        line(first * 9),
    ]
    log = read(write("log.jsonl", "\n".join([*lines, line(first + 5), line(5, None)])))
    assert [row["at"] // 1000 - first for row in log.rejected] == [2, 9, 0, 0, 5]


def test_table_rows_become_updates_up_to_the_last_event(read, write):
    users = write("users.csv", "uid,segment,since\nu,new,\nu,old,20\nu,gone,21\n,lost,1\n")
    items = write("items.jsonl", [{"item_id": "i", "price": 2, "segment": "x"}] * 2)
    log = read(
        write("log.csv", LOG),
        fields=Fields(user=("segment",), numeric=("price",)),
        users=Table(str(users), id="uid", valid_from="since"),
        items=Table(str(items)),
        earliest=5_000,
    )
    rows = log["kind", "ts", "user_id", "item_id", "field.segment", "field.price"]
    assert [row for row in rows if row[0] != IMPRESSION] == [
        (USER_UPDATE, UNDATED, "u", None, "new", None),
        *[(ITEM_UPDATE, UNDATED, None, "i", None, 2.0)] * 2,
        (USER_UPDATE, 20_000, "u", None, "old", None),
    ]
    assert (log.records, log.faults) == (2, [(5, "missing user_id")])


def test_an_undated_table_with_two_values_for_one_id_is_ambiguous(read, write):
    users = Table(str(write("users.csv", "user_id,segment\n7,a\n8,a\n7.0,b\n")))
    with pytest.raises(InputError, match=r"users.csv:2 and .*users.csv:4 .*'7'.*valid_from"):
        read(write("log.csv", LOG), users=users, fields=Fields(user=("segment",)))


def test_a_log_larger_than_memory_spills_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "MEMORY_LIMIT", "100MB")
    monkeypatch.setattr(staging, "_MOST_THREADS", 1)
    times = np.random.default_rng(0).permutation(600_000)
    ids = pc.utf8_lpad(pa.array(times).cast(pa.string()), 200, "x")
    pq.write_table(pa.table({"ts": times, "item_id": ids}), tmp_path / "a.parquet")
    mapping, scratch = InputMapping(), tmp_path / "scratch"
    sources = find_sources([tmp_path / "a.parquet"], mapping)
    with LogReader(sources, mapping, EventLayout({}), scratch, earliest=0, latest=DAY) as reader:
        assert any(path.is_file() for path in scratch.rglob("*"))
        ts = np.concatenate([batch["ts"] for batch in reader.batches(100_000)])
    assert np.array_equal(ts, np.arange(600_000) * 1000)
    assert not any(scratch.iterdir())


def test_ctrl_c_during_a_query_is_a_keyboard_interrupt(read, write, tmp_path, monkeypatch):
    def long_query(db, *_):
        Timer(0.1, interrupt_main).start()
        db.execute("SELECT sum(hash(n)) FROM range(10_000_000_000) numbers(n)")

    monkeypatch.setattr(staging, "stage", long_query)
    # With more threads, DuckDB may look for signals only once this query's single task has ended.
    monkeypatch.setattr(staging, "_MOST_THREADS", 1)
    with pytest.raises(KeyboardInterrupt):
        read(write("a.csv", LOG))
    assert not any((tmp_path / "_scratch").iterdir())
