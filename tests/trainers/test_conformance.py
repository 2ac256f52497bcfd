"""The same trials for every value of every model axis."""

from typing import Literal, get_args, get_origin, get_type_hints

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.trainers.steps import (
    CLICK,
    changed,
    frozen,
    learn_samples,
    needs_cuda,
    new_learner,
    random_inputs,
    resume,
    sample_step,
    train,
    true_rates,
)
from trainers.launch import Direct
from trainers.settings import ModelSettings

MODELS = [
    {},
    {"shared_experts": 0},
    *(
        {axis: value}
        for axis, hint in get_type_hints(ModelSettings).items()
        if get_origin(hint) is Literal
        for value in get_args(hint)
        if value != getattr(ModelSettings, axis)
    ),
]
pytestmark = pytest.mark.parametrize(
    "model", MODELS, ids=lambda model: "-".join(map(str, *model.items())) if model else "default"
)


def unseen_inputs(size=64):
    return random_inputs(np.random.default_rng(99), size)


def test_it_learns_the_true_rates(model):
    learner, inputs = new_learner(**model), unseen_inputs(500)
    assert np.abs(learner.score(inputs) - true_rates(inputs)).mean(0).min() > 0.2
    scores = train(learner, 120).score(inputs)
    assert np.abs(scores - true_rates(inputs)).mean(0).max() < 0.08
    assert (scores <= scores[:, [CLICK]]).all()


@pytest.mark.parametrize("saved_at", [0, 5])
def test_it_saves_and_resumes_exactly(model, tmp_path, saved_at):
    whole = train(new_learner(**model), saved_at)
    resumed = resume(new_learner(seed=1, **model), whole, tmp_path)
    states = [frozen(train(each, 5, seed=1).state_dict()) for each in (whole, resumed)]
    assert not changed(*states)
    np.testing.assert_array_equal(resumed.score(unseen_inputs()), whole.score(unseen_inputs()))


def test_its_own_seed_alone_decides_the_result(model):
    def scores(seed, global_seed):
        before = torch.default_generator.manual_seed(global_seed).get_state()
        learner = train(new_learner(seed, **model), 3)
        assert torch.equal(torch.get_rng_state(), before)
        return learner.score(unseen_inputs())

    np.testing.assert_array_equal(scores(1, 10), scores(1, 11))
    assert not np.allclose(scores(1, 10), scores(2, 10), atol=1e-3)


@pytest.mark.parametrize("size", [1, 8])
def test_it_scores_and_learns_from_users_with_no_history(model, size):
    learner, inputs = train(new_learner(**model), 3), unseen_inputs(size)
    inputs["history"][:], inputs["history_age"][:], inputs["pseudo_label"][:] = 0, 0, np.nan
    before = learner.score(inputs)
    weights = learn_samples(learner, sample_step(np.random.default_rng(0), inputs))
    after = learner.score(inputs)
    assert (weights > 0).all()
    assert ((after > 0) & (after < 1) & (after != before)).all()


def test_more_padding_changes_no_score(model):
    learner, inputs = train(new_learner(**model), 3), unseen_inputs()
    longer = {name: np.pad(inputs[name], [(0, 0), (0, 9)]) for name in ("history", "history_age")}
    np.testing.assert_allclose(learner.score(inputs | longer), learner.score(inputs), atol=1e-6)


def test_unseen_ids_score_as_missing_ones_and_scoring_changes_no_state(model):
    learner, inputs = train(new_learner(**model), 3), unseen_inputs()
    before = frozen(learner.state_dict())
    known, unseen, missing = (
        learner.score(inputs | {"keys": keys})
        for keys in (inputs["keys"], inputs["keys"] + 1000, inputs["keys"] * 0)
    )
    assert ((unseen > 0) & (unseen < 1)).all()
    np.testing.assert_array_equal(unseen, missing)
    assert not np.allclose(unseen, known, atol=1e-3)
    assert not changed(before, frozen(learner.state_dict()))


class HostTensors(TorchDispatchMode):
    """Notes the operations that touch a tensor on the host, other than a plain number."""

    def __init__(self):
        super().__init__()
        self.found, self.others = [], 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        tensors = [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]
        self.found += [operation for each in tensors if each.is_cpu and each.dim()]
        self.others += 1
        return operation(*args, **(kwargs or {}))


def test_a_step_and_a_score_read_nothing_back_and_copy_nothing_in(model, monkeypatch):
    """As a CUDA graph requires. The meta device has no values, so it refuses to give any."""
    watch = HostTensors()

    def launch(self, rows, constants, memory):
        given = {name: torch.from_numpy(a).to("meta") for name, a in (rows | constants).items()}
        with watch:
            self._work(given)

    monkeypatch.setattr(Direct, "__call__", launch)
    learner, inputs = new_learner(device="meta", **model), unseen_inputs()
    learner.start_scoring(inputs)
    learn_samples(learner, sample_step(np.random.default_rng(0), inputs))
    assert watch.others > 100
    assert not watch.found


@needs_cuda
def test_cuda_agrees_with_the_cpu(model):
    # The table is too small for the ids, so that eviction runs on the device too.
    settings = model | {"embedding_memory_mb": 0.02}
    cpu, cuda = (train(new_learner(device=each, **settings), 10) for each in ("cpu", "cuda"))
    assert (cuda.learned, len(cuda.table)) == (cpu.learned, len(cpu.table))
    np.testing.assert_allclose(cuda.score(unseen_inputs()), cpu.score(unseen_inputs()), atol=1e-4)


@needs_cuda
@pytest.mark.parametrize(("source", "target"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_a_checkpoint_moves_between_devices(model, tmp_path, source, target):
    first, inputs = train(new_learner(device=source, **model), 5), unseen_inputs()
    moved = resume(new_learner(device=target, **model), first, tmp_path)
    assert not changed(frozen(first.state_dict()), frozen(moved.state_dict()))
    np.testing.assert_allclose(moved.score(inputs), first.score(inputs), atol=1e-5)
    scores = [train(each, 3, seed=1).score(inputs) for each in (first, moved)]
    np.testing.assert_allclose(*scores, atol=1e-4)
