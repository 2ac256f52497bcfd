"""The trainer of a live run: all shards' feeds in, checkpoints and the lake out."""

import logging
import time
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from features.delivery import Delivery, Inbox, Status
from nearline.cadence import Cadence
from nearline.live.plan import Drain, Plan
from nearline.live.topics import TopicWatch
from nearline.ownership import own
from nearline.training import Training
from stream.duration import NEVER, SECOND, to_datetime, wall_time
from stream.events import PLACED
from stream.journal import LEARNED, record_names
from stream.kafka.cluster import LAST, Cluster, Partition
from stream.kafka.reader import Reader
from stream.logs.records import LONGEST_RAW
from stream.packing import unpack
from stream.state import State
from trainers.checkpoints import Checkpoints, Manifest
from trainers.lake import RAW
from trainers.monitoring.alerts import RESOLVED, Row

# A shard is not read while this many of its rows wait for the others.
_MOST_WAITING = 100_000
# A trainer that has caught up learns and releases this often, in seconds, and saves this soon.
_FRESH, _PROMPT = 0.3, 3 * SECOND
_LOOK_EVERY, _REPORT_EVERY = 1, 30

log = logging.getLogger("nearline")


def trainer(run: Path, plan: Plan, cluster: Cluster, drain: Drain | None) -> None:
    # A trainer that was just killed may take a moment to let go of the lock.
    with own(run, patience=3):
        manifest = Checkpoints(run).latest() or Manifest(plan.settings)
        training = LiveTraining(run, plan, manifest)
        with training.running():
            training.follow(cluster, drain)


