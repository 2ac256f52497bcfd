"""The policies. Each turns the arms on offer into the chance that it picks each."""

from collections.abc import Callable

import numpy as np

from trainers.bandits import Arms
from trainers.exploration.thompson import chance_of_being_best
from trainers.settings import BanditSettings


def thompson(arms: Arms, settings: BanditSettings) -> np.ndarray:
    return chance_of_being_best(arms.alpha, arms.beta)


def ucb(arms: Arms, settings: BanditSettings) -> np.ndarray:
    """The highest `mean + c * sqrt(2 ln N / n)`. An arm with no trials goes first."""
    if not arms.trials.all():
        return _evenly(arms.trials == 0)
    bonus = np.sqrt(2 * np.log(max(arms.trials.sum(), 1)) / arms.trials)
    return _highest(arms.mean + settings.c * _decay(arms, settings) * bonus)


def epsilon_greedy(arms: Arms, settings: BanditSettings) -> np.ndarray:
    epsilon = settings.epsilon * _decay(arms, settings)
    return epsilon / len(arms.trials) + (1 - epsilon) * greedy(arms, settings)


def explore_then_commit(arms: Arms, settings: BanditSettings) -> np.ndarray:
    untried = arms.trials < settings.commit_after
    return _evenly(untried) if untried.any() else greedy(arms, settings)


def greedy(arms: Arms, settings: BanditSettings) -> np.ndarray:
    return _highest(arms.mean)


def uniform(arms: Arms, settings: BanditSettings) -> np.ndarray:
    return np.full(len(arms.trials), 1 / len(arms.trials))


POLICIES: dict[str, Callable[[Arms, BanditSettings], np.ndarray]] = {
    policy.__name__: policy
    for policy in (thompson, ucb, epsilon_greedy, explore_then_commit, greedy, uniform)
}


def _decay(arms: Arms, settings: BanditSettings) -> float:
    """It goes by the trials per arm, not by time, so that new arms bring exploration back."""
    return settings.decay / (settings.decay + arms.trials.mean())


def _highest(values: np.ndarray) -> np.ndarray:
    return _evenly(values == values.max())


def _evenly(chosen: np.ndarray) -> np.ndarray:
    return chosen / np.count_nonzero(chosen)
