"""Each group's labels, hour by hour, against its rates in the reference."""

from collections.abc import Iterator

import numpy as np

from features.keyed import NO_ROW, Column
from features.settings import FeatureSettings
from stream.duration import DAY
from stream.hashing import NO_KEY, mix
from stream.kernel import inline, kernel
from trainers.monitoring.drift.catalogue import LOTS as ITEM_LOTS
from trainers.monitoring.drift.catalogue import Catalogue
from trainers.monitoring.drift.comparison import (
    DISPERSION,
    LABELS,
    SWING,
    TRIALS,
    WIDTH,
    Comparison,
    in_proportion,
    reference_of,
)
from trainers.monitoring.drift.groups import EVERYONE, FIRST_STRATUM, STAGE, Groups
from trainers.monitoring.drift.reading import Onset, Reading
from trainers.outcomes import KIND, KNOWN, SAMPLE
from trainers.outcomes import LABELS as BITS

HOURS = 24
# Users are dealt into this many lots, whose differences show the noise of sampling users.
_LOTS = 16
# A label that can come after the wait counts if it comes within this many hours. Its task is
# judged that much later.
_AHEAD = 12
_RING = HOURS + _AHEAD + 2
_MOST_DAYS = 14
# Less than a day has the daily cycle in it, so it needs a larger change, and only in a group. A
# stage needs a larger one too, since its reference is from before the first window was full.
_SHORT = (6, 12)
_PRIOR = 20  # labels


