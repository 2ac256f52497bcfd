import json
import shutil
import subprocess
import sys
from datetime import datetime

import pyarrow as pa
import pytest

import nearline
from nearline.cli.summary import print_summary
from stream.duration import DAY, HOUR, NEVER, wall_time
from tests.nearline.forged import forging
from tests.nearline.replays import START, config, event, rows
from trainers.monitoring.alerts import Alerts

NOISY = "\x1b]0;title\x07[red]\nSteady"
PLAIN = config(features={})


def at(days, hours=0):
    return START * 1000 + days * DAY + hours * HOUR


@pytest.fixture(scope="module")
def resolved(shop_run, tmp_path_factory):
    """The run's clock is at the end of 5 January, and the alert was raised on the 4th at noon."""
    folder = tmp_path_factory.mktemp("resolved") / "run"
    with forging(shop_run, folder) as (lake, _):
        alerts = Alerts(lake)
        alerts.open(at(3, 12), "stage_drift", "Students click less.", "segment=students")
        alerts.resolve(at(3, 18), "stage_drift", "They are back.", "segment=students")
        alerts.note(at(4, 20), "rolled_back", "An operator rolled back.")
    return folder


@pytest.fixture(scope="module")
def alerting(shop_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alerting") / "run"
    with forging(shop_run, folder) as (lake, _):
        Alerts(lake).open(at(3, 12), "stage_drift", f"page={NOISY} clicks less.")
        counts = {"task": "click", "trials": 900, "expected": 90.0, "by_stages": None}
        behaviour = [
            {"ts": ts, "field": field, "value": value, "labels": labels, "z": z} | counts
            for ts, field, value, labels, z in [
                (at(3), None, None, 91, 0.1),
                (at(4), "page", "home", 93, 0.3),
                (at(4), "page", NOISY, 20, -7.0),
                (at(4, 5), None, None, 50, -4.0),
            ]
        ]
        lake.write("behaviour", pa.RecordBatch.from_pylist(behaviour))
    return folder


def test_a_steady_run_exits_with_0_and_prints_the_moves_of_its_last_period(command, shop_run):
    status, out, _ = command("drift", shop_run.path)
    lines = [line.split() for line in out.splitlines()]
    assert (status, out.split()[0]) == (0, "Steady:")
    assert "from 2026-01-04 00:00 UTC, against the reference of 2026-01-02 00:00 UTC" in out
    held = dict(rows(shop_run, "SELECT stage, users FROM stage_counts WHERE period = '2026-01-04'"))
    users = [held[stage] for stage in ("new", "wander", "stick", "loyal", "dormant")]
    assert ["all", *map(str, users), "0", str(sum(users))] in lines


def test_an_open_alert_exits_with_3_in_every_format(command, alerting):
    as_json = command("drift", alerting, "--json")
    assert as_json == command("drift", alerting, "--format", "json")
    drift = json.loads(as_json.out)
    assert (as_json.status, drift["verdict"]) == (3, "alerting")
    assert [row["detail"] for row in drift["open_alerts"]] == [f"page={NOISY} clicks less."]
    assert [row["labels"] for row in drift["behaviour"]] == [50, 20, 93]
    earlier = command("drift", alerting, "--json", "--period", "2026-01-03")
    assert [row["labels"] for row in json.loads(earlier.out)["behaviour"]] == [91]
    assert (earlier.status, command("drift", alerting).status) == (3, 3)


def test_text_from_a_log_stays_text_here_and_in_the_summary(command, alerting, capfd):
    print_summary(nearline.Run(alerting))
    for out, times in ((capfd.readouterr().out, 1), (command("drift", alerting).out, 2)):
        assert "1 alert is open: stage_drift" in out and "12:00 UTC, OPEN" in out
        assert out.count(r"page=\x1b]0;title\x07[red]\nSteady") == times
        assert not {"\x1b", "\x07"} & set(out)


@pytest.mark.parametrize(
    ("since", "status"),
    [
        ("2026-01-04T12:00", 3),
        ("2026-01-04T12:01", 0),
        ("2026-01-04T13:00+01:00", 3),
        ("2d", 3),
        ("1d", 0),
    ],
)
def test_a_resolved_alert_counts_only_if_raised_since_the_time(command, resolved, since, status):
    finished = command("drift", resolved, "--since", since)
    assert finished.status == status
    assert finished.out.count("Students click less.") == 1


def test_a_resolved_alert_and_a_notice_leave_the_run_steady(command, resolved):
    status, out, _ = command("drift", resolved, "--json")
    drift = json.loads(out)
    assert (status, drift["verdict"], drift["raised"]) == (0, "steady", [])
    assert [row["resolution"] for row in drift["resolved_alerts"]] == ["They are back."]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--since", "yesterday"], "or a duration"),
        (["--period", "soon"], "expected a time"),
        (["--period", "2025-12-31"], "the first starts at 2026-01-01 00:00 UTC"),
        (["--reset", "--since", "1d"], "--reset goes with neither"),
    ],
)
def test_a_mistake_is_not_taken_for_an_alert(command, alerting, options, message):
    status, out, err = command("drift", alerting, *options)
    assert (status, out) == (1, "") and message in err


