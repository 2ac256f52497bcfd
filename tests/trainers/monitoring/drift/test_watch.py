import re
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from benchmarks.stream import MemoryLake, as_events, follow, modelless_trainer
from features.job import FeatureJob
from nearline.config import from_plain
from stream.state import read_state, write_state
from tests.nearline.replays import DAY
from tests.trainers.monitoring.drift.crowds import BEGINS, SETTINGS, Crowd, lose, shift, together
from trainers.monitoring.drift.groups import MOST_VALUES
from trainers.monitoring.drift.requests import ask_for_reset

CONFIG = from_plain(SETTINGS)
TABLES = ("alerts", "behaviour", "segment_stages", "stage_counts")
ONSET = datetime(2026, 1, 1) + timedelta(hours=BEGINS)
EAST_CLICKS_LESS = shift("click", -1.5, segment="east")


def hours(moment):
    return (moment - ONSET) / timedelta(hours=1)


def alerts(change, days, config=CONFIG, **crowd):
    return follow(Crowd(change=change, days=days, **crowd).logs(), config).rows("alerts")


def told(rows):
    return [(row["kind"], row["subject"]) for row in rows]


@pytest.fixture(scope="module")
def drifted():
    return follow(Crowd(change=EAST_CLICKS_LESS, days=17).logs(), CONFIG, TABLES)


def test_a_lasting_change_opens_one_alert_within_a_day_that_names_its_segment(drifted):
    [alert] = drifted.rows("alerts")
    assert told([alert]) == [("stage_drift", "segment=east")]
    assert 0 < hours(alert["ts"]) <= 24 and abs(hours(alert["since"])) <= 3


def test_the_sentence_gives_the_rates_the_cost_and_the_time(drifted):
    [alert] = drifted.rows("alerts")
    before, after, cost = map(
        float,
        re.search(r"fell from (\S+)% to (\S+)% .*about (\d+) fewer", alert["detail"]).groups(),
    )
    # By the crowd's logits, on its 1,350 impressions of a weekday.
    assert before == pytest.approx(21, abs=2) and after == pytest.approx(6, abs=2)
    assert cost == pytest.approx(200, rel=0.25)
    assert f"since {alert['since']:%Y-%m-%d %H:%M} UTC" in alert["detail"]


def test_behaviour_has_the_counts_of_the_log_and_what_the_stages_predict(drifted):
    day = list(Crowd(change=EAST_CLICKS_LESS, days=10).logs())[-1].to_pylist()
    rows = {
        row["value"]: row
        for row in drifted.rows("behaviour")
        if row["ts"] == datetime(2026, 1, 11) and row["task"] == "click"
    }
    east = [event["type"] for event in day if event["segment"] == "east"]
    assert (rows["east"]["trials"], rows["east"]["labels"]) == (
        east.count("impression"),
        east.count("click"),
    )
    assert (
        rows["east"]["z"] < -5 and abs(rows["west"]["labels"] / rows["west"]["expected"] - 1) < 0.2
    )
    stages = [row["expected"] for row in rows.values() if row["field"] == "stage"]
    assert rows[None]["by_stages"] == pytest.approx(sum(stages)) and len(stages) == 5


def test_the_segments_stages_add_up_to_everyones(drifted):
    period = datetime(2026, 1, 15)
    summed = dict.fromkeys(("new", "wander", "stick", "loyal", "dormant"), 0)
    for row in drifted.rows("segment_stages"):
        summed[row["stage"]] += row["users"] * (row["period"] == period and row["field"] == "city")
    counts = drifted.rows("stage_counts")
    assert summed == {row["stage"]: row["users"] for row in counts if row["period"] == period}


def test_neither_batches_nor_a_restart_change_any_row(drifted, tmp_path):
    lake, job = MemoryLake(CONFIG.layout, TABLES), FeatureJob(CONFIG.feature_settings)
    trainer = modelless_trainer(CONFIG, lake)
    log = pa.concat_tables(Crowd(change=EAST_CLICKS_LESS, days=17).logs())
    events = pa.concat_batches(list(as_events(log, CONFIG.layout)))
    cuts = np.sort(np.random.default_rng(0).integers(len(events), size=25))
    for start, end in zip([0, *cuts], [*cuts, len(events)], strict=True):
        job.push(events.slice(start, end - start))
        trainer.push(0, job.advance(events["ts"][end - 1].as_py() - 1))
        trainer.advance()
        write_state(trainer.state_dict(), tmp_path)
        trainer = modelless_trainer(CONFIG, lake)
        trainer.load_state_dict(read_state(tmp_path))
    for table in TABLES:
        assert lake.rows(table) == drifted.rows(table), table


