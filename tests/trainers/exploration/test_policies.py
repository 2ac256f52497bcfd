from math import log, sqrt

import numpy as np
import pytest

from nearline.ope.settings import POLICY_NAMES
from trainers.bandits import Arms
from trainers.exploration.policies import POLICIES
from trainers.settings import BanditSettings


def chances(policy, trials, successes, **settings):
    trials, successes = np.array(trials, float), np.array(successes, float)
    arms = Arms(trials, successes, 1 + successes, 1 + trials - successes)
    return POLICIES[policy](arms, BanditSettings(**settings)).tolist()


def test_the_config_offers_every_policy():
    assert {*POLICIES, "model"} == set(POLICY_NAMES)


def test_explore_then_commit_tries_each_arm_and_then_keeps_the_best():
    assert chances("explore_then_commit", [9, 4, 0], [9, 0, 0], commit_after=5) == [0, 0.5, 0.5]
    assert chances("explore_then_commit", [9, 5, 5], [1, 4, 0], commit_after=5) == [0, 1, 0]


def test_epsilon_halves_at_the_trials_per_arm_that_decay_names():
    settings = {"epsilon": 0.4, "decay": 50}
    assert chances("epsilon_greedy", [60, 40], [9, 1], **settings) == pytest.approx([0.9, 0.1])
    assert chances("epsilon_greedy", [600, 300], [90, 1], **settings) == pytest.approx([0.98, 0.02])


def test_ucb_changes_arms_where_its_formula_does():
    means, bonuses = (31 / 92, 2 / 12), [sqrt(2 * log(100) / n) for n in (90, 10)]
    even = (means[0] - means[1]) / (bonuses[1] - bonuses[0]) * 2  # c has halved
    assert chances("ucb", [90, 10], [30, 1], c=0.99 * even, decay=50) == [1, 0]
    assert chances("ucb", [90, 10], [30, 1], c=1.01 * even, decay=50) == [0, 1]
    assert chances("ucb", [0, 10, 0], [0, 10, 0]) == [0.5, 0, 0.5]


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("trials", [0, 1e-30, 500])
def test_tied_arms_share_evenly(policy, trials):
    assert chances(policy, [trials] * 4, [trials / 5] * 4) == pytest.approx([0.25] * 4)
