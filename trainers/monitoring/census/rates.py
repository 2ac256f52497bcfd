"""The histogram of a rate over users, in bins that are the same for every task and period."""

from typing import Any

import numpy as np

# Ten bins to each power of ten for the rare tasks, and steps of 0.05 for the common ones.
_STEPS = (1, 1.25, 1.6, 2, 2.5, 3.2, 4, 5, 6.3, 8)
_RARE = [float(f"{step}e{power}") for power in range(-5, 0) for step in _STEPS]
EDGES = np.unique([0, *(edge for edge in _RARE if edge < 0.25), *np.arange(5, 21) / 20])
# Rates are single floats, in which one such as 7/20 would fall just short of its edge.
_INNER = EDGES[1:-1].astype(np.float32)


def histogram(rates: np.ndarray) -> dict[str, Any]:
    """The bins that have users. NaN is no rate, and the last bin includes 1."""
    rates = rates[~np.isnan(rates)]
    bins = np.searchsorted(_INNER, rates, "right")
    counts = np.bincount(bins)
    used = np.flatnonzero(counts)
    return {
        "low": EDGES[used],
        "high": EDGES[used + 1],
        "users": counts[used],
        "total": np.bincount(bins, rates)[used],
    }
