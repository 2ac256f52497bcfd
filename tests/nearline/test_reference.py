from datetime import datetime

import nearline
from tests.nearline.replays import DAY, START, rows


def days(records, first, end):
    return [each for each in records if first * DAY <= each["ts"] - START < end * DAY]


def reference(run):
    return rows(run, "SELECT reference FROM stage_counts ORDER BY period DESC LIMIT 1")[0][0]


def test_a_stopped_replay_is_reset_at_once_and_goes_on_to_a_new_reference(
    command, learn, shop_records
):
    run = learn(days(shop_records, 0, 3.5))
    assert reference(run) == datetime(2026, 1, 2)
    before = rows(run, "FROM predictions ORDER BY ALL")

    assert command("drift", run.path, "--reset")[:2] == (0, "The reference is reset.\n")
    told = "The reference was reset, and is taken anew at 2026-01-05 00:00 UTC."
    assert rows(run, "SELECT kind, detail FROM alerts") == [("reference_reset", told)]
    assert nearline.measure_drift(run.path).verdict == "warming_up"
    assert rows(run, "FROM predictions ORDER BY ALL") == before

    run = learn(days(shop_records, 3.5, 4.5))
    assert reference(run) == datetime(2026, 1, 4)
    assert rows(run, "SELECT kind FROM alerts") == [("reference_reset",)]


def test_a_reset_before_there_is_a_reference_does_not_put_it_off(command, learn, shop_records):
    run = learn(days(shop_records, 0, 0.8), close=True)
    samples = rows(run, "SELECT count(*) FROM samples")
    assert command("drift", run.path, "--reset").status == 0
    assert rows(run, "SELECT count(*) FROM samples") == samples
    assert reference(learn(days(shop_records, 0.8, 2.5))) == datetime(2026, 1, 2)