def experiment(shown):
    """On the page whose click rate is highest."""
    tried = (shown.hours >= BEGINS) & (shown.page == "search")
    shown.variant[tried] = np.where(shown.user % 2, "a", "b")[tried]


@pytest.mark.parametrize(
    ("change", "subject", "words"),
    [
        (shift("stay", -1.5, segment="east"), "segment=east", "stay rate given click fell"),
        (shift("click", 1, segment=["east", "west"]), "segment=east, west", "click rate rose"),
        (shift("click", -1, page="search"), "page=search", "click rate fell"),
        (shift("click", -1), "everyone", "No value of a field"),
        (together(experiment, shift("click", -1.5, variant="b")), "variant=b", "click rate fell"),
        (lose("impression", segment="east"), "segment=east", "users who come in a period fell"),
    ],
)
def test_an_alert_says_what_moved_and_for_whom(change, subject, words):
    [alert] = alerts(change, days=10)
    assert (alert["subject"], words in alert["detail"]) == (subject, True), alert["detail"]
    assert hours(alert["ts"]) <= 24


def test_purchases_that_come_hours_late_are_watched_too():
    [alert] = alerts(shift("purchase", -1.3), days=11)
    assert "purchase rate given click fell" in alert["detail"] and abs(hours(alert["since"])) < 6


def test_a_change_in_the_mix_of_traffic_is_told_as_that():
    def to_the_home_page(shown):
        moved = (shown.hours >= BEGINS) & (shown.ts % 10 > 0)
        shown.page[moved] = "home"
        shown.click += 1.5 * (shown.page == "search") - 0.5 * (moved & (shown.ts % 2 > 0))

    [alert] = alerts(to_the_home_page, days=10)
    assert re.search(r"because page=\w+ went from \d+% to", alert["detail"]), alert["detail"]


def test_the_stages_alone_tell_that_users_turn_into_wanderers():
    rates_unwatched = from_plain(SETTINGS | {"alerts": {"drift": {"min_change": 0.95}}})
    [alert] = alerts(shift("stay", -1.5), days=14, config=rates_unwatched)
    assert re.search(r"stage fell from .* and the wander stage rose", alert["detail"])


def test_an_alert_resolves_and_opens_again_only_for_a_new_change():
    twice = together(*(shift("click", -1.5, at, at + 24, segment="east") for at in (0, 144)))
    rows = alerts(twice, days=16)
    assert [row["kind"] for row in rows] == ["stage_drift", "stage_drift_resolved", "stage_drift"]
    assert 24 < hours(rows[1]["ts"]) < 96 and hours(rows[2]["ts"]) > 144
    assert [row["id"] for row in rows] == ["stage_drift-1", "stage_drift-1", "stage_drift-2"]


def test_an_open_alert_hides_no_other_change():
    later = shift("click", -1.5, 24, segment="west"), shift("stay", -1.5, 96, page="home")
    rows = alerts(together(EAST_CLICKS_LESS, *later), days=14)
    assert [row["subject"] for row in rows] == ["segment=east", "segment=west", "page=home"]


def bot(shown):
    its = (shown.hours >= BEGINS) & (shown.segment == "east") & (shown.ts % 2 > 0)
    shown.user[its], shown.click[its] = -1, -30


def migration(shown):
    shown.city[shown.hours >= BEGINS + shown.user % 48] = "x"


def test_cycles_a_bot_a_migration_and_a_harmless_experiment_raise_nothing():
    strong_page = shift("click", 1, -BEGINS, page="search")
    assert not alerts(together(strong_page, bot, migration, experiment), days=18, cycle=0.4)


def test_a_popular_item_that_gives_way_to_a_worse_one_is_no_change_in_users():
    def turnover(shown):
        slot, later = np.arange(len(shown.ts)) % 30, shown.hours >= BEGINS - 24
        shown.item = np.where(slot < 8, -1 - later, slot)
        shown.click += np.select([shown.item == -1, shown.item == -2], [1, -1])

    assert not alerts(turnover, days=13)


