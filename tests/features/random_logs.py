"""Seeded logs that are dense with what is easy to get wrong: ties, repeats and exact boundaries."""

import random

import pyarrow as pa

from features.settings import Features, FeatureSettings, Lifecycle, Timing
from stream.duration import DAY, HOUR, SECOND, Duration
from stream.events import (
    IMPRESSION,
    ITEM_UPDATE,
    UNDATED,
    USER_UPDATE,
    EventLayout,
    Fields,
    Task,
    field_column,
)

NEW_YEAR = 20_454 * DAY

_PARENTS = (
    {"click": None},
    {"click": None, "purchase": "click"},
    {"click": None, "stay": "click", "purchase": "click"},
    {"click": None, "like": None, "cart": "click", "purchase": "cart"},
)
_FIELDS = (
    {},
    {"user": ("segment",), "item": ("category",), "context": ("page",), "numeric": ("price",)},
    {"item": ("category", "brand"), "context": ("page", "device")},
    {"user": ("segment", "city"), "context": ("page",), "numeric": ("price", "age")},
)


def random_settings(seed):
    """Durations are a few ticks of a microsecond, a second or six hours, so that sums coincide."""
    rng = random.Random(f"settings {seed}")
    tick = rng.choice([1, SECOND, 6 * HOUR])

    def ticks(*choices):
        return Duration(tick * rng.choice(choices))

    tasks = {
        name: Task(ticks(2, 3, 5, 9, 30), after, rng.choice([None, None, 2.0]))
        for name, after in rng.choice(_PARENTS).items()
    }
    fields, period = rng.choice(_FIELDS), ticks(4, 7, 12)
    return FeatureSettings(
        EventLayout(tasks, Fields(**fields)),
        Timing(lateness=ticks(0, 1, 2, 5), wait=rng.choice([None, ticks(0, 1, 4, 12)])),
        Features(
            **fields,
            half_lives=(ticks(2, 5), ticks(40))[: rng.randint(1, 2)],
            history=rng.choice([1, 3, 5]),
            history_of_impressions=rng.random() < 0.5,
            expiry=ticks(1, 17, 30),
        ),
        Lifecycle(window=Duration(period * rng.randint(1, 3)), period=period),
    )


def random_log(settings, seed, size=150):
    """At least `size` events in `ts` order, as dicts. `position` tells impressions apart."""
    rng = random.Random(f"log {seed}")
    tasks, fields = list(settings.layout.tasks.values()), settings.layout.fields
    period, lateness = settings.lifecycle.period, settings.lateness
    tick = max(min(task.window for task in tasks) // 2, 1)
    spans = [lateness, settings.wait, settings.hold, settings.expiry, settings.expiry + lateness]
    users, items = ["ann", "bo", "7", "007"][: rng.randint(1, 4)], ["hat", "thé", "7", "map"]
    log, shown = [], []

    def near(ts):
        return ts + rng.choice([-1, 0, 0, 1])

    def maybe(chance, *choices):
        return rng.choice(choices) if rng.random() < chance else None

    def values(chance, categorical, numeric=fields.numeric):
        return {field_column(name): maybe(chance, "a", "b", "hat") for name in categorical} | {
            field_column(name): maybe(chance, 0.0, -1.5, 19.75) for name in numeric
        }

    def stranger(ts):
        return {"ts": ts, "user_id": maybe(0.88, *users), "item_id": rng.choice(items)}

    def label(task, ts, of, **link):
        ids = {"user_id": of["user_id"], "item_id": of["item_id"], "event_id": maybe(0.1, "e", "f")}
        value = maybe(0.9, 0.0, 1.5, 2.0, 2.0, 7.0, 7.0)
        # A label's own fields must count for nothing.
        noise = values(0.2, fields.categorical)
        log.append({"ts": ts, "kind": task, "value": value} | ids | noise | link)

    def impression(ts):
        row = stranger(ts) | {
            "impression_id": maybe(0.6, f"r{ts}", f"r{ts}", f"s{ts}", "reused"),
            "event_id": maybe(0.2, "e", "f"),
        }
        if shown and rng.random() < 0.35:
            again = rng.choice(shown[-4:])
            row |= {name: again[name] for name in ("user_id", "item_id")}
            if rng.random() < 0.4:
                row["impression_id"] = again["impression_id"]
                row["ts"] = rng.choice([again["ts"], ts, near(again["ts"] + settings.hold)])
        row |= {"kind": IMPRESSION, "position": len(log), "propensity": maybe(0.5, 0.25, 1.0)}
        row |= {"release": maybe(0.3, "v1", "v2"), "variant": maybe(0.3, "a", "b")}
        row |= values(0.3, fields.user + fields.item) | values(0.8, fields.context, ())
        log.append(row)
        shown.append(row)
        labels_of(row)

    def labels_of(row):
        start, times = row["ts"], {}
        for task, (name, rule) in enumerate(settings.layout.tasks.items()):
            if rng.random() > (0.75 if rule.after in times else 0.15 if rule.after else 0.6):
                continue
            edges = [-lateness, 0, lateness, settings.wait, rule.window]
            parent = times.get(rule.after, start)
            ts = times[name] = rng.choice([near(start + rng.choice(edges)), parent, parent + tick])
            link = rng.choice([{}, {"impression_id": row["impression_id"]}])
            if rng.random() < 0.3:
                link = {name: row[name] for name in ("impression_id", "event_id")}
                link["impression_ts"] = start
            label(task, ts, row, **link)

    def update(ts):
        if rng.random() < 0.5:
            row = {"kind": USER_UPDATE, "user_id": rng.choice(users)} | values(0.6, fields.user)
        else:
            row = {"kind": ITEM_UPDATE, "item_id": rng.choice(items)} | values(0.6, fields.item)
        log.append({"ts": ts} | row)

    for _ in range(rng.choice([0, 4])):
        update(UNDATED)
    now = rng.choice([0, -3 * tick, NEW_YEAR])
    while len(log) < size:
        step, action = rng.random(), rng.random()
        if step < 0.025:
            now = max(now, near(max([now, *(row["ts"] for row in log)]) + rng.choice(spans[3:])))
        elif step < 0.09:
            now = max(now, near(now + rng.choice(spans)))
        elif step < 0.16:
            now = near((now // period + 1) * period)
        elif step < 0.55:
            now += rng.choice([1, tick, tick])
        if action < 0.62:
            impression(now)
        elif action < 0.75:
            orphan = maybe(0.3, "lost", "reused")
            label(rng.randrange(len(tasks)), now, stranger(now), impression_id=orphan)
        elif action < 0.9:
            update(now)
        elif log:
            log.append(dict(rng.choice(log[-6:])))
    return sorted(log, key=lambda row: row["ts"])


def as_batch(log, settings):
    return pa.RecordBatch.from_pylist(log, settings.layout.schema)
