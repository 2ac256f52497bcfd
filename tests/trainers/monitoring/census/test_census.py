"""The census of a log with turnover and gaps, against SQL over the rows of its users."""

from collections import Counter
from datetime import datetime, timedelta
from itertools import groupby

import numpy as np
import pytest

import nearline
from tests.nearline.replays import (
    DAY,
    HOUR,
    SECOND,
    START,
    assert_same_rows,
    event,
    rows,
    write_log,
)

SETTINGS = {
    "shards": 2,
    "features": {"expiry": "4d"},
    "lifecycle": {"window": "2d", "prior_strength": 4.0},
    "models": {"main": {}, "plain": {"weighting": "fixed"}},
    "trainer": {"device": "cpu", "tick": "6h"},
}
# After day 7 everyone turns dormant, and after day 11 everyone expires.
DAYS = (0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 20, 21)
TABLES = ("stage_counts", "stage_moves", "time_in_stage", "distributions")


def day(number):
    return datetime(2026, 1, 1) + timedelta(days=number)


@pytest.fixture(scope="module")
def records():
    random, records = np.random.default_rng(0), []
    for number in DAYS:
        for user in random.choice(40, 14, replace=False):
            start = number * DAY + int(random.integers(20 * HOUR))
            for k in range(random.integers(1, 6)):
                ts, ids = start + 10 * k * SECOND, (f"u{user}", f"i{k}")
                records.append(event("impression", ts, *ids))
                if random.random() < user / 40:
                    records.append(event("click", ts + SECOND, *ids))
                    records += [event("purchase", ts + 2 * SECOND, *ids)] * (k == 0)
    return sorted(records, key=lambda each: each["ts"])


@pytest.fixture(scope="module")
def run(records, tmp_path_factory):
    folder = tmp_path_factory.mktemp("census")
    log = write_log(folder / "log.jsonl", records)
    return nearline.replay(log, folder / "run", SETTINGS, close_windows=True).run


def test_the_counts_are_those_of_the_users_rows(run):
    expected = """
        SELECT period, stage, count(*), count(*) / sum(count(*)) OVER whole,
            if(stage = 'dormant', NULL,
                count(*) / sum(count(*) FILTER (stage <> 'dormant')) OVER whole),
            count(*) FILTER (fresh), count(*) FILTER (stage <> 'dormant' AND impressions < 4),
            count(*) FILTER (impressions >= 4 AND NOT fresh), sum(impressions),
            median(impressions), any_value(typical), provisional, complete
        FROM (
            SELECT *, first_seen >= period - INTERVAL 1 DAY AS fresh,
                median(impressions) FILTER (stage <> 'dormant') OVER (PARTITION BY period) typical
            FROM stages
        )
        GROUP BY period, stage, provisional, complete WINDOW whole AS (PARTITION BY period)
    """
    given = "SELECT * EXCLUDE reference FROM stage_counts WHERE users > 0"
    assert_same_rows(rows(run, given), rows(run, expected))
    assert rows(run, "SELECT DISTINCT count(*) FROM stage_counts GROUP BY period") == [(5,)]
    in_force = "SELECT reference, min(period) FROM stage_counts GROUP BY 1 ORDER BY 2"
    assert rows(run, in_force) == [(None, day(0)), (day(1), day(1))]


def test_the_moves_add_up_to_both_periods_across_gaps(run):
    expected = """
        SELECT period, coalesce(a.stage, 'arriving'), coalesce(b.stage, 'expired'), count(*)
        FROM (SELECT period + INTERVAL 1 DAY AS period, user_id, stage FROM stages) a
        FULL JOIN stages b USING (period, user_id)
        WHERE period <= (SELECT max(period) FROM stages) GROUP BY ALL
    """
    moves = rows(run, "SELECT * EXCLUDE complete FROM stage_moves")
    assert_same_rows(moves, rows(run, expected))
    assert [move[:3] for move in moves if day(14) < move[0] < day(20)] == [
        (day(15), "dormant", "expired")
    ]
    assert {move[1] for move in moves if move[0] == day(20)} == {"arriving"}
    assert any(move[1] == "dormant" and move[2] == "new" for move in moves)


def test_time_in_stage_is_the_unbroken_run_of_periods(run):
    users, censored = Counter(), Counter()
    held = rows(run, "SELECT user_id, period, stage FROM stages ORDER BY ALL")
    for _, history in groupby(held, lambda row: row[0]):
        last = None
        for _, period, stage in history:
            if last != (period - timedelta(days=1), stage):
                since = period
            last, cell = (period, stage), (period, stage, (period - since).days + 1)
            users[cell] += 1
            censored[cell] += since in (day(0), day(20))
    expected = [(*cell, cell[2] + 1, users[cell], censored[cell]) for cell in users]
    assert_same_rows(rows(run, "SELECT * EXCLUDE complete FROM time_in_stage"), expected)
    assert max(cell[2] for cell in users) > 3 and 0 < censored.total() < users.total()


@pytest.mark.parametrize("task", ["click", "purchase"])
def test_each_pseudo_label_is_in_its_bin(run, task):
    found = f"""
        SELECT d.users, d.total, count(s.user_id), sum(pseudo_{task})
        FROM distributions d LEFT JOIN stages s ON s.period = d.period
            AND pseudo_{task} >= low::FLOAT AND (pseudo_{task} < high::FLOAT OR high = 1)
        WHERE measure = 'pseudo_label' AND task = '{task}' GROUP BY d.period, low, d.users, d.total
    """
    bins = np.array(rows(run, found))
    np.testing.assert_allclose(bins[:, :2], bins[:, 2:])
    assert [(bins[:, 0].sum(),)] == rows(run, f"SELECT count(pseudo_{task}) FROM stages")


def test_only_a_model_with_stan_has_preferences_and_only_of_the_active(run):
    """On a day with no events, all that came before has been learned."""
    given = """
        SELECT model, task, sum(users) FROM distributions
        WHERE measure = 'preference' AND period = ? GROUP BY ALL ORDER BY ALL
    """
    active = "SELECT count(*) FROM stages WHERE stage <> 'dormant' AND period = ?"
    assert rows(run, active, day(8)) == [(14,)]
    assert rows(run, given, day(8)) == [("main", "click", 14), ("main", "purchase", 14)]


@pytest.mark.parametrize("table", TABLES)
def test_only_the_last_period_is_not_complete(run, table):
    unfinished = f"SELECT DISTINCT period, complete FROM {table} WHERE NOT complete OR period = ?"
    assert rows(run, unfinished, day(21)) == [(day(21), False)]


def test_a_run_that_is_closed_within_a_period_goes_on_as_one(run, records, tmp_path):
    """Closing ends waits early, which changes what is learned, so preferences may differ."""
    cut = next(
        i
        for i, each in enumerate(records)
        if each["ts"] > START + 4.5 * DAY and each["item_id"] == "i0"
    )
    for number, part in enumerate((records[:cut], records[cut:])):
        log = write_log(tmp_path / f"{number}.jsonl", part)
        parts = nearline.replay(log, tmp_path / "run", SETTINGS, close_windows=True).run
    for table in (*TABLES[:3], "distributions WHERE model IS NULL"):
        assert_same_rows(rows(parts, f"FROM {table}"), rows(run, f"FROM {table}"), table)
