"""Every record of a log ends as a label, a repeat, an organic event or a rejected row."""

import json
import random
from dataclasses import replace

import pytest

import nearline
from stream.events import UNDATED, field_column
from stream.logs.mapping import InputMapping
from tests.features.random_logs import random_log, random_settings
from tests.features.reference import Reference
from tests.nearline.replays import (
    DAY,
    MINUTE,
    SECOND,
    START,
    TASKS,
    accounted,
    assert_same,
    assert_same_rows,
    config,
    event,
    rows,
    write_log,
)
from trainers.settings import TrainerSettings


def flat_log(settings, seed):
    """A random log less what flat records cannot say: undated rows, and labels within a row."""
    log = random_log(settings, seed)
    return [row | {"impression_ts": None} for row in log if row["ts"] != UNDATED]


def as_records(log, layout):
    types = {kind: name for name, kind in layout.kinds.items()}
    fields = dict.fromkeys(layout.fields.categorical + layout.fields.numeric)
    return [
        fields
        | {"type": types[row["kind"]]}
        | {name.removeprefix(field_column("")): row[name] for name in row if name != "kind"}
        for row in log
    ]


@pytest.mark.parametrize("seed", range(16))
def test_samples_equal_the_reference_with_windows_open_and_closed(seed, tmp_path):
    settings = random_settings(seed)
    layout, log = settings.layout, flat_log(settings, seed)
    given = nearline.Config(
        shards=1 + seed % 3,
        tasks=layout.tasks,
        features=settings.features,
        time=settings.time,
        lifecycle=settings.lifecycle,
        trainer=TrainerSettings(device="cpu", tick=settings.lifecycle.window),
        input=InputMapping(time_unit="us"),
    )
    path = write_log(tmp_path / "log.jsonl", as_records(log, layout))
    fields = layout.fields.categorical + layout.fields.numeric
    labels = [f'"{task}{suffix}"' for task in layout.tasks for suffix in ("", "_final")]
    columns = ["position", "user_id", "item_id", "impression_id", "epoch_us(ts)", *fields, *labels]
    query = f"SELECT {', '.join(columns)} FROM samples ORDER BY serial"

    run = nearline.replay(path, tmp_path / "run", given).run
    while_open, tally = rows(run, query), run.manifest().events
    closed = rows(nearline.replay(path, run.path, close_windows=True).run, query)

    named = ["position", *map(field_column, fields)]
    ties = [dict(zip(named, [row[0], *row[5:]], strict=False)) for row in closed]
    reference = Reference(log, settings, ties)
    end = max(row["ts"] for row in log if row["kind"] >= layout.kinds["impression"])

    def sample(shown):
        ids = [shown.row[name] for name in ("position", "user_id", "item_id", "impression_id")]
        labels = [
            each
            for index, task in enumerate(layout.tasks.values())
            for each in (index in shown.labelled_at, shown.ts + task.window <= end)
        ]
        return (*ids, shown.ts, *(shown.fields[name] for name in fields), *labels)

    waited = [shown for shown in reference.impressions if shown.ts + settings.wait <= end]
    assert_same_rows(while_open, [sample(shown) for shown in waited])
    assert_same_rows(closed, [sample(shown) for shown in reference.impressions])
    for counts in (tally, run.manifest().events):
        assert [list(each.values()) for each in counts.values()] == reference.tally()
    assert_same_rows(
        rows(run, "SELECT serial FROM predictions"), rows(run, "SELECT serial FROM samples")
    )


def test_a_label_is_final_once_its_own_window_has_ended(learn):
    log = [
        event("impression", 0, item="old"),
        event("click", MINUTE, item="old"),
        event("purchase", 2 * DAY, item="old"),
        event("impression", 3 * DAY, item="recent"),
        event("impression", 3 * DAY + 20 * MINUTE, item="waiting"),
        event("click", 3 * DAY + 21 * MINUTE, item="waiting"),
    ]
    query = "SELECT item_id, click, click_final, purchase, purchase_final FROM samples ORDER BY ts"
    waited, plain = [("old", 1, 1, 1, 1), ("recent", 0, 1, 0, 0)], config(features={})
    run = learn(log, settings=plain)
    assert rows(run, query) == waited
    assert nearline.summarise(run).waiting == 1
    assert rows(learn(log, settings=plain, close=True), query) == [*waited, ("waiting", 1, 0, 0, 0)]
    assert nearline.summarise(run).waiting == 0


