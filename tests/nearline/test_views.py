import shutil
from datetime import datetime

import pyarrow as pa
import pytest

import nearline
from tests.nearline.replays import (
    DAY,
    HOUR,
    SECOND,
    assert_same,
    config,
    event,
    rows,
    write_log,
)

IDS = ["user_id", "item_id", "impression_id", "ts"]
CONTRACT = {
    "samples": [*IDS, "click", "click_final", "purchase", "purchase_final"],
    "predictions": ["model", *IDS, "p_click", "p_purchase"],
    "stages": [
        *("period", "user_id", "stage", "first_seen"),
        *("impressions", "n_click", "n_purchase", "pseudo_click", "pseudo_purchase"),
    ],
    "alerts": ["ts", "kind", "detail"],
    "rejected": ["reason", "source", "raw"],
}


@pytest.fixture(scope="module")
def bare_and_full(tmp_path_factory):
    """Runs with no config: one of a single impression, and one that fills the views."""
    folder = tmp_path_factory.mktemp("views")
    full = [
        event("impression", HOUR, impression_id="r1", position=3, propensity=0.25),
        event("impression", HOUR, item="map", impression_id="r1", release="v1", variant="b"),
        event("click", HOUR + SECOND, impression_id="r1"),
        event("purchase", 2 * HOUR),
        event("impression", DAY + HOUR, user="bo"),
        "not a record",
    ]
    return [
        nearline.replay(write_log(folder / f"{name}.jsonl", records), folder / name).run
        for name, records in (("bare", full[:1]), ("full", full))
    ]


@pytest.mark.parametrize("view", CONTRACT)
def test_a_view_has_its_contract_columns_with_or_without_rows(bare_and_full, view):
    bare, full = (run.sql(f"FROM {view}") for run in bare_and_full)
    assert bare.num_rows == (view == "predictions")
    assert full.num_rows or view == "alerts"
    assert bare.schema == full.schema
    assert set(CONTRACT[view]) <= set(bare.column_names)
    for name in {"ts", "period", "first_seen"} & set(CONTRACT[view]):
        assert pa.types.is_timestamp(bare.schema.field(name).type)


@pytest.mark.parametrize("view", ["scored", "metrics", "posteriors", "set_aside"])
def test_the_other_views_answer_before_anything_is_learned(bare_and_full, view):
    bare, full = (run.sql(f"FROM {view}") for run in bare_and_full)
    assert (bare.num_rows, bare.schema) == (0, full.schema)


def test_samples_carry_utc_times_and_what_served_them(bare_and_full):
    columns = f"{', '.join(IDS)}, position, propensity, release, variant"
    assert rows(bare_and_full[1], f"SELECT {columns} FROM samples ORDER BY item_id") == [
        ("ann", "hat", "r1", datetime(2026, 1, 1, 1), 3, 0.25, None, None),
        ("ann", "map", "r1", datetime(2026, 1, 1, 1), None, None, "v1", "b"),
    ]


def test_stages_hold_the_counts_of_each_ended_period(bare_and_full):
    columns = ", ".join(name for name in CONTRACT["stages"] if name != "stage")
    assert rows(bare_and_full[1], f"SELECT {columns} FROM stages") == [
        (datetime(2026, 1, 1), "ann", datetime(2026, 1, 1, 1), 2, 1, 1, 0.5, 0.5)
    ]


def test_a_new_items_posterior_counts_its_samples(bare_and_full):
    query = "SELECT arm, successes / trials, mean FROM posteriors WHERE bandit = 'new_item'"
    (hat, hat_rate, hat_mean), (other, other_rate, other_mean) = sorted(
        rows(bare_and_full[1], query)
    )
    assert (hat, hat_rate, other, other_rate) == ("hat", 1, "map", 0)
    assert 0 < other_mean < hat_mean < 1


def test_names_may_be_sql_keywords_or_the_views_own_words(learn):
    tasks = ["select", "order", "add-to-cart", "label", "labels", "p", "s", "model", "period"]
    fields = {"group": "a", "from where": "b", 'it\'s "x"': "c", "a.b": "d", "größe": "e"}
    settings = config(
        tasks={task: {"window": "1m"} for task in tasks},
        features={"context": list(fields), "numeric": ["limit"]},
    )
    log = [event("impression", 0, limit=2.5, **fields), event("impression", HOUR, item="map")]
    run = learn(log + [event(task, SECOND) for task in tasks[::2]], settings=settings)
    labels = {task: int(task in tasks[::2]) for task in tasks}
    [sample] = run.sql("FROM samples").to_pylist()
    expected = labels | fields | {"limit": 2.5}
    assert {name: sample[name] for name in expected} == expected
    overall = [row for row in nearline.summarise(run).metrics if row["scope"] == "all"]
    assert {row["task"]: row["positives"] for row in overall} == labels


@pytest.mark.parametrize("name", ["run[1]", "it's", "model=other/ts=1", "a b*?", "thé{x}"])
def test_a_run_may_live_under_any_name(learn, name):
    log = [event("impression", 0), event("click", SECOND), event("impression", HOUR, item="map")]
    run = learn(log[:2], log[2:], settings=config(features={}), out=name)
    scored = "SELECT model, item_id, ts, label FROM scored WHERE task = 'click'"
    assert rows(run, scored) == [("main", "hat", datetime(2026, 1, 1), 1)]


def test_a_run_may_be_moved_and_named_by_a_relative_path(shop_run, tmp_path, monkeypatch):
    shutil.copytree(shop_run.path, tmp_path / "moved")
    monkeypatch.chdir(tmp_path)
    assert_same(nearline.Run("moved"), shop_run)


def test_the_summary_describes_the_last_impressions_though_labels_run_on(learn):
    log = [event("impression", 0), event("click", SECOND), event("purchase", 25 * DAY)]
    summary = nearline.summarise(learn(log, settings=config(features={})))
    overall = {row["task"]: row["positives"] for row in summary.metrics if row["scope"] == "all"}
    assert overall == {"click": 1, "stay": 0, "cart": 0, "purchase": 0}
    assert [(row["period"], row["users"]) for row in summary.stages] == [(datetime(2026, 1, 1), 1)]
