"""Ingest: raw records from any partitions to the journal, by shard, at least once."""

import logging
import time
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from nearline.live.plan import Drain, Plan
from nearline.live.progress import ProgressFiles
from nearline.live.records import RecordReader, Records
from nearline.prometheus.roles import INGEST_CLOCK, INGEST_LAG, RECORDS, REJECTS, set_clock
from stream.clock import SourceClock, latest_event, moves_clock
from stream.columns import column
from stream.duration import NEVER, SECOND, wall_time
from stream.journal import LEARNED, Ending, Entry, Span
from stream.kafka.agent import Fetch, work
from stream.kafka.cluster import LAST, Cluster, Partition, Topic
from stream.kafka.reader import Stretch
from stream.kafka.writer import Writer
from stream.packing import pack

# Shards hold the events that are ahead of the slowest source, so only this many are sent.
_MOST_AHEAD = 400_000
# Seconds between looks at quiet topics, and between saves.
_TICK = 0.25
_TELL_STUCK = 30 * SECOND

log = logging.getLogger("nearline")


def ingest(run: Path, plan: Plan, cluster: Cluster, drain: Drain | None) -> None:
    with Writer(cluster, plan.journal) as journal:
        worker = Ingest(run, plan, cluster, journal, drain)
        work(worker, cluster, plan.config.kafka, plan.group("ingest"), list(plan.topics))