class Calendar:
    """A lifecycle window of under three days has "days" of a sixth of it, and "hours" to match."""

    def __init__(self, features: FeatureSettings) -> None:
        self.window = int(features.lifecycle.window)
        self.hour = max((DAY if self.window >= 3 * DAY else self.window // 6) // HOURS, 1)
        self.day = HOURS * self.hour
        self.cycle = DAY * (self.window >= DAY)  # the least time over which everyone is judged
        self.days = min(max(self.window // self.day, 1), _MOST_DAYS)
        windows = np.array([task.window for task in features.layout.tasks.values()])
        self.horizons = np.maximum(np.minimum(windows, _AHEAD * self.hour), features.wait)


def columns(features: FeatureSettings) -> dict[str, Column]:
    lots = (_LOTS, len(features.layout.tasks), 2)
    return {
        "hours": (np.int32, _RING, *lots),
        "days": (np.int32, Calendar(features).days, *lots),
        "rates": (np.float64, len(features.layout.tasks), WIDTH),
        # Of a value with no reference: its trials, and their sum when each counts as much as the
        # rates of its other fields' values suggest. A variant may be tried on one page only.
        "fit": (np.float64, len(features.layout.tasks), 2),
    }


class Behaviour:
    """A task's trials are the impressions, or with an `after`, the labels of its parent. They count
    in the hour in which the task's horizon ends. Hours and days are numbered from 1970.
    """

    def __init__(self, features: FeatureSettings, groups: Groups, least: float) -> None:
        self._features, self._groups, self._least = features, groups, least
        self._tasks, self._parents = list(features.layout.tasks), np.array(features.layout.parents)
        self.calendar = Calendar(features)
        # A reference's days may have ended up to a day ago.
        self.catalogue = Catalogue(len(self._tasks), (self.calendar.days + 1) * HOURS, _AHEAD + 2)

    def count(
        self,
        outcomes: np.ndarray,
        at: np.ndarray,
        keys: np.ndarray,
        strata: np.ndarray,
        rows: np.ndarray,
    ) -> None:
        """`keys` are each outcome's user and item."""
        rules = (self.calendar.horizons, self._parents, self.calendar.hour, self._features.lateness)
        groups = self._groups
        state = (groups["hours"], groups["fit"], groups["rates"], self.catalogue.hours)
        _count(outcomes, at, keys, strata, rows, state, rules)

    def close(self, hour: int) -> None:
        if (hour + 1) % HOURS == 0:
            days = self._groups["days"]
            days[:, hour // HOURS % self.calendar.days] = self._hours(hour, HOURS).sum(axis=1)
        self._groups["hours"][:, (hour - HOURS) % _RING] = 0
        self.catalogue.close(hour)

    def is_empty(self) -> bool:
        return not self.catalogue.hours.any()

    def traffic(self, day: int, days: int) -> np.ndarray:
        """Each group's impressions in the days up to this one."""
        return self._days(day, days)[..., 0, TRIALS].sum(axis=(1, 2))

    def take_reference(self, day: int, days: int, wanted: np.ndarray) -> None:
        """For the `wanted` groups and tasks, from the days up to this one."""
        lots, rates = self._days(day, days), self._groups["rates"]
        taken = reference_of(_counts(lots.sum(axis=1)), [_counts(lots[:, d]) for d in range(days)])
        wanted = wanted & (taken[EVERYONE, :, LABELS] > 0)
        rates[EVERYONE, wanted[EVERYONE]] = taken[EVERYONE, wanted[EVERYONE]]
        rates[wanted] = in_proportion(taken, rates[EVERYONE])[wanted]
        self.catalogue.take_reference((day + 1) * HOURS - 1, days * HOURS, wanted[EVERYONE])

    def last_day(self, hour: int) -> Reading:
        return self._reading(self._hours(hour, HOURS), hour, HOURS)

    def other_readings(self, hour: int) -> Iterator[Reading]:
        for hours in _SHORT:
            yield self._reading(self._hours(hour, hours), hour, hours)
        if (hour + 1) % HOURS == 0:
            for days in sorted({min(3, self.calendar.days), self.calendar.days} - {1}):
                yield self._reading(self._days(hour // HOURS, days), hour, days * HOURS)

    def since_the_days_before(self, hour: int, earliest: int) -> Reading | None:
        """The last day against up to three before it, if there are any from `earliest` on."""
        day = (hour + 1) // HOURS - 2
        days = min(day + 1 - -(-earliest // self.calendar.day), 3, self.calendar.days - 1)
        if days < 1:
            return None
        before = _counts(self._days(day, days).sum(axis=1))
        before[..., SWING:] = self._groups["rates"][..., SWING:]
        before[..., SWING] *= 1 + 1 / days  # a few days are themselves at some point of a cycle
        return self._reading(self._hours(hour, HOURS), hour, HOURS, before)

    def _reading(
        self, lots: np.ndarray, hour: int, hours: int, reference: np.ndarray | None = None
    ) -> Reading:
        groups, calendar, field = self._groups, self.calendar, self._groups["field"][:, None]
        rates = groups["rates"] if reference is None else reference
        of_items = self.catalogue.variance(hour, hours) if hours >= HOURS else 0
        comparison = self._compared(lots.sum(axis=1), rates, of_items)
        # A new value may just be different, but a new variant is shown to users like any others.
        watched = comparison.referenced[EVERYONE] & (field == groups.variant)
        watched |= comparison.referenced
        watched[EVERYONE] &= hours >= HOURS and hours * calendar.hour >= calendar.cycle
        stricter = 2.5 if hours < HOURS else np.where(field == STAGE, 1.5, 1)
        start, end = (hour + 1 - hours) * calendar.hour, (hour + 1) * calendar.hour
        return Reading(
            comparison,
            self._tasks,
            start,
            end,
            least=1 - (1 - self._least) ** stricter,
            in_points=False,
            rests_from=start - calendar.horizons - calendar.window * (field == STAGE),
            watched=watched,
            onset=lambda rows, task: self._onset(hour, rows, task, rates),
        )

    def _onset(self, hour: int, rows: np.ndarray, task: int, rates: np.ndarray) -> Onset:
        """The start from which the labels differ most surely from the reference."""
        calendar, today = self.calendar, (hour + 1) % HOURS
        hours = self._hours(hour, HOURS)[:, ::-1].cumsum(axis=1)
        days = self._days((hour + 1) // HOURS - 1, calendar.days)[:, ::-1].cumsum(axis=1)
        lots = np.concatenate([hours, days + (hours[:, today - 1, None] if today else 0)], axis=1)
        back = np.r_[1 : HOURS + 1, today + HOURS * np.arange(1, calendar.days + 1)]

        counts = lots[rows][..., task, :].sum(axis=2)
        usual = self._compared(lots[:, -1], rates).usual[rows, task]
        labels, expected = counts[..., LABELS].sum(axis=0), usual @ counts[..., TRIALS]
        best = np.argmax(labels * np.log((labels + 1e-9) / (expected + 1e-9)) - labels + expected)
        start = (hour + 1 - back[best]) * calendar.hour
        start -= calendar.horizons[task] - self._features.wait
        daily = counts[:, HOURS - 1, TRIALS].sum() * (DAY / calendar.day)
        return Onset(int(start), self._compared(lots[:, best], rates), daily)

    def _compared(
        self, lots: np.ndarray, rates: np.ndarray, of_items: np.ndarray | float = 0
    ) -> Comparison:
        fit = self._groups["fit"] + 1
        return Comparison(_counts(lots), rates, fit[..., 1] / fit[..., 0], of_items)

    def _hours(self, last: int, count: int) -> np.ndarray:
        return self._groups["hours"][:, np.arange(last + 1 - count, last + 1) % _RING]

    def _days(self, last: int, count: int) -> np.ndarray:
        return self._groups["days"][:, np.arange(last + 1 - count, last + 1) % self.calendar.days]


def _counts(lots: np.ndarray) -> np.ndarray:
    """`[G, lots, T, 2]` as `[G, T, WIDTH]`."""
    counts = np.zeros((len(lots), lots.shape[2], WIDTH))
    counts[..., :DISPERSION] = lots.sum(axis=1)
    trials, labels = counts[..., TRIALS].clip(min=1), counts[..., LABELS].clip(min=1)
    rate = counts[..., LABELS] / trials
    spread = ((lots[..., LABELS] - lots[..., TRIALS] * rate[:, None]) ** 2).sum(axis=1)
    spread *= _LOTS / (_LOTS - 1)
    # Sixteen lots say little alone, so a group gets at least what all the groups show together.
    least = np.maximum(spread.sum(axis=0) / labels.sum(axis=0), 1.01 - rate[EVERYONE].clip(max=1))
    counts[..., DISPERSION] = np.maximum(spread / labels, least)
    return counts


@kernel
def _count(
    outcomes: np.ndarray,
    at: np.ndarray,
    keys: np.ndarray,
    strata: np.ndarray,
    rows: np.ndarray,
    state: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    rules: tuple[np.ndarray, np.ndarray, int, int],
) -> None:
    (hours, fit, rates, by_item), (horizons, parents, hour, lateness) = state, rules
    for i in range(len(outcomes)):
        if strata[i] < 0:
            continue
        # With no user, the impressions of a moment may be one person's.
        lot = (keys[i, 0] if keys[i, 0] != NO_KEY else mix(at[i], 0)) % _LOTS
        item_lot = keys[i, 1] % ITEM_LOTS
        bits, is_sample = outcomes[i, BITS], outcomes[i, KIND] == SAMPLE
        for k in range(len(horizons)):
            trial, label = is_sample if parents[k] < 0 else bits >> parents[k] & 1, bits >> k & 1
            if not (trial or label) or outcomes[i, KNOWN] - lateness > at[i] + horizons[k]:
                continue
            due = (at[i] + horizons[k]) // hour
            by_item[due % len(by_item), item_lot, k, TRIALS] += trial
            by_item[due % len(by_item), item_lot, k, LABELS] += label
            place = due % _RING
            for j in range(-2, rows.shape[1]):
                row = EVERYONE if j == -2 else FIRST_STRATUM + strata[i] if j == -1 else rows[i, j]
                if row != NO_ROW:
                    hours[row, place, lot, k, TRIALS] += trial
                    hours[row, place, lot, k, LABELS] += label
                    if trial and rates[row, k, TRIALS] == 0 and rates[EVERYONE, k, LABELS] > 0:
                        fit[row, k, 0] += 1
                        fit[row, k, 1] += _relative_rate(rates, rows, i, k)


@inline
def _relative_rate(rates: np.ndarray, rows: np.ndarray, i: int, k: int) -> float:
    product, usual = 1.0, rates[EVERYONE, k, LABELS] / rates[EVERYONE, k, TRIALS]
    for row in rows[i]:
        if row != NO_ROW:
            product *= (rates[row, k, LABELS] + _PRIOR) / (rates[row, k, TRIALS] * usual + _PRIOR)
    return product
