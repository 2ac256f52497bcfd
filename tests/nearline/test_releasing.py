"""The gate in a replay, and the commands `releases` and `rollback`."""

import json
import shutil

import numpy as np
import pytest

import nearline
from nearline.following import load_release
from nearline.releasing import list_releases, rollback, unpin
from tests.nearline.replays import HOUR, MINUTE, START, config, event, rows, write_log
from tests.trainers import worlds
from tests.trainers.steps import changed, frozen

SETTINGS = config(
    features={}, tasks={"click": {"window": "10m"}}, models={"main": {"weighting": "fixed"}}
)


def traffic(first_hour, hours, rate):
    """A hundred impressions an hour."""
    random, records = np.random.default_rng(first_hour), []
    for ts in range(first_hour * HOUR, (first_hour + hours) * HOUR, HOUR // 100):
        pair = f"u{random.integers(500)}", f"i{random.integers(20)}"
        records.append(event("impression", ts, *pair))
        records += [event("click", ts + 1, *pair)] * int(random.random() < rate)
    return records


CLEAN, BURST = traffic(0, 20, 0.1), traffic(20, 12, 1)


def replay(records, run):
    log = write_log(run.parent / f"{len(list(run.parent.iterdir()))}.jsonl", records)
    return nearline.replay(log, run, SETTINGS).run


def served(run):
    [name] = [each.release for each in list_releases(run) if each.status == "served"]
    assert load_release(run).name == name
    return name


def base_rate(release):
    counts = release.items.read(np.array([release.clock]), np.array([1]))["counts"][0, 1, -1]
    return counts[1] / counts[0]


@pytest.fixture(scope="module")
def poisoned(tmp_path_factory):
    """The run, and the release at the end of its clean log."""
    run = tmp_path_factory.mktemp("poisoned") / "run"
    good = served(replay(CLEAN, run).path)
    return replay(BURST, run).path, good


@pytest.fixture
def run(poisoned, tmp_path):
    return shutil.copytree(poisoned[0], tmp_path / "run")


def test_a_poisoned_log_is_held_back_with_one_alert(poisoned, command):
    run, good = poisoned
    listed = json.loads(command("releases", run, "--json").out)
    after = listed[[each["release"] for each in listed].index(good) + 1 :]
    assert served(run) == good and len(after) > 1
    assert all(e["status"] == "held" and "click rose" in e["reason"] for e in after)
    assert rows(nearline.Run(run), "SELECT kind FROM alerts") == [("release_held",)]
    assert "click rose" in command("releases", run).out


def test_servers_know_of_the_bursts_excess_clicks_until_a_candidate_passes(run, poisoned):
    def excess():
        release = load_release(run)
        told = release.items.read(np.array([(START + 32 * HOUR) * 1000]), np.array([1]))
        return told.get("excess") is not None and (told["excess"], told["held_for"][0, 0] / 1000)

    labels, held_for = excess()
    assert 12 * HOUR <= held_for < 17 * HOUR and 0.6 < labels[1, 0] <= labels[0, 0] < 0.95
    rollback(run, poisoned[1], trainer=True)
    assert excess()[1] == held_for
    note = run / "releases" / "hold.json"
    whole = note.read_text()
    note.write_text(whole.replace("[[0.", "[[1."))
    assert not excess()
    note.write_text(whole)
    unpin(run)
    replay(traffic(32, 1, 0.1), run)
    assert not excess()


def test_one_log_is_judged_as_two_are_and_serves_what_came_before_the_burst(
    poisoned, tmp_path, monkeypatch
):
    monkeypatch.setattr("nearline.replaying._SMALLEST_BATCH", 333)
    run = replay(CLEAN + BURST, tmp_path / "run")
    assert rows(run, "FROM alerts") == rows(nearline.Run(poisoned[0]), "FROM alerts")
    assert run.manifest().candidates == nearline.Run(poisoned[0]).manifest().candidates
    release = load_release(run.path)
    assert 15 * HOUR < release.clock // 1000 - START < 20 * HOUR
    assert base_rate(release) == pytest.approx(0.1, abs=0.02)


def test_the_last_release_of_a_short_log_has_its_last_event(learn):
    run = learn([event("impression", 0), event("impression", HOUR, item="cap")], settings=SETTINGS)
    release = load_release(run.path)
    assert release.clock == run.manifest().labelled_through + 5_000_000
    assert len(release.items.state_dict()["_ages"]["key"]) == 2


def test_a_pin_holds_until_it_is_lifted(run, poisoned, command):
    earlier = list_releases(run)[0].release
    assert command("rollback", run, int(earlier[1:])).status == 0
    assert served(run) == earlier and list_releases(run)[0].pinned
    assert json.loads(command("rollback", run, "--unpin", "--json").out) == {"unpinned": earlier}
    assert served(run) == poisoned[1]
    assert rollback(run).pinned < poisoned[1]


def test_only_a_sound_release_can_be_pinned(run, poisoned, command):
    first, *_, held = list_releases(run)
    (run / "releases" / first.release / "full" / "state.json").write_text("{}")
    for arguments, told in [
        ((run, held.release), "was held back"),
        ((run, first.release), "is damaged"),
        ((run, "r999"), "r000999 is not in"),
        ((run, "../lake"), "not the name of a release"),
        ((run, first.release, "--unpin"), "takes no release"),
        ((run / "lake",), "is not a run"),
    ]:
        done = command("rollback", *arguments)
        assert done.status == 1 and told in done.err
    assert served(run) == poisoned[1]


def test_the_list_shows_what_is_served_in_place_of_a_damaged_release(run, poisoned):
    (run / "releases" / poisoned[1] / "full" / "state.json").write_text("{}")
    assert {e.release: e.status for e in list_releases(run)}[poisoned[1]] == "damaged"
    assert served(run) < poisoned[1]


def test_the_trainer_goes_back_on_its_weights_once_and_reads_nothing_again(run, poisoned, command):
    good = load_release(run, poisoned[1])
    done = json.loads(command("rollback", run, good.name, "--trainer", "--json").out)
    command("rollback", run, "--unpin")
    copy = load_release(run)
    assert copy.name == done["copy"]
    assert not changed(*(frozen(each.models["main"].weights(full=True)) for each in (copy, good)))

    replay(traffic(32, 3, 0.1), run)
    after = replay(traffic(35, 30, 0.1), run)
    assert rows(after, "SELECT count(*), count(DISTINCT ts) FROM predictions") == [(6500, 6500)]
    [(p,)] = rows(
        after,
        "SELECT avg(p_click) FROM predictions WHERE epoch_ms(ts) BETWEEN ? AND ?",
        START + 32 * HOUR,
        START + 33 * HOUR,
    )
    assert p < 0.3
    kinds = [kind for (kind,) in rows(after, "SELECT kind FROM alerts")]
    assert kinds.count("rolled_back") == 1 and "gate_reopened" not in kinds
    assert rows(after, "SELECT kind FROM incidents WHERE resolved IS NULL") == []
    assert list_releases(run)[-1].status == "served" and base_rate(load_release(run)) < 0.12


def test_a_log_of_hours_has_a_trained_release_to_go_back_to(run, poisoned):
    samples = {each.release: each.samples for each in list_releases(run)}
    assert samples[rollback(run).pinned] >= samples[poisoned[1]] / 2


def test_a_damaged_release_is_replaced_though_the_gate_is_closed(run, poisoned):
    (run / "releases" / poisoned[1] / "full" / "state.json").write_text("{}")
    replay(traffic(32, 1, 1), run)
    assert list_releases(run)[-1].status == "held" and served(run) > poisoned[1]
    assert base_rate(load_release(run)) < 0.13


def test_closing_the_windows_of_a_busy_log_with_slow_clicks_leaves_no_hold(tmp_path):
    random, size = np.random.default_rng(0), 4000
    ts = START + np.sort(random.integers(0, 30 * MINUTE, size))
    shown = {"ts": ts, "user_id": random.integers(0, 500, size), "item_id": ts % 50}
    clicks = random.random(size) < 0.3, ts + random.integers(7 * MINUTE, 9 * MINUTE, size)
    log = worlds.write_log(tmp_path / "log.parquet", shown, {"click": clicks})
    run = nearline.replay(log, tmp_path / "run", SETTINGS, close_windows=True).run
    assert rows(run, "FROM alerts") == []
    last = list_releases(run.path)[-1]
    assert last.status == "held" and "click fell" in last.reason and "cut short" in last.reason
