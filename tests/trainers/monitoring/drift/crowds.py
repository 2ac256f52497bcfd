"""A second simulated world, unlike the shop, in which a test can change anything for anyone."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pyarrow as pa

from tests.nearline.replays import DAY, HOUR, START

SEGMENTS = np.array(["north", "south", "east", "west", "abroad"])
PAGES = np.array(["home", "search", "mail"])
SETTINGS = {
    "tasks": {
        "click": {"window": "10m"},
        "stay": {"window": "10m", "after": "click"},
        "purchase": {"window": "3d", "after": "click"},
    },
    "features": {"user": ["segment", "city"], "context": ["page"], "history": 1},
}


@dataclass
class Crowd:
    """`change(shown)` may alter a day's impressions: their fields, logits and `lost` events."""

    users: int = 1500
    days: int = 10
    seed: int = 0
    cities: int = 3
    cycle: float = 0.15
    change: object = None

    def logs(self):
        random, pending = np.random.default_rng(self.seed), None
        ids = np.arange(self.users)
        logits = random.normal([-1.7, 0, -2], 0.7, (self.users, 3))
        activity = random.gamma(2, 0.5, self.users)
        for day in range(self.days):
            fresh = np.flatnonzero(random.random(self.users) < 0.02)
            ids[fresh] += self.users
            logits[fresh] = random.normal([-1.7, 0, -2], 0.7, (len(fresh), 3))
            weekend = day % 7 in (2, 3)
            visits = random.poisson(activity * (1.3 if weekend else 0.9))
            visitor = np.repeat(np.arange(self.users), visits)
            begins = random.triangular(0, 19 * HOUR, 23.8 * HOUR, len(visitor)).astype(np.int64)
            user, ts = np.repeat(visitor, 5), np.repeat(begins, 5) + day * DAY
            segment, page = user % len(SEGMENTS), np.repeat(random.integers(2, size=len(begins)), 5)
            cycles = self.cycle * (weekend + np.sin(2 * np.pi * ts / DAY))
            shown = SimpleNamespace(
                ts=ts,
                hours=ts / HOUR,
                user=ids[user],
                segment=SEGMENTS[segment].astype(object),
                city=(self.cities * (user / self.users) ** 2).astype(int).astype(str),
                page=PAGES[page].astype(object),
                variant=np.full(len(ts), None),
                item=None,  # each is a new one, unless a change numbers them
                click=logits[user, 0] + 0.15 * (segment - 2) + 0.5 * page + cycles,
                stay=logits[user, 1],
                purchase=logits[user, 2],
                lost={name: np.zeros(len(ts), bool) for name in ("impression", *SETTINGS["tasks"])},
            )
            if self.change:
                self.change(shown)
            log = pa.concat_tables([*filter(None, [pending]), *_events(shown, day, random)])
            due = log["ts"].to_numpy() < START + (day + 1) * DAY
            pending = log.filter(~due)
            yield log.filter(due)


def _events(shown, day, random):
    count = len(shown.ts)

    def happens(logit):
        return random.random(count) < 1 / (1 + np.exp(-logit))

    clicked = happens(shown.click)
    ids = {"user_id": shown.user, "item_id": random.integers(10**6, size=count)}
    ids["item_id"] = ids["item_id"] if shown.item is None else shown.item
    ids["impression_id"] = day * 10**9 + np.arange(count)
    columns = {name: pa.array(each).cast(pa.string()) for name, each in ids.items()}
    for name in ("segment", "city", "page", "variant"):
        columns[name] = pa.array(getattr(shown, name), pa.string())
    for kind, rows, delay in (
        ("impression", np.ones(count, bool), 0),
        ("click", clicked, 5000),
        ("stay", clicked & happens(shown.stay), 60_000),
        ("purchase", clicked & happens(shown.purchase), random.exponential(6 * HOUR, count) + 9000),
    ):
        ts = (START + shown.ts + delay).astype(np.int64)
        table = pa.table({"type": pa.repeat(kind, count), "ts": ts, **columns})
        yield table.filter(rows & ~shown.lost["impression"] & ~shown.lost[kind])


# Changes begin at nine in the morning of the second day after the reference is taken.
BEGINS = 8 * 24 + 9


def shift(task, by, start=0, end=np.inf, **values):
    """Move a task's logit, for some hours from `BEGINS`, where the fields have these values."""

    def change(shown):
        getattr(shown, task)[_chosen(shown, start, end, values)] += by

    return change


def lose(kind, start=0, end=np.inf, share=1, **values):
    def change(shown):
        unlucky = np.random.default_rng(0).random(len(shown.ts)) < share
        shown.lost[kind] |= unlucky & _chosen(shown, start, end, values)

    return change


def together(*changes):
    return lambda shown: [change(shown) for change in changes]


def _chosen(shown, start, end, values):
    chosen = (BEGINS + start <= shown.hours) & (shown.hours < BEGINS + end)
    for name, wanted in values.items():
        chosen &= np.isin(getattr(shown, name), wanted)
    return chosen
