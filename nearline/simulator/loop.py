"""A closed loop: a bandit picks what the shop's users see, and learns from what they click."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa

from nearline.config import from_plain
from nearline.simulator.behaviour import chances
from nearline.simulator.items import Items
from nearline.simulator.shop import Shop
from nearline.simulator.users import STAGES, Users
from nearline.simulator.visits import Impressions, page_views, show
from stream.columns import BatchQueue, column, concatenate, to_batch
from stream.duration import DAY, MINUTE, NEVER, SECOND
from stream.events import field_column
from stream.hashing import hash_text
from trainers.bandits import Posteriors
from trainers.exploration.explorer import Explorer, Request
from trainers.settings import BanditSettings

Kind = Literal["new_item", "new_user"]

_MS = SECOND // 1000
_RELEASE_EVERY = 10 * MINUTE
_PICKS_PER_VIEW = 8
_FEATURES = from_plain({"features": {"item": ["category"]}}).feature_settings


@dataclass(frozen=True)
class Played:
    """A day's picks, in order of time."""

    items: np.ndarray  # the ids of the items on offer
    values: np.ndarray  # [items]: the true probability of a click, over all who might visit
    ts: np.ndarray  # microseconds
    user: np.ndarray  # ids
    chances: np.ndarray  # [picks, items]: the true probability of a click
    picked: np.ndarray  # indices among `items`
    propensity: np.ndarray
    click: np.ndarray

    @property
    def regret(self) -> np.ndarray:
        """The clicks that each pick is expected to lose, against the best for that user."""
        return self.chances.max(axis=1) - self.chances[np.arange(len(self.ts)), self.picked]

    def log(self) -> pa.Table:
        """A row for each impression, with its label in the column `click`."""
        ids = {"user_id": self.user, "item_id": self.items[self.picked]}
        served = {"propensity": self.propensity, "click": self.click}
        return pa.table({"ts": pa.array(self.ts, pa.timestamp("us")), **ids, **served})


def play(shop: Shop, kind: Kind, settings: BanditSettings, shift: float = 0.15) -> Iterator[Played]:
    """One bandit decides every pick: among the new items for all users, or among one item of each
    category for the new users. Each night a share `shift` of qualities and tastes changes.

    The shop and its visits are the same for every policy.
    """
    world, traffic, luck, spins = np.random.default_rng(shop.seed).spawn(4)
    items = Items(shop.items, world)
    users = Users(shop.users, items.categories, world)
    share = float(kind == "new_item")
    settings = replace(settings, category="category", item_share=share, user_share=1 - share)
    loop = _Loop(shop, replace(settings, depth=1), users, items)

    # The run is not young: it has a day of the shop's own traffic from before anyone was new.
    before = -2 * settings.new_for // DAY - 1
    past = show(shop, before, users, items, traffic)
    clicks = luck.random(len(past.ts)) < chances(shop, before, users, items, past).click
    loop.record(past.ts * _MS, past.user, past.item, clicks)
    for day in range(before + 1, shop.days):
        now = shop.midnight(day) * _MS
        for each, born in ((users, loop.user_born), (items, loop.item_born)):
            each.shift(shift)
            each.advance()
            born[each.arrived] = now
        if day < 0:
            continue
        user, ts = page_views(shop, day, users, traffic)
        if kind == "new_item":
            offered = np.flatnonzero(loop.item_born + settings.new_for >= now + DAY)
            views = np.full(len(ts), len(offered) > 0)
        else:
            typical = np.lexsort((np.abs(items.appeal), items.category))
            offered = typical[np.searchsorted(items.category, np.arange(items.categories))]
            views = loop.user_born[user] + settings.new_for > ts * _MS
        if views.any():
            yield loop.day(day, kind, user[views], ts[views] * _MS, offered, luck, spins)


