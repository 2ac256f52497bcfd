"""How far apart two counts of users are, and how far sampling alone would put them.

The noise is what two independent samples of one population exceed once in a hundred times.
"""

from statistics import NormalDist

import numpy as np

_CHANCE = 0.01
_GROUPS = 10
# Cells in which a side expects fewer users count as one: the chi-squared does not hold for them.
_FEWEST = 5


def psi(counts: np.ndarray) -> tuple[float, float]:
    """The population stability index of the two rows of `[2, K]` counts, and its noise.

    Between samples of one population it is `1/n + 1/m` times a chi-squared of K - 1 degrees.
    """
    sizes = counts.sum(axis=1)
    rare = counts.sum(axis=0) * sizes.min() / sizes.sum() < _FEWEST
    counts = np.column_stack([counts[:, ~rare], counts[:, rare].sum(axis=1)])
    counts = counts[:, counts.any(axis=0)]
    degrees = counts.shape[1] - 1
    if not degrees:
        return 0.0, 0.0
    # Half a user on the smaller side, and the same share on the other, keeps an empty cell finite.
    p, q = counts / sizes[:, None] + 0.5 / sizes.min()
    # Wilson and Hilferty's quantile of the chi-squared.
    spread = 2 / (9 * degrees)
    limit = degrees * (1 - spread + NormalDist().inv_cdf(1 - _CHANCE) * spread**0.5) ** 3
    return float((p - q) @ np.log(p / q)), float(limit * (1 / sizes).sum())


def share_noise(counts: tuple[int, int], sizes: tuple[int, int]) -> float:
    """The noise of the difference between two shares, in either direction."""
    pooled = sum(counts) / sum(sizes)
    variance = pooled * (1 - pooled) * (1 / sizes[0] + 1 / sizes[1])
    return NormalDist().inv_cdf(1 - _CHANCE / 2) * variance**0.5


def deciles(counts: np.ndarray) -> np.ndarray:
    """`[2, K]` counts of ordered bins, joined into at most ten of about equal size."""
    both = counts.sum(axis=0)
    group = ((both.cumsum() - both / 2) * _GROUPS / both.sum()).astype(np.int64)
    return np.array([np.bincount(group, side) for side in counts])
