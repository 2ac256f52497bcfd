"""The GPU's path: on one if there is one, and with simulated graphs on the CPU."""

import numpy as np
import pytest
import torch

from stream.duration import DAY
from stream.errors import RunError
from tests.trainers.graphs import simulate_graphs
from tests.trainers.steps import (
    TASKS,
    changed,
    frozen,
    learn_samples,
    needs_cuda,
    new_learner,
    random_inputs,
    resume,
    sample_step,
    train,
)


@pytest.fixture(params=["simulated", pytest.param("cuda", marks=needs_cuda)])
def padded_learner(request, monkeypatch):
    """Once it has been called, a learner on the CPU is no longer a plain one."""

    def build(**settings):
        if request.param == "cuda":
            return new_learner(device="cuda", **settings)
        simulate_graphs(monkeypatch)
        return new_learner(**settings)

    return build


def mixed_steps(sizes, ids=20, seed=0):
    """With samples, corrections, revisits and paused labels, and a long pause halfway."""
    random = np.random.default_rng(seed)
    for number, size in enumerate(sizes):
        inputs = random_inputs(random, size)
        inputs["keys"] += 20 * random.integers(0, ids // 20, (size, 5))
        step, late = sample_step(random, inputs, 2 * number // len(sizes) * 40 * DAY), size // 4
        yield (
            step._replace(
                samples=size - late,
                counted=random.random((size - late, TASKS)) < 0.9,
                expected=random.random((late, TASKS), np.float32),
                in_time=np.float32([1, 1, 1, 0.3]),
            ),
            np.full((late, TASKS), 1.5, np.float32),
        )


def stream(learner, steps):
    """Score each step's rows and then learn them, waiting for nothing until the end."""
    scores = []
    for step, earlier in steps:
        scores.append(learner.start_scoring(step.inputs))
        learner.learn(step, earlier)
    assert not learner.settle()
    return np.concatenate([each() for each in scores])


def test_padding_changes_no_score_and_no_statistic(padded_learner):
    sizes = [300, 5, 1, 1024, 1025, 64, 64, 7]
    expected = stream(plain := new_learner(), mixed_steps(sizes))
    given = stream(padded := padded_learner(), mixed_steps(sizes))
    np.testing.assert_allclose(given, expected, atol=1e-4)
    assert padded.learned == plain.learned == sum(sizes)
    for name in ("scaler.count", "scaler.mean", "scaler.variance", "position.counts"):
        given, expected = (each.state_dict()["ranker"][name] for each in (padded, plain))
        np.testing.assert_allclose(given, expected, rtol=1e-4, atol=1e-6)


def test_a_table_grows_expires_and_evicts_between_launches(padded_learner, monkeypatch):
    monkeypatch.setattr("trainers.embeddings._FIRST_ROWS", 1)
    settings = {"embedding_memory_mb": 0.5, "admit_after": 1}
    expected = stream(plain := new_learner(**settings), mixed_steps([40] * 30, ids=1000))
    given = stream(padded := padded_learner(**settings), mixed_steps([40] * 30, ids=1000))
    np.testing.assert_allclose(given, expected, atol=1e-4)
    assert padded.table.moves >= 3
    assert len(padded.table) == len(plain.table) < plain.table.capacity


@pytest.mark.parametrize("spoiled", ["base_rate", "pseudo_label"])
def test_a_step_that_is_not_finite_changes_nothing_between_two_that_are(padded_learner, spoiled):
    learner, random = train(padded_learner(), 4), np.random.default_rng(1)
    before, inputs = frozen(learner.state_dict()), random_inputs(random)
    inputs[spoiled][3] = np.nan if spoiled == "base_rate" else np.inf
    learn_samples(learner, sample_step(random, inputs))
    moved = changed(before, frozen(learner.state_dict()))
    assert not [
        name for name in moved if not name.startswith(("/table/_", "/set_aside", "/_memory/"))
    ]
    assert (train(learner, 1).learned, learner.set_aside) == (5 * 64, 64)


def test_loaded_weights_and_checkpoints_take_effect_in_the_next_launch(padded_learner, tmp_path):
    learner, inputs = train(padded_learner(), 3), random_inputs(np.random.default_rng(1))
    scores, weights = learner.score(inputs), learner.weights(full=True)
    assert not np.allclose(train(learner, 3).score(inputs), scores, atol=1e-3)
    learner.load_weights(weights)
    np.testing.assert_array_equal(learner.score(inputs), scores)
    other = train(new_learner(seed=1), 6)
    resume(learner, other, tmp_path)
    np.testing.assert_allclose(learner.score(inputs), other.score(inputs), atol=1e-5)


@needs_cuda
@pytest.mark.parametrize("size", [64, 5000])
def test_a_gpu_resumes_to_the_last_bit(tmp_path, size):
    whole = new_learner(device="cuda")
    stream(whole, mixed_steps([size] * 4))
    resumed = resume(new_learner(seed=1, device="cuda"), whole, tmp_path)
    scores = [stream(each, mixed_steps([size] * 6, seed=1)) for each in (whole, resumed)]
    np.testing.assert_array_equal(*scores)
    assert not changed(frozen(whole.state_dict()), frozen(resumed.state_dict()))


@needs_cuda
def test_the_host_does_not_wait_for_the_step_or_the_scores_that_it_starts():
    learner, random = train(new_learner(device="cuda"), 3), np.random.default_rng(1)
    step, busy = sample_step(random, random_inputs(random)), torch.cuda.Event()
    learner.score(step.inputs)
    torch.cuda._sleep(2_000_000_000)
    busy.record()
    learner.start_scoring(step.inputs)
    learn_samples(learner, step)
    assert not busy.query()
    learner.settle()
    assert busy.query()


@needs_cuda
@pytest.mark.parametrize("what", ["step", "table", "checkpoint"])
def test_a_full_gpu_gives_an_error_that_says_what_to_do(tmp_path, what):
    settings = {"embedding_size": 1024 if what != "step" else 16, "admit_after": 1}
    learner, saved = new_learner(device="cuda", **settings), new_learner(**settings)
    stream(saved, mixed_steps([300] * 10, ids=10**6) if what == "checkpoint" else mixed_steps([1]))
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + 2**23
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        with pytest.raises(RunError, match=r"GPU is out of memory.*embedding_memory_mb"):
            resume(learner, saved, tmp_path)
            stream(learner, mixed_steps([100_000 if what == "step" else 64]))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert train(resume(new_learner(device="cuda", **settings), saved, tmp_path), 1).learned
