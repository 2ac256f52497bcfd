"""One shard of a live run: a pure function of its journal partition."""

from copy import deepcopy
from dataclasses import asdict, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from features.delivery import FEED, Delivery, Status
from features.feed import Feed
from features.job import FeatureJob
from features.news import News
from features.settings import FeatureSettings
from stream.columns import column, concatenate
from stream.duration import NEVER
from stream.errors import RunError
from stream.events import IMPRESSION
from stream.journal import Ending, Entry, source_name
from stream.state import Stateful


class Shard(Stateful):
    """`take` entries in order, and `deliver` and `tell` whenever it suits. Save it only then."""

    saved = ("job", "offset", "told", "ending", "_read", "_marks", "_topics", "_delivered", "_late")

    def __init__(self, settings: FeatureSettings) -> None:
        self._lateness = settings.lateness
        self.job = FeatureJob(settings, followed=True)
        self.told = 0  # the offset on the users topic from which a server follows this state
        self.offset = 0  # of the next entry
        self.ending: dict | None = None  # the last one, until more is read
        self._read: dict[str, int] = {}
        self._marks: dict[str, int] = {}
        self._topics: dict[str, int] = {}
        self._delivered: dict[str, int] = {}
        self._late = 0
        self._clock = NEVER  # that the job is to be advanced to
        self._changed = 0  # the `offset` after the last entry that brought anything new
        self._records: list[pa.RecordBatch] = []
        self._ready: list[Delivery] = []
        self._news: list[News] = []

    def take(self, offset: int, entry: Entry) -> None:
        self.offset, clock = offset + 1, max(self._clock, self.job.clock)
        # 1. Drop what an earlier try of ingest has sent, and never skip a gap.
        events, records = entry.unseen(self._read)
        moved = False
        for source, start, end, mark in entry.spans:
            read = self._read.get(source, 0)
            if start > read:
                raise RunError(
                    f"the journal lacks offsets {read} to {start} of the source {source}"
                )
            if end >= read:
                moved |= end > read
                self._read[source] = end
                self._marks[source] = max(self._marks.get(source, NEVER), mark)

        # 2. Take the events at the clock that the entries before this one gave.
        if len(events):
            self.job.push(events, clock)
            is_late = (column(events, "ts") <= clock) & (column(events, "kind") >= IMPRESSION)
            self._late += int(np.count_nonzero(is_late))
        if len(records) and records["at"].null_count < len(records):
            at = pc.max_element_wise(records["at"], clock + 1, skip_nulls=False)
            records = records.set_column(records.schema.get_field_index("at"), "at", at)

        # 3. Follow the lowest mark. A worker may not have heard of a new partition yet.
        self._topics = {t: max(n, self._topics.get(t, 0)) for t, n in entry.topics.items()}
        sources = (source_name(t, k) for t, count in self._topics.items() for k in range(count))
        self._clock = max(clock, min(self._marks.get(source, NEVER) for source in sources))
        if moved or self._clock > clock or entry.ending:
            self._records.append(records)
            self.ending, self._changed = None, self.offset
        if entry.ending:
            self._end(entry.ending)

    def deliver(self) -> list[Delivery]:
        if self._records:
            self._make_ready(self.job.advance(self._clock, early=True))
        ready, self._ready = self._ready, []
        return ready

    def tell(self) -> list[News]:
        """For servers, as far as `deliver` has gone."""
        news, self._news = self._news, []
        return news

    def _end(self, ending: Ending) -> None:
        clock, through = max(self._clock, ending.clock), max(self._clock, ending.through)
        if ending.closes:
            self._make_ready(self.job.close(through), now=through + 1)
        else:
            self._make_ready(self.job.advance(clock, early=True))
        # The job itself assumes nothing of the events to come.
        job = self.job if ending.closes else deepcopy(self.job)
        rows = _rows(job.advance(through)) | {"unfinished": job.unfinished_period()}
        if not ending.closes:
            rows["unfinished"] = rows["unfinished"][:0]
        status = Status(job.clock, job.tally.tolist(), self._late, ending, dict(self._read))
        self._ready.append(Delivery(self._changed, dict.fromkeys(rows, 0), rows, status, True))
        self._news.append(replace(job.news(through + 1), clock=self.job.clock, is_outlook=True))
        self.ending = asdict(ending)

    def _make_ready(self, feed: Feed, now: int | None = None) -> None:
        self._news.append(self.job.news(feed.clock + 1 + self._lateness if now is None else now))
        rows = _rows(feed) | {"records": concatenate(self._records)}
        first = {kind: self._delivered.get(kind, 0) for kind in rows}
        status = Status(feed.clock, self.job.tally.tolist(), self._late, read=dict(self._read))
        self._ready.append(Delivery(self._changed, first, rows, status))
        self._delivered = {kind: first[kind] + len(rows[kind]) for kind in rows}
        self._records = []


def _rows(feed: Feed) -> dict[str, pa.RecordBatch]:
    return {kind: getattr(feed, kind) for kind in FEED}
