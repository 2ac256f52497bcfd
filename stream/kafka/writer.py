"""Writing the run's own topics."""

from collections.abc import Mapping, Sequence
from typing import Self

from kafka import KafkaProducer

from stream.kafka.cluster import REQUEST_TIMEOUT, Cluster
from stream.packing import LARGEST_MESSAGE

# What Kafka adds to a message is far less than this.
TOPIC_LIMIT = LARGEST_MESSAGE + (1 << 16)


class Writer:
    def __init__(self, cluster: Cluster, topic: str) -> None:
        self._cluster, self._topic = cluster, topic
        self.ends: dict[int, int] = {}  # for each partition, the offset after its last message
        self._producer = cluster.connect(
            KafkaProducer,
            acks="all",
            # `write` retries by itself, and readers drop what they have seen.
            enable_idempotence=False,
            retries=0,
            allow_auto_create_topics=False,
            max_request_size=TOPIC_LIMIT,
            max_block_ms=REQUEST_TIMEOUT * 1000,
            delivery_timeout_ms=(REQUEST_TIMEOUT + 1) * 1000,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._producer.close(timeout=0)

    def write(self, messages: Mapping[int, Sequence[bytes]]) -> None:
        """Return once each partition has its messages, in order, and at least once."""
        for turn in range(max(map(len, messages.values()), default=0)):
            # With only one under way for each partition, none can overtake one that fails.
            left = {number: each[turn] for number, each in messages.items() if turn < len(each)}
            self._cluster.patiently(lambda: self._send(left))  # noqa: B023 (called at once)

    def _send(self, left: dict[int, bytes]) -> None:
        sent = {n: self._producer.send(self._topic, each, partition=n) for n, each in left.items()}
        for number, receipt in sent.items():
            self.ends[number] = receipt.get(timeout=REQUEST_TIMEOUT + 2).offset + 1
            del left[number]
