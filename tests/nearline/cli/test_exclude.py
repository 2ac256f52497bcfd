import json

import pytest

import nearline
from nearline.exclusions import exclude
from stream.errors import ConfigError
from tests.nearline.replays import HOUR, MINUTE, event, rows, write_log

SETTINGS = {
    "shards": 1,
    "tasks": {"click": {"window": "10m"}, "cart": {"window": "10m", "after": "click"}},
    "trainer": {"device": "cpu"},
}
NOON = ("--from", "2026-01-01T12:00", "--to", "2026-01-01T15:00+01:00")


def hours(start, end):
    """An impression every half hour, each of an item of its own."""
    times = range(start * HOUR, end * HOUR, 30 * MINUTE)
    return [event("impression", ts, item=str(ts // MINUTE)) for ts in times]


def not_final(run, task):
    query = f"SELECT item_id::INTEGER / 60 FROM samples WHERE {task}_final = 0 ORDER BY ts"
    return [hour for (hour,) in rows(run, query)]


def untried(run):
    query = "SELECT item_id::INTEGER / 60 FROM samples ANTI JOIN posteriors ON arm = item_id"
    return sorted(hour for (hour,) in rows(run, query))


def test_a_range_that_has_passed_leaves_the_metrics_until_it_is_removed(learn, command):
    run = learn(hours(0, 24), settings=SETTINGS)
    added = command("exclude", run.path, "add", *NOON, "--task", "cart", "--reason", "a bug's")
    assert "already passed 4 samples" in added.err
    assert (not_final(run, "click"), not_final(run, "cart")) == ([], [12, 12.5, 13, 13.5])
    assert json.loads(command("exclude", run.path, "list", "--format", "json").out) == [
        {
            "id": "exclusion-1",
            "source": "operator",
            "task": "cart",
            "start_ts": "2026-01-01 12:00:00",
            "end_ts": "2026-01-01 14:00:00",
            "reason": "a bug's",
        }
    ]
    assert command("exclude", run.path, "remove", "exclusion-1").status == 0
    assert not_final(run, "cart") == []
    assert "exclusion-2" in command("exclude", run.path, "add", *NOON).out


def test_a_trainer_at_work_takes_up_a_range_and_learns_nothing_of_it(learn, tmp_path):
    run = learn(hours(0, 6), settings=SETTINGS)

    def progress(done, _):
        if done == 4096:
            exclude(run.path, "2026-01-01T12:00Z", "2026-01-01T14:00Z", "click")

    first_batch = [event("click", 6 * HOUR + n, user="bob") for n in range(5000)]
    log = write_log(tmp_path / "more.jsonl", first_batch + hours(7, 24))
    nearline.replay(log, run.path, close_windows=True, progress=progress)
    assert untried(run) == [12, 12.5, 13, 13.5]
    assert not_final(run, "cart") == [12, 12.5, 13, 13.5, 23.5]
    assert run.manifest().trainer["models"]["main"]["learned"] == 46 - 4


def test_a_range_in_the_config_covers_the_waits_that_reach_into_it(learn, command):
    known = {"start": "2026-01-01T12:05", "end": "2026-01-01T13:00"}
    run = learn(hours(0, 24), settings=SETTINGS | {"outages": {"exclude": {"move": known}}})
    assert untried(run) == not_final(run, "click") == not_final(run, "cart") == [12, 12.5]
    refused = command("exclude", run.path, "remove", "config-move")
    assert (refused.status, "[outages.exclude]" in refused.err) == (1, True)
    with pytest.raises(ConfigError, match=r"outages.exclude.move.tasks.*'click'\?"):
        learn(hours(0, 1), settings={"outages": {"exclude": {"move": known | {"tasks": ["clik"]}}}})


def test_a_late_label_within_a_range_is_no_success_though_its_impression_came_before(learn):
    labels = [
        event(task, ts, item=item)
        for item, shown, bought in (("0", 0, 12), ("60", 1, 14))
        for task, ts in (("click", shown * HOUR + 1), ("purchase", bought * HOUR))
    ]
    fraud = {"start": "2026-01-01T12:00", "end": "2026-01-01T13:00", "tasks": ["purchase"]}
    settings = {"bandits": {"reward": "purchase"}, "outages": {"exclude": {"fraud": fraud}}}
    run = learn(hours(0, 24) + labels, settings=settings)
    assert rows(run, "SELECT arm FROM posteriors WHERE successes > 0") == [("60",)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("add", "--from", "noon", "--to", "2026-01-02"), "expected a time such as"),
        (("add", "--from", "0001-01-01T00:00+05:00", "--to", "2026-01-02"), "expected a time"),
        (("add", "--from", "2026-01-02", "--to", "2026-01-02"), "must be after the start"),
        (("add", *NOON, "--task", "clik"), "did you mean 'click'"),
        (("remove", "outage-1"), "unknown name 'outage-1'"),
    ],
)
def test_a_bad_request_is_refused_and_changes_nothing(shop_run, command, arguments, message):
    refused = command("exclude", shop_run.path, *arguments)
    assert (refused.status, message in refused.err) == (1, True)
    assert not (shop_run.path / "exclusions.json").exists()


def test_a_damaged_file_is_named_and_a_folder_that_is_no_run_is_left_alone(
    learn, command, tmp_path
):
    run = learn(hours(0, 1), settings=SETTINGS)
    (run.path / "exclusions.json").write_text("[")
    assert "exclusions.json cannot be read" in command("exclude", run.path).err
    assert "is not a run" in command("exclude", tmp_path / "none", "add", *NOON).err
    assert not (tmp_path / "none").exists()