def test_a_short_log_is_warming_up(command, learn):
    for ts, close, expected in (
        (0, False, ["until 2026-01-03 00:00 UTC", "No measures yet"]),
        (1000, True, ["unfinished period from 2026-01-01 00:00 UTC", "thin for 1 of 1 active"]),
        (25 * HOUR // 1000, False, ["until 2026-01-03 00:00 UTC", "00:00 UTC, provisional"]),
    ):
        run = learn([event("impression", ts)], settings=PLAIN, close=close)
        status, out, _ = command("drift", run.path)
        assert (status, out.split()[0]) == (0, "Warming")
        assert [each for each in expected if each not in out] == []


def test_a_live_run_before_its_first_event_is_empty(command, shop_run, tmp_path):
    with forging(shop_run, tmp_path / "run") as (_, manifest):
        manifest.labelled_through, manifest.lake, manifest.tail = NEVER - 5, {}, {}
    assert command("drift", tmp_path / "run", "--since", "1d")[:2] == (0, "\nNo events yet.\n")


def test_a_reset_warms_up_again(command, shop_run, tmp_path):
    shutil.copytree(shop_run.path, folder := tmp_path / "run")
    assert command("drift", folder, "--reset", "--json")[:2] == (0, '{"reset": "done"}\n')
    drift = nearline.measure_drift(folder)
    assert (drift.verdict, drift.ready_at) == ("warming_up", datetime(2026, 1, 6))


def test_a_trainer_that_has_died_exits_with_4(command, shop_run, tmp_path):
    def told(wall, live):
        with forging(shop_run, folder := tmp_path / f"{wall}-{live}") as (_, manifest):
            manifest.trainer["throughput"] = {"live": live, "wall": wall, "topics": {}}
        status, out, _ = command("drift", folder, "--json")
        return status, json.loads(out)

    status, dead = told(at(-40), live=True)
    assert (status, dead["verdict"], dead["live_at"]) == (4, "stale", "2025-11-22T00:00:00")
    stopped = "No trainer is following the topics."
    for wall, live in ((wall_time(), True), (at(-40), False)):
        status, drift = told(wall, live)
        assert (status, drift["verdict"], stopped in drift["unchecked"]) == (0, "steady", not live)


def test_the_command_does_not_load_torch(alerting):
    arguments = [sys.executable, "-X", "importtime", "-m", "nearline", "drift", alerting]
    finished = subprocess.run(arguments, capture_output=True, text=True, check=False)
    loaded = {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}
    assert finished.returncode == 3 and "duckdb" in loaded and "torch" not in loaded
