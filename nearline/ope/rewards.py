"""The reward model of the doubly robust estimator: a rate, times a factor for each field."""

from collections.abc import Sequence

import numpy as np

from nearline.ope.targets import Target

FOLDS = 5
_SWEEPS = 3
_PRIOR_REWARDS = 5.0  # a factor is 1 until its value has had about this many


def cross_fitted(
    reward: np.ndarray,
    usable: np.ndarray,
    fold: np.ndarray,
    contexts: Sequence[np.ndarray],
    item: np.ndarray,
    target: Target | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's predicted reward, and the expected reward of the policy's items in its place,
    by a model that was fitted on the other folds.

    With no `target` the policy's other items are unknown, so the model leaves items out.
    """
    fields = [np.unique(keys, return_inverse=True)[1] for keys in contexts]
    fields += [item] if target else []
    predicted, expected = np.zeros((2, len(reward)))
    for held_out in range(FOLDS):
        own, rest = fold == held_out, usable & (fold != held_out)
        if not own.any() or not reward[rest].any():
            continue
        rate, factors = _fit(reward[rest], [(each[rest], each.max() + 2) for each in fields])
        of_rows = [factor[each[own]] for factor, each in zip(factors, fields, strict=True)]
        predicted[own] = rate * np.prod(of_rows, axis=0)
        expected[own] = predicted[own]
        if target:
            expected[own] *= target.mean(factors[-1])[own] / of_rows[-1]
    return predicted, expected


def _fit(
    reward: np.ndarray, fields: list[tuple[np.ndarray, int]]
) -> tuple[float, list[np.ndarray]]:
    """Scale each field's factors in turn, so that predictions meet the rewards of each value."""
    rate, factors = float(reward.mean()), [np.ones(size) for _, size in fields]
    predicted = np.full(len(reward), rate)
    for _ in range(_SWEEPS):
        for (values, size), factor in zip(fields, factors, strict=True):
            predicted /= factor[values]
            seen, due = (np.bincount(values, each, size) for each in (reward, predicted))
            factor[:] = (seen + _PRIOR_REWARDS) / (due + _PRIOR_REWARDS)
            predicted *= factor[values]
    return rate, factors
