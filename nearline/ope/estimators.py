"""The estimators of a policy's mean reward, for rewards of 0 or 1, and their intervals.

Each is a ratio of two sums over the impressions. With `w = probability / propensity`:

    replay  sum(probability * reward) / sum(probability)
    ips     sum(w * reward) / n
    snips   sum(w * reward) / sum(w)
    dr      sum(expected + w * (reward - predicted)) / n
"""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float
    effective_sample_size: float


def estimate(
    reward: np.ndarray,
    propensity: np.ndarray,
    probability: np.ndarray,
    predicted: np.ndarray,
    expected: np.ndarray,
    cluster: np.ndarray,
    level: float = 0.95,
) -> dict[str, Estimate]:
    """`probability` is the policy's, of the item that was shown. A reward model has `predicted`
    the reward of that item, and the `expected` reward of the policy's. Clusters count from 0.
    """
    weight, ones = probability / propensity, np.ones(len(reward))
    ratios = {
        "replay": (probability * reward, probability, probability),
        "ips": (weight * reward, ones, weight),
        "snips": (weight * reward, weight, weight),
        "dr": (expected + weight * (reward - predicted), ones, weight),
    }
    return {name: rate(*parts, cluster, level) for name, parts in ratios.items()}


def rate(
    top: np.ndarray, bottom: np.ndarray, weight: np.ndarray, cluster: np.ndarray, level: float
) -> Estimate:
    """`sum(top) / sum(bottom)`, with Wilson's interval for as many trials as give its variance.

    Rare rewards and large weights skew the error, so a symmetric interval would be too low too
    often, and would have no width if no reward matched.
    """
    value, variance = ratio(top, bottom, cluster)
    size = float(weight.sum() ** 2 / np.square(weight).sum())
    clusters = int(np.count_nonzero(np.bincount(cluster, weight)))
    if clusters < 2:
        return Estimate(value, 0.0, 1.0, size)
    z, p = _student(level, clusters - 1), min(max(value, 0.0), 1.0)
    trials = p * (1 - p) / variance if 0 < p < 1 and variance > 0 else size
    trials = min(trials, size)
    middle = (p * trials + z**2 / 2) / (trials + z**2)
    reach = z * (p * (1 - p) * trials + z**2 / 4) ** 0.5 / (trials + z**2)
    low, high = middle - reach, middle + reach
    if p != value:  # IPS and DR can leave the range that the truth is in
        low, high = min(low, value - z * variance**0.5), max(high, value + z * variance**0.5)
    return Estimate(value, max(low, 0.0), min(high, 1.0), size)


def ratio(top: np.ndarray, bottom: np.ndarray, cluster: np.ndarray) -> tuple[float, float]:
    """`sum(top) / sum(bottom)`, and its variance if clusters are independent."""
    value = top.sum() / bottom.sum()
    errors = np.bincount(cluster, top - value * bottom) / bottom.sum()
    return float(value), float(np.square(errors).sum() * len(errors) / max(len(errors) - 1, 1))


def _student(level: float, freedom: int) -> float:
    """Student's quantile, by its series in 1 / freedom (Abramowitz and Stegun, 26.7.5)."""
    z = NormalDist().inv_cdf((1 + level) / 2)
    terms = (
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
    )
    return z + sum(term / freedom**power for power, term in enumerate(terms, 1))
