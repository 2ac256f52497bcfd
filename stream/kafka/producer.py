"""Many small records onto users' topics, each exactly once and in order within its partition."""

import asyncio
from collections import Counter
from collections.abc import Coroutine, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Self

from aiokafka import AIOKafkaProducer
from aiokafka import errors as aio_errors
from aiokafka.producer.message_accumulator import BatchBuilder
from kafka import KafkaAdminClient, errors
from kafka.admin import ConfigResource, ConfigResourceType

from stream.kafka.cluster import REQUEST_TIMEOUT, BrokerError, Cluster, Partition

# The keys and the values of one partition's records.
Records = tuple[Sequence[bytes | None], Sequence[bytes]]

# Kafka's default for max.message.bytes.
_USUAL_LIMIT = 1_048_588
# For a batch's header, and for what compression adds to bytes that do not compress.
_HEADROOM = 256
# Seconds. An idempotent producer retries for ever, so the deadline has to be ours.
_PATIENCE = 2 * REQUEST_TIMEOUT


class Producer:
    """Sends in rounds. One round is under way while the caller prepares the next.

    Filling aiokafka's batches directly takes a sixth of the CPU time of kafka-python's `send`
    (2.5 µs a record against 16). Its event loop has a thread of its own, so that this works where
    the caller has a loop too, as in a notebook.
    """

    def __init__(self, cluster: Cluster, topics: Sequence[str]) -> None:
        self._cluster = cluster
        self.sent = Counter(dict.fromkeys(topics, 0))  # Records that the broker has acknowledged.
        self.largest = _batch_limit(cluster, topics) - _HEADROOM  # Of a key and its value.
        self._thread, self._loop = ThreadPoolExecutor(1), asyncio.Runner()
        self._producer: Any = None
        self._round: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._thread:
            self._submit(self._stop())
            self._thread.submit(self._loop.close)

    def send(self, records: dict[Partition, Records]) -> None:
        """Start a round once the one before is acknowledged, which keeps the partitions level."""
        if self._producer is None:
            self._round = self._submit(self._start())
            self.flush()
        batches = {where: self._batches(*each) for where, each in records.items()}
        self.flush()
        self._round = self._submit(self._deliver(batches))

    def flush(self) -> None:
        access = self._cluster.access
        try:
            if self._round:
                self._round.result()
        except (TimeoutError, aio_errors.KafkaError) as error:
            if getattr(error, "retriable", True):
                raise BrokerError(f"Kafka at {access} has stopped taking records") from None
            raise self._cluster.refusal(error) from None

    def _batches(self, keys: Iterable[bytes | None], values: Iterable[bytes]) -> list[BatchBuilder]:
        batches = [self._producer.create_batch()]
        append = batches[-1].append
        # With no timestamp a record gets the wall's time. Retention would delete old times at once.
        for key, value in zip(keys, values, strict=True):
            while append(timestamp=None, key=key, value=value) is None:
                batches.append(self._producer.create_batch())
                append = batches[-1].append
        return batches

    def _submit(self, work: Coroutine[Any, Any, None]) -> Future[None]:
        return self._thread.submit(self._loop.run, work)

    async def _start(self) -> None:
        self._producer = AIOKafkaProducer(
            **self._cluster.access.client,
            enable_idempotence=True,
            acks="all",
            compression_type="lz4",
            max_batch_size=self.largest,
            request_timeout_ms=_PATIENCE * 1000,
        )
        await asyncio.wait_for(self._producer.start(), _PATIENCE)

    async def _deliver(self, batches: dict[Partition, list[BatchBuilder]]) -> None:
        async def in_turn(where: Partition) -> None:
            for batch in batches[where]:
                async with asyncio.timeout(_PATIENCE):
                    await (
                        await self._producer.send_batch(
                            batch, where.topic, partition=where.partition
                        )
                    )
                self.sent[where.topic] += batch.record_count()

        # All are waited for, so that `sent` is final when one has failed.
        for outcome in await asyncio.gather(*map(in_turn, batches), return_exceptions=True):
            if outcome:
                raise outcome

    async def _stop(self) -> None:
        if self._producer is not None:
            # `stop` waits for whatever is unsent, which with no broker is for ever.
            with suppress(TimeoutError):
                await asyncio.wait_for(self._producer.stop(), 1)
            await self._producer.client.close()


def _batch_limit(cluster: Cluster, topics: Sequence[str]) -> int:
    """The most that all of the topics take at once. Kafka's default where they do not say."""
    setting = "max.message.bytes"
    asked = [ConfigResource(ConfigResourceType.TOPIC, name, {setting: None}) for name in topics]
    admin = cluster.connect(KafkaAdminClient)
    try:
        found = admin.describe_configs(asked, config_filter="all")["topic"].values()
        return min([int(each[setting]["value"]) for each in found if each], default=_USUAL_LIMIT)
    except errors.KafkaError:
        return _USUAL_LIMIT
    finally:
        admin.close()
