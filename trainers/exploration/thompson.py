"""How often Thompson sampling picks each arm, by integration and so with no sampling noise."""

from math import exp, expm1, lgamma, log, log1p, sqrt

import numpy as np

from stream.kernel import inline, kernel

_CELLS = 64


@kernel
def chance_of_being_best(alpha: np.ndarray, beta: np.ndarray) -> np.ndarray:
    """The probability that each arm's draw from `Beta(alpha, beta)` is the highest.

    The highest draw has the distribution `F = prod(F_a)`. The integral is over its logit, in cells
    from the top down: each cell's rise in `F` is shared out by the arms' rises in `log F_a`.
    """
    count = len(alpha)
    chances = np.zeros(count)
    if count < 2:
        return chances + 1
    lows, highs = np.empty(count), np.empty(count)
    for a in range(count):
        lows[a] = _log_least(alpha[a]) - _log_most(beta[a])
        highs[a] = _log_most(alpha[a]) - _log_least(beta[a])
    # Beyond this logit, every tail is a plain exponential.
    far = log(100 * max((alpha + beta).max(), 1.0))
    low = min(max(lows.max(), -far), far - 1)
    high = min(max(highs.max(), low + 1e-9), far)
    arms = np.flatnonzero(highs > low)
    alpha, beta = alpha[arms], beta[arms]
    # A narrow arm can only win just above `low`, so the cells start fine and grow.
    knee = min((highs - lows)[arms].min(), high - low) / 2
    step = log1p((high - low) / knee) / _CELLS

    scale, rise = np.empty(len(arms)), np.empty(len(arms))
    below, won = np.empty(len(arms)), np.zeros(len(arms))  # each F_a, and each arm's chance
    for a in range(len(arms)):
        scale[a] = lgamma(alpha[a] + beta[a]) - lgamma(alpha[a]) - lgamma(beta[a])
        below[a] = 1.0
    left = 1.0  # F
    for cell in range(_CELLS, -1, -1):
        # The first cell is the whole upper tail.
        middle = high if cell == _CELLS else low + knee * expm1((cell + 0.5) * step)
        width = (middle - low + knee) * step
        log_p, log_q = -log1p(exp(-middle)), -log1p(exp(middle))
        after = 1.0
        for a in range(len(arms)):
            density = exp(scale[a] + alpha[a] * log_p + beta[a] * log_q)
            mass = min(density / beta[a] if cell == _CELLS else density * width, below[a])
            rise[a] = mass / (below[a] - mass / 2)
            below[a] -= mass
            after *= below[a]
        if after < left:
            won += rise * ((left - after) / rise.sum())
        left = after
        if left < 1e-9:
            break
    if low == -far:  # in the lower tail, log F_a rises as alpha
        won += alpha * (left / alpha.sum())
    chances[arms] = won / won.sum()
    return chances


# A Beta's odds are the ratio of two Gammas. These bound all but about 1e-5 of a Gamma.
@inline
def _log_least(shape: float) -> float:
    return log(shape) - 3.5 / sqrt(shape) - 8 / shape


@inline
def _log_most(shape: float) -> float:
    return log(shape + 3.5 * sqrt(shape) + 8)
