"""Reading given partitions from given offsets, outside any consumer group."""

from collections.abc import Collection, Mapping
from typing import NamedTuple, Self

from kafka import KafkaConsumer, TopicPartition, errors
from kafka.consumer.fetcher import Fetcher

from stream.kafka.cluster import BrokerError, Cluster, Partition

# kafka-python's own fails on a transaction's marker that compaction has emptied.
Fetcher.PartitionRecords._contains_abort_marker = lambda _self, batch: (
    batch.is_control_batch and any(marker.abort for marker in batch)
)


class Stretch(NamedTuple):
    """All the committed records of a partition from offset `start` up to `end`."""

    start: int
    end: int
    offsets: list[int]
    values: list[bytes | None]


class LostOffsets(BrokerError):
    def __init__(self, offsets: Mapping[Partition, int]) -> None:
        places = ", ".join(f"{Partition(*where)} at {at}" for where, at in sorted(offsets.items()))
        super().__init__(
            f"Kafka no longer holds the offsets to be read next ({places}): they have left "
            "retention or were deleted. See docs/live.md on gaps"
        )


class Reader:
    def __init__(self, cluster: Cluster, offsets: Mapping[Partition, int]) -> None:
        self._cluster, self.offsets = cluster, dict(offsets)
        self._consumer = cluster.connect(
            KafkaConsumer,
            enable_auto_commit=False,
            auto_offset_reset="none",
            isolation_level="read_committed",
            allow_auto_create_topics=False,
            fetch_max_wait_ms=100,
        )
        self._consumer.assign([TopicPartition(*where) for where in offsets])
        for where, offset in offsets.items():
            self._consumer.seek(TopicPartition(*where), offset)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._consumer.close(autocommit=False, timeout_ms=1000)

    def read(self, seconds: float, paused: Collection[Partition] = ()) -> dict[Partition, Stretch]:
        consumer = self._consumer
        consumer.resume(*(where for where in consumer.paused() if where not in paused))
        consumer.pause(*(TopicPartition(*where) for where in paused))

        def poll() -> dict:
            try:
                return consumer.poll(int(seconds * 1000))
            except errors.OffsetOutOfRangeError as error:
                raise LostOffsets(error.args[0]) from None

        fetched, stretches = self._cluster.patiently(poll), {}
        for where, start in self.offsets.items():
            records = fetched.get(where, [])
            end = self.offsets[where] = consumer.position(TopicPartition(*where), timeout_ms=0)
            if end > start:
                offsets, values = [r.offset for r in records], [r.value for r in records]
                stretches[where] = Stretch(start, end, offsets, values)
        return stretches
