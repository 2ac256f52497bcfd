"""Counting the users at the end of each period."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from features.settings import FeatureSettings
from features.stages import DORMANT, StageRule, pseudo_labels
from features.users import IMPRESSIONS
from stream.columns import column
from stream.state import Stateful
from trainers.lake import Lake
from trainers.learner import Learner
from trainers.monitoring.census.counts import stage_counts
from trainers.monitoring.census.rates import histogram
from trainers.monitoring.census.spells import Spells
from trainers.monitoring.census.tables import PREFERENCE, PSEUDO_LABEL
from trainers.weighting.stan import STAN


class Census(Stateful):
    """Sums a period's users up in a few hundred rows, so that no reader has to go through them."""

    saved = ("_spells",)

    def __init__(
        self, features: FeatureSettings, learners: Mapping[str, Learner], lake: Lake
    ) -> None:
        self._features, self._learners, self._lake = features, learners, lake
        self._spells = Spells(int(features.lifecycle.period))

    def take(
        self,
        summary: pa.RecordBatch,
        users: np.ndarray,
        stages: np.ndarray,
        rule: StageRule,
        complete: bool,
    ) -> None:
        """`users` are the summary's keys. A period that is not `complete` changes no state."""
        lifecycle, spells = self._features.lifecycle, self._spells
        period, window = int(column(summary, "period")[0]), column(summary, "window")

        first_seen = column(summary, "first_seen") >= period + lifecycle.period - lifecycle.window
        counts = stage_counts(stages, window[:, IMPRESSIONS], first_seen, lifecycle.prior_strength)
        in_force = {"reference": rule.reference, "provisional": rule.reference is None}
        self._write("stage_counts", counts, period, complete, **in_force)

        # A period with no users has no summary, so only the next that has any tells of it.
        if spells.period is not None and (empty := spells.period + lifecycle.period) < period:
            self._write("stage_moves", spells.lapse(), empty, complete=True)
        moves, times = spells.follow(period, users, stages, keep=complete)
        self._write("stage_moves", moves, period, complete)
        self._write("time_in_stage", times, period, complete)

        active, now = stages != DORMANT, int(column(summary, "known")[0])
        for measure, model, rates in self._rates(users[active], window[active], now):
            for task, each in zip(self._features.layout.tasks, rates.T, strict=True):
                named = {"measure": measure, "model": model, "task": task}
                self._write("distributions", histogram(each), period, complete, **named)

    def _rates(
        self, users: np.ndarray, window: np.ndarray, now: int
    ) -> Iterator[tuple[str, str | None, np.ndarray]]:
        yield PSEUDO_LABEL, None, pseudo_labels(window)
        for name, learner in self._learners.items():
            if isinstance(weighting := learner.ranker.weighting, STAN):
                yield PREFERENCE, name, weighting.memory.preferences(users, now)

    def _write(
        self, table: str, rows: dict[str, Any], period: int, complete: bool, **constants: Any
    ) -> None:
        constants |= {"period": period, "complete": complete}
        self._lake.write(table, pa.table(rows), **constants)
