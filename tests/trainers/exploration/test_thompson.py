from math import exp, lgamma, log

import numpy as np
import pytest

from trainers.exploration.thompson import chance_of_being_best


def exact_chance_that_the_second_is_higher(a, b, c, d):
    def log_beta(x, y):
        return lgamma(x) + lgamma(y) - lgamma(x + y)

    return sum(
        exp(log_beta(a + i, b + d) - log(d + i) - log_beta(1 + i, d) - log_beta(a, b))
        for i in range(c)
    )


@pytest.mark.parametrize(
    "shapes", [(1, 1, 2, 1), (3, 9, 5, 7), (30, 970, 2, 98), (0.02, 20, 1, 900), (9e4, 9e5, 2, 18)]
)
def test_the_chance_of_being_best_is_the_exact_value_for_two_arms(shapes):
    second = exact_chance_that_the_second_is_higher(*shapes)
    chances = chance_of_being_best(*(np.array(shapes[i::2], float) for i in (0, 1)))
    np.testing.assert_allclose(chances, [1 - second, second], atol=0.003)


@pytest.mark.parametrize("rate", [1e-4, 0.05, 0.5, 0.99])
@pytest.mark.parametrize("most_trials", [10, 10**6])
def test_the_chances_are_the_frequencies_of_real_thompson_draws(rate, most_trials):
    random, draws = np.random.default_rng(0), 20_000
    trials = (most_trials ** random.uniform(-0.2, 1, 12)).astype(int)
    wins = random.binomial(trials, rate * random.uniform(0.9, 1, 12))
    alpha, beta = 20 * rate + wins, 20 * (1 - rate) + trials - wins

    def log_gamma(shape):  # a small shape's draws would round to 0
        size = (draws, len(shape))
        return np.log(random.gamma(shape + 1, size=size)) + np.log(random.random(size)) / shape

    picks = (log_gamma(alpha) - log_gamma(beta)).argmax(axis=1)
    frequencies = np.bincount(picks, minlength=12) / draws
    np.testing.assert_allclose(chance_of_being_best(alpha, beta), frequencies, atol=0.012)


def test_any_posteriors_give_a_distribution_in_which_equal_arms_are_equal():
    random = np.random.default_rng(0)
    for _ in range(2000):
        low, high = np.sort(random.uniform(-15, 10, 2))
        alpha, beta = (10 ** random.uniform(low, high, (2, random.integers(1, 6)))).repeat(2, 1)
        chances = chance_of_being_best(alpha, beta)
        assert chances.min() >= 0 and chances.sum() == pytest.approx(1)
        assert chances[::2].tolist() == chances[1::2].tolist()
    assert [chance_of_being_best(np.ones(n), np.ones(n)).tolist() for n in (0, 1)] == [[], [1]]
