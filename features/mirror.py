"""A server's copy of what one shard knows of its users."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pyarrow as pa

from features.attributes import Attributes
from features.behaviour import Behaviour
from features.encoding import AT, CORRECTS, KIND, OPEN, USER, encode, stamped
from features.feed import describe
from features.job import FeatureJob
from features.news import News
from features.precedents import Precedents
from features.settings import FeatureSettings
from stream.columns import column, to_batch
from stream.duration import NEVER
from stream.errors import RunError
from stream.events import IMPRESSION
from stream.hashing import NO_KEY
from stream.state import State, Stateful

_NO_READS = np.zeros(0, np.int64)


class Mirror(Stateful):
    """Starts from a feature job's state, without its join, and follows the job's news.

    As in the job, an event enters the state only once its lateness has passed. A request for a
    later time plays its user's `recent` events on a copy of that user's state.
    """

    saved = ("clock", "entered", "updated", "recent", "attributes", "behaviour", "precedents")
    clock: int
    entered: int
    updated: int
    recent: np.ndarray

    def __init__(self, settings: FeatureSettings, job: State, through: int | None = None) -> None:
        """With `through`, it also sees the events up to then that the job has yet to take."""
        self._settings = settings
        self.attributes = Attributes(settings.layout.fields)
        self.behaviour, self._copy = Behaviour(settings), Behaviour(settings)
        self.precedents = Precedents(settings)
        self.clock = self.entered = self.updated = 0
        self.recent = np.zeros(0)
        self.load_state_dict(job)
        self.recent = self.recent.copy()
        self.behaviour.expire(self.clock)
        self._expected = self.recent[:0]  # the events of the outlook
        self.now = 1 + (self.clock + settings.lateness if through is None else self.clock)
        if through is not None and through > self.clock:
            self._look_ahead(job, through)

    def take(self, news: News) -> None:
        """Repeats change nothing, and a gap is an error."""
        if news.is_outlook and news.clock < self.clock:
            return
        if news.is_outlook and news.clock > self.clock:
            raise RunError("the news before an outlook is missing from the run's users topic")
        self._update(news)
        self._add(news)
        self.clock, self.now = max(self.clock, news.clock), max(self.now, news.now)
        self._expected = self._expected[self._expected[:, AT] > self.clock]
        if count := self.behaviour.due(self.recent, self.clock):
            due, self.recent = self.recent[:count], self.recent[count:]
            self.entered += count
            self.behaviour.users.meet(due)
            self.behaviour.run(due, _NO_READS, count)
            self.behaviour.expire(self.clock)
            self.precedents.expire(self.clock)

    def exposures(
        self, impressions: pa.RecordBatch, shards: Sequence["Mirror"] = ()
    ) -> pa.RecordBatch:
        """One user's impressions as in `Feed.exposures`, with no text. None sees another.

        Given all the `shards`, it takes the fields that are still missing from their precedents.
        """
        impressions = stamped(impressions, self.clock)
        shown, source = encode(impressions, self._settings.layout)
        self.attributes.fill(shown, impressions, source)
        if shards:
            self.precedents.fill(shown, [each.precedents for each in shards])
        user = shown[0, USER] if len(shown) else NO_KEY
        # The clock stays behind while a message is only partly in.
        last = self.recent[-1, AT] if len(self.recent) else self.clock
        own = [each[each[:, USER] == user] for each in (self.recent, self._expected)]
        events = np.concatenate([own[0], own[1][own[1][:, AT] > last], shown])
        writes = len(events) - len(shown)
        self._copy.copy_for(events, self.behaviour)
        self._copy.users.meet(events)
        features = self._copy.run(events, np.arange(writes, len(events)), writes)
        places = np.argsort(source)
        described = describe(shown[places], self._settings.layout.fields)
        described["position"] = impressions["position"]
        return to_batch(described | {name: each[places] for name, each in features.items()})

    def _look_ahead(self, state: State, through: int) -> None:
        job, settings = FeatureJob(self._settings, followed=True), self._settings
        job.load_state_dict(deepcopy(state))
        # A record with a wrong date would otherwise have every user forgotten. It waits.
        reached = job.last_event(settings.expiry) + settings.lateness
        if self.clock > NEVER and through > reached + settings.expiry:
            through = reached
        job.advance(through)
        self.take(replace(job.news(through + 1), clock=self.clock, is_outlook=True))

    def _update(self, news: News) -> None:
        # An outlook's updates come again, in their turn, and leave the same attributes.
        seen = 0 if news.is_outlook else self.updated - news.first_update
        if seen < 0:
            raise RunError(f"{-seen:,} attribute updates are missing from the run's users topic")
        if len(updates := news.updates[seen:]):
            rows, source = encode(updates, self._settings.layout)
            self.attributes.fill(rows, updates, source)
            self.updated += 0 if news.is_outlook else len(updates)

    def _add(self, news: News) -> None:
        taken = self.entered + len(self.recent)
        missing = 0 if news.is_outlook else news.taken - taken
        if len(news.events):
            numbers, rows = column(news.events, "number"), column(news.events, "row")
            start, end = np.searchsorted(numbers, [self.entered, taken])
            places = numbers[start:end] - self.entered
            is_open = self.recent[places, CORRECTS] == OPEN
            self.recent[places[is_open]] = rows[start:end][is_open]
            self.precedents.note(rows[end:][rows[end:, KIND] == IMPRESSION])
            skipped = numbers[end] - taken if end < len(rows) else 0
            if news.is_outlook:
                self.recent[places[is_open], CORRECTS] = OPEN
                self._expected = np.concatenate([self._expected[:skipped], rows[end:]])
            else:
                missing = skipped or missing - len(rows[end:])
                self.recent = self.recent if skipped else np.concatenate([self.recent, rows[end:]])
        if missing > 0:
            raise RunError(f"{missing:,} events are missing from the run's users topic")
