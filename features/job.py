"""The feature job of one shard: a pure function of its events and clock marks."""

from copy import copy
from dataclasses import replace

import numpy as np
import pyarrow as pa

from features.attributes import Attributes
from features.behaviour import Behaviour
from features.encoding import (
    AT,
    CORRECTS,
    FIELDS,
    ITEM,
    KIND,
    OPEN,
    SHOWN,
    USER,
    encode,
    stamped,
)
from features.feed import DESCRIPTION, Feed, describe
from features.join import LabelJoin
from features.keyed import NamedRows
from features.news import News
from features.precedents import Precedents
from features.settings import FeatureSettings
from stream.clock import latest_event
from stream.columns import BatchQueue, concatenate, take, to_batch
from stream.duration import NEVER
from stream.events import IMPRESSION, field_column
from stream.state import Stateful

OUTCOMES = ("used", "repeat", "organic")
_USED, _REPEAT, _ORGANIC = range(3)


class FeatureJob(Stateful):
    """`push` events, then `advance` to a clock that no event still to come is at or before.

    An event is joined when the clock passes its time, and stays in `recent` until its lateness has
    passed too. A job that is `followed` keeps its `news` until it is asked for.
    """

    saved = (
        "clock",
        "tally",
        "entered",
        "updated",
        "recent",
        "attributes",
        "behaviour",
        "precedents",
        "_pending",
        "_join",
    )

    def __init__(self, settings: FeatureSettings, followed: bool = False) -> None:
        self._settings, self._followed = settings, followed
        tasks, fields = len(settings.layout.tasks), settings.layout.fields
        self.clock = NEVER
        # For impressions and then each task's events, how many had each of the `OUTCOMES`.
        self.tally = np.zeros((1 + tasks, len(OUTCOMES)), np.int64)
        self.entered = self.updated = 0  # events that have left `recent`, and attribute updates
        self.recent = np.zeros((0, FIELDS + len(fields.categorical + fields.numeric)), np.int64)
        self.attributes = Attributes(fields)
        self.behaviour = Behaviour(settings, NamedRows)
        self.precedents = Precedents(settings)
        self._users = self.behaviour.users
        self._pending = BatchQueue()
        self._join = LabelJoin(settings)
        self._no_events = stamped(pa.RecordBatch.from_pylist([], settings.layout.schema), NEVER)
        self._no_summary = self._users.summary(0, 0)
        self._described = [*DESCRIPTION, *map(field_column, fields.categorical)]
        self._joined: list[tuple[np.ndarray, np.ndarray]] = []  # numbers and rows
        self._updates: list[pa.RecordBatch] = []

    def push(self, events: pa.RecordBatch, clock: int = NEVER) -> None:
        """Add events that are sorted by `ts`. A late one is taken at the current clock, or at
        `clock` if the job has yet to be advanced to that.
        """
        self._pending.push(stamped(events, max(self.clock, clock)))

    def advance(self, clock: int, early: bool = False) -> Feed:
        """With `early`, samples come as soon as their labels are all in."""
        lateness, period = self._settings.lateness, int(self._settings.lifecycle.period)
        clock = max(clock, self.clock)
        parts, samples, summaries = [], [], [self._no_summary]
        while True:
            # A period is complete once its last events are known. With no users, none is owed.
            since = self.clock + 1 - lateness
            if not len(self._users):
                first = self._pending.first("at")
                since = max(since, clock if first is None else first)
            end = (since // period + 1) * period
            complete = end - 1 + lateness
            parts.append(self._run(min(clock, complete)))
            samples.append(self._join.samples(self.clock, early))
            if self.clock == complete:
                summaries.append(self._users.summary(end, complete))
            self._join.expire(self.clock)
            self.behaviour.expire(self.clock)
            self.precedents.expire(self.clock)
            if self.clock == clock:
                break
        exposures, corrections, responses = map(concatenate, zip(*parts, strict=True))
        return Feed(
            clock, exposures, concatenate(samples), corrections, responses, concatenate(summaries)
        )

    def close(self, clock: int = NEVER) -> Feed:
        """Advance, and end every wait there. Labels that come afterwards are corrections."""
        feed = self.advance(clock)
        cut_short = self._join.samples(self.clock, close=True)
        return replace(feed, samples=concatenate([feed.samples, cut_short]))

    def unfinished_period(self) -> pa.RecordBatch:
        """The summary of the period of the last known events, unless it is complete."""
        period, last = int(self._settings.lifecycle.period), self.clock - self._settings.lateness
        if (last + 1) % period == 0:
            return self._no_summary
        return self._users.summary((last // period + 1) * period, self.clock)

    def last_event(self, silence: int) -> int:
        """How far the events that wait for the clock go, before any longer `silence`."""
        waiting, last = copy(self._pending), self.clock
        while parts := waiting.pop_through("at", last + silence):
            last = max(last, *(latest_event(events, self.clock) for events in parts))
        return last

    def news(self, now: int) -> News:
        """Since the last call."""
        none = (np.zeros(0, np.int64), self.recent[:0])
        numbers, rows = (
            np.concatenate(each)[::-1] for each in zip(none, *self._joined, strict=True)
        )
        numbers, latest = np.unique(numbers, return_index=True)
        # The other columns serve only the join, and as hashes they would not compress.
        columns = np.arange(rows.shape[1])
        needed = np.isin(columns, [AT, KIND, USER, ITEM, SHOWN, CORRECTS]) | (columns >= FIELDS)
        events = to_batch({"number": numbers, "row": rows[latest] * needed})
        updates = concatenate([self._no_events, *self._updates])
        self._joined, self._updates = [], []
        taken = self.entered + len(self.recent)
        return News(events, updates, self.updated - len(updates), self.clock, now, taken)

    def _run(self, clock: int) -> tuple[pa.RecordBatch, pa.RecordBatch, pa.RecordBatch]:
        """The exposures, corrections and responses up to `clock`."""
        # 1. Take the events, fill in attributes, and drop repeats.
        events = concatenate([self._no_events, *self._pending.pop_through("at", clock)])
        rows, source = encode(events, self._settings.layout)
        self.attributes.fill(rows, events, source)
        is_update = rows[:, KIND] < IMPRESSION
        updates = source[is_update]
        self.updated += len(updates)
        fresh = self._join.first_of_kind(rows)
        self._count(rows[~fresh & ~is_update, KIND], _REPEAT)
        waiting = len(self.recent)
        recent = np.empty((waiting + np.count_nonzero(fresh), rows.shape[1]), np.int64)
        recent[:waiting] = self.recent
        rows, source = rows.take(np.flatnonzero(fresh), 0, recent[waiting:], "clip"), source[fresh]
        self._users.meet(rows, (events["user_id"], source))
        is_shown = rows[:, KIND] == IMPRESSION
        shown = rows.compress(is_shown, axis=0)
        self.precedents.note(shown)

        # 2. Join them, and the labels that earlier runs had to leave open.
        labels = np.flatnonzero(recent[:, CORRECTS] == OPEN)
        self._join.join(shown, recent, labels, clock)
        if self._followed:
            resolved = labels[(labels < waiting) & (recent[labels, CORRECTS] != OPEN)]
            changed = np.concatenate([resolved, np.arange(waiting, len(recent))])
            self._joined.append((self.entered + changed, recent[changed]))
            self._updates += [take(events, updates)] if len(updates) else []

        # 3. Count the events whose lateness has passed.
        count = self.behaviour.due(recent, clock)
        due, self.recent = recent[:count], recent[count:].copy()
        self.clock, self.entered = clock, self.entered + count
        labelled = due.compress(due[:, KIND] > IMPRESSION, axis=0)
        organic = labelled[:, SHOWN] == NEVER
        self._count(labelled[:, KIND][organic], _ORGANIC)
        self._count(labelled[:, KIND][~organic], _USED)
        self.tally[0, _USED] += count - len(labelled)

        # 4. Read the state for each impression, between the writes of those events.
        features = self.behaviour.run(recent, waiting + np.flatnonzero(is_shown), count)
        own = self._as_given(shown, take(events.select(self._described), source[is_shown]))
        own["number"] = np.arange(self._join.taken - len(shown), self._join.taken) + 1
        exposures = to_batch(describe(shown, self._settings.layout.fields) | own | features)
        return exposures, self._join.corrections(labelled), self._join.responses(labelled)

    def _as_given(self, shown: np.ndarray, own: pa.RecordBatch) -> dict[str, np.ndarray | pa.Array]:
        """The impressions' own columns, with the text of the fields that were filled in."""
        return {name: own[name] for name in DESCRIPTION} | {
            name: self.attributes.text(index, shown[:, FIELDS + index], own[name])
            for index, name in enumerate(self._described[len(DESCRIPTION) :])
        }

    def _count(self, kinds: np.ndarray, outcome: int) -> None:
        self.tally[:, outcome] += np.bincount(kinds - IMPRESSION, minlength=len(self.tally))
