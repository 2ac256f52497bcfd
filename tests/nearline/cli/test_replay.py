import json
import shutil
from dataclasses import replace

import pytest

import nearline
from nearline.config import from_plain
from tests.nearline.replays import DAY, HOUR, TASKS, assert_same, config, event, rows, write_log


@pytest.fixture
def log(tmp_path):
    return write_log(tmp_path / "log.jsonl", [event("impression", 0), event("click", HOUR)])


@pytest.fixture
def shop_log(shop_run):
    return shop_run.path.parent / "log.jsonl"


def test_json_is_all_of_standard_output_and_agrees_with_the_views(command, shop_run, shop_log):
    status, out, _ = command("replay", shop_log, "--out", shop_run.path, "--json")
    summary = json.loads(out)
    assert status == 0
    assert summary["events"] == shop_run.manifest().events
    open_waits = "SELECT count(*) FROM predictions ANTI JOIN samples USING (serial)"
    assert [(summary["waiting"],)] == rows(shop_run, open_waits)
    overall = {row["task"]: row["auc"] for row in summary["metrics"] if row["scope"] == "all"}
    in_view = dict(rows(shop_run, "SELECT task, auc FROM metrics WHERE scope = 'all'"))
    assert overall == pytest.approx(in_view)
    latest = "SELECT stage, count(*) FROM stages WHERE period = '2026-01-04' GROUP BY stage"
    assert {row["stage"]: row["users"] for row in summary["stages"]} == dict(rows(shop_run, latest))
    assert sum(row["share"] for row in summary["stages"]) == pytest.approx(1)


def test_the_summary_says_where_every_event_went(command, shop_run, shop_log):
    out = command("replay", shop_log, "--out", shop_run.path).out
    lines = [line.split() for line in out.splitlines()]
    for kind, tally in shop_run.manifest().events.items():
        assert [kind, *(f"{count:,}" for count in tally.values())] in lines
    assert [line[1] for line in lines if line[:1] == ["main"]] == list(TASKS)


def test_a_run_with_nothing_learned_yet_has_a_summary(command, tmp_path):
    log = write_log(tmp_path / "log.jsonl", [event("impression", 0)])
    status, out, err = command("replay", log, "--out", tmp_path / "run")
    assert status == 0
    assert "Replayed 1 of 1 events" in err
    assert "still waiting" in out
    assert "No metrics yet" in out


def test_with_no_config_a_run_keeps_its_own(command, shop_records, shop_run, learn, tmp_path):
    run, rest = learn(shop_records[:900]), write_log(tmp_path / "rest.jsonl", shop_records[900:])
    assert command("replay", rest, "--out", run.path).status == 0
    assert from_plain(run.manifest().config) == config()
    assert_same(run, shop_run)


def test_a_change_that_the_state_cannot_follow_leaves_the_run_alone(command, log, tmp_path):
    run = nearline.replay(log, tmp_path / "run").run
    before, changed = run.manifest(), tmp_path / "changed.toml"
    changed.write_text("[models.main]\nembedding_size = 5\n")
    status, _, err = command("replay", log, "--out", run.path, "--config", changed)
    assert status == 1
    assert "models.main.embedding_size" in err
    assert run.manifest() == before


def test_new_learning_rates_take_effect_and_are_kept(shop_records, learn, tmp_path):
    first = learn(shop_records[:900])
    frozen = config(models={"main": {"learning_rate": 0, "embedding_learning_rate": 0}})
    given = {
        "same": config(),
        "dense": config(models={"main": {"learning_rate": 0}}),
        "both": frozen,
    }
    predictions = set()
    for name, settings in given.items():
        shutil.copytree(first.path, tmp_path / name)
        run = learn(shop_records[900:], settings=settings, out=name)
        assert from_plain(run.manifest().config) == settings
        predictions.add(tuple(rows(run, "SELECT p_click FROM predictions ORDER BY serial")))
    assert len(predictions) == len(given)


def test_a_lower_memory_cap_shrinks_a_stored_model(shop_records, learn):
    def embeddings(run):
        return run.manifest().trainer["models"]["main"]["embeddings"]

    wide = {"embedding_size": 256}
    before = embeddings(learn(shop_records[:900], settings=config(models={"main": wide})))
    capped = config(models={"main": wide | {"embedding_memory_mb": 0.02}})
    after = embeddings(learn(shop_records[900:], settings=capped))
    assert 0 < after * 256 * 4 <= 0.02 * 2**20 < before * 256 * 4


def test_another_seed_gives_other_predictions_of_the_same_samples(shop_records, shop_run, learn):
    run = learn(shop_records, settings=replace(config(), seed=1))
    samples, scores = "FROM samples ORDER BY serial", "FROM predictions ORDER BY serial"
    assert rows(run, samples) == rows(shop_run, samples)
    assert set(rows(run, scores)) != set(rows(shop_run, scores))


def test_missing_files_are_named(command, log, tmp_path):
    for arguments in ([tmp_path / "typo.csv"], [log, "--config", tmp_path / "typo.toml"]):
        status, _, err = command("replay", *arguments, "--out", tmp_path / "run")
        assert status == 1
        assert str(arguments[-1]) in err


def test_a_file_is_refused_as_a_run(command, log):
    content = log.read_bytes()
    status, _, err = command("replay", log, "--out", log)
    assert (status, log.read_bytes()) == (1, content)
    assert "is a file" in err


@pytest.mark.parametrize("name", ["checkpoints", "lake", "scratch"])
def test_someone_elses_folder_is_not_written_over(command, log, tmp_path, name):
    theirs = write_log(tmp_path / "project" / name / "notes.jsonl", ["precious"])
    status, _, err = command("replay", log, "--out", tmp_path / "project")
    assert (status, theirs.read_text()) == (1, "precious\n")
    assert name in err


def test_a_run_inside_the_folder_of_logs_is_not_read_as_a_log(log, tmp_path):
    nearline.replay(tmp_path, tmp_path / "run")
    later = write_log(tmp_path / "later.jsonl", [event("impression", DAY)])
    assert nearline.replay(tmp_path, tmp_path / "run").learned == [later]
