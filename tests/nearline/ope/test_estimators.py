import numpy as np
import pytest

from nearline.ope.estimators import _student, estimate, rate
from nearline.ope.rewards import FOLDS, cross_fitted
from nearline.ope.targets import Target


def test_the_estimates_of_a_small_log_are_those_worked_out_by_hand():
    reward, propensity, probability = [1, 0, 1, 0], [0.5, 0.25, 0.1, 0.5], [1, 1, 0, 0.5]
    model = [0.5, 0.25, 0.2, 0.1], [0.5, 0.25, 0.4, 0.3]
    found = estimate(*map(np.array, (reward, propensity, probability, *model)), np.arange(4))
    expected = {"replay": 1 / 2.5, "ips": 2 / 4, "snips": 2 / 7, "dr": (1.45 + 1 - 1 - 0.1) / 4}
    assert {name: each.value for name, each in found.items()} == pytest.approx(expected)
    assert found["ips"].effective_sample_size == pytest.approx(7**2 / (4 + 16 + 1))


def simulated(random, users=150, each=20):
    """Users differ widely, and the log prefers the worse of two items. The truth is 0.18."""
    cluster = np.arange(users).repeat(each)
    keenness = random.beta(0.5, 2, users)[cluster]
    good = random.random(len(cluster)) < 0.3
    reward = random.random(len(cluster)) < keenness * np.where(good, 1, 0.5)
    model = np.where(good, 0.25, 0.05), np.full(len(cluster), 0.8 * 0.25 + 0.2 * 0.05)
    return 1.0 * reward, np.where(good, 0.3, 0.7), np.where(good, 0.8, 0.2), *model, cluster


@pytest.mark.parametrize("level", [0.8, 0.95])
def test_intervals_cover_the_truth_at_their_level_only_if_clustered_by_user(level):
    random, clustered, plain = np.random.default_rng(0), [], []
    for _ in range(600):
        *log, users = simulated(random)
        for covered, cluster in (clustered, users), (plain, np.arange(len(users))):
            found = estimate(*log, cluster, level)
            covered.append([found[n].low <= 0.18 <= found[n].high for n in ("ips", "snips", "dr")])
    np.testing.assert_allclose(np.mean(clustered, axis=0), level, atol=0.04)
    assert np.mean(plain, axis=0).max() < level - 0.15


def test_no_reward_or_one_user_gives_no_false_certainty():
    ones = np.ones(100)
    none = rate(0 * ones, ones, ones, np.arange(100), 0.95)
    assert (none.low, none.high) == pytest.approx((0, 0.038), abs=1e-3)
    alone = rate(np.arange(100) % 2, ones, ones, np.zeros(100, int), 0.95)
    assert (alone.low, alone.high) == (0, 1)


def test_students_quantiles_are_those_of_the_tables():
    assert [_student(0.95, n) for n in (4, 10, 120)] == pytest.approx([2.776, 2.228, 1.98], 3e-3)


def test_the_reward_model_learns_items_and_contexts_but_never_from_the_fold_it_scores():
    random, count = np.random.default_rng(0), 40_000
    item, page = random.integers(0, 2, (2, count))
    fold, usable = random.integers(0, FOLDS, count), np.ones(count, bool)
    reward = 1.0 * (random.random(count) < 0.1 * (1 + 2 * item) * (1 + page))
    always_1 = Target(np.zeros(count, int), np.zeros(1, int), np.ones(1, int), np.ones(1))
    predicted, expected = cross_fitted(reward, usable, fold, [page], item, always_1)
    np.testing.assert_allclose(predicted, 0.1 * (1 + 2 * item) * (1 + page), rtol=0.06)
    np.testing.assert_allclose(expected, 0.3 * (1 + page), rtol=0.06)
    flipped = np.where(fold == 2, 1 - reward, reward)
    again, _ = cross_fitted(flipped, usable, fold, [page], item, always_1)
    assert ((again == predicted) == (fold == 2)).all()
