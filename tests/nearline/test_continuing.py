"""How a log is cut, ordered, named or stored changes nothing that is learned from it."""

import gzip
import random
import shutil
from itertools import pairwise

import pytest

import nearline
from tests.nearline.replays import (
    DAY,
    HOUR,
    MINUTE,
    SECOND,
    START,
    accounted,
    assert_same,
    assert_same_rows,
    config,
    event,
    rows,
    write_log,
)

LABELS = """SELECT user_id, item_id, impression_id, ts, COLUMNS('^(click|stay|cart|purchase)')
    FROM samples"""


def cut(records, *places):
    return [records[start:end] for start, end in pairwise([0, *places, len(records)])]


def inside_a_tie(records, index):
    before, here = records[index - 1 : index + 1]
    return before["type"] == here["type"] == "impression" and before["ts"] == here["ts"]


def inside_a_wait(records, index):
    return records[index]["type"] == "click"


def before_a_late_purchase(records, index):
    here = records[index]
    return here["type"] == "purchase" and any(
        each["type"] == "impression"
        and each["impression_id"] == here.get("impression_id")
        and here["ts"] - each["ts"] > HOUR
        for each in records[:index]
    )


def at_a_new_day(records, index):
    return records[index - 1]["ts"] // DAY < records[index]["ts"] // DAY


