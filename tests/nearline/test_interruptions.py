"""A replay that is killed or stopped, and run again, gives what an undisturbed one gives."""

import random
import shutil
import signal
import time

import pytest

import nearline
from tests.nearline.processes import held_replay, signalled_command
from tests.nearline.replays import (
    DAY,
    assert_same,
    assert_same_rows,
    config,
    event,
    results,
    rows,
    write_log,
)

EVERY_BATCH = config(checkpoints={"every": "0s"})


@pytest.fixture(scope="module")
def log(shop_records, tmp_path_factory):
    """Repeats stretch the log over many batches, and add nothing that takes time to learn."""
    lines = [*shop_records, "not a record", event("teleport", DAY)]
    return write_log(tmp_path_factory.mktemp("long") / "log.jsonl", lines + shop_records * 28)


@pytest.fixture(scope="module")
def undisturbed(log):
    run = nearline.replay(log, log.parent / "run", config()).run
    assert len(rows(run, "FROM rejected")) == 2
    return run


@pytest.fixture(scope="module")
def stopped(log):
    """A run that was stopped after three batches, for tests to copy."""
    with pytest.raises(KeyboardInterrupt):
        nearline.replay(log, log.parent / "stopped", EVERY_BATCH, progress=signal_at_batch(3))
    return log.parent / "stopped"


@pytest.fixture
def half_read(stopped, tmp_path):
    return nearline.Run(shutil.copytree(stopped, tmp_path / "run"))


def signal_at_batch(batch, number=signal.SIGINT, times=1):
    calls = iter(range(10**6))

    def progress(_done, _total):
        if next(calls) == batch:
            for _ in range(times):
                signal.raise_signal(number)

    return progress


def impressions(run):
    return run.manifest().events["impression"]["used"]


def test_kills_at_random_moments_change_nothing(log, undisturbed, tmp_path):
    rng, run, reached = random.Random(0), nearline.Run(tmp_path / "run"), [0]
    for _ in range(4):
        with held_replay(log, run.path, EVERY_BATCH, batches=3) as process:
            # The second batch is about to be saved, so the kill hits a checkpoint or the third.
            time.sleep(rng.choice([0.03, 0.2]) * rng.random())
        assert process.exitcode == -signal.SIGKILL
        assert run.manifest().unfinished
        reached.append(impressions(run))
    assert reached == sorted(set(reached))
    assert reached[-1] < impressions(undisturbed)

    nearline.replay(log, run.path)
    assert_same(run, undisturbed)


def test_a_kill_before_the_first_checkpoint_loses_nothing(log, undisturbed, tmp_path):
    with held_replay(log, tmp_path / "run", config(checkpoints={"every": "1h"}), batches=3):
        pass
    with pytest.raises(nearline.NearlineError, match="no checkpoint yet"):
        nearline.Run(tmp_path / "run").manifest()
    assert_same(nearline.replay(log, tmp_path / "run", config()).run, undisturbed)


@pytest.mark.parametrize(
    ("operation", "name", "left", "saved"),
    [
        pytest.param("open", "draft/state.json", "draft", 0, id="writing the state"),
        pytest.param("os.rename", "draft", "draft/manifest.json", 0, id="about to commit"),
        pytest.param("os.remove", "manifest.json", "00000002", 1, id="pruning"),
    ],
)
def test_a_kill_inside_a_checkpoint_changes_nothing(
    log, undisturbed, half_read, operation, name, left, saved
):
    before = half_read.manifest().number
    arguments = ["replay", log, "--out", half_read.path]
    assert signalled_command(arguments, signal.SIGKILL, operation, name) == -signal.SIGKILL
    assert (half_read.path / "checkpoints" / left).exists()
    assert half_read.manifest().number == before + saved
    [(samples, distinct)] = rows(half_read, "SELECT count(*), count(DISTINCT serial) FROM samples")
    assert samples == distinct > 0

    nearline.replay(log, half_read.path)
    assert_same(half_read, undisturbed)


