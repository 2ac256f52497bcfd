"""Exploration for one request: who is new, what the bandits want, and the slate."""

from typing import NamedTuple

import numpy as np

from stream.duration import SECOND
from stream.hashing import NO_KEY
from trainers.bandits import Posteriors
from trainers.exploration.policies import POLICIES
from trainers.exploration.slates import Bandit, Slate, Slates
from trainers.settings import BanditSettings


class Request(NamedTuple):
    """Ages are in seconds since the first sight, and NaN or 0 for who was never seen."""

    ts: int
    user: int  # a key, or `NO_KEY`
    user_age: float
    items: np.ndarray  # distinct keys
    item_ages: np.ndarray
    categories: np.ndarray | None  # keys, with `NO_KEY` for an item that has none
    scores: np.ndarray


class Explorer:
    """It only reads the posteriors, and keeps nothing: make one for each release or request."""

    def __init__(self, settings: BanditSettings, posteriors: Posteriors, clock: int) -> None:
        self._settings, self._posteriors, self._clock = settings, posteriors, clock

    def rank(self, request: Request, random: np.random.Generator, explore: bool = True) -> Slate:
        return (self.slates(request) if explore else Slates(request.scores)).draw(random)

    def slates(self, request: Request) -> Slates:
        settings, posteriors = self._settings, self._posteriors
        new_for = self._new_for(request.ts)
        bandits = []
        is_new = ~(request.item_ages > new_for)
        if settings.item_share and is_new.any():
            arms = posteriors.of_items(request.items[is_new], self._clock)
            arm = np.where(is_new, is_new.cumsum() - 1, -1)
            chances = POLICIES[settings.policy or "thompson"](arms, settings)
            bandits.append(Bandit(settings.item_share, chances, arm))
        categories = request.categories
        if settings.user_share and categories is not None and not request.user_age > new_for:
            has_one = categories != NO_KEY
            offered = np.unique(categories[has_one])
            if len(offered) > 1:
                arms = posteriors.of_user(request.user, offered, self._clock)
                arm = np.where(has_one, offered.searchsorted(categories), -1)
                # One user gives too few trials for wide exploration to pay.
                chances = POLICIES[settings.policy or "epsilon_greedy"](arms, settings)
                bandits.append(Bandit(settings.user_share, chances, arm))
        return Slates(request.scores, bandits, settings.depth)

    def _new_for(self, ts: int) -> float:
        """In seconds. What turns up in the first half of a young run was most likely there all
        along, and only the log is new."""
        began = self._posteriors.began
        run_age = 0 if began is None else max(ts - began, 0)
        return min(self._settings.new_for, run_age / 2) / SECOND
