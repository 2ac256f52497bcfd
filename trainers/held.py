"""The inputs that were scored, kept until they have been learned from."""

from collections.abc import Iterable

import numpy as np

from features.inputs import InputBuilder
from features.keyed import NO_ROW, KeyedRows
from features.settings import FeatureSettings
from stream.duration import NEVER
from stream.hashing import pair_keys
from stream.state import Stateful
from trainers.delays import can_come_late


class HeldInputs(Stateful):
    """A row for each impression's serial number, with ids as hashes and not as embedding rows.

    A row is held through the wait, and past it only if a correction is likely.
    """

    saved = ("table",)

    def __init__(self, features: FeatureSettings, models: int) -> None:
        self._features = features
        tasks = len(features.layout.tasks)
        self.inputs = InputBuilder(features).columns
        self.table = KeyedRows(
            **self.inputs,
            at=(np.int64,),
            # Set once it is scored: its own time, and each model's predictions.
            ts=(np.int64,),
            scores=(np.float32, models, tasks),
            new_until=(np.int64, 2),
            watched=(np.int64, 2),  # for drift: the variant's key, and the stratum
            # How its sample was learned: each model's weights, and the share left for later.
            weights=(np.float32, models, tasks),
            late_share=(np.float32, tasks),
        )

    def add(self, serials: np.ndarray) -> np.ndarray:
        rows = self.table.rows(pair_keys(serials, 1))
        self.table["seen"][rows] = -NEVER
        return rows

    def rows(self, serials: np.ndarray) -> np.ndarray:
        return self.table.find(pair_keys(serials, 1))

    def take(self, rows: np.ndarray, names: Iterable[str] = ()) -> dict[str, np.ndarray]:
        """The named columns, or by default the model's inputs."""
        return {name: self.table[name].take(rows, axis=0) for name in names or self.inputs}

    def sampled(
        self, serials: np.ndarray, at: np.ndarray, known: np.ndarray, labels: np.ndarray
    ) -> None:
        """Decide how long to hold the impressions whose wait has ended."""
        features = self._features
        cut_short = known < at + features.wait + features.lateness
        likely = cut_short | can_come_late(labels, features).any(axis=1)
        until = np.where(likely, at + features.hold + features.lateness, known)
        self.table["seen"][self.rows(serials)] = until

    def has(self, serials: np.ndarray, known: np.ndarray) -> np.ndarray:
        """Which corrections' inputs are still held."""
        rows = self.rows(serials)
        found = rows != NO_ROW
        found[found] = known[found] <= self.table["seen"][rows[found]]
        return found

    def release(self, before: int) -> None:
        """Let go of the rows that nothing known from `before` on can need."""
        self.table.expire(before, 0)
