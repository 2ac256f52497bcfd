"""An exposure's features as the numbers that a model takes."""

import numpy as np
import pyarrow as pa

from features.behaviour import counter_names
from features.keyed import Column
from features.settings import FeatureSettings
from features.stages import STAGES, pseudo_labels
from features.unseen import mended_counts
from features.users import ACTIVE_PERIODS, ACTIVITY, IMPRESSIONS
from stream.columns import column, filled
from stream.duration import SECOND
from stream.kernel import inline, kernel

# `dense` starts with this many columns on how active the user is, which hold no label.
ACTIVITY_COLUMNS = ACTIVITY + 3

# A rate is shrunk by this many labels at the population's rate, however rare the task.
_PRIOR_LABELS = 1.0
# Before anything is known, a task is taken to have this rate, on the strength of two impressions.
FIRST_RATE = 0.1


class InputBuilder:
    """Builds, for each exposure:

    keys, history, history_age: as in the exposure.
    dense: logarithms of times, counts and odds, and last the numeric fields, NaN where missing.
    base_rate: the population's rate of each task, given its parent.
    pseudo_label, stage, position (-1 where unknown).
    """

    def __init__(self, settings: FeatureSettings) -> None:
        layout, features = settings.layout, settings.features
        self._settings = settings
        self._parents = np.array(layout.parents)
        self._longest = int(np.argmax(features.half_lives))
        self._never = settings.expiry / SECOND
        tasks, self.numeric = len(layout.tasks), len(layout.fields.numeric)
        counters = len(counter_names(layout.fields)) + 1
        others = ACTIVITY_COLUMNS + 3 + counters + len(STAGES) + 2 * self.numeric
        self.dense = others + counters * len(features.half_lives) * (1 + tasks)
        # Where `dense` has the longest horizon's odds of each task, for the user and for the item.
        counts = np.arange(others - self.numeric, self.dense - self.numeric)
        self.odds = counts.reshape(counters, -1, 1 + tasks)[[0, -1], self._longest, 1:]
        self.columns: dict[str, Column] = {
            "keys": (np.int64, 2 + len(layout.fields.categorical)),
            "history": (np.int64, features.history),
            "history_age": (np.float32, features.history),
            "dense": (np.float32, self.dense),
            "base_rate": (np.float32, tasks),
            "pseudo_label": (np.float32, tasks),
            "stage": (np.int8,),
            "position": (np.int32,),
        }

    def build(
        self, exposures: pa.RecordBatch, items: dict[str, np.ndarray], stage: np.ndarray
    ) -> dict[str, np.ndarray]:
        inputs = {name: column(exposures, name) for name in ("keys", "history", "history_age")}
        window, activity = column(exposures, "window"), column(exposures, "activity")
        population = items["counts"][:, 1, self._longest].astype(np.float64)
        trials = population[:, 1 + self._parents]
        base_rate = (population[:, 1:] + 2 * FIRST_RATE) / (trials + 2)
        rate = (population[:, 1:] + 2 * FIRST_RATE) / (population[:, :1] + 2)

        remembered = np.count_nonzero(inputs["history"], axis=1)
        amounts = np.column_stack(
            [
                _or(activity[:, :1], self._never),
                _or(activity[:, 1:], 0),
                window[:, [ACTIVE_PERIODS, IMPRESSIONS]],
                inputs["keys"][:, 0] != 0,
                remembered,
                np.where(remembered, inputs["history_age"][:, 0], self._never),
                items["age"],
                _or(column(exposures, "idle"), self._never),
                _or(items["idle"][:, 0], self._never),
                stage[:, None] == np.arange(len(STAGES)),
                np.isnan(column(exposures, "numeric")),
                column(exposures, "numeric"),
            ]
        )
        counts = mended_counts(exposures, items, rate, self._settings)
        counts = np.concatenate([counts, items["counts"][:, :1]], axis=1)
        dense = np.empty((len(stage), self.dense), np.float32)
        _dense(amounts, self.numeric, counts, np.clip(rate, 1e-6, 1 - 1e-3), dense)
        return inputs | {
            "dense": dense,
            "base_rate": np.clip(base_rate, 1e-6, 1 - 1e-3).astype(np.float32),
            "pseudo_label": pseudo_labels(window),
            "stage": stage,
            "position": filled(exposures["position"], -1),
        }


def _or(numbers: np.ndarray, missing: float) -> np.ndarray:
    return np.where(np.isnan(numbers), missing, numbers)


@kernel
def _dense(
    amounts: np.ndarray, numeric: int, counts: np.ndarray, rate: np.ndarray, out: np.ndarray
) -> None:
    for i in range(len(out)):
        place = amounts.shape[1] - numeric
        for j in range(amounts.shape[1]):
            target = j if j < place else j - amounts.shape[1]
            out[i, target] = np.copysign(np.log1p(abs(amounts[i, j])), amounts[i, j])
        for key in range(counts.shape[1]):
            for h in range(counts.shape[2]):
                shown = counts[i, key, h, 0]
                out[i, place] = np.log1p(shown)
                for task in range(rate.shape[1]):
                    labels = counts[i, key, h, 1 + task]
                    out[i, place + 1 + task] = _log_odds_ratio(labels, shown, rate[i, task])
                place += counts.shape[3]


@inline
def _log_odds_ratio(labels: float, shown: float, rate: float) -> float:
    """The log odds of `labels / shown`, shrunk towards `rate`, less those of `rate`."""
    if labels == 0 and shown == 0:
        return 0.0
    strength = _PRIOR_LABELS / min(rate, 1 - rate)
    return np.log((labels / rate + strength) / (max(shown - labels, 0) / (1 - rate) + strength))
