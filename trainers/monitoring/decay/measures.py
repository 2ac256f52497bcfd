"""Calibration and AUC, each as a ratio of two sums over groups of users."""

from typing import Protocol

import numpy as np

from trainers.monitoring.decay.settings import DecaySettings


class Measure(Protocol):
    kind: str  # of its alerts
    trouble: str
    rises_with_learning: bool
    weekly_swing: float  # the spread between days that is assumed until a week has been seen

    def sums(self, counts: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """`[2, G]`: each group's part of the numerator and of the denominator.

        `counts` is `[G, 2, bins]`, trials and labels by score, and `predicted` is `[G]`.
        """

    def harm(self, value: float, usual: float) -> tuple[float, float]:
        """How much worse the value is than usual, and the least of that worth an alert."""

    def is_bearable(self, value: float, usual: float) -> bool:
        """Whether a lasting value may become the usual one."""

    def describe(self, value: float, usual: float) -> str: ...


class Calibration:
    """Labels over predictions. Coming nearer to 1, as a model that learns does, is no harm."""

    kind, trouble = "calibration_drift", "is miscalibrated"
    rises_with_learning, weekly_swing = False, 0.12

    def __init__(self, settings: DecaySettings) -> None:
        self._factor = settings.calibration_factor

    def sums(self, counts: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return np.array([counts[:, 1].sum(1), predicted])

    def harm(self, value: float, usual: float) -> tuple[float, float]:
        low, high = sorted((usual, 1.0))
        if value > high:
            return value - high, high * (self._factor - 1)
        return low - value, low * (1 - 1 / self._factor)

    def is_bearable(self, value: float, usual: float) -> bool:
        return self._factor**-2 <= value <= self._factor**2

    def describe(self, value: float, usual: float) -> str:
        return f"came at {value:.2f} times the predicted rate, against {usual:.2f} before"


class Auc:
    """Within a block of time. A group's part has its negatives' pull on the AUC as well as its
    positives', as in DeLong's variance.
    """

    kind, trouble = "auc_decay", "ranks worse than it did"
    rises_with_learning, weekly_swing = True, 0.015

    def __init__(self, settings: DecaySettings) -> None:
        self._drop = settings.auc_drop

    def sums(self, counts: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        ones = counts[:, 1].astype(np.float64)
        zeros = counts[:, 0] - ones
        all_ones, all_zeros = ones.sum(0), zeros.sum(0)
        positives, negatives = all_ones.sum(), all_zeros.sum()
        if positives <= 0 or negatives <= 0:
            return np.zeros((2, len(counts)))
        wins = ones @ (all_zeros.cumsum() - all_zeros / 2)
        losses = zeros @ (positives - all_ones.cumsum() + all_ones / 2)
        pull = losses - zeros.sum(1) * wins.sum() / negatives
        # A block then weighs about as much as the rarer of its labels.
        return np.array([wins + pull, ones.sum(1) * negatives]) / (positives + negatives)

    def harm(self, value: float, usual: float) -> tuple[float, float]:
        return usual - value, self._drop

    def is_bearable(self, value: float, usual: float) -> bool:
        return value - 0.5 >= (usual - 0.5) / 3

    def describe(self, value: float, usual: float) -> str:
        return f"had an AUC of {value:.3f}, against {usual:.3f} before"
