"""Running a worker as a Faust agent that is handed whole fetches.

Faust gives the group membership and the lifecycle. Its driver reads a record at a time from the
committed offsets, reads open transactions and skips lost offsets, so this file, and no other,
overrides parts of it and of aiokafka that are half private.
"""

import asyncio
import gc
import itertools
import time
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import suppress
from typing import Any, Protocol, TypeVar

import aiokafka
import faust
import mode
from aiokafka import errors
from aiokafka.consumer.fetcher import FetchResult
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, ConsumerMessage

from stream.duration import MILLISECOND
from stream.kafka.cluster import REQUEST_TIMEOUT, Cluster, Partition
from stream.kafka.reader import LostOffsets, Stretch
from stream.kafka.settings import KafkaSettings

Answer = TypeVar("Answer")
Fetch = dict[Partition, Stretch]

# A batch has a fixed cost, so records are gathered for this many seconds, or up to these limits.
_GATHER, _MOST_RECORDS, _MOST_BYTES = 0.1, 60_000, 16 << 20
_REPORT_EVERY, _LEAVING = 2, 2


class Worker(Protocol):
    """Its methods are called one at a time, and may block."""

    def assign(self, partitions: set[Partition]) -> None:
        """These are its partitions from now on."""

    def offsets(self) -> dict[Partition, int]:
        """Where each of its partitions is to be read from."""

    def paused(self) -> Collection[Partition]: ...

    def take(self, fetch: Fetch) -> bool:
        """Called at least once a second, with stretches from `offsets`. True if it is done."""

    def save(self) -> None:
        """Called last, unless something failed."""


def work(
    worker: Worker, cluster: Cluster, settings: KafkaSettings, group: str, topics: Sequence[str]
) -> None:
    """Share the topics with the group's other members, until the worker is done or stopped."""

    async def run() -> None:
        await _Member(worker, cluster, settings, group, topics).run()

    # A fetch is many short-lived objects with no cycles. By default they would set off the
    # collector so often that it took a third of ingest's time.
    thresholds = gc.get_threshold()
    gc.set_threshold(4 * _MOST_RECORDS)
    try:
        asyncio.run(run())
    except errors.KafkaError as error:
        raise cluster.refusal(error) from None
    finally:
        gc.set_threshold(*thresholds)


class _Member:
    def __init__(
        self,
        worker: Worker,
        cluster: Cluster,
        settings: KafkaSettings,
        group: str,
        topics: Sequence[str],
    ) -> None:
        self.worker, self.cluster, self.settings = worker, cluster, settings
        self.taking = asyncio.Event()
        self._turn = asyncio.Lock()
        self._taken, self._done = time.monotonic(), False
        self._failure: BaseException | None = None
        self._app = _App(
            group,
            value_serializer="raw",
            web_enabled=False,
            topic_disable_leader=True,
            topic_allow_declare=False,
            stream_wait_empty=False,
            agent_supervisor=mode.CrashingSupervisor,
            Schema=_WholeFetches,
        )
        self._app.member = self
        self._app.agent(self._app.topic(*topics, acks=False), name="worker")(self._agent)

    async def run(self) -> None:
        app = self._app
        starting = asyncio.create_task(app.start())
        try:
            while not (self._done or self.cluster.stop.is_set()):
                await asyncio.sleep(0.05)
                if failure := self._failure or app.crash_reason:
                    raise failure
                if starting.done():
                    starting.result()
                app.consumer.check_errors()
                # Nothing is fetched during a rebalance, or by a member with no partitions.
                if time.monotonic() > self._taken + 0.5 and not self._turn.locked():
                    await self._take({})
            await self.call(self._finish)
            if self._failure:
                raise self._failure
            await app.consumer.report(self.worker.offsets())
        finally:
            self._done = True
            starting.cancel()
            # Leaving the group spares the other members its time-out.
            with suppress(TimeoutError):
                await asyncio.wait_for(app.stop(), REQUEST_TIMEOUT / 2)

    async def call(self, method: Callable[..., Answer], *arguments: Any) -> Answer:
        """On another thread, so that a long snapshot holds up neither Faust nor a rebalance."""

        def guarded() -> Answer:
            try:
                return method(*arguments)
            except BaseException as error:
                self.fail(error)
                raise

        async with self._turn:
            return await asyncio.to_thread(guarded)

    def fail(self, error: BaseException) -> None:
        self._failure = self._failure or error

    def wanted(self, assigned: set[Partition]) -> tuple[dict[Partition, int], set[Partition]]:
        if self._done or self._failure:
            return {}, set()
        self.worker.assign(assigned)
        return self.worker.offsets(), set(self.worker.paused())

    async def _agent(self, fetches: AsyncIterator[Fetch]) -> None:
        async for fetch in fetches:
            self.taking.set()
            await self._take(fetch)

    async def _take(self, fetch: Fetch) -> None:
        def take() -> None:
            if not (self._done or self._failure):
                # Faust may drop a fetch in a rebalance, or hand it over after a later one.
                offsets = self.worker.offsets()
                due = {at: each for at, each in fetch.items() if each.start == offsets.get(at)}
                self._done = self.worker.take(due)

        await self.call(take)
        self._taken = time.monotonic()

    def _finish(self) -> None:
        self._done = True
        if not self._failure:
            self.worker.save()


