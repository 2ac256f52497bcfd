"""A feature worker: its shards' journal partitions in, their feed and users partitions out."""

import logging
import time
from pathlib import Path

from features.shard import Shard
from nearline.cadence import Cadence
from nearline.live.plan import Drain, Plan, shard_snapshots
from nearline.prometheus.roles import EVENTS, FEATURES_CLOCK, FEATURES_LAG, SNAPSHOT, set_clock
from stream.duration import SECOND
from stream.journal import Ending, Entry
from stream.kafka.agent import Fetch, work
from stream.kafka.cluster import LAST, Cluster, Partition, Topic
from stream.kafka.writer import Writer
from stream.packing import pack, unpack
from stream.snapshots import Fenced

log = logging.getLogger("nearline")


def features(run: Path, plan: Plan, cluster: Cluster, drain: Drain | None) -> None:
    with Writer(cluster, plan.feed) as feed, Writer(cluster, plan.users) as users:
        worker = FeatureWorker(run, plan, cluster, feed, users, drain)
        work(worker, cluster, plan.config.kafka, plan.group("features"), [plan.journal])


class FeatureWorker:
    def __init__(
        self,
        run: Path,
        plan: Plan,
        cluster: Cluster,
        feed: Writer,
        users: Writer,
        drain: Drain | None,
    ) -> None:
        self._plan, self._cluster, self._drain = plan, cluster, drain
        self._feed, self._users = feed, users
        self._snapshots = [shard_snapshots(run, shard) for shard in range(plan.config.shards)]
        self._shards: dict[int, Shard] = {}
        self._fenced: dict[int, float] = {}  # when each shard was found claimed by another
        self._cadence, self._checked = Cadence(), 0.0

    def assign(self, partitions: set[Partition]) -> None:
        numbers = {where.partition for where in partitions}
        if numbers != self._shards.keys():
            # A shard that stays needs no reloading: its state follows from its offset alone.
            self._shards = {n: shard for n, shard in self._shards.items() if n in numbers}
            self._fenced = {n: when for n, when in self._fenced.items() if n in numbers}
            for gauge in (FEATURES_CLOCK, FEATURES_LAG, SNAPSHOT):
                for number in set(range(len(self._snapshots))).difference(numbers):
                    gauge.remove(number)
            for number in numbers.difference(self._shards):
                EVENTS.labels(number)
                self._snapshots[number].claim()
                shard = self._shards[number] = Shard(self._plan.config.feature_settings)
                if state := self._snapshots[number].load():
                    shard.load_state_dict(state)
            held = ", ".join(map(str, sorted(numbers)))
            log.info("has %s", f"the shards {held}" if numbers else "no shards")
        for number, when in list(self._fenced.items()):
            # The group has left it here all this while, so the other's claim was the stale one.
            if time.monotonic() > when + self._plan.config.kafka.session_timeout / SECOND:
                self._snapshots[number].claim()
                del self._fenced[number]
                self.save()

    def offsets(self) -> dict[Partition, int]:
        return {Partition(self._plan.journal, n): shard.offset for n, shard in self._shards.items()}

    def paused(self) -> list[Partition]:
        return []

    def take(self, fetch: Fetch) -> bool:
        # 1. Work through the entries, which drops the source offsets that were seen before.
        messages, news, ended = {}, {}, False
        for where, stretch in fetch.items():
            shard = self._shards[where.partition]
            for offset, value in zip(stretch.offsets, stretch.values, strict=True):
                shard.take(offset, entry := Entry.of(*unpack(value)))
                EVENTS.labels(where.partition).inc(len(entry.events))
            deliveries = shard.deliver()
            messages[where.partition] = [value for each in deliveries for value in pack(each)]
            if told := shard.tell():
                news[where.partition] = [value for each in told for value in pack(each)]
            ended |= any(each.is_outlook for each in deliveries)

        # 2. Write the results, and wait for the acknowledgement.
        self._feed.write(messages)
        self._users.write(news)
        for number in news:
            self._shards[number].told = self._users.ends[number]

        # 3. Only then save. After a crash, the same rows go out again under the same numbers.
        if ended or self._cadence.is_due(self._plan.config.checkpoints.every):
            self.save()
        if ended or time.monotonic() > self._checked + (0.2 if self._drain else 1):
            self._measure(self._cluster.unchanged(self._plan.own)[self._plan.journal])
            self._checked = time.monotonic()
            return self._is_drained()
        return False

    def save(self) -> None:
        with self._cadence.saving():
            for number, shard in self._shards.items():
                try:
                    self._snapshots[number].save(shard.offset, shard.state_dict(), shard.ending)
                    SNAPSHOT.labels(number).set_to_current_time()
                except Fenced:
                    log.info("saves nothing of shard %d, which another worker has claimed", number)
                    self._fenced.setdefault(number, time.monotonic())

    def _measure(self, journal: Topic) -> None:
        for (_, number), end in self._cluster.offsets({self._plan.journal: journal}, LAST).items():
            if shard := self._shards.get(number):
                FEATURES_LAG.labels(number).set(max(end - shard.offset, 0))
                set_clock(FEATURES_CLOCK, number, shard.job.clock)

    def _is_drained(self) -> bool:
        drain, endings = self._drain, (snapshots.note() for snapshots in self._snapshots)
        return drain is not None and all(
            ending and Ending(**ending).reaches(drain.goal, drain.closes) for ending in endings
        )
