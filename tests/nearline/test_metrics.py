"""The `metrics` view against scikit-learn, from nothing but `samples` and `predictions`."""

from collections import defaultdict
from datetime import datetime

import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import nearline
from tests.nearline.replays import TASKS, assert_same_rows, config, rows, write_log

MODELS = {"main": {}, "plain": {"weighting": "fixed", "interest": "none", "expert_layers": [8]}}


@pytest.fixture(scope="module")
def run(shop_records, tmp_path_factory):
    """With anonymous slates, whose scores tie, and with labels that were cut short."""
    folder = tmp_path_factory.mktemp("metrics")
    anonymous = [
        {name: each[name] for name in ("type", "ts", "impression_id")} | {"item_id": f"x{index}"}
        for each in shop_records
        if each["type"] == "click"
        for index in range(2)
    ]
    shown = [each | {"type": "impression"} for each in anonymous]
    log = write_log(folder / "log.jsonl", shop_records + shown + anonymous[::2])
    return nearline.replay(log, folder / "run", config(models=MODELS), close_windows=True).run


def auc(scored):
    labels = [each["label"] for each in scored]
    return roc_auc_score(labels, [each["p"] for each in scored]) if len(set(labels)) == 2 else None


def grouped(scored, *names):
    groups = defaultdict(list)
    for each in scored:
        groups[tuple(each[name] for name in names)].append(each)
    return groups


def measures(scored):
    labels, p = (np.array([each[name] for each in scored]) for name in ("label", "p"))
    users = [group for (user,), group in grouped(scored, "user_id").items() if user is not None]
    ranked = [(value, len(group)) for group in users if (value := auc(group)) is not None]
    return {
        "impressions": len(scored),
        "positives": labels.sum(),
        "auc": auc(scored),
        "user_auc": sum(v * n for v, n in ranked) / sum(n for _, n in ranked) if ranked else None,
        "log_loss": log_loss(labels, p, labels=[0, 1]),
        "calibration": p.sum() / labels.sum() if labels.any() else None,
    }


@pytest.fixture(scope="module")
def scored(run):
    joined = "FROM samples JOIN predictions USING (serial, ts, item_id)"
    return [
        {name: row[name] for name in ("model", "user_id", "stage", "ts")}
        | {"task": task, "label": row[task], "p": row[f"p_{task}"]}
        | {"period": datetime(*row["ts"].timetuple()[:3])}
        for row in run.sql(joined).to_pylist()
        for task in TASKS
        if row[f"{task}_final"]
    ]


def assert_measures(given, scored, keys):
    expected = grouped(scored, *keys)
    assert_same_rows([tuple(row[key] for key in keys) for row in given], list(expected))
    for row in given:
        wanted = measures(expected[tuple(row[key] for key in keys)])
        close = {
            name: None if value is None else pytest.approx(value, rel=1e-9)
            for name, value in wanted.items()
        }
        assert {name: row[name] for name in wanted} == close, row


@pytest.mark.parametrize("scope", ["all", "period", "stage"])
def test_metrics_equal_scikit_learn_on_final_labels(run, scored, scope):
    keys = ("model", "task") if scope == "all" else ("model", "task", scope)
    given = run.sql("FROM metrics WHERE scope = ?", [scope]).to_pylist()
    assert len(given) >= len(MODELS) * len(TASKS) * (1 if scope == "all" else 2)
    assert_measures(given, scored, keys)


def test_the_log_has_ties_anonymous_rows_and_labels_that_are_not_final(run, scored):
    [(samples,)] = rows(run, "SELECT count(*) FROM samples")
    groups = grouped(scored, "model", "task")
    assert 0 < len(groups["main", "purchase"]) < len(groups["main", "click"]) < samples
    anonymous = [each for each in groups["main", "click"] if each["user_id"] is None]
    assert any(len({e["label"] for e in tie}) == 2 for tie in grouped(anonymous, "p").values())


def test_metrics_since_a_time_leave_out_earlier_impressions(run, scored):
    since = datetime(2026, 1, 2, 12)
    given = run.sql("FROM metrics_since(?) WHERE scope = 'all'", [since]).to_pylist()
    assert_measures(given, [each for each in scored if each["ts"] >= since], ("model", "task"))


def test_each_model_scores_every_impression_once(run):
    serials = rows(run, "SELECT serial FROM samples")
    expected = [(model, serial) for model in MODELS for (serial,) in serials]
    assert_same_rows(rows(run, "SELECT model, serial FROM predictions"), expected)


def test_a_probability_is_given_the_impression_and_so_at_most_its_parents(run):
    inside = "0 < least(p_stay, p_cart, p_purchase) AND p_click < 1"
    below = "greatest(p_stay, p_cart, p_purchase) <= p_click"
    assert rows(run, f"SELECT DISTINCT {inside}, {below} FROM predictions") == [(True, True)]


def test_a_challenger_differs_from_the_served_model_and_leaves_it_alone(
    shop_records, shop_run, learn
):
    run = learn(shop_records, settings=config(models=MODELS))
    query = "SELECT * EXCLUDE (model) FROM predictions WHERE model = ?"
    assert_same_rows(rows(run, query, "main"), rows(shop_run, query, "main"))
    assert set(rows(run, query, "plain")) != set(rows(run, query, "main"))