def place(records, where):
    return next(i for i in range(len(records) // 3, len(records)) if where(records, i))


@pytest.mark.parametrize(
    "where", [inside_a_tie, inside_a_wait, before_a_late_purchase, at_a_new_day]
)
def test_two_halves_give_what_the_whole_log_gives(shop_records, shop_run, learn, where):
    assert_same(learn(*cut(shop_records, place(shop_records, where))), shop_run)


def test_many_parts_give_what_the_whole_log_gives(shop_records, shop_run, learn):
    places = sorted(random.Random(0).sample(range(200, len(shop_records)), 9))
    assert_same(learn(*cut(shop_records, *places, len(shop_records) - 1)), shop_run)


def test_closing_later_gives_what_closing_at_once_gives(shop_records, shop_run, learn, tmp_path):
    out = shutil.copytree(shop_run.path, tmp_path / "later")
    later = nearline.replay(shop_run.path.parent / "log.jsonl", out, close_windows=True)
    assert later.learned == []
    assert_same(later.run, learn(shop_records, close=True))


@pytest.mark.parametrize("suffixes", [["jsonl"], ["csv"], ["parquet"], ["csv", "jsonl", "parquet"]])
def test_order_files_and_format_change_nothing(shop_records, shop_run, tmp_path, suffixes):
    shuffled = random.Random(1).sample(shop_records, len(shop_records))
    for index, suffix in enumerate(suffixes):
        write_log(tmp_path / "logs" / f"part.{suffix}", shuffled[index :: len(suffixes)])
    assert_same(nearline.replay(tmp_path / "logs", tmp_path / "run", config()).run, shop_run)


def test_rows_with_delayed_label_columns_may_be_cut_at_any_row(learn):
    rng, ts, records = random.Random(2), 0, []
    for _ in range(600):
        ts += rng.choice([0, SECOND, MINUTE, 30 * MINUTE])
        clicked, bought = rng.random() < 0.5, rng.random() < 0.3
        records.append(
            {
                "user_id": f"u{rng.randrange(8)}",
                "item_id": f"i{rng.randrange(12)}",
                "category": rng.choice("abc"),
                "ts": START + ts,
                "clicked": int(clicked),
                "played": rng.randrange(12 * MINUTE),
                "bought_at": START + ts + rng.randrange(DAY) if clicked and bought else None,
            }
        )
    labels = {
        "click": {"column": "clicked", "delay": "played"},
        "purchase": {"column": "bought_at", "time": "bought_at"},
    }
    tasks = {"click": {"window": "10m"}, "purchase": {"window": "1d", "after": "click"}}
    settings = config(tasks=tasks, features={"item": ["category"]}, input={"labels": labels})
    whole = learn(records, settings=settings, out="whole")
    parts = cut(records, *sorted(rng.sample(range(50, 600), 5)))
    assert_same(learn(*parts, settings=settings), whole)
    bought = {(r["user_id"], r["item_id"], r["ts"]) for r in records if r["bought_at"]}
    labelled = "SELECT user_id, item_id, epoch_ms(ts) FROM samples WHERE purchase = 1"
    assert_same_rows(rows(whole, labelled), bought)


def test_dated_tables_are_read_as_far_as_each_part_goes(shop_records, learn, tmp_path):
    records = [each for each in shop_records if each["type"] != "item"]
    table = [
        {"item_id": item, "valid_from": START + day * DAY, "category": f"c{day}", "price": day}
        for item in sorted({each["item_id"] for each in records if each["type"] == "impression"})
        for day in range(7)
    ]
    settings = config(input={"items": {"path": str(write_log(tmp_path / "items.csv", table))}})
    whole = learn(records, settings=settings, out="whole")
    places = sorted([place(records, at_a_new_day), len(records) // 4, len(records) - 100])
    assert_same(learn(*cut(records, *places), settings=settings), whole)
    by_day = "SELECT DISTINCT day(ts) - 1, category, price FROM samples ORDER BY ALL"
    assert rows(whole, by_day) == [(day, f"c{day}", day) for day in range(5)]


def test_a_table_that_changes_back_is_read_again(learn, tmp_path):
    for day, category in enumerate("aba"):
        table = write_log(tmp_path / "items.csv", [{"item_id": "hat", "category": category}])
        settings = config(features={"item": ["category"]}, input={"items": {"path": str(table)}})
        run = learn([event("impression", day * DAY)], settings=settings, close=True)
    assert rows(run, "SELECT category FROM samples ORDER BY ts") == [("a",), ("b",), ("a",)]


def test_a_learned_file_is_skipped_under_any_name(shop_run, command, tmp_path):
    out, copy = shutil.copytree(shop_run.path, tmp_path / "run"), tmp_path / "other.jsonl.gz"
    copy.write_bytes(gzip.compress((shop_run.path.parent / "log.jsonl").read_bytes()))
    status, _, err = command("replay", copy, "--out", out)
    assert status == 0
    assert f"Skipped {copy}" in err
    assert nearline.Run(out).manifest() == shop_run.manifest()


def test_a_growing_folder_gives_only_its_new_files(shop_records, shop_run, tmp_path):
    first, second = cut(shop_records, 700)
    old = write_log(tmp_path / "logs" / "1.jsonl", first)
    nearline.replay(tmp_path / "logs", tmp_path / "run", config())
    new = write_log(tmp_path / "logs" / "2.jsonl", second)
    done = nearline.replay(tmp_path / "logs", tmp_path / "run")
    assert (done.learned, done.skipped) == ([new], [old])
    assert_same(done.run, shop_run)


def test_an_overlapping_log_adds_only_repeats(shop_records, shop_run, learn):
    first = [each for each in shop_records if each["ts"] < START + 3 * DAY]
    second = [each for each in shop_records if each["ts"] >= START + 2 * DAY]
    run = learn(first, second)
    assert_same(run, shop_run, but=["tallies"])
    for kind, tally in shop_run.manifest().events.items():
        twice = sum(each["type"] == kind and each["ts"] >= START + 2 * DAY for each in first)
        assert run.manifest().events[kind] == tally | {"repeat": tally["repeat"] + twice}


def test_a_late_record_counts_within_the_longest_window_and_is_rejected_beyond(learn):
    plain = config(features={})
    first = [event("impression", 0), event("impression", 3 * DAY, item="map")]
    first += [event("impression", 4 * DAY, item="pen")]
    late = [event("click", MINUTE), event("click", 3 * DAY + MINUTE, item="map")]
    late += [event("impression", 2 * DAY, item="cup")]
    run = learn(first, late, settings=plain, close=True)
    labels = rows(run, "SELECT item_id, click FROM samples ORDER BY ts")
    assert labels == [("hat", 0), ("cup", 0), ("map", 1), ("pen", 0)]
    assert rows(run, "SELECT line FROM rejected") == [(1,)]
    assert accounted(run) == 6


@pytest.mark.parametrize("where", [inside_a_wait, before_a_late_purchase])
def test_labels_after_closed_windows_still_reach_their_samples(
    shop_records, shop_run, learn, where
):
    first, second = cut(shop_records, place(shop_records, where))
    learn(first, close=True)
    run = learn(second)
    assert_same_rows(rows(run, LABELS), rows(shop_run, LABELS))
    assert run.manifest().events == shop_run.manifest().events
    for keys in ("SELECT serial FROM predictions", "SELECT period, user_id, complete FROM stages"):
        assert_same_rows(rows(run, keys), rows(shop_run, keys), keys)


def test_a_later_file_may_hold_only_labels(learn):
    shown = [event("impression", 0), event("impression", 0, item="map"), event("click", SECOND)]
    run = learn(shown, [event("purchase", DAY)], settings=config(features={}))
    labels = rows(run, "SELECT item_id, click, purchase FROM samples ORDER BY item_id")
    assert labels == [("hat", 1, 1), ("map", 0, 0)]


def test_shards_that_end_their_waits_at_different_times_keep_each_samples_own_row(
    learn, shop_records, monkeypatch
):
    """As when ingest is killed while it tells the shards to close."""

    def close_one(engine):
        engine.trainer.push(0, engine.jobs[0].close())
        engine.trainer.advance()

    settings = config(time={"wait": "1d"})
    expected = learn(shop_records, settings=settings, out="whole", close=True)
    half = len(shop_records) // 2
    with monkeypatch.context() as patched:
        patched.setattr("nearline.engine.Engine.close_windows", close_one)
        learn(shop_records[:half], settings=settings, close=True)
    run = learn(shop_records[half:], settings=settings, close=True)
    query = "SELECT user_id, item_id, ts, click, stay, cart, purchase FROM samples ORDER BY ALL"
    assert rows(run, query) == rows(expected, query)


@pytest.mark.parametrize("ahead", [HOUR * 20, DAY * 20])
def test_a_record_far_ahead_of_its_log_does_not_make_the_next_one_late(ahead, shop_records, learn):
    first, second = cut(shop_records, len(shop_records) // 2)
    stray = event("impression", first[-1]["ts"] - START + ahead, "stray")
    whole = learn([*shop_records, stray], out="whole")
    assert_same(learn([*first, stray], second), whole)
