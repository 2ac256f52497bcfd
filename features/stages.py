"""Lifecycle stages and STAN's pseudo-labels, from a user's counts over the window."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from features.settings import STAGES, FeatureSettings
from features.users import ACTIVE_PERIODS, IMPRESSIONS, LABELS, TENURE
from stream.columns import column
from stream.state import Stateful

NEW, WANDER, STICK, LOYAL, DORMANT = range(len(STAGES))

# A period with this many times the active users of any before it is where the log really starts.
_SURGE = 10


def pseudo_labels(window: np.ndarray) -> np.ndarray:
    """The mean of each task's labels in the window: NaN where it has no impressions."""
    shown = window[:, IMPRESSIONS, None].astype(np.float32)
    labels = window[:, LABELS:].astype(np.float32)
    # A label may come just before its impression, so for a moment there may be more labels.
    return np.minimum(labels / np.where(shown > 0, shown, np.nan), 1)


class StageRule(Stateful):
    """Three tests in a row, for click, stay and conversion, each against a median.

    Priors and thresholds follow each period's summary until the first with a full window. There
    they freeze, since thresholds that kept following would hold the shares still and hide drift.
    """

    saved = ("priors", "thresholds", "reference", "start", "_most_users", "_lapsed")

    def __init__(self, settings: FeatureSettings) -> None:
        self._lifecycle = settings.lifecycle
        layout = settings.layout
        click, stay, conversion = map(layout.kinds.get, settings.lifecycle.roles.values())

        def rate(task: int) -> tuple[int, int]:
            if click is not None and click in layout.ancestors(task):
                return LABELS + task, LABELS + click
            return LABELS + task, IMPRESSIONS

        # Each test's numerator and denominator among the window's columns. A role with no task
        # falls back on activity: impressions per active period, or active periods.
        per_period = (IMPRESSIONS, ACTIVE_PERIODS)
        self._tests: list[tuple[int, int | None]] = [
            per_period if click is None else rate(click),
            per_period if stay is None else rate(stay),
            (ACTIVE_PERIODS, None) if conversion is None else rate(conversion),
        ]
        self.priors = np.zeros(3)
        self.thresholds = np.full(3, np.inf)
        self.reference: int | None = None  # the period at which they froze
        self.start: int | None = None  # a reference needs a full window from this time on
        self._most_users = 0
        self._lapsed = False  # the window has emptied before there was a reference

    def stages(self, window: np.ndarray, seen: np.ndarray | bool = True) -> np.ndarray:
        """The index in `STAGES` of each user. One who was never `seen` is new."""
        active = window[:, ACTIVE_PERIODS] > 0
        stage = np.where(seen & ~active, DORMANT, NEW).astype(np.int8)
        passed = active
        for measure, threshold in zip(self._measures(window), self.thresholds, strict=True):
            passed = passed & (measure >= threshold)
            stage += passed
        # Shrinkage alone would rank the least active highest where most users never convert, and
        # the median of active periods is 1 where most users come once.
        count, trials = self._tests[-1]
        least = min(2, self._lifecycle.periods) if trials is None else 1
        stage[(stage == LOYAL) & (window[:, count] < least)] = STICK
        return stage

    def stages_of(self, exposures: pa.RecordBatch) -> np.ndarray:
        tenure = column(exposures, "activity")[:, TENURE]
        return self.stages(column(exposures, "window"), seen=~np.isnan(tenure))

    def begin(self, now: int) -> None:
        self.start = now if self.start is None else self.start

    def fit(self, period: int, window: np.ndarray, first_seen: np.ndarray) -> None:
        """Take priors and thresholds from a period's summary of all users, unless frozen."""
        if not self._most_users:
            # Anonymous impressions may have come long before the first user.
            first = int(first_seen.min())
            self.start = first if self.start is None else max(self.start, first)
        window = window[window[:, ACTIVE_PERIODS] > 0]
        # A few records with wrong dates would otherwise set the thresholds for good.
        if self._lapsed or 0 < _SURGE * self._most_users <= len(window):
            self.start, self.reference = period, None
        self._lapsed = self.reference is None and not len(window)
        self._most_users = max(self._most_users, len(window))
        if self.reference is not None or not len(window):
            return
        totals = window.sum(axis=0, dtype=np.float64)
        for index, (count, trials) in enumerate(self._tests):
            self.priors[index] = totals[count] / max(totals[trials], 1) if trials else 0
        passed = np.ones(len(window), np.bool_)
        for index, measure in enumerate(self._measures(window)):
            self.thresholds[index] = np.median(measure[passed])
            passed &= measure >= self.thresholds[index]
        if self.ready_at(period) == period + self._lifecycle.period:
            self.reference = period

    def thaw(self, start: int) -> None:
        """Follow the medians again, until a period ends a full window after `start`."""
        self.reference = None
        self.start = None if self.start is None else max(self.start, start)

    def ready_at(self, now: int) -> int | None:
        """The first end of a period after `now` at which the rule can freeze."""
        if self.start is None:
            return None
        period = int(self._lifecycle.period)
        # A log never starts on the stroke of a period: one that it mostly covers counts as whole.
        full = self.start + self._lifecycle.window - period // 2
        return (max(now, full - 1) // period + 1) * period

    def _measures(self, window: np.ndarray) -> Iterator[np.ndarray]:
        strength = self._lifecycle.prior_strength
        for (count, trials), prior in zip(self._tests, self.priors, strict=True):
            if trials is None:
                yield window[:, count]
            elif trials == ACTIVE_PERIODS:
                yield window[:, count] / np.maximum(window[:, trials], 1)
            else:
                yield (window[:, count] + strength * prior) / (window[:, trials] + strength)
