"""Simulated predictions and labels for the judge, from a model that does not learn.

The model knows nothing of a visit's mood, of half of a user's keenness, of the day, or of the daily
and weekly cycles in the rates. Each day 1% of the users are replaced.
"""

from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from nearline.config import from_plain
from stream.duration import DAY, HOUR, NEVER
from trainers.monitoring.alerts import Alerts
from trainers.monitoring.decay.judge import Judge
from trainers.monitoring.decay.served import Served
from trainers.monitoring.decay.settings import DecaySettings

FEATURES = from_plain({}).feature_settings
_VISITS, _SLATE = 0.5, 20  # a user's in a day, and a visit's impressions


class Fault(NamedTuple):
    """Factors on the odds of labels, and on how much of the predictions still holds."""

    click: float = 1
    purchase: float = 1
    appeal: float = 1
    signal: float = 1


class Traffic:
    def __init__(self, users, seed=0, day_effect=0.03, models=("main",), **settings):
        self.rows, self.day, self.whole_since = [], 0, np.full(2, NEVER)
        self._random, self._day_effect = np.random.default_rng([users, seed]), day_effect
        self._users, self._models = self._new_users(users), models
        self.alerts = Alerts(
            SimpleNamespace(write=lambda _, row: self.rows.extend(row.to_pylist()))
        )
        self._settings = DecaySettings(**settings)
        self.judge = self.new_judge()

    def new_judge(self):
        feeds = SimpleNamespace(
            whole_since=lambda now: np.minimum(self.whole_since, now),
            doubted=lambda now: np.zeros(2, np.bool_),
        )
        return Judge(self._settings, FEATURES, [*self._models], feeds, self.alerts)

    @property
    def opened(self):
        return [row for row in self.rows if row["state"] == "open"]

    def run(self, days, fault=Fault()):  # noqa: B008
        for _ in range(days):
            self.judge.add(self.next_day(fault))
            self.judge.judge(self.day * DAY + HOUR)
        return self

    def next_day(self, fault):
        random, users, weekend = self._random, self._users, self.day % 7 in (2, 3)
        leaving = random.random(len(users)) < 0.01
        users[leaving] = self._new_users(leaving.sum())
        visits = random.poisson(_VISITS * (1.3 if weekend else 0.9) * np.exp(users[:, 1] - 0.5))
        key, _, known, unknown = users.repeat(visits, axis=0).T
        phase = random.vonmises(1.3, 0.7, len(key)) % (2 * np.pi)
        at = (self.day * DAY + phase / (2 * np.pi) * DAY).astype(np.int64)
        hidden = 0.3 * unknown + random.normal(0, 0.4, len(key)) + 0.2 * np.sin(phase)
        hidden += 0.15 * weekend + random.normal(0, self._day_effect)
        key, at, known, hidden = (each.repeat(_SLATE) for each in (key, at, known, hidden))

        appeal, other = random.standard_normal((2, len(at)))
        kept = np.clip(fault.appeal + random.normal(0, self._day_effect), -1, 1)
        now_appeal = kept * appeal + np.sqrt(1 - kept**2) * other
        signal = 0.6 * (known + now_appeal)
        if fault.signal != 1:
            signal = fault.signal * signal + np.sqrt(1 - fault.signal**2) * 0.85 * other
        p_click, p_buy = _sigmoid(-2.4 + 0.6 * (known + appeal)), _sigmoid(-2.4 + 0.8 * known)
        click = random.random(len(at)) < _sigmoid(-2.5 + signal + hidden + np.log(fault.click))
        odds = -2.6 + 0.8 * known + hidden + np.log(fault.purchase)
        buy = click & (random.random(len(at)) < _sigmoid(odds))
        self.day += 1

        # Samples for clicks, the clicked ones for purchases, and the purchases a day late.
        parts = [np.arange(len(at)), np.flatnonzero(click), np.flatnonzero(buy)]
        rows, part = np.concatenate(parts), np.repeat(np.arange(3), [*map(len, parts)])
        p = np.where(part > 0, (p_click * p_buy)[rows], p_click[rows])
        p, p_parent = (each[:, None].repeat(len(self._models), 1) for each in (p, p_click[rows]))
        at, user, late = at[rows], key[rows].astype(np.int64), part == 2
        known = at + np.where(late, DAY, FEATURES.wait + FEATURES.lateness)
        labels = np.where(late, 2, click[rows])
        return Served(known, part.clip(max=1), ~late, labels, at, at, user, 0 * at, p, p_parent)

    def _new_users(self, count):
        """Each one's key, activity, and keenness as the model knows it and does not."""
        keys = self._random.integers(1, 2**50, count)
        return np.column_stack([keys, self._random.standard_normal((count, 3))])


def _sigmoid(logit):
    return 1 / (1 + np.exp(-logit))
