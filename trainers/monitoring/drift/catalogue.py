"""How much of a change in everyone's rates the coming and going of items could explain."""

import numpy as np

from stream.state import Stateful
from trainers.monitoring.drift.comparison import LABELS, TRIALS

LOTS = 32


class Catalogue(Stateful):
    """Items are dealt into lots. A change in users moves all the lots alike, where a popular item
    that gives way to a better or a worse one moves only a few.
    """

    saved = ("hours", "_reference")

    def __init__(self, tasks: int, behind: int, ahead: int) -> None:
        self._behind = behind
        self.hours = np.zeros((behind + ahead, LOTS, tasks, 2), np.int32)  # a ring
        self._reference = np.zeros((LOTS, tasks, 2), np.int64)

    def close(self, hour: int) -> None:
        self.hours[(hour - self._behind) % len(self.hours)] = 0

    def take_reference(self, hour: int, hours: int, wanted: np.ndarray) -> None:
        """For the `wanted` tasks, from the hours up to this one."""
        self._reference[:, wanted] = self._sum(hour, hours)[:, wanted]

    def variance(self, hour: int, hours: int) -> np.ndarray:
        """`[T]`: of the log of these hours' rate over the reference's, beyond that of sampling."""
        both = np.stack([self._sum(hour, hours), self._reference])
        trials, labels = both[..., TRIALS], both[..., LABELS]
        all_trials, all_labels = (
            c.sum(axis=1, keepdims=True).clip(min=1) for c in (trials, labels)
        )
        now, before = labels / all_labels - trials / all_trials
        spread = np.square(now - before).sum(axis=0) * LOTS / (LOTS - 1)
        sampling = (1 / all_labels - 1 / all_trials).sum(axis=(0, 1))
        return np.maximum(spread - sampling, 0) * labels.any(axis=1).all(axis=0)

    def _sum(self, last: int, count: int) -> np.ndarray:
        return self.hours[np.arange(last + 1 - count, last + 1) % len(self.hours)].sum(axis=0)
