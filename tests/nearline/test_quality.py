"""The `quality` view, which the trainer sums up as it goes, against the exact `metrics`."""

import shutil

import pytest

import nearline
from stream.duration import to_datetime
from tests.nearline.replays import DAY, HOUR, MINUTE, START, config, event, rows

TOTALS = "SELECT task, impressions, positives FROM {} WHERE scope = 'all' ORDER BY task"


def by_key(connection, view):
    found = connection.sql(f"FROM {view} WHERE scope != 'period_stage'").to_arrow_table()
    keys = ("scope", "model", "task", "period", "stage")
    return {tuple(row[key] for key in keys): row for row in found.to_pylist()}


def assert_as_metrics(run, left_out="false"):
    """But for the hour whose purchases are only partly final, and any that are `left_out`."""
    partly_final = (run.manifest().labelled_through // 1000 - 3 * DAY) // HOUR * HOUR
    with run.connect() as connection:
        given = by_key(connection, "quality")
        connection.execute(f"""
            CREATE TABLE kept AS FROM scored
                WHERE NOT (task = 'purchase' AND epoch_ms(ts) >= {partly_final} OR {left_out});
            CREATE OR REPLACE VIEW scored AS FROM kept
        """)
        exact = by_key(connection, "metrics")
    assert given.keys() == exact.keys() and exact
    for key, row in exact.items():
        for name in ("impressions", "positives", "log_loss", "calibration"):
            assert given[key][name] == (row[name] and pytest.approx(row[name], rel=1e-6)), key
        fewer = min(row["positives"], row["impressions"] - row["positives"])
        tolerance = 0.01 if fewer >= 30 else 0.5 if fewer < 5 else 0.05
        assert given[key]["auc"] == pytest.approx(row["auc"], abs=tolerance), key


def test_quality_is_as_metrics_with_late_purchases_and_the_newest_hour(shop_run):
    assert_as_metrics(shop_run)
    late = "SELECT count(*) FROM lake.corrections JOIN samples USING (serial) WHERE purchase_final"
    assert rows(shop_run, late) > [(0,)]
    of_stages = "SELECT sum(impressions) FROM quality WHERE scope = ?"
    assert rows(shop_run, of_stages, "period_stage") == rows(shop_run, of_stages, "all")


def test_an_exclusion_takes_out_the_hours_that_it_touches_at_once(shop_run, tmp_path):
    run = nearline.Run(shutil.copytree(shop_run.path, tmp_path / "run"))
    start, end = START + 4 * DAY + 9 * HOUR + 5 * MINUTE, START + 4 * DAY + 19 * HOUR + MINUTE
    name = nearline.exclude(run.path, to_datetime(start * 1000), to_datetime(end * 1000), ["click"])
    # A click's window reaches back into the hour before, and its children go with it.
    assert_as_metrics(run, f"(epoch_ms(ts) - {START + 4 * DAY}) / {HOUR} BETWEEN 8 AND 20")
    assert rows(run, TOTALS.format("quality")) != rows(shop_run, TOTALS.format("quality"))
    nearline.remove_exclusion(run.path, name)
    assert rows(run, TOTALS.format("quality")) == rows(shop_run, TOTALS.format("quality"))


def test_a_log_of_minutes_has_figures_and_waits_that_were_cut_short_count_once_final(learn):
    shown = [event("impression", minute * MINUTE, item=f"i{minute}") for minute in range(30)]
    clicks = [event("click", minute * MINUTE + 1, item=f"i{minute}") for minute in (3, 12, 25)]
    models = {"main": {}, "plain": {"weighting": "fixed", "interest": "none"}}
    settings = config(tasks={"click": {"window": "10m"}}, features={}, models=models)
    run = learn(shown + clicks, settings=settings, close=True)
    assert rows(run, TOTALS.format("quality")) == [("click", 20, 2)] * 2
    assert_as_metrics(run)

    run = learn(
        [event("click", 31 * MINUTE, item="i28"), event("impression", DAY)], settings=settings
    )
    assert rows(run, TOTALS.format("quality")) == [("click", 30, 4)] * 2
    assert_as_metrics(run)
