"""Who visits when, and the slates that the logging policy shows them."""

from dataclasses import dataclass

import numpy as np

from nearline.simulator.items import Items
from nearline.simulator.shop import DAY_MS, HOUR_MS, SECOND_MS, Shop
from nearline.simulator.users import Users

PAGES = ("home", "category", "search")

_PAGE_SHARES = (0.5, 0.25, 0.25)
_SLATE_SIZE = 8
_SLATES_PER_VISIT = 2.5
_WEEK_FROM_MONDAY = (0.90, 0.90, 0.90, 0.95, 1.00, 1.15, 1.20)
_HOUR_SHARES = (1 + 0.75 * np.cos(2 * np.pi * (np.arange(24) - 17) / 24)) / 24


@dataclass(frozen=True)
class Impressions:
    """A day's impressions in order of time. `user` and `item` are slots; `slate` counts from 0."""

    ts: np.ndarray
    slate: np.ndarray
    user: np.ndarray
    item: np.ndarray
    page: np.ndarray
    position: np.ndarray


def show(shop: Shop, day: int, users: Users, items: Items, rng: np.random.Generator) -> Impressions:
    user, ts = page_views(shop, day, users, rng)
    page = rng.choice(len(PAGES), len(user), p=_PAGE_SHARES)
    favourite = users.taste.argmax(axis=1)[user]
    searched = rng.integers(items.categories, size=len(user))
    category = np.choose(page, [np.full(len(user), -1), favourite, searched])

    drawn = np.sort(items.draw(np.repeat(category[:, None], _SLATE_SIZE, axis=1), rng), axis=1)
    score = (0.5 * np.log(items.promotion) + items.appeal)[drawn] + rng.gumbel(0, 0.7, drawn.shape)
    # An item drawn twice is shown once: within a slate, its id is what identifies an impression.
    distinct = np.diff(drawn, axis=1, prepend=-1) != 0
    order = np.argsort(np.where(distinct, -score, np.inf), axis=1)
    slate, rank = np.nonzero(np.take_along_axis(distinct, order, axis=1))
    item = drawn[slate, order[slate, rank]]
    return Impressions(ts[slate], slate, user[slate], item, page[slate], rank + 1)


def page_views(
    shop: Shop, day: int, users: Users, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The user and time of each slate, in order of time."""
    rate = shop.visits_per_day * _WEEK_FROM_MONDAY[shop.date_of(day).weekday()]
    visitor = np.repeat(np.arange(shop.users), rng.poisson(rate * users.activity()))
    count = len(visitor)
    begins = rng.choice(24, count, p=_HOUR_SHARES) * HOUR_MS + rng.integers(HOUR_MS, size=count)
    visit = np.repeat(np.arange(count), rng.geometric(1 / _SLATES_PER_VISIT, count))
    elapsed = rng.integers(20 * SECOND_MS, 180 * SECOND_MS, len(visit)).cumsum()
    elapsed -= elapsed[np.searchsorted(visit, visit)]
    # Wrapping at midnight keeps each impression in the day whose stages and catalogue made it.
    ts = shop.midnight(day) + (begins[visit] + elapsed) % DAY_MS
    order = np.argsort(ts, kind="stable")
    return visitor[visit][order], ts[order]
