"""Events through a feature job, the outage detector and the feeds' watch, with no model."""

import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pyarrow as pa

from features.job import FeatureJob
from nearline.config import from_plain
from stream.columns import column
from stream.duration import DAY, HOUR, MINUTE, SECOND
from stream.events import IMPRESSION, PLACED
from stream.ordering import stable_order
from stream.state import read_state, write_state
from trainers.lake import schemas
from trainers.monitoring.alerts import Alerts
from trainers.monitoring.feeds.settings import FeedSettings
from trainers.monitoring.feeds.watch import FeedWatch
from trainers.outages.pauses import Pauses
from trainers.outages.settings import OutageSettings
from trainers.outcomes import CORRECTION, SAMPLE, make_outcomes

START = 20_458 * DAY  # Monday, 2026-01-05


class Tables:
    """A lake in memory."""

    def __init__(self, layout):
        self.rows, self._schemas = defaultdict(list), schemas(layout)

    def write(self, name, rows):
        self.rows[name] += rows.select(self._schemas[name].names).to_pylist()


class Watched:
    def __init__(self, features, settings=None, outages=None):
        self._settings = (features, settings or FeedSettings(), outages or OutageSettings())
        self._job, self.lake = FeatureJob(features), Tables(features.layout)
        self._at = self._users = np.zeros(1, np.int64)  # by the impressions' numbers
        self._make()

    def _make(self):
        features, settings, outages = self._settings
        self.alerts = Alerts(self.lake)
        self.pauses = Pauses(outages, features, self.alerts, None)
        self.feeds = FeedWatch(settings, features, self.pauses, self.alerts, self.lake)

    def restart(self):
        with tempfile.TemporaryDirectory() as folder:
            write_state([each.state_dict() for each in self._parts()], Path(folder))
            self._make()
            for each, state in zip(self._parts(), read_state(Path(folder)), strict=True):
                each.load_state_dict(state)

    def _parts(self):
        return self.alerts, self.pauses, self.feeds

    def reject(self, times, reason="bad"):
        sources = [f"log:{at}" for at in times]
        rows = [[reason] * len(times), sources, times, sources, times]
        self.feeds.reject(pa.record_batch(rows, schema=PLACED))
        return self

    def take(self, events, clock=None):
        self._job.push(events)
        feed = self._job.advance(clock or events["ts"][-1].as_py() - 1)
        self._at = np.append(self._at, column(feed.exposures, "at"))
        self._users = np.append(self._users, column(feed.exposures, "keys")[:, 0])
        outcomes = np.concatenate(
            [
                make_outcomes(column(b, "known"), kind, column(b, "number"), column(b, "labels"))
                for kind, b in ((SAMPLE, feed.samples), (CORRECTION, feed.corrections))
            ]
        )
        outcomes = outcomes[stable_order(outcomes, 2)]
        self.pauses.observe(outcomes, self._at[outcomes[:, 2]], self._users[outcomes[:, 2]])
        self.feeds.take(feed.clock, feed.exposures, feed.responses)
        return self

    def replay(self, events):
        self.take(events, events["ts"][-1].as_py() + self._settings[0].lateness)
        self.feeds.finish()
        self.feeds.write_unfinished()
        return self

    @property
    def told(self):
        return sorted(self.lake.rows["alerts"], key=lambda row: (row["ts"], row["id"]))

    @property
    def kinds(self):
        return [row["kind"] for row in self.told]


def hours(ts):
    return (ts - START) / HOUR


def shop(layout, days=6, visits=1500, seed=0, clicks=lambda hour: 1, unclicked=0.0, open_at=None):
    """Visits of 12 impressions, with daily cycles in traffic and in rates. Purchases have no id,
    and come hours later. `clicks` scales the chance of one by the hour, `unclicked` is the chance
    that an impression is bought with none, and `open_at` says which hours have traffic.
    """
    rng = np.random.default_rng(seed)
    hour = rng.uniform(0, 24 * days, 2 * visits * days)
    hour = hour[rng.random(len(hour)) < 0.5 - 0.35 * np.cos(hour * np.pi / 12)]
    hour = np.repeat(hour[open_at(hour)] if open_at else hour, 12)
    user, count = np.repeat(rng.integers(0, 2 * visits, len(hour) // 12), 12), len(hour)
    ts = START + (hour * HOUR + rng.uniform(0, 2 * MINUTE, count)).astype(np.int64)
    click = rng.random(count) < 0.1 * (1 + 0.25 * np.sin(hour * np.pi / 12)) * clicks(hour)
    happened = {
        "impression": (np.ones(count, bool), 0),
        "click": (click, 5 * SECOND),
        "stay": (click & (rng.random(count) < 0.6), 40 * SECOND),
        "purchase": (
            rng.random(count) < np.where(click, 0.1, unclicked),
            MINUTE + np.minimum(4 * HOUR * rng.weibull(0.5, count), 2.9 * DAY).astype(np.int64),
        ),
    }
    happened = {layout.kinds[k]: each for k, each in happened.items() if k in layout.kinds}
    row = np.concatenate([np.flatnonzero(chosen) for chosen, _ in happened.values()])
    kind = np.concatenate(
        [np.full(chosen.sum(), k, np.int8) for k, (chosen, _) in happened.items()]
    )
    ts = np.concatenate([(ts + delay)[chosen] for chosen, delay in happened.values()])
    given = {
        "ts": ts,
        "kind": kind,
        "user_id": user[row],
        "item_id": rng.integers(0, 3000, count)[row],
        "impression_id": pa.array(row, mask=kind == layout.kinds["purchase"]),
        "field.platform": pa.array(["ios", "web", "android"]).take(
            pa.array(user[row] % 3, mask=kind != IMPRESSION)
        ),
    }
    columns = [pa.array(given.get(f.name, pa.nulls(len(ts)))).cast(f.type) for f in layout.schema]
    return pa.record_batch(columns, schema=layout.schema).take(np.argsort(ts, kind="stable"))


def without(events, kind, start, end, share=1.0, among=True):
    """Less that share of one kind's events, or of all if it is None, between two hours."""
    hour = hours(column(events, "ts"))
    lost = (start <= hour) & (hour < end) & among
    lost &= np.random.default_rng(1).random(len(hour)) < share
    return events.filter(~lost | (kind is not None and column(events, "kind") != kind))


def _features(**tasks):
    tasks = {"click": {"window": "10m"}, **tasks, "purchase": {"window": "3d", "after": "click"}}
    return from_plain({"tasks": tasks, "features": {"context": ["platform"]}}).feature_settings


DEFAULT, WITH_STAYS = _features(), _features(stay={"window": "10m", "after": "click"})
CLICK = 0
