"""Nothing from an impression's own time or later reaches what is reported for it."""

import random

import pytest

from tests.nearline.replays import DAY, START, TASKS, assert_same_rows, config, rows, write_log

PREDICTIONS = "SELECT * EXCLUDE (serial) FROM predictions WHERE epoch_ms(ts) {}"
INPUTS = """SELECT user_id, item_id, ts, stage, COLUMNS('pseudo_'), segment, category, price
    FROM samples WHERE epoch_ms(ts) < ?"""
STAGES = f"FROM stages WHERE epoch_ms(period) + {DAY} <= ?"


def slate_time(records, share):
    """The time of a slate that gets a click."""
    clicks = [each for each in records if each["type"] == "click"]
    slate = clicks[int(share * len(clicks))]["impression_id"]
    return min(each["ts"] for each in records if each.get("impression_id") == slate)


def assert_same_before(run, other, time):
    for query in (PREDICTIONS.format("< ?"), INPUTS, STAGES):
        wanted = rows(other, query, time)
        assert wanted
        assert_same_rows(rows(run, query, time), wanted, query)


def assert_differs_later(run, other, time):
    later = PREDICTIONS.format("> ?")
    assert set(rows(run, later, time)) != set(rows(other, later, time))


@pytest.mark.parametrize("share", [0.4, 0.75])
def test_other_events_from_a_time_on_change_nothing_before_it(shop_records, shop_run, learn, share):
    time, rng = slate_time(shop_records, share), random.Random(share)
    past, future = ([r for r in shop_records if (r["ts"] < time) == side] for side in (True, False))
    other = rng.sample(future, len(future) // 2)
    for shown in (each for each in past if each["type"] == "impression"):
        ids = {name: shown[name] for name in ("user_id", "item_id", "impression_id")}
        other += [
            ids | {"type": rng.choice(TASKS), "ts": time, "value": 99},
            ids | {"type": "impression", "ts": time, "impression_id": "new", "price": 1e6},
            {"type": "item", "ts": time, "item_id": ids["item_id"], "category": "new"},
            {"type": "user", "ts": time, "user_id": ids["user_id"], "segment": "new"},
        ]
    run = learn(past + other)
    assert_same_before(run, shop_run, time)
    assert_differs_later(run, shop_run, time)


def test_a_log_that_ends_early_gives_the_same_up_to_its_end(shop_records, shop_run, learn):
    time = slate_time(shop_records, 0.6)
    run = learn([each for each in shop_records if each["ts"] < time], close=True)
    assert_same_before(run, shop_run, time)


def test_table_rows_from_a_time_on_change_nothing_before_it(shop_records, learn, tmp_path):
    time = slate_time(shop_records, 0.6)
    records = [each for each in shop_records if each["type"] not in ("user", "item")]
    runs = []
    for future, price in (("same", 1), ("other", 1e6)):
        tables = {}
        for role, field in (("user", "segment"), ("item", "category")):
            table = [
                {f"{role}_id": name, "valid_from": since, field: text, "price": number}
                for name in sorted({each[f"{role}_id"] for each in records})
                for since, text, number in ((START, "same", 1), (time, future, price))
            ]
            tables[f"{role}s"] = {"path": str(write_log(tmp_path / f"{future}-{role}.csv", table))}
        runs.append(learn(records, settings=config(input=tables), out=future))
    assert_same_before(*runs, time)
    assert_differs_later(*runs, time)


@pytest.mark.parametrize(
    "timing", [{}, {"wait": "0s", "lateness": "0s"}], ids=["usual", "learned at once"]
)
def test_labels_from_an_impressions_time_on_leave_its_prediction(shop_records, learn, timing):
    time = slate_time(shop_records, 0.6)
    # With one row a step, anything that is known is also learned.
    settings = config(time=timing, trainer={"device": "cpu", "batch_size": 1 if timing else 32})
    shown = [each for each in shop_records if each["type"] == "impression"]
    start = [each["ts"] for each in shown if each["ts"] < time][-30]
    end = next(each["ts"] for each in shown if each["ts"] > time)
    unlabelled = [
        each
        for each in shop_records
        if each["type"] in ("user", "item")
        or start <= each["ts"] < time
        or (each["type"] == "impression" and time <= each["ts"] <= end)
    ]
    labels = [
        each | {"type": task, "ts": time, "value": 99}
        for each in shown
        if start <= each["ts"] <= time
        for task in TASKS
    ]
    run = learn(unlabelled + labels, settings=settings, close=True)
    other = learn(unlabelled, settings=settings, out="other", close=True)
    assert rows(run, "SELECT min(purchase) FROM samples WHERE epoch_ms(ts) = ?", time) == [(1,)]
    through = PREDICTIONS.format("<= ?")
    assert_same_rows(rows(run, through, time), rows(other, through, time))
    assert_differs_later(run, other, time)


def test_position_is_learned_from_but_leaves_the_impressions_own_prediction(
    shop_records, shop_run, learn
):
    time = slate_time(shop_records, 0.6)
    moved = [
        each | {"position": 30 - each["position"]}
        if each["type"] == "impression" and each["ts"] == time
        else each
        for each in shop_records
    ]
    run, own = learn(moved), PREDICTIONS.format("= ?")
    assert len(rows(run, own, time)) > 1
    assert_same_rows(rows(run, own, time), rows(shop_run, own, time))
    assert_differs_later(run, shop_run, time)