class LiveTraining(Training):
    saved = ("trainer", "releaser", "_inboxes", "_offsets")
    measure_every = 10 * SECOND

    def __init__(self, run: Path, plan: Plan, manifest: Manifest) -> None:
        self._plan, config = plan, plan.config
        self._inboxes = [Inbox(len(config.tasks)) for _ in range(config.shards)]
        self._offsets = [0] * config.shards
        self._reasons: set[str] = set()  # for a rejection, that the log has had
        self._topics_state: State | None = None
        self._goes_on = self._alerted = False
        super().__init__(run, config, manifest)
        exposure, kafka = config.input.exposure, config.kafka
        implied = {t: kafka.implied_type(t, config.layout, exposure) for t in kafka.topics}
        types = {t: "impression" if kind == exposure else kind for t, kind in implied.items()}
        self._topics = TopicWatch(config.alerts.feeds, types, self.trainer.alerts)
        if self._topics_state:
            self._topics.load_state_dict(self._topics_state)
        self.trainer.alerts.listeners.append(self._tell)

    def state_dict(self) -> State:
        return super().state_dict() | {"topics": self._topics.state_dict()}

    def load_state_dict(self, state: State) -> None:
        # After a replay, the shards have taken over the rest of its checkpoint.
        if "jobs" in state:
            for inbox, job in zip(self._inboxes, state["jobs"], strict=True):
                inbox.status = Status(job["clock"], job["tally"].tolist(), 0)
            self.trainer.load_state_dict(state["trainer"])
            self.releaser.load_state_dict(state["releaser"])
        else:
            super().load_state_dict(state)
            self._topics_state = state["topics"]

    def follow(self, cluster: Cluster, drain: Drain | None) -> None:
        plan, every, cadence = self._plan, self._config.checkpoints.every, Cadence()
        self.releaser.prompt = self.trainer.feeds.endless = self._goes_on = drain is None
        if not self._manifest.number:
            self.checkpoint()
        unsaved_rows = unsaved = False
        looked = watched = reported = time.monotonic()
        with Reader(cluster, self._positions()) as reader:
            while not (cluster.stop.is_set() or self._is_drained(drain)):
                # 1. Take in what has not been seen before, and work up to the lowest clock.
                full = [p for p in reader.offsets if self.trainer.backlog(p[1]) > _MOST_WAITING]
                for (_, shard), stretch in reader.read(_FRESH / 3, full).items():
                    for value in stretch.values:
                        unsaved_rows |= self._take(shard, Delivery.of(*unpack(value)))
                    self._offsets[shard], unsaved = stretch.end, True
                self.advance()

                # 2. With nothing more to read, do not wait for a full step. Release what is new.
                caught_up = False
                if time.monotonic() > looked + _FRESH:
                    ends = cluster.offsets(
                        cluster.unchanged({plan.feed: plan.own[plan.feed]}), LAST
                    )
                    caught_up = all(reader.offsets[at] >= end - 2 for at, end in ends.items())
                    if caught_up and not drain:
                        self.advance(score_all=True, learn_all=True)
                    if not drain:
                        self.releaser.offer_news()
                    looked = time.monotonic()
                if self.obey_rollback():
                    self.checkpoint()

                if time.monotonic() > watched + _LOOK_EVERY:
                    self._watch(cluster)
                    watched = time.monotonic()
                unsaved |= self.measure() or self._alerted

                # 3. Save the state, the offsets and the lake together.
                prompt = (self._alerted or (caught_up and unsaved_rows)) and not drain
                if unsaved and cadence.is_due(min(every, _PROMPT) if prompt else every):
                    with cadence.saving():
                        self.checkpoint()
                    self._alerted = False
                    # Rows that still wait for a step or another shard are owed a prompt save too.
                    waiting = any(map(self.trainer.backlog, range(self._config.shards)))
                    unsaved_rows, unsaved = unsaved_rows and (waiting or not caught_up), False
                    cluster.report(plan.group("trainer"), self._positions())
                    if time.monotonic() > reported + _REPORT_EVERY:
                        self._report()
                        reported = time.monotonic()
        drained = self._is_drained(drain)
        if drained and self._is_closed():
            self.advance(score_all=True, learn_all=True)
        self._goes_on = False
        if drained or unsaved or not drain:
            self.checkpoint(last=drained)
        if drained:
            cluster.report(plan.group("trainer"), self._positions())

    def _watch(self, cluster: Cluster) -> None:
        plan, statuses = self._plan, [inbox.status for inbox in self._inboxes]
        # A topic that is gone is for ingest to report.
        topics = {n: t for n, t in cluster.topics(plan.topics).items() if t.id == plan.topics[n]}
        ends = cluster.offsets(topics, LAST) if topics else {}
        sources = {where: plan.source(where) for where in ends}
        read = {
            where: max(plan.starts.get(source, 0), min(s.read.get(source, 0) for s in statuses))
            for where, source in sources.items()
        }
        self._topics.look(wall_time(), self.trainer.clock, ends, read, alert=self._goes_on)
        self.trainer.feeds.silences.explained = self._topics.explained()

    def _tell(self, alert: Row) -> None:
        self._alerted = True
        level = logging.INFO if alert["state"] == RESOLVED else logging.WARNING
        # A field's value may hold a line break, which must not pass for a line of the log.
        log.log(level, "%s: %s", alert["kind"], " ".join(alert["detail"].split()))

    def _standing(self) -> dict[str, Any]:
        return super()._standing() | {"live": self._goes_on} | self._topics.status()

    def _take(self, shard: int, delivery: Delivery) -> bool:
        """Whether it had any new rows."""
        if not (fresh := self._inboxes[shard].take(delivery)):
            return False
        feed, records = fresh
        self.push(shard, feed)
        if len(records):
            self._lake.write(RAW, records.filter(records["partition"].is_valid()))
            if records["reason"].null_count < len(records):
                self._manifest.overlap += len(records.filter(pc.equal(records["reason"], LEARNED)))
                self._reject(records.filter(pc.not_equal(records["reason"], LEARNED)))
        return any((records, feed.exposures, feed.samples, feed.corrections, feed.summaries))

    def _reject(self, records: pa.RecordBatch) -> None:
        source = record_names(records["topic"], records["partition"], records["offset"])
        raw = pc.utf8_slice_codeunits(records["raw"], 0, LONGEST_RAW)
        columns = [records["reason"], source, records["offset"], raw, records["at"]]
        rows = pa.record_batch(columns, schema=PLACED)
        self.reject(rows)
        for reason in set(rows["reason"].unique().to_pylist()).difference(self._reasons):
            first = source[rows["reason"].index(reason).as_py()].as_py()
            log.warning("rejected %s: %s. The view `rejected` has this and any more", first, reason)
            self._reasons.add(reason)

    def _is_drained(self, drain: Drain | None) -> bool:
        statuses = (inbox.outlook_status for inbox in self._inboxes)
        return drain is not None and all(
            each and each.ending and each.ending.reaches(drain.goal, drain.closes)
            for each in statuses
        )

    def _is_closed(self) -> bool:
        statuses = (inbox.outlook_status for inbox in self._inboxes)
        return all(each and each.ending and each.ending.closes for each in statuses)

    def _look_ahead(self) -> None:
        # Shards' clocks differ only if ingest was killed as it told them the time.
        clock = max(each.outlook_status.clock for each in self._inboxes if each.outlook_status)
        feeds, unfinished = zip(*(inbox.look_ahead(clock) for inbox in self._inboxes), strict=True)
        for shard, feed in enumerate(feeds):
            self.push(shard, feed)
        self.advance(score_all=True)
        self.trainer.summarise(list(unfinished), complete=False)

    def _tallies(self) -> list:
        return [inbox.status.tally for inbox in self._inboxes]

    def _describe(self, manifest: Manifest) -> None:
        super()._describe(manifest)
        manifest.closed = self._is_closed()
        manifest.late = sum(inbox.status.late for inbox in self._inboxes)

    def _positions(self) -> dict[Partition, int]:
        return {Partition(self._plan.feed, n): offset for n, offset in enumerate(self._offsets)}

    def _report(self) -> None:
        manifest = self._manifest
        events = sum(sum(counts.values()) for counts in manifest.events.values())
        clock = (
            f"{to_datetime(manifest.clock):%Y-%m-%d %H:%M:%S}" if manifest.clock > NEVER else "-"
        )
        told = f"{events:,} events, {manifest.late:,} late, {manifest.rejected:,} rejected"
        log.info("checkpoint %d at event time %s: %s", manifest.number, clock, told)
