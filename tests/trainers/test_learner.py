from itertools import count

import numpy as np
import pytest
import torch

import nearline
from tests.nearline.replays import rows
from tests.trainers import worlds
from tests.trainers.steps import (
    CLICK,
    PURCHASE,
    TASKS,
    changed,
    frozen,
    late_step,
    learn_samples,
    new_learner,
    random_inputs,
    sample_step,
    train,
)
from trainers.funnels.esmm import ESMM

CLICKS_ONLY = {"tasks": {"click": {"window": "10m"}}, "trainer": {"device": "cpu"}, "shards": 1}


def nan_loss(learner, inputs):
    inputs["base_rate"][3] = np.nan


def infinite_stage_loss(learner, inputs):
    inputs["pseudo_label"][3] = np.inf


def infinite_weight_gradient(learner, inputs):
    return learner.ranker.linear.register_hook(lambda gradient: gradient + torch.inf)


def nan_embedding_gradient(learner, inputs):
    def spoil(_, given):
        given[0].fields.register_hook(lambda gradient: gradient * torch.nan)

    return learner.ranker.register_forward_pre_hook(spoil)


@pytest.mark.parametrize(
    "spoil", [nan_loss, infinite_stage_loss, infinite_weight_gradient, nan_embedding_gradient]
)
def test_a_step_that_is_not_finite_is_counted_and_leaves_the_model_alone(spoil):
    def model():
        state = learner.state_dict()
        table = {name: state["table"][name] for name in ("weights", "squares")}
        return frozen({name: state[name] for name in ("ranker", "optimiser")} | table)

    learner, random = train(new_learner(), 5), np.random.default_rng(1)
    before, inputs = model(), random_inputs(random)
    hook = spoil(learner, inputs)
    learn_samples(learner, step := sample_step(random, inputs))
    assert [each is step for each in learner.settle()] == [True]
    assert not changed(before, model())
    assert (learner.learned, learner.set_aside) == (5 * 64, 64)

    if hook:
        hook.remove()
    train(learner, 2)
    assert (learner.learned, learner.set_aside) == (7 * 64, 64)
    assert {"/ranker/linear", "/ranker/scaler.mean", "/weights"} <= {*changed(before, model())}


def test_rows_set_aside_are_in_their_view_and_the_replay_goes_on(tmp_path, monkeypatch):
    losses, calls = ESMM.losses, count()
    monkeypatch.setattr(
        ESMM, "losses", lambda *given: losses(*given) * (torch.nan if next(calls) == 3 else 1)
    )
    ts = worlds.START + np.arange(320) * worlds.SECOND
    shown = {"ts": ts, "user_id": np.arange(320) % 9, "item_id": np.arange(320) % 7}
    log = worlds.write_log(tmp_path / "log.parquet", shown, {"click": (ts % 3000 == 0, ts)})
    run = nearline.replay(log, tmp_path / "run", CLICKS_ONLY, close_windows=True).run
    aside = "SELECT model, impression_id::INT FROM set_aside JOIN samples USING (serial) ORDER BY 2"
    assert rows(run, aside) == [("main", number) for number in range(96, 128)]
    counts = run.manifest().trainer["models"]["main"]
    assert (counts["learned"], counts["set_aside"]) == (288, 32)


def gradient_of_logits(label, expected, weight):
    """Of a step with one row that is no sample. Also returns that row's purchase given click."""
    learner, seen = train(new_learner(), 3), {}

    def watch(_, given):
        given[0].retain_grad()
        seen["logits"] = given[0]

    learner.ranker.late_loss.register_forward_pre_hook(watch)
    purchase = np.eye(TASKS, dtype=np.float32)[[PURCHASE]]
    step = late_step(
        random_inputs(np.random.default_rng(1), 1), purchase * label > 0, purchase * expected
    )
    assert learner.learn(step, np.full((1, TASKS), weight, np.float32)).shape == (0, TASKS)
    return seen["logits"].grad[0].numpy(), seen["logits"][0, PURCHASE].sigmoid().item()


