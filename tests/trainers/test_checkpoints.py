import json
import shutil
from dataclasses import replace

import pytest

import nearline
from stream.errors import RunError
from tests.nearline.replays import DAY, SECOND, assert_same, config, event, rows, write_log
from trainers.checkpoints import FORMAT, Checkpoints, Manifest

SETTINGS = config(features={"item": ["category"]})


def commit(checkpoints, number, keep=2):
    draft = checkpoints.draft()
    (draft / "state").write_text(str(number))
    manifest = Manifest({"seed": number}, number=number, read={"digest": 2**60 + 1})
    checkpoints.commit(draft, manifest, keep)
    return manifest


def folders(run):
    return sorted(path.name for path in (run / "checkpoints").iterdir())


def test_the_latest_commit_is_read_back_exactly(tmp_path):
    checkpoints = Checkpoints(tmp_path)
    assert checkpoints.latest() is None
    for number in (9, 10):
        manifest = commit(checkpoints, number)
        assert Checkpoints(tmp_path).latest() == manifest
        assert (checkpoints.folder(number) / "state").read_text() == str(number)


def test_an_abandoned_draft_is_invisible_and_then_cleared(tmp_path):
    checkpoints = Checkpoints(tmp_path)
    manifest = commit(checkpoints, 1)
    (checkpoints.draft() / "manifest.json").write_text("{")
    assert checkpoints.latest() == manifest
    assert list(checkpoints.draft().iterdir()) == []


@pytest.mark.parametrize("keep", [2, 3, 9])
def test_only_the_newest_are_kept(tmp_path, keep):
    for number in range(1, 6):
        commit(Checkpoints(tmp_path), number, keep)
    assert folders(tmp_path) == [f"{number:08d}" for number in range(1, 6)][-keep:]


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("days")
    return [
        write_log(
            folder / f"{day}.jsonl",
            [event("impression", day * DAY, category="a"), event("click", day * DAY + SECOND)],
        )
        for day in range(4)
    ]


@pytest.fixture(scope="module")
def three_days(logs):
    for log in logs[:3]:
        run = nearline.replay(log, log.parent / "run", SETTINGS).run
    return run


@pytest.fixture
def run(three_days, tmp_path):
    return nearline.Run(shutil.copytree(three_days.path, tmp_path / "run"))


@pytest.fixture
def newest(run):
    return Checkpoints(run.path).folder(3)


def test_a_replay_prunes_old_checkpoints_and_keeps_their_results(run, logs):
    assert folders(run.path) == ["00000002", "00000003"]
    longer = replace(SETTINGS, checkpoints=replace(SETTINGS.checkpoints, keep=3))
    nearline.replay(logs[3], run.path, longer)
    assert folders(run.path) == ["00000002", "00000003", "00000004"]
    assert rows(run, "SELECT day(ts), click FROM samples ORDER BY ts") == [(1, 1), (2, 1), (3, 1)]


def test_a_checkpoint_holds_no_pickle(newest):
    suffixes = {path.suffix for path in newest.rglob("*") if path.is_file()}
    assert suffixes == {".json", ".safetensors", ".arrow"}


def test_whoever_may_read_the_manifest_may_read_the_state(newest):
    modes = {path.name: oct(path.stat().st_mode) for path in newest.rglob("*") if path.is_file()}
    assert {name: mode for name, mode in modes.items() if mode != modes["manifest.json"]} == {}


@pytest.mark.parametrize("damage", ["cut short", "missing"])
@pytest.mark.parametrize(
    "name", ["manifest.json", "state.json", "arrays.safetensors", "table-0.arrow"]
)
def test_a_damaged_checkpoint_is_named_with_what_to_do(run, newest, logs, name, damage):
    content = (newest / name).read_bytes()
    (newest / name).unlink()
    if damage == "cut short":
        (newest / name).write_bytes(content[: len(content) // 2])
    with pytest.raises(RunError, match=r"00000003 cannot be read .*Move it away"):
        nearline.replay(logs[3], run.path)
    assert folders(run.path) == ["00000002", "00000003"]


def test_moving_a_checkpoint_away_goes_on_from_the_one_before(run, newest, logs, tmp_path):
    newest.rename(tmp_path / "damaged")
    done = nearline.replay(logs, run.path)
    assert (done.skipped, done.learned) == (logs[:2], logs[2:])
    assert_same(run, nearline.replay(logs, tmp_path / "whole", SETTINGS).run)


def test_a_newer_format_is_refused_for_reading_and_writing(run, newest, logs):
    manifest = json.loads((newest / "manifest.json").read_text())
    (newest / "manifest.json").write_text(json.dumps(manifest | {"format": FORMAT + 1, "new": 1}))
    with pytest.raises(RunError, match="upgrade nearline"):
        run.sql("FROM samples")
    with pytest.raises(RunError, match="upgrade nearline"):
        nearline.replay(logs[3], run.path)