def test_a_kill_while_windows_close_changes_nothing(shop_records, learn, tmp_path):
    log, out = write_log(tmp_path / "one-batch.jsonl", shop_records), tmp_path / "killed"
    nearline.replay(write_log(tmp_path / "first.jsonl", shop_records[:300]), out, EVERY_BATCH)
    arguments = ["replay", log, "--out", out, "--close-windows"]
    assert signalled_command(arguments, signal.SIGKILL, "os.rename", "draft", 2) == -signal.SIGKILL
    manifest = nearline.Run(out).manifest()
    assert (manifest.number, bool(manifest.unfinished), manifest.closed) == (3, True, False)

    resumed = nearline.replay(log, out, close_windows=True).run
    assert_same(resumed, learn(shop_records[:300], shop_records, close=True))


def test_ctrl_c_ends_the_command_with_130_and_the_same_command_resumes(
    log, undisturbed, half_read, command
):
    before, arguments = impressions(half_read), ["replay", log, "--out", half_read.path]
    assert signalled_command(arguments, signal.SIGINT, "os.rename", "draft") == 130
    assert before < impressions(half_read) < impressions(undisturbed)
    assert command(*arguments).status == 0
    assert_same(half_read, undisturbed)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda each: each.name)
def test_a_stop_saves_though_no_checkpoint_is_due(log, undisturbed, tmp_path, number):
    run, handler = nearline.Run(tmp_path / "run"), signal.getsignal(number)
    seldom = config(checkpoints={"every": "1h"})
    with pytest.raises(KeyboardInterrupt, match="saved"):
        nearline.replay(log, run.path, seldom, progress=signal_at_batch(4, number))
    assert signal.getsignal(number) is handler
    assert 0 < impressions(run) < impressions(undisturbed)
    assert_same(nearline.replay(log, run.path).run, undisturbed)


def test_a_second_ctrl_c_stops_without_saving(log, half_read):
    before = half_read.manifest()
    with pytest.raises(KeyboardInterrupt):
        nearline.replay(log, half_read.path, progress=signal_at_batch(1, times=2))
    assert half_read.manifest() == before


def test_resuming_without_the_unfinished_file_is_refused(log, half_read, command, tmp_path):
    before, other = half_read.manifest(), write_log(tmp_path / "b.jsonl", [event("click", 6 * DAY)])
    status, _, err = command("replay", other, "--out", half_read.path)
    assert status == 1
    assert f"stopped part of the way through {log}" in err
    assert half_read.manifest() == before


def test_a_resumed_file_may_be_renamed_and_joined_by_the_next(
    log, undisturbed, half_read, tmp_path
):
    later = write_log(tmp_path / "a.jsonl", [event("impression", 6 * DAY)])
    renamed = shutil.copy(log, tmp_path / "b.jsonl")
    assert nearline.replay([later, renamed], half_read.path).learned == [renamed, later]
    expected = nearline.replay(later, shutil.copytree(undisturbed.path, tmp_path / "whole")).run
    assert_same(half_read, expected)


def test_the_mapping_of_a_half_read_log_cannot_change(log, half_read):
    with pytest.raises(nearline.NearlineError, match=r"input\.time_zone"):
        nearline.replay(log, half_read.path, config(input={"time_zone": "Asia/Shanghai"}))


def test_a_live_run_refuses_a_second_replay_but_answers_queries(
    log, undisturbed, half_read, command
):
    with held_replay(log, half_read.path, EVERY_BATCH, batches=2) as process:
        refused = command("replay", log, "--out", half_read.path)
        answered = command("sql", half_read.path, "SELECT count(*) FROM samples", "--format", "csv")
        so_far = results(half_read)["predictions"]
        assert process.is_alive()
    assert refused.status == 1
    assert "is in use" in refused.err
    assert answered.status == 0
    assert 0 < int(answered.out.split()[1]) < impressions(undisturbed)
    final = results(undisturbed)["predictions"]
    assert 0 < len(so_far) < len(final)
    assert_same_rows(so_far, set(so_far) & set(final))

    assert_same(nearline.replay(log, half_read.path).run, undisturbed)
