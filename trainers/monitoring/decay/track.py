"""One measure of one model and task, against its own past."""

from typing import NamedTuple

import numpy as np

from stream.duration import DAY, HOUR, NEVER
from stream.state import Stateful
from trainers.monitoring.decay.measures import Measure

BLOCK, GROUPS = 6 * HOUR, 32
_PER_DAY = DAY // BLOCK
WEEK = 7
# In days, so that cycles cancel. The longer is for rare tasks and small logs.
_SPANS = (1, WEEK)
_MEMORY, FEWEST_DAYS = 28, 3
_FEWEST_PAST, _FEWEST_NOW = 30, 10  # labels, or about as many
_SIGMAS = 4.25
# The spread between days is known from few of them, so it is widened as by Student's t.
_DOUBT = 12


class Past(NamedTuple):
    level: float
    per_weight: float  # the variance that users give to a value, times its denominator
    between_days: float  # the variance that days have beyond that, and the level's own


class Reading(NamedTuple):
    days: int
    value: float
    usual: float
    excess: float  # the harm, over the least that is both large enough and beyond noise


class Track(Stateful):
    """Keeps the measure's sums for each block of time and group of users.

    Groups give the noise of a value however a user's labels hang together, and days give what
    moves all users at once. While there is trouble, the past stays as it was before.
    """

    saved = ("_blocks", "_end", "_from", "_past", "_days", "since", "_opened", "has_past")

    def __init__(self, measure: Measure, accept_after: int, needs_week: bool) -> None:
        self._measure, self._accept_after, self._needs_week = measure, accept_after, needs_week
        self.forget()

    def forget(self) -> None:
        self._blocks = np.zeros((_MEMORY * _PER_DAY, 2, GROUPS), np.float32)
        self._end = self._from = NEVER  # of the last block, and of the unbroken run of them
        self.since: int | None = None  # when the trouble began, if there is any
        self._past, self._days, self._opened = np.zeros(len(Past._fields)), 0, NEVER
        self.has_past = False

    def add(self, start: int, sums: np.ndarray, trusted_from: int) -> None:
        """A block that starts before `trusted_from` counts for nothing."""
        steps = min((start + BLOCK - self._end) // BLOCK, len(self._blocks))
        if steps <= 0:
            return
        self._blocks = np.concatenate([self._blocks[steps:], np.zeros_like(self._blocks[:steps])])
        self._end = start + BLOCK
        if trusted_from > self._from:
            # Labels may have been going missing for a while before anyone knew.
            self._blocks[self._starts() >= trusted_from - 2 * DAY] = 0
        if trusted_from > self._from or steps > _PER_DAY:
            self._from = max(trusted_from, start)
        if start >= self._from:
            self._blocks[-1] = sums

    def open(self) -> Reading | None:
        """Look for trouble, and return it if there is any."""
        for days in _SPANS:
            past = self._past_before(days)
            if days == _SPANS[0]:
                self.has_past = past is not None
            if past and (reading := self._read(days, past)) and reading.excess > 1:
                self._past, self._days, self._opened = np.array(past), days, self._end
                self.since = self._onset(reading)
                return reading
        return None

    def close(self) -> tuple[bool, Reading | None] | None:
        """If the trouble is over: whether that is because it has lasted, and the last reading."""
        assert self.since is not None
        reading = self._read(self._days, Past(*self._past))
        if reading and reading.excess < 0.5:
            lasted, dropped = False, self._starts() >= self.since
            dropped[-_PER_DAY:] = False
        elif self._end - self._opened >= self._accept_after and (
            not reading or self._measure.is_bearable(reading.value, reading.usual)
        ):
            lasted, dropped = True, self._starts() < self._opened
        else:
            return None
        self._blocks[dropped], self.since = 0, None
        self._from = max(self._from, self._end - DAY)
        return lasted, reading

    def _starts(self) -> np.ndarray:
        return self._end - BLOCK * np.arange(len(self._blocks), 0, -1)

    def _read(self, days: int, past: Past) -> Reading | None:
        above, below = self._blocks[-days * _PER_DAY :].sum(0, dtype=np.float64)
        total, weight = above.sum(), below.sum()
        is_enough = below.max() < weight and max(total, weight) >= _FEWEST_NOW
        if self._end - days * DAY < self._from or not is_enough:
            return None
        value = total / weight
        # Leaving out each group shows what one user did, and the past shows a fall by chance.
        jackknife = np.square((total - above) / (weight - below) - value).sum()
        of_users = max(jackknife, past.per_weight / weight)
        # A day moves a value by a factor, so this is about a comparison of logarithms.
        noise = _SIGMAS * np.sqrt(of_users + past.between_days * max(value, 0) / past.level)
        harm, least = self._measure.harm(value, past.level)
        excess = min(harm / least, abs(value - past.level) / np.hypot(least, noise))
        return Reading(days, value, past.level, excess)

    def _onset(self, reading: Reading) -> int:
        """The start of the last blocks that are, together, most on the side of the new value."""
        count = reading.days * _PER_DAY
        above, below = self._blocks[-count:].sum(2).T
        beyond = (above - below * (reading.value + reading.usual) / 2) * (
            reading.value - reading.usual
        )
        return self._end - BLOCK * (1 + int(beyond[::-1].cumsum().argmax()))

    def _past_before(self, days: int) -> Past | None:
        blocks = self._blocks[: -days * _PER_DAY]
        by_day = blocks.reshape(-1, _PER_DAY, 2, GROUPS).sum(1, dtype=np.float64)
        above, below = by_day[:, 0], by_day[:, 1]
        total, weights = above.sum(), below.sum(1)
        weight, has_week = weights.sum(), blocks[: 1 - WEEK * _PER_DAY].any()
        is_enough = np.count_nonzero(weights) >= FEWEST_DAYS and min(total, weight) >= _FEWEST_PAST
        if not is_enough or (self._needs_week and not has_week):
            return None
        level, squares = total / weight, weights @ weights
        residuals, fitted = above - level * below, 1
        if self._measure.rises_with_learning:
            age = np.arange(len(weights)) - np.arange(len(weights)) @ weights / weight
            if (slope := residuals.sum(1) @ age / (weights @ age**2)) > 0:
                residuals, fitted = residuals - slope * age[:, None] * below, 2
        of_users, of_days = np.square(residuals).sum(), np.square(residuals.sum(1)).sum()
        count = max(weight**2 / squares, FEWEST_DAYS)
        between = max(of_days * count / (count - fitted) - of_users, 0) / squares
        between *= (1 + 1 / count) * (1 + _DOUBT / count)
        if not has_week:
            between = max(between, self._measure.weekly_swing**2)
        return Past(level, of_users / weight, between + of_users / weight**2)
