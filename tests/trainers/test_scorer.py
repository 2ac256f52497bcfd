import numpy as np
import pytest
import torch

from stream.duration import DAY
from tests.trainers.steps import (
    FEATURES,
    changed,
    frozen,
    learn_samples,
    new_learner,
    random_inputs,
    sample_step,
    train,
)
from trainers.scorer import Scorer
from trainers.settings import ModelSettings

SMALL = {"embedding_memory_mb": 0.05}


def new_scorer(**settings):
    return Scorer(ModelSettings(**settings), FEATURES, 7, torch.device("cpu"))


def rows_by_key(model):
    exported = model.table.export(full=True)
    return dict(zip(exported["keys"].tolist(), map(bytes, exported["rows"]), strict=True))


@pytest.mark.parametrize("steps_between", [1, 4])
def test_deltas_keep_a_scorer_equal_through_admission_expiry_and_eviction(steps_between):
    learner, scorer, random = new_learner(**SMALL), new_scorer(**SMALL), np.random.default_rng(0)
    gone = 0
    for number in range(40):
        inputs = random_inputs(random)
        inputs["keys"] += number % 7 * 9
        learn_samples(learner, sample_step(random, inputs, now=number // 10 * 20 * DAY))
        if number % steps_between == 0:
            weights = learner.weights(full=False)
            learner.mark_released()
            assert weights["full"] == (number == 0)
            scorer.load_weights(weights)
            gone += len(weights["gone"])
            assert rows_by_key(scorer) == rows_by_key(learner)
            np.testing.assert_allclose(scorer.score(inputs), learner.score(inputs), atol=1e-6)
    assert gone > learner.table.capacity


def test_a_delta_has_only_the_rows_that_steps_have_used():
    learner, random = train(new_learner(admit_after=1), 5), np.random.default_rng(1)
    learner.mark_released()
    assert not len(learner.weights(full=False)["keys"])
    learn_samples(learner, sample_step(random, random_inputs(random, 1)))
    assert len(learner.weights(full=False)["keys"]) == 5
    assert len(learner.weights(full=True)["keys"]) == 100


def test_a_learner_goes_back_to_weights_that_later_steps_left_alone():
    learner, random = train(new_learner(), 5), np.random.default_rng(1)
    inputs, weights = random_inputs(random), learner.weights(full=True)
    saved, scores, rows = frozen(weights), learner.score(inputs), rows_by_key(learner)
    learner.mark_released()
    for _ in range(3):
        learn_samples(learner, sample_step(random, inputs | {"keys": inputs["keys"] + 10}))
    assert not changed(saved, frozen(weights))
    learner.load_weights(weights)
    np.testing.assert_array_equal(learner.score(inputs), scores)
    assert rows_by_key(learner) == rows
    assert learner.weights(full=False)["full"]
    assert not np.array_equal(train(learner, 1).score(inputs), scores)
