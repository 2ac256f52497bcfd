import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from unittest.mock import patch

import msgspec
import pytest

import nearline
from nearline.monitor.dashboard import Dashboard
from nearline.ownership import make_folder, own
from nearline.parts import read_rows
from nearline.summary import summarise
from tests.nearline.replays import DAY, HOUR, config, event, rows, write_log
from trainers.checkpoints import Checkpoints


def test_the_lines_agree_with_the_large_tables(shop_run):
    data = Dashboard(shop_run.path).data()
    shares = {
        (period, line["stage"], users)
        for line in data["stages"]["shares"]
        for period, users in zip(line["period"], line["users"], strict=True)
        if users
    }
    assert shares == set(rows(shop_run, "SELECT period, stage, count(*) FROM stages GROUP BY ALL"))
    traffic = {line["type"]: sum(line["events"]) for line in data["feeds"]["traffic"]}
    tallies = shop_run.manifest().events
    assert traffic == {kind: each["used"] + each["organic"] for kind, each in tallies.items()}
    groups = [
        {(row["task"], row["field"], row["value"]) for row in data["behaviour"][part]}
        for part in ("latest", "lines")
    ]
    assert groups[0] == groups[1] > {(task, None, None) for task in data["tasks"]}
    [line] = [e for e in data["quality"]["lines"] if (e["task"], e["stage"]) == ("click", None)]
    query = "SELECT log_loss FROM metrics WHERE scope = 'period' AND task = 'click' ORDER BY period"
    assert line["log_loss"] == pytest.approx([loss for (loss,) in rows(shop_run, query)], abs=1e-4)


def test_it_reads_no_large_table_and_no_lock_stands_in_its_way(shop_run, tmp_path):
    run = shutil.copytree(shop_run.path, tmp_path / "run")
    for table in ("stages", "samples", "predictions", "corrections"):
        for part in (run / "lake" / table).iterdir():
            # The footer stays, from which a view takes its columns.
            stored = part.read_bytes()
            footer = 8 + int.from_bytes(stored[-8:-4], "little")
            part.write_bytes(b"PAR1".ljust(len(stored) - footer, b"\xff") + stored[-footer:])
    with own(run):
        given, wanted = Dashboard(run).data(), Dashboard(shop_run.path).data()
    assert given["stages"]["rows"] == wanted["stages"]["rows"] != []


def test_a_checkpoint_is_read_once_but_a_pin_or_an_exclusion_shows_at_once(shop_run, tmp_path):
    run = shutil.copytree(shop_run.path, tmp_path / "run")
    dashboard = Dashboard(run)
    first = dashboard.data()
    nearline.rollback(run, first["releases"]["serving"])
    second = dashboard.data()
    assert second["quality"] is first["quality"]
    assert (first["releases"]["pinned"], second["releases"]["pinned"]) == (False, True)
    nearline.exclude(run, "2026-01-02", "2026-01-03")
    assert dashboard.data()["quality"]["pooled"] != first["quality"]["pooled"]


def test_it_reads_whole_checkpoints_while_a_writer_replaces_them(shop_records, tmp_path):
    log, run = write_log(tmp_path / "log.jsonl", shop_records), tmp_path / "run"
    make_folder(run)
    dashboard, seen = Dashboard(run), {}
    with (
        patch("nearline.replaying._SMALLEST_BATCH", len(shop_records) // 12),
        ThreadPoolExecutor() as pool,
    ):
        writer = pool.submit(nearline.replay, log, run, config(checkpoints={"every": "0s"}))
        while not writer.done():
            if "stages" in (data := dashboard.data()):
                counted = sum(sum(line["events"]) for line in data["feeds"]["traffic"])
                seen[data["clock"]] = counted, data["feeds"]["events"]
    writer.result()
    assert len(seen) > 1
    assert list(seen.values()) == sorted(seen.values())
    assert all(counted <= events for counted, events in seen.values())


def test_a_checkpoint_that_goes_once_it_is_listed_gives_way_to_the_next(shop_run, monkeypatch):
    listed, numbers = [[0]], Checkpoints._numbers
    monkeypatch.setattr(Checkpoints, "_numbers", lambda it: listed.pop() if listed else numbers(it))
    assert Dashboard(shop_run.path).data()["stages"]["rows"]
    assert not listed


def test_an_old_run_has_no_more_to_send_than_its_last_periods(learn):
    def size(days, out):
        records = [event("impression", day * DAY + HOUR) for day in range(-days, 0)]
        run = learn(records, settings=config(features={}, trainer={"device": "cpu"}), out=out)
        dashboard = Dashboard(run.path)
        [[*_, history]] = dashboard.user("ann")
        return len(msgspec.json.encode(dashboard.data())), len(history)

    with patch("nearline.monitor.history._PERIODS", 8):
        (short, few), (long, many) = size(12, "short"), size(24, "long")
    assert few == many == 7
    assert long < 1.05 * short


@pytest.mark.parametrize("kind", ["impression", "purchase"])
def test_records_far_after_the_rest_do_not_move_the_charts(learn, kind):
    """One stray does not move the run's clock, and thirty labels do."""
    records = [event("impression", step * DAY // 100) for step in range(250)]
    far = [event(kind, 300 * DAY + step) for step in range(1 if kind == "impression" else 30)]
    run = learn(records + far, settings=config(features={}, trainer={"tick": "1d"}))
    data = Dashboard(run.path).data()
    [line] = [each for each in data["feeds"]["traffic"] if each["type"] == "impression"]
    clock, width = ("2026-01-03", 3600) if kind == "impression" else ("2026-10-28", 86400)
    assert (f"{data['clock']:%F}", data["feeds"]["width"]) == (clock, width)
    assert sum(line["events"]) == 250
    assert f"{data['stages']['period']:%F}" == "2026-01-03"
    assert data["verdict"]["evidence"]["active"] == 1
    assert f"{data['stages']['shares'][0]['period'][0]:%F}" == "2026-01-01"
    assert data["quality"]["lines"] and data["quality"]["since"] >= datetime(2026, 1, 1)
    # With a window of two days, behaviour is over the trailing eight hours.
    assert [row["trials"] for row in data["behaviour"]["latest"]] == [33]
    assert [f"{row['period']:%F}" for row in summarise(run).stages] == ["2026-01-03"]
    silent = "Few impressions or none have come since 2026-01-03 12:00 UTC."
    assert (silent in data["verdict"]["unchecked"]) == (kind == "purchase")


def test_a_periods_users_are_stored_in_order_so_that_a_look_up_skips_the_others(shop_run):
    stored = read_rows(shop_run.path, shop_run.manifest().lake["stages"])
    keys = [(row["period"], row["user_id"]) for row in stored]
    assert len(set(keys)) > 30 and keys == sorted(keys)