def test_every_record_of_the_shop_is_accounted_for(shop_records, shop_run):
    tallies = shop_run.manifest().events
    for kind in ("impression", *TASKS):
        records = [json.dumps(each) for each in shop_records if each["type"] == kind]
        assert sum(tallies[kind].values()) == len(records) > 0
        assert tallies[kind]["repeat"] == len(records) - len(set(records))


def test_malformed_rows_are_kept_with_their_place_and_change_nothing(
    shop_records, shop_run, tmp_path
):
    malformed = {
        '{"type": "click", "ts": ': "JSON",
        json.dumps(event("teleport", DAY)): "type",
        json.dumps(event("click", DAY) | {"ts": "yesterday"}): "ts",
        json.dumps(event("impression", DAY, item=None)): "item_id",
        json.dumps(
            event("impression", DAY) | {"ts": "2999-01-01T00:00:00Z"}
        ): "ahead of the wall clock",
    }
    lines, rng = list(shop_records), random.Random(0)
    for line in malformed:
        lines.insert(rng.randrange(len(lines)), line)
    log = write_log(tmp_path / "log.jsonl", lines)
    run = nearline.replay(log, tmp_path / "run", config()).run

    rejected = rows(run, "SELECT raw, source, reason FROM rejected")
    assert_same_rows(
        [row[:2] for row in rejected], [(raw, f"{log}:{lines.index(raw) + 1}") for raw in malformed]
    )
    assert [(raw, why) for raw, _, why in rejected if malformed[raw] not in why] == []
    assert accounted(run) == accounted(shop_run) + len(malformed)
    assert_same(run, shop_run, but=["rejected", "counts"])


def test_a_malformed_csv_row_is_reported_by_the_command(command, tmp_path):
    log = tmp_path / "log.csv"
    log.write_text(f"user_id,item_id,ts\nann,hat,{START}\nbo,hat,soon\nbo,map,{START}\n")
    status, out, _ = command("replay", log, "--out", tmp_path / "run", "--close-windows")
    assert status == 0
    assert f"as at {log}:3" in out
    run = nearline.Run(tmp_path / "run")
    assert rows(run, "SELECT source, raw FROM rejected") == [(f"{log}:3", "bo,hat,soon")]
    assert rows(run, "SELECT item_id FROM samples ORDER BY ALL") == [("hat",), ("map",)]


@pytest.mark.parametrize(
    ("types", "causes", "mended"),
    [
        (["view", "click"], ["no impression", "view"], 'exposure = "view"'),
        (["impression", "tap", "tap"], ["rejected", "tap"], 'types = { tap = "click" }'),
    ],
    ids=["no impressions", "mostly rejected"],
)
def test_a_useless_log_ends_with_its_cause_and_a_mended_config_then_works(
    command, tmp_path, types, causes, mended
):
    records = [
        event(kind, step * SECOND, item=f"i{item}")
        for item in range(10)
        for step, kind in enumerate(types)
    ]
    arguments = ["replay", write_log(tmp_path / "log.jsonl", records), "--out", tmp_path / "run"]
    status, out, err = command(*arguments)
    assert (status, out) == (1, "")
    assert [cause for cause in causes if cause not in err] == []

    (tmp_path / "mended.toml").write_text(f"[input]\n{mended}\n")
    assert command(*arguments, "--config", tmp_path / "mended.toml", "--close-windows").status == 0
    run = nearline.Run(tmp_path / "run")
    assert rows(run, "SELECT count(*), sum(click) FROM samples") == [(10, 10)]
    assert (accounted(run), run.manifest().rejected) == (len(records), 0)


def test_a_refused_later_log_leaves_the_run_as_it_was(learn):
    plain = config(features={})
    run = learn([event("impression", 0, item=f"i{item}") for item in range(10)], settings=plain)
    before, taps = run.manifest(), [event("tap", SECOND, item=f"i{item}") for item in range(10)]
    with pytest.raises(nearline.NearlineError, match="rejected"):
        learn(taps, settings=plain)
    assert run.manifest() == before

    learn(taps, settings=replace(plain, input=InputMapping(types={"tap": "click"})), close=True)
    assert rows(run, "SELECT count(*), sum(click) FROM samples") == [(10, 10)]