class Ingest:
    def __init__(
        self, run: Path, plan: Plan, cluster: Cluster, journal: Writer, drain: Drain | None
    ) -> None:
        self._plan, self._cluster, self._journal, self._drain = plan, cluster, journal, drain
        self._time = plan.config.time
        self._reader = RecordReader(plan)
        self._files = ProgressFiles(run, plan)
        self._progress = self._files.progress
        self._clock = SourceClock(self._progress, self._time.lateness, self._time.idle, bool(drain))
        self._mine: dict[Partition, str] = {}
        self._ends: dict[str, int] = {}  # of every source, at the last look
        self._topics: dict[str, Topic] = {}
        self._told: dict[str, int] = {}  # the marks that the journal has from this worker
        self._ahead: dict[str, deque[tuple[int, int]]] = defaultdict(deque)  # mark, events
        self._stuck: list[str] = []
        self._looked = self._saved = 0.0
        self._look()

    def assign(self, partitions: set[Partition]) -> None:
        if partitions != self._mine.keys():
            self.save()
            self._mine = {where: self._plan.source(where) for where in partitions}
            INGEST_CLOCK.clear()

    def offsets(self) -> dict[Partition, int]:
        return {where: self._offset(source) for where, source in self._mine.items()}

    def paused(self) -> list[Partition]:
        progress = self._progress
        lowest = progress.lowest(s for s in self._ends if not progress.is_idle(s))
        allowed, paused = _MOST_AHEAD // max(len(self._mine), 1), []
        for where, source in self._mine.items():
            ahead = self._ahead[source]
            while ahead and ahead[0][0] <= lowest:
                ahead.popleft()
            if self._at_goal([source]) or sum(count for _, count in ahead) > allowed:
                paused.append(where)
        return paused

    def take(self, fetch: Fetch) -> bool:
        if not fetch and time.monotonic() < self._looked + _TICK:
            return False
        progress, wall = self._progress, wall_time()
        before = dict(progress.offsets)
        # 1. Read the records, and move their sources' offsets and marks.
        fetch = {where: self._up_to_goal(where, stretch) for where, stretch in fetch.items()}
        sources = [self._mine[where] for where in fetch]
        records = self._reader.read(fetch, progress.floor, wall, [*map(progress.mark, sources)])
        self._move(fetch, records, wall)

        # 2. Only now ask for the topics' partitions and ends: no mark goes out without all the
        #    partitions that there were when its records were written.
        self._look()
        ending = self._ending()

        # 3. Write every shard its share, and wait for the acknowledgement.
        marks = {s: progress.marks.get(s, NEVER) for s in self._mine.values()}
        sources += [s for s in marks if s not in sources and marks[s] > self._told.get(s, NEVER)]
        if sources or ending:
            spans = [
                Span(s, before.get(s, 0), progress.offsets.get(s, 0), marks[s]) for s in sources
            ]
            topics = {topic.id: topic.partitions for topic in self._topics.values()}
            entry = Entry(topics, spans, records.events, records.records, ending)
            entries = entry.routed(records.users, records.items, self._plan.config.shards)
            self._journal.write({shard: list(pack(each)) for shard, each in enumerate(entries)})
            self._told |= marks
        self._count(fetch, records)

        # 4. Save the offsets. After a crash before this, the shards drop what they get again.
        if time.monotonic() > self._saved + _TICK:
            self.save()
        return ending is not None

    def save(self) -> None:
        self._files.exchange()
        self._saved = time.monotonic()

    def _move(self, fetch: Fetch, records: Records, wall: int) -> None:
        progress, events = self._progress, records.events
        progress.latest = max(progress.latest, latest_event(events, progress.floor))
        spans, times, moves = column(events, "span"), column(events, "ts"), moves_clock(events)
        for span, (where, stretch) in enumerate(fetch.items()):
            source, own = self._mine[where], spans == span
            progress.offsets[source] = stretch.end
            if len(moving := times[own & moves]):
                self._clock.read(source, moving, wall, stretch.end < self._ends.get(source, 0))
                self._ahead[source].append((progress.mark(source), int(np.count_nonzero(own))))

    def _count(self, fetch: Fetch, records: Records) -> None:
        for where, stretch in fetch.items():
            RECORDS.labels(where.topic).inc(len(stretch.offsets))
        rows = records.records
        rejected = rows["topic"].filter(pc.not_equal(rows["reason"], LEARNED))
        rejects = {each["values"]: each["counts"] for each in rejected.value_counts().to_pylist()}
        for topic in self._topics:
            sources = [source for where, source in self._mine.items() if where.topic == topic]
            unread = (max(self._ends.get(s, 0) - self._offset(s), 0) for s in sources)
            RECORDS.labels(topic)
            REJECTS.labels(topic).inc(rejects.get(topic, 0))
            INGEST_LAG.labels(topic).set(sum(unread))
            if sources:
                set_clock(INGEST_CLOCK, topic, self._progress.lowest(sources))

    def _look(self) -> None:
        # The time comes first, so that a freeze cannot pass for a silence that the broker saw.
        self._looked = time.monotonic()
        self._topics = self._cluster.unchanged(self._plan.topics)
        # An open transaction counts, since its events are on their way.
        ends = self._cluster.offsets(self._topics, LAST)
        self._ends = {self._plan.source(where): end for where, end in ends.items()}
        if self._drain:
            self._ends = {source: self._drain.goal.get(source, 0) for source in self._ends}
        offsets = {source: self._offset(source) for source in self._mine.values()}
        self._clock.look(int(self._looked * SECOND), offsets, self._ends)
        told, self._stuck = self._stuck, self._clock.stuck(_TELL_STUCK)
        for where, source in self._mine.items():
            if source in self._stuck and source not in told:
                log.warning("the clock waits for %s, where a transaction may be open", where)

    def _ending(self) -> Ending | None:
        if not self._drain or not self._at_goal(self._drain.goal):
            return None
        progress = self._progress
        clock = max(progress.newest, progress.floor)
        through = max(progress.latest + self._time.lateness, clock)
        if self._drain.closes and clock > progress.closed:
            # Samples are sent up to the lateness before they are known. None may be left over.
            through = max(through, clock + self._time.lateness)
        progress.floor = through if self._drain.closes else clock
        progress.closed = through if self._drain.closes else progress.closed
        return Ending(self._drain.goal, clock, through, self._drain.closes)

    def _up_to_goal(self, where: Partition, stretch: Stretch) -> Stretch:
        goal = self._drain.goal.get(self._mine[where], 0) if self._drain else stretch.end
        count = bisect_left(stretch.offsets, goal)
        return Stretch(
            stretch.start,
            min(stretch.end, max(goal, stretch.start)),
            stretch.offsets[:count],
            stretch.values[:count],
        )

    def _at_goal(self, sources: Iterable[str]) -> bool:
        drain = self._drain
        return drain is not None and all(self._offset(s) >= drain.goal.get(s, 0) for s in sources)

    def _offset(self, source: str) -> int:
        return max(self._progress.offsets.get(source, 0), self._plan.starts.get(source, 0))
