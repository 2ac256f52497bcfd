"""Counts against their reference: how far they have moved, and whether noise could have done it."""

from functools import cached_property

import numpy as np

from trainers.monitoring.drift.groups import EVERYONE

# The last axis of counts, which are `[group, measure, WIDTH]`. `DISPERSION` is the variance of the
# labels over their mean: 1 or less if each trial is on its own, and more where users cluster them.
# Of a reference only: `SWING` is the variance of the log rate from day to day beyond that, and
# `DAILY` is a day's dispersion.
TRIALS, LABELS, DISPERSION, SWING, DAILY = range(5)
WIDTH = 5

# The swing counts at this share of its size among the standard errors. At the default `noise`,
# that is about the most by which one day of seven can stand out.
_SWING_WEIGHT = 0.5
_TINY = 1e-9


class Comparison:
    """Each group is compared with its own reference, and then with how the rest have moved, so that
    whatever moves all alike, such as the day of the week, counts only once, under `EVERYONE`.

    A group with no reference is expected to have everyone's rate, times its `fit`. `of_items` is
    the variance that the catalogue gives to everyone's change in each measure.
    """

    def __init__(
        self,
        now: np.ndarray,
        reference: np.ndarray,
        fit: np.ndarray | float = 1,
        of_items: np.ndarray | float = 0,
    ) -> None:
        self._of_items = of_items
        self.now, self.trials, self.labels = now, now[..., TRIALS], now[..., LABELS]
        self.referenced = (reference[..., TRIALS] > 0) & (reference[EVERYONE, :, LABELS] > 0)
        like_everyone = np.repeat(reference[None, EVERYONE], len(now), axis=0)
        like_everyone[..., :DISPERSION] *= _over(self.trials, self.trials[EVERYONE])[..., None]
        like_everyone[..., LABELS] *= fit
        self.reference = np.where(self.referenced[..., None], reference, like_everyone)
        self.usual = _over(self.reference[..., LABELS], self.reference[..., TRIALS])
        self.expected = self.trials * self.usual
        self.dispersion = np.maximum(now[..., DISPERSION], self.reference[..., DAILY])

    @cached_property
    def change(self) -> np.ndarray:
        """The log of the rate over the reference's."""
        return _log_ratio(self.labels, self.expected)

    @cached_property
    def own_z(self) -> np.ndarray:
        """The change in standard errors of sampling alone."""
        return self._z(self.expected, self._reference_variance)

    @cached_property
    def rest(self) -> tuple[np.ndarray, np.ndarray]:
        """Of all outside each group: their rate over their reference's, and its log's variance."""
        now, reference = self.now, self.reference
        trials, labels = (now[EVERYONE, :, c] - now[..., c] for c in (TRIALS, LABELS))
        trials0, labels0 = (reference[EVERYONE, :, c] - reference[..., c] for c in (TRIALS, LABELS))
        expected = trials * _over(labels0, trials0).clip(min=0)
        ratio = np.exp(_log_ratio(labels, expected))
        variance = _over(self.dispersion[EVERYONE], np.minimum(labels, expected))
        variance += _over(reference[EVERYONE, :, DISPERSION], labels0)
        ratio[EVERYONE], variance[EVERYONE] = 1, 0
        return ratio, variance

    @cached_property
    def like_the_rest(self) -> np.ndarray:
        """The labels that each group would have if it had moved as the rest have."""
        return self.expected * self.rest[0]

    @cached_property
    def gap(self) -> np.ndarray:
        """The change less that of the rest."""
        return _log_ratio(self.labels, self.like_the_rest)

    @cached_property
    def z(self) -> np.ndarray:
        """The gap in standard errors, the reference's swing included."""
        return self._z(self.like_the_rest, self._other_variance)

    @cached_property
    def error(self) -> np.ndarray:
        """The standard error of the gap."""
        return np.sqrt(_over(self.dispersion, self.like_the_rest) + self._other_variance)

    def of_unions(self, rows: np.ndarray, measure: int) -> "Comparison":
        """Of one measure: everyone, then the first of these groups, the first two, and so on."""
        now, reference = self.now.copy(), self.reference
        now[..., DISPERSION] = self.dispersion

        def unions(counts: np.ndarray) -> np.ndarray:
            parts = counts[rows, measure]
            weights = parts[:, TRIALS, None] + _TINY
            means = (parts * weights).cumsum(axis=0) / weights.cumsum(axis=0)
            means[:, :DISPERSION] = parts[:, :DISPERSION].cumsum(axis=0)
            return np.vstack([counts[EVERYONE, measure], means])[:, None]

        merged = Comparison(unions(now), unions(reference))
        # The groups' shares of the union may have changed.
        merged.expected[1:, 0] = self.expected[rows, measure].cumsum()
        return merged

    @cached_property
    def _reference_variance(self) -> np.ndarray:
        return _over(self.reference[..., DISPERSION] + _TINY, self.reference[..., LABELS])

    @cached_property
    def _other_variance(self) -> np.ndarray:
        swing = self.reference[..., SWING] * _SWING_WEIGHT**2
        swing[EVERYONE] += self._of_items
        return self._reference_variance + self.rest[1] + swing

    def _z(self, expected: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """The signed root of a G-test, with the uncertain expectation as a second count.

        A plain ratio to the standard error would overstate a rise among few labels.
        """
        first, second = _over(self.labels, self.dispersion), 1 / (variance + _TINY)
        at_rest = _over(expected, self.dispersion)
        scale = (first + second) / (at_rest + second)
        g = first * np.log(_over(first + _TINY, at_rest * scale)) - second * np.log(scale)
        z = np.sign(self.labels - expected) * np.sqrt(2 * g.clip(min=0))
        return np.where(expected > 0, z, 0)


def reference_of(total: np.ndarray, days: list[np.ndarray]) -> np.ndarray:
    """The counts of a stretch of time, with how its `days` differed."""
    reference, excess, weights = total.copy(), 0.0, 0.0
    for day in days:
        each = Comparison(day, total)
        sampling = _over(each.dispersion, each.like_the_rest) + each.rest[1]
        # A day with few labels says little of the swing, and a busy one no more than the others.
        weight = 1 / (sampling + 0.01)
        excess, weights = excess + weight * (each.gap**2 - sampling), weights + weight
        reference[..., DAILY] += day[..., DISPERSION] * _over(day[..., TRIALS], total[..., TRIALS])
    reference[..., SWING] = _over(np.maximum(excess, 0), np.asarray(weights))
    return reference


def in_proportion(reference: np.ndarray, everyone: np.ndarray) -> np.ndarray:
    """A reference from other days, scaled so that its first row has the counts of `everyone`."""
    scale = _over(everyone[:, :DISPERSION], reference[EVERYONE, :, :DISPERSION])
    scaled = reference.copy()
    scaled[..., :DISPERSION] *= scale
    scaled[..., DISPERSION] *= scale[:, LABELS]
    return scaled


def _over(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.maximum(denominator, _TINY)


def _log_ratio(labels: np.ndarray, expected: np.ndarray) -> np.ndarray:
    return np.log((labels + 0.5) / (expected + 0.5))