def test_a_daily_cycle_puts_no_other_segment_in_the_alert():
    [alert] = alerts(shift("click", -1.5, 15, segment="east"), days=10, cycle=-0.5)
    assert alert["subject"] == "segment=east" and "the rest moved by -" in alert["detail"]


def test_a_short_window_judges_everyone_over_a_whole_day():
    def bad_evening(shown):
        shown.click -= 0.6 * ((shown.hours >= 88) & (shown.hours < 96))

    two_days = from_plain(SETTINGS | {"lifecycle": {"window": "2d"}})
    assert not alerts(bad_evening, days=5, config=two_days, cycle=0)


def test_a_fall_for_all_waits_for_orphans_that_are_slow_to_come():
    tasks = {name: task for name, task in SETTINGS["tasks"].items() if name != "stay"}
    config = from_plain(SETTINGS | {"tasks": tasks})
    [alert] = alerts(shift("click", -1.2), days=10, config=config)
    assert alert["subject"] == "everyone" and 18 <= hours(alert["ts"]) <= 22


@pytest.mark.parametrize(("count", "anonymous"), [(1, True), (900, False)])
def test_records_dated_long_before_the_log_do_not_set_the_reference(count, anonymous):
    logs = list(Crowd(days=9).logs())
    stray = logs[0].filter(pc.equal(logs[0]["type"], "impression"))[::5][:count]
    stray = stray.set_column(1, "ts", pc.subtract(stray["ts"], 400 * DAY))
    if anonymous:
        stray = stray.set_column(2, "user_id", pa.nulls(count, pa.string()))
    lake = follow([stray, *logs], CONFIG, TABLES)
    assert lake.rows("stage_counts")[-1]["reference"] == datetime(2026, 1, 7)
    # So many are a log of their own, which a silence follows.
    silence = ["topic_silent", "topic_silent_resolved"] * (count > 1)
    assert [row["kind"] for row in lake.rows("alerts")] == silence


def test_a_change_during_the_warm_up_raises_nothing_until_it_ends():
    assert not alerts(shift("click", -2, -100, segment="east"), days=7)


@pytest.mark.parametrize(
    ("change", "kinds"),
    [
        (lose("click", end=30), ["label_outage", "label_outage_resolved"]),
        (lose("click", share=0.5), ["label_loss"]),
        (lose("impression", end=72), ["topic_silent", "topic_silent_resolved"]),
    ],
)
def test_a_broken_feed_is_not_taken_for_a_change_in_users(change, kinds):
    assert [row["kind"] for row in alerts(change, days=17)] == kinds


def test_a_field_of_many_values_keeps_its_commonest():
    crowd = Crowd(change=shift("click", -2.5, city="0"), days=10, cities=200)
    lake = follow(crowd.logs(), CONFIG, TABLES)
    last = [row for row in lake.rows("segment_stages") if row["period"] == datetime(2026, 1, 9)]
    assert len({row["value"] for row in last if row["field"] == "city"}) <= MOST_VALUES
    assert told(lake.rows("alerts")) == [("stage_drift", "city=0")]


def test_a_reset_resolves_the_alert_and_takes_a_window_that_follows_the_change(tmp_path):
    def logs():
        change = together(EAST_CLICKS_LESS, shift("stay", -1.5, 8 * 24, segment="west"))
        for day, log in enumerate(Crowd(change=change, days=18).logs()):
            if day == 10:
                ask_for_reset(tmp_path)
            yield log

    lake = follow(logs(), CONFIG, TABLES, tmp_path)
    assert told(lake.rows("alerts")) == [
        ("stage_drift", "segment=east"),
        ("stage_drift_resolved", "segment=east"),
        ("reference_reset", ""),
        ("stage_drift", "segment=west"),
    ]
    assert "2026-01-16 00:00" in lake.rows("alerts")[2]["detail"]
    assert lake.rows("stage_counts")[-1]["reference"] == datetime(2026, 1, 15)


def test_detection_can_be_switched_off():
    off = from_plain(SETTINGS | {"alerts": {"drift": {"detect": False}}})
    assert not alerts(EAST_CLICKS_LESS, days=10, config=off)