class _Loop:
    """Users and items are the simulator's slots."""

    def __init__(self, shop: Shop, settings: BanditSettings, users: Users, items: Items) -> None:
        self._shop, self._settings, self._users, self._items = shop, settings, users, items
        self._posteriors, self._waiting = Posteriors(settings, _FEATURES), BatchQueue()
        self.user_born, self.item_born = np.full(shop.users, NEVER), np.full(shop.items, NEVER)

    def day(
        self,
        day: int,
        kind: Kind,
        user: np.ndarray,
        ts: np.ndarray,
        offered: np.ndarray,
        luck: np.random.Generator,
        spins: np.random.Generator,
    ) -> Played:
        users, items = self._users, self._items
        active = np.flatnonzero(users.activity())
        pairs = [each.ravel() for each in np.meshgrid(active, offered, indexing="ij")]
        zeros = np.zeros(len(pairs[0]), np.int64)
        shown = Impressions(zeros, zeros, pairs[0], pairs[1], page=zeros, position=zeros + 1)
        true = chances(self._shop, day, users, items, shown).click.reshape(-1, len(offered))
        values = np.average(true, axis=0, weights=users.activity()[active])
        user, ts = user.repeat(_PICKS_PER_VIEW), ts.repeat(_PICKS_PER_VIEW)
        ts = ts + np.arange(len(ts)) % _PICKS_PER_VIEW  # equal times would make repeats
        order = np.argsort(ts, kind="stable")
        user, ts, true = user[order], ts[order], true[active.searchsorted(user[order])]

        user_keys = hash_text(_text(users.id[user]))
        keys, categories = (hash_text(_text(each[offered])) for each in (items.id, items.category))
        picked, propensity = np.zeros(len(ts), np.int64), np.zeros(len(ts))
        draws, click = luck.random(len(ts)), np.zeros(len(ts), np.bool_)
        starts = np.flatnonzero(np.diff(ts // _RELEASE_EVERY)) + 1
        for rows in np.split(np.arange(len(ts)), starts):
            now = int(ts[rows[0]])
            explorer, slates = self._release(now), {}
            ages, scores = (now - self.item_born[offered]) / SECOND, np.zeros(len(keys))
            for row in rows.tolist():
                # For new items, all traffic is one machine.
                machine = int(user_keys[row]) if kind == "new_user" else 0
                if machine not in slates:
                    request = Request(now, machine, 0, keys, ages, categories, scores)
                    slates[machine] = explorer.slates(request)
                slate = slates[machine].draw(spins, 1)
                picked[row], propensity[row] = slate.order[0], slate.propensities[0]
            click[rows] = draws[rows] < true[rows, picked[rows]]
            self.record(ts[rows], user[rows], offered[picked[rows]], click[rows])
        picks = ts, users.id[user], true, picked, propensity, click
        return Played(items.id[offered], values, *picks)

    def record(self, ts: np.ndarray, user: np.ndarray, item: np.ndarray, click: np.ndarray) -> None:
        """Hold impressions until their wait is over."""
        ids = self._users.id[user], self._items.id[item], self._items.category[item]
        names = dict(zip(("user_id", "item_id", field_column("category")), ids, strict=True))
        born = np.column_stack([self.user_born[user], self.item_born[item]])
        until = born + self._settings.new_for
        samples = {name: _text(each) for name, each in names.items()}
        held = {
            "known": ts + _FEATURES.wait + _FEATURES.lateness,
            "labels": click.astype(np.int64),
            "keys": np.column_stack([hash_text(each) for each in samples.values()]),
            "stage_number": self._users.stage[user],
            "stage": pa.array(STAGES).take(self._users.stage[user]),
            "new_until": np.where(until > ts[:, None], until, 0),
        }
        self._waiting.push(to_batch(samples | held))

    def _release(self, now: int) -> Explorer:
        if due := self._waiting.pop_through("known", now):
            samples = concatenate(due)
            held = {name: column(samples, name) for name in ("keys", "new_until")}
            held["stage"] = column(samples, "stage_number")
            known, labels = (column(samples, name).copy() for name in ("known", "labels"))
            self._posteriors.update(known, labels, np.ones(len(known), np.bool_), held, samples)
        return Explorer(self._settings, self._posteriors, now)


def _text(ids: np.ndarray) -> pa.Array:
    return pa.array(ids).cast(pa.string())