def test_a_correction_raises_only_its_own_task_by_its_samples_weight():
    gradient, _ = gradient_of_logits(label=True, expected=0.0, weight=1.5)
    np.testing.assert_allclose(gradient, [0, 0, 0, -1.5], rtol=1e-5)


def test_a_revisit_lowers_only_its_own_task_by_the_share_that_was_left():
    gradient, p = gradient_of_logits(label=False, expected=0.7, weight=1.5)
    np.testing.assert_allclose(gradient, [0, 0, 0, 1.5 * 0.7 * p], rtol=1e-5)


def test_a_correction_is_no_sample_for_admission_scaling_position_or_stan():
    learner = train(new_learner(admit_after=1), 3)
    inputs = random_inputs(np.random.default_rng(1), 1)
    inputs["keys"] += 1000
    before, size = frozen(learner.state_dict()), len(learner.table)
    labels, ones = np.eye(TASKS, dtype=bool)[[PURCHASE]], np.ones((1, TASKS), np.float32)
    learner.learn(late_step(inputs, labels, 0 * ones), ones)
    moved = changed(before, frozen(learner.state_dict()))
    assert "/ranker/linear" in moved
    assert len(learner.table) == size
    assert not [name for name in moved if "scaler" in name or "counts" in name or "memory" in name]


def test_each_tasks_loss_counts_by_the_weight_that_is_returned():
    learner, random, seen = train(new_learner(), 3), np.random.default_rng(1), []
    losses = learner.ranker.funnel.losses

    def watched(*given):
        seen.append(losses(*given))
        seen[0].retain_grad()
        return seen[0]

    learner.ranker.funnel.losses = watched
    weights = learn_samples(learner, sample_step(random, random_inputs(random)))
    assert weights[:, CLICK].std() > 0.05
    np.testing.assert_array_equal(seen[0].grad, weights)


def replay_with_numbers(folder, fields, click):
    """The predictions of the last third, in a log whose ids say nothing."""
    size = len(click)
    ts = worlds.START + np.arange(size) * 10 * worlds.SECOND
    shown = {"ts": ts, "user_id": np.arange(size) % 7, "item_id": np.arange(size) % 5} | fields
    log = worlds.write_log(folder / "log.parquet", shown, {"click": (click, ts)})
    settings = CLICKS_ONLY | {"features": {"numeric": list(fields)}}
    run = nearline.replay(log, folder / "run", settings).run
    assert run.manifest().trainer["models"]["main"]["set_aside"] == 0
    p = run.sql("SELECT p_click FROM predictions ORDER BY ts")["p_click"].to_numpy()
    assert len(p) == size
    return p[-size // 3 :]


@pytest.mark.parametrize(
    ("level", "scale"), [(0, 1e-9), (0, 1), (0, -1e200), (1.7e9, 1e5)], ids=str
)
def test_a_numeric_fields_signal_is_learned_whatever_its_scale(tmp_path, level, scale):
    random = np.random.default_rng(0)
    x = random.random(7500)
    click = random.random(7500) < np.where(x > 0.5, 0.7, 0.1)
    p, high = replay_with_numbers(tmp_path, {"x": level + scale * x}, click), x[-2500:] > 0.5
    assert p[high].mean() - p[~high].mean() > 0.4


def test_wild_constant_and_absent_numbers_do_no_harm_and_a_gap_is_a_signal(tmp_path):
    random = np.random.default_rng(0)
    missing = random.random(4500) < 0.5
    fields = {
        "wild": random.choice([-1.7e308, -1, 0, 5e-324, 1.7e308], 4500),
        "constant": np.full(4500, 19.99),
        "absent": [None] * 4499 + [1.0],
        "gappy": [None if gap else 0.0 for gap in missing],
    }
    p = replay_with_numbers(tmp_path, fields, random.random(4500) < np.where(missing, 0.7, 0.1))
    gap = missing[-1500:]
    np.testing.assert_allclose([p[gap].mean(), p[~gap].mean()], [0.7, 0.1], atol=0.06)