class _WholeFetches(faust.Schema):
    def loads_value(self, app: Any, message: Any, **_: Any) -> Fetch:
        return message.value


class _BareRecords(dict):
    """aiokafka's fetched partitions, made to yield records as its decoder gives them. Wrapping
    each in a `ConsumerRecord` would take three quarters of the time of reading.

    It would also fail on a transaction's marker that compaction has emptied.
    """

    def __setitem__(self, where: Any, result: Any) -> None:
        if isinstance(result, FetchResult):
            records = result._partition_records
            records._consumer_record = lambda _where, record: record
            records._contains_abort_marker = lambda batch: any(
                ControlRecord.parse(marker.key) == ABORT_MARKER for marker in batch
            )
        super().__setitem__(where, result)


class _Thread(driver.AIOKafkaConsumerThread):
    """Has an event loop of its own, so heartbeats go on whatever the worker does."""

    _reporting: asyncio.Task | None = None
    _reported = 0.0

    def _create_worker_consumer(self, transport: Any) -> aiokafka.AIOKafkaConsumer:
        member = self.app.member
        session = member.settings.session_timeout // MILLISECOND
        return aiokafka.AIOKafkaConsumer(
            **member.cluster.access.client,
            group_id=self.app.conf.id,
            partition_assignment_strategy=[RoundRobinPartitionAssignor],
            enable_auto_commit=False,
            auto_offset_reset="none",
            isolation_level="read_committed",
            session_timeout_ms=session,
            heartbeat_interval_ms=min(session // 4, 1000),
            request_timeout_ms=session + REQUEST_TIMEOUT * 1000,
            max_poll_interval_ms=member.settings.poll_interval // MILLISECOND,
            metadata_max_age_ms=2000,
            fetch_min_bytes=1 << 16,
            fetch_max_wait_ms=50,
            max_partition_fetch_bytes=4 << 20,
        )

    async def on_start(self) -> None:
        await super().on_start()
        self._ensure_consumer()._fetcher._records = _BareRecords()

    async def on_thread_stop(self) -> None:
        """With no broker to take leave of, aiokafka's stop hangs or raises."""
        with suppress(TimeoutError, asyncio.CancelledError, errors.KafkaError):
            await asyncio.wait_for(super().on_thread_stop(), _LEAVING)

    async def fetch(self, offsets: dict[Partition, int], paused: set[Partition]) -> Fetch:
        consumer = self._ensure_consumer()
        assignment = consumer._subscription.subscription.assignment
        starts = {
            aiokafka.TopicPartition(*where): offset
            for where, offset in offsets.items()
            if where not in paused and assignment.active and where in assignment.tps
        }
        for where, offset in starts.items():
            state = assignment.state_value(where)
            if not state.has_valid_position or state.position != offset:
                consumer.seek(where, offset)
        if time.monotonic() > self._reported + _REPORT_EVERY:
            self._reported = time.monotonic()
            self._reporting = asyncio.create_task(self.report(offsets))
        try:
            gathered = await self._gather(list(starts))
        except (errors.OffsetOutOfRangeError, errors.NoOffsetForPartitionError) as error:
            if assignment.active:
                raise LostOffsets(error.args[0]) from None
        if not assignment.active:
            # What came after the rebalance was read from the committed offsets.
            return {}
        ends = {where: assignment.state_value(where).position for where in starts}
        return {
            Partition(*where): Stretch(start, ends[where], *gathered[where])
            for where, start in starts.items()
            if ends[where] > start
        }

    async def _gather(self, partitions: list[Any]) -> dict[Any, tuple[list, list]]:
        gathered: dict[Any, tuple[list, list]] = {where: ([], []) for where in partitions}
        until, room, size = time.monotonic() + _GATHER, _MOST_RECORDS, 0
        if not partitions:
            # With none named, aiokafka would read them all.
            await self.stand_by()
        while room and size < _MOST_BYTES and (left := until - time.monotonic()) > 0:
            fetched = await self._ensure_consumer().getmany(
                *partitions, timeout_ms=left * 1000, max_records=room
            )
            for where, records in fetched.items():
                values = [record.value for record in records]
                gathered[where][0].extend([record.offset for record in records])
                gathered[where][1].extend(values)
                room, size = room - len(records), size + sum(map(len, filter(None, values)))
        return gathered

    async def stand_by(self) -> None:
        """aiokafka leaves the group if nothing is fetched for the poll interval, and does not
        rejoin until something is. This counts as a fetch.
        """
        with self._ensure_consumer()._subscription.fetch_context():
            await asyncio.sleep(_GATHER)

    async def report(self, offsets: dict[Partition, int]) -> None:
        """Committed offsets are never read back. They let Kafka's tools show the lag."""
        ours = {aiokafka.TopicPartition(*where): offset for where, offset in offsets.items()}
        if ours:
            with suppress(errors.KafkaError, TimeoutError):
                await asyncio.wait_for(self._ensure_consumer().commit(ours), _REPORT_EVERY)


class _Consumer(driver.Consumer):
    _serials = itertools.count(1)

    def _new_consumer_thread(self) -> _Thread:
        return _Thread(self, loop=self.loop, beacon=self.beacon)

    async def getmany(self, timeout: float) -> AsyncIterator[tuple[TP, ConsumerMessage]]:
        """One message, whose value is the fetch. The next is asked for once it has been taken."""
        member, assigned = self.app.member, self.assignment()
        if not self.flow_active:
            await self._thread.call_thread(self._thread.stand_by)
            return
        try:
            # A worker that is left with no partitions is told so, and lets go of those it had.
            wanted = await member.call(member.wanted, {Partition(*where) for where in assigned})
            if not assigned:
                await self._thread.call_thread(self._thread.stand_by)
                return
            fetch = await self._thread.call_thread(self._thread.fetch, *wanted)
        except Exception as error:
            member.fail(error)
            await asyncio.sleep(_GATHER)
            return
        where = min(assigned)
        member.taking.clear()
        yield (
            where,
            ConsumerMessage(
                *where,
                offset=next(self._serials),
                timestamp=time.time(),
                timestamp_type=0,
                headers=None,
                key=None,
                value=fetch,
                checksum=None,
                serialized_value_size=0,
                tp=where,
                generation_id=self.app.consumer_generation_id,
            ),
        )
        with suppress(TimeoutError):
            await asyncio.wait_for(member.taking.wait(), timeout)

    async def report(self, offsets: dict[Partition, int]) -> None:
        await self._thread.call_thread(self._thread.report, offsets)

    def check_errors(self) -> None:
        """A fatal error of the coordinator is otherwise only raised by a fetch."""
        consumer = self._thread._consumer
        if consumer and consumer._coordinator:
            consumer._coordinator.check_errors()

    async def seek_to_committed(self) -> dict[TP, int]:
        return {}

    async def verify_all_partitions_active(self) -> None:
        """Faust would warn of every partition that it has not seen a record of."""


class _Transport(driver.Transport):
    Consumer = _Consumer


class _Boot(faust.App.BootStrategy):
    enable_kafka_producer = False


class _App(faust.App):
    BootStrategy = _Boot
    member: _Member

    def _new_transport(self) -> _Transport:
        return _Transport(self.conf.broker_consumer, self, loop=self.loop)

    def _create_directories(self) -> None:
        """Faust would leave folders for its tables in the working directory."""
