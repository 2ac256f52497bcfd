"""What a stretch of time shows, and the change in it that is worth an alert."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trainers.monitoring.drift.comparison import TRIALS, Comparison
from trainers.monitoring.drift.groups import EVERYONE, STAGE, Groups

# Values are named as the cause at this share of the noise that an alert needs, if they hold at
# least the second share of the change. Each one more must add the third to the squared z.
_NAMED, MOST, _ONE_MORE = 0.55, 0.5, 6.0
# Everyone's stages are a few tests a period, where the others are many, so less noise is as safe.
_ALONE = 0.85


class Onset(NamedTuple):
    since: int
    comparison: Comparison  # of what came since
    daily: float = 0  # of a task, the trials that the groups have in a day


@dataclass(frozen=True)
class Reading:
    """Arrays are `[group, measure]`, or broadcast to that."""

    comparison: Comparison
    measures: list[str]
    start: int
    end: int
    least: np.ndarray | float  # the smallest change that matters
    in_points: np.ndarray | bool  # whether that is a difference of shares, and not a relative one
    rests_from: np.ndarray  # the earliest time whose events have a part in it
    watched: np.ndarray  # which may open an alert
    onset: Callable[[np.ndarray, int], Onset]  # of the change in some groups' measure

    def size(self, expected: np.ndarray) -> np.ndarray:
        """How far the labels are from these, as a multiple of `least`."""
        each = self.comparison
        scale = np.where(self.in_points, each.trials, np.maximum(each.labels, expected))
        return np.abs(each.labels - expected) / np.maximum(scale * self.least, 1e-9)

    def strength(self, noise: float) -> np.ndarray:
        """The z of each change that is both large enough and beyond the noise, and else 0."""
        each = self.comparison
        large = self.size(each.expected) >= 1
        if not (large := large & self.watched).any():
            return np.zeros(large.shape)
        large &= self.size(each.like_the_rest) >= 1
        alone = (np.arange(len(large)) == EVERYONE)[:, None] & self.in_points
        needed = np.where(alone, _ALONE, 1) * noise
        sure = (np.abs(each.z) >= needed) & (each.own_z * np.sign(each.z) >= _NAMED * noise)
        return np.where(large & sure, each.z, 0)


class Cause(NamedTuple):
    rows: np.ndarray  # values of one field
    z: float


def causes(
    each: Comparison, row: int, measure: int, sign: float, groups: Groups, noise: float
) -> list[Cause]:
    """For each field that has any, the values that stand out, if they hold most of a change or
    the `row` that showed it. The surest is first.
    """
    found = sorted(_causes(each, row, measure, sign, groups), key=lambda cause: -cause.z)
    return [cause for cause in found if cause.z >= max(_NAMED * noise, 0.6 * found[0].z)]


def _causes(
    each: Comparison, row: int, measure: int, sign: float, groups: Groups
) -> Iterator[Cause]:
    for field in range(STAGE, len(groups.fields)):
        rows = np.flatnonzero((groups["field"] == field) & (each.trials[:, measure] > 0))
        if not len(rows):
            continue
        rows = rows[np.argsort(-sign * each.z[rows, measure], kind="stable")]
        unions = each.of_unions(rows, measure)
        z, moved = sign * unions.z[1:, 0], sign * (unions.labels - unions.expected)[:, 0]
        merit = z * np.abs(z) - _ONE_MORE * np.arange(len(rows))
        best = int(np.argmax(merit))
        # The hour of the day moves everyone too, so a group that has changed may not hold most.
        least = 0 if row in rows[: best + 1] else max(MOST * moved[EVERYONE], 0)
        if moved[1 + best] >= least:
            yield Cause(np.sort(rows[: best + 1]), float(z[best]))


def mix_cause(each: Comparison, measure: int, groups: Groups) -> int | None:
    """The value whose share of the traffic explains most of everyone's change, if any does."""
    trials, before = each.trials[:, measure], each.reference[:, measure, TRIALS]
    gained = trials - trials[EVERYONE] * before / before[EVERYONE]
    effect = gained * (each.usual[:, measure] - each.usual[EVERYONE, measure])
    effect /= each.labels[EVERYONE, measure] - each.expected[EVERYONE, measure]
    fields = [np.flatnonzero(groups["field"] == field) for field in range(len(groups.fields))]
    rows = max(fields, key=lambda rows: effect[rows].sum())
    return int(rows[np.argmax(effect[rows])]) if effect[rows].sum() >= MOST else None
