"""The feature job of one shard: a pure function of its events and clock marks."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from features.attributes import Attributes
from features.counters import IMPRESSION_BIT, READ, DecayedCounts
from features.encoding import AT, FIELDS, ITEM, KIND, SHOWN, TS, USER, encode, number_of
from features.feed import DESCRIPTION, Feed
from features.join import LabelJoin
from features.settings import FeatureSettings
from features.timeline import interleave
from features.users import UserState
from stream.columns import BatchQueue, column, concatenate, take, to_batch
from stream.duration import NEVER
from stream.events import IMPRESSION, Fields, field_column
from stream.hashing import mix_known
from stream.kernel import kernel
from stream.state import Stateful

OUTCOMES = ("used", "repeat", "organic")
_USED, _REPEAT, _ORGANIC = range(3)


def counter_names(fields: Fields) -> list[str]:
    """What each of an exposure's `counts` is kept for."""
    return ["user", "user and item", *(f"user and {name}" for name in fields.item + fields.context)]


class FeatureJob(Stateful):
    """`push` events, then `advance` to a clock that no event still to come is at or before.

    An impression reads the state at its own time. Every event enters the state `lateness` after
    its time, so features hold only what serving could have known.
    """

    saved = ("clock", "tally", "_pending", "_unseen", "_attributes", "_join", "_counts", "_users")

    def __init__(self, settings: FeatureSettings) -> None:
        self._settings = settings
        tasks, fields = len(settings.layout.tasks), settings.layout.fields
        self.clock = NEVER
        # For impressions and then each task's events, how many had each of the `OUTCOMES`.
        self.tally = np.zeros((1 + tasks, len(OUTCOMES)), np.int64)
        self._pending = BatchQueue()
        self._unseen = np.zeros((0, FIELDS + len(fields.categorical + fields.numeric)), np.int64)
        self._attributes = Attributes(fields)
        self._join = LabelJoin(settings)
        # The largest table of all, and one user's counts are small enough for single precision.
        self._counts = DecayedCounts(
            tasks, settings.features.half_lives, settings.expiry, dtype=np.float32
        )
        self._users = UserState(settings)
        self._no_events = self._stamped(pa.RecordBatch.from_pylist([], settings.layout.schema))
        self._no_summary = self._users.summary(0, 0)

    def push(self, events: pa.RecordBatch, clock: int = NEVER) -> None:
        """Add events that are sorted by `ts`. A late one is taken at the current clock, or at
        `clock` if the job has yet to be advanced to that.
        """
        self._pending.push(self._stamped(events, clock))

    def advance(self, clock: int) -> Feed:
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
            samples.append(self._join.samples(self.clock))
            if self.clock == complete:
                summaries.append(self._users.summary(end, complete))
            self._expire()
            if self.clock == clock:
                break
        exposures, corrections = (concatenate(batches) for batches in zip(*parts, strict=True))
        return Feed(clock, exposures, concatenate(samples), corrections, concatenate(summaries))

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

    def _stamped(self, events: pa.RecordBatch, clock: int = NEVER) -> pa.RecordBatch:
        at = np.maximum(column(events, "ts"), max(self.clock, clock) + 1)
        return events.append_column("at", pa.array(at))

    def _run(self, clock: int) -> tuple[pa.RecordBatch, pa.RecordBatch]:
        """The exposures and corrections up to `clock`."""
        # 1. Take the events, fill in attributes, and drop repeats.
        events = concatenate([self._no_events, *self._pending.pop_through("at", clock)])
        rows, source = encode(events, self._settings.layout)
        self._attributes.fill(rows, events, source)
        fresh = self._join.first_of_kind(rows)
        self._count(rows[~fresh & (rows[:, KIND] >= IMPRESSION), KIND], _REPEAT)
        waiting = len(self._unseen)
        unseen = np.empty((waiting + np.count_nonzero(fresh), rows.shape[1]), np.int64)
        unseen[:waiting] = self._unseen
        rows, source = rows.take(np.flatnonzero(fresh), 0, unseen[waiting:], "clip"), source[fresh]
        self._users.meet(rows, events["user_id"], source)
        is_shown = rows[:, KIND] == IMPRESSION
        shown = rows.compress(is_shown, axis=0)

        # 2. Join the events whose lateness has passed.
        known = unseen[:, AT] + self._settings.lateness
        count = np.searchsorted(known, clock, "right")
        due, self._unseen = unseen[:count], unseen[count:].copy()
        corrections = self._join.join(shown, due)
        organic = (due[:, KIND] > IMPRESSION) & (due[:, SHOWN] == NEVER)
        self._count(due[:, KIND][organic], _ORGANIC)
        self._count(due[:, KIND][~organic], _USED)

        # 3. Read the state for each impression, between the writes of those events.
        reads = waiting + np.flatnonzero(is_shown)
        order = interleave(shown[:, AT].copy(), known[:count])
        steps = np.concatenate([reads, np.arange(count)])[order]
        fields = self._settings.layout.fields
        marks, keys = _counted(unseen, len(fields.user), len(fields.categorical))
        marks = np.where(order < len(reads), READ, marks[steps])
        at = known[steps] - self._settings.lateness
        counts, idle = self._counts.run(at, keys, marks, steps)
        features = {"counts": counts, "idle": idle} | self._users.run(unseen, steps, marks == READ)
        self.clock = clock
        return to_batch(self._describe(shown, events, source[is_shown]) | features), corrections

    def _describe(
        self, shown: np.ndarray, events: pa.RecordBatch, source: np.ndarray
    ) -> dict[str, np.ndarray | pa.Array]:
        fields = self._settings.layout.fields
        numeric = FIELDS + len(fields.categorical)
        names = [field_column(name) for name in fields.categorical]
        own = take(events.select([*DESCRIPTION, *names]), source)
        return {
            "at": shown[:, AT].copy(),
            "ts": shown[:, TS].copy(),
            "number": np.arange(self._join.taken - len(shown), self._join.taken) + 1,
            **{name: own[name] for name in DESCRIPTION},
            **{
                name: self._attributes.text(index, shown[:, FIELDS + index], own[name])
                for index, name in enumerate(names)
            },
            "keys": shown.take([USER, ITEM, *range(FIELDS, numeric)], axis=1),
            "numeric": number_of(shown[:, numeric:]),
        }

    def _count(self, kinds: np.ndarray, outcome: int) -> None:
        self.tally[:, outcome] += np.bincount(kinds - IMPRESSION, minlength=len(self.tally))

    def _expire(self) -> None:
        self._join.expire(self.clock)
        self._users.expire(self.clock)
        self._counts.table.expire(self.clock, self._settings.expiry + self._settings.lateness)


@kernel
def _counted(events: np.ndarray, user_fields: int, fields: int) -> tuple[np.ndarray, np.ndarray]:
    """What each event adds to the counters, and its keys in the order of `counter_names`."""
    marks = np.zeros(len(events), np.int64)
    keys = np.zeros((len(events), 2 + fields - user_fields), np.int64)
    for i in range(len(events)):
        if events[i, KIND] == IMPRESSION or events[i, SHOWN] != NEVER:
            marks[i] = IMPRESSION_BIT << (events[i, KIND] - IMPRESSION)
            user = events[i, USER]
            keys[i, 0], keys[i, 1] = user, mix_known(user, events[i, ITEM])
            for k in range(2, keys.shape[1]):
                value = events[i, FIELDS + user_fields + k - 2]
                keys[i, k] = mix_known(user, mix_known(k, value))
    return marks, keys
