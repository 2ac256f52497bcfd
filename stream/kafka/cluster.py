"""A Kafka cluster's topics and offsets, and how long to bear with one that does not answer."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

from kafka import KafkaAdminClient, TopicPartition, errors
from kafka.structs import OffsetAndMetadata

from stream.errors import NearlineError
from stream.kafka.access import PREFIX, Access

Answer = TypeVar("Answer")

# What `Cluster.offsets` takes besides a time.
LAST, FIRST = -1, -2
# Seconds. A request that hangs is given up soon enough for an outage to be told within 30.
REQUEST_TIMEOUT = 10
_FIRST_CONTACT = 6
_TELL_AFTER, _TELL_EVERY = 3, 30
_CHECK_LOGIN = f"Check {PREFIX}USERNAME, {PREFIX}PASSWORD, {PREFIX}MECHANISM and {PREFIX}PROTOCOL"

log = logging.getLogger("nearline")


class BrokerError(NearlineError):
    """Kafka cannot be reached, refuses a request, or lacks what the run needs."""


class Partition(NamedTuple):
    topic: str
    partition: int

    def __str__(self) -> str:
        return f"{self.topic}:{self.partition}"


@dataclass(frozen=True)
class Topic:
    id: str  # differs from that of a deleted topic of the same name
    partitions: int


class Cluster:
    """Each request is tried for `patience` seconds. Each answer touches `health_file`."""

    def __init__(
        self,
        access: Access,
        stop: threading.Event | None = None,
        health_file: Path | None = None,
        patience: float = _FIRST_CONTACT,
    ) -> None:
        self.access, self.stop, self.patience = access, stop or threading.Event(), patience
        self._health_file, self._touched = health_file, 0.0
        self.answered = 0.0  # when it last did, by the wall clock
        self._admin = self.connect(KafkaAdminClient)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._admin.close()

    def connect(self, client: Callable[..., Answer], **options: Any) -> Answer:
        """One of kafka-python's clients."""

        def attempt() -> Answer:
            with _complaints() as complaints:
                try:
                    return client(
                        **self.access.client,
                        bootstrap_timeout_ms=_FIRST_CONTACT * 1000,
                        request_timeout_ms=REQUEST_TIMEOUT * 1000,
                        reconnect_backoff_max_ms=1000,
                        **options,
                    )
                except errors.KafkaTimeoutError:
                    raise self._cause(complaints) from None

        return self.patiently(attempt)

    def _cause(self, complaints: list[Exception]) -> Exception:
        protocol = self.access.security["security_protocol"]
        first = str(complaints[0]) if complaints else "no answer"
        advice = f"Check --brokers, and {PREFIX}PROTOCOL if it needs TLS or a login"
        # kafka-python loses a refusal that comes together with the end of the connection.
        if protocol.startswith("SASL") and first.endswith("socket disconnected"):
            first, advice = "it hung up, as if it had refused the credentials", _CHECK_LOGIN
        vague = errors.KafkaConnectionError(f"{first}, by {protocol}. {advice}")
        return next(filter(_is_about_login, complaints), vague)

    def refusal(self, error: Exception) -> BrokerError:
        name = type(error).__name__
        if _is_about_login(error):
            what = f"the credentials ({name}). {_CHECK_LOGIN}"
        else:
            what = f"a request: {error if name in str(error) else repr(error)}"
        return BrokerError(f"Kafka at {self.access} refused {what}")

    def patiently(self, request: Callable[[], Answer]) -> Answer:
        started, tell = time.monotonic(), float(_TELL_AFTER)
        while True:
            try:
                answer = request()
                break
            except errors.KafkaError as error:
                if not error.retriable:
                    raise self.refusal(error) from None
                waited = time.monotonic() - started
                cause = str(error).replace("KafkaConnectionError: ", "")
                trouble = f"cannot reach Kafka at {self.access} for {waited:.0f} s: {cause}"
                if waited >= self.patience or self.stop.wait(0.25):
                    raise BrokerError(trouble) from None
                if waited >= tell:
                    log.error("%s; giving up after %.0f s", trouble, self.patience)
                    tell = waited + _TELL_EVERY
        if tell > _TELL_AFTER:
            log.info("Kafka answers again")
        self.answered = time.time()
        if self._health_file and time.monotonic() > self._touched + 1:
            self._health_file.touch()
            self._touched = time.monotonic()
        return answer

    def topics(self, names: Iterable[str]) -> dict[str, Topic]:
        """Those of the topics that exist."""
        asked = list(names)

        def describe() -> dict[str, Topic]:
            found = {}
            for topic in self._admin.describe_topics(asked):
                error = errors.for_code(topic["error_code"])
                if error is errors.NoError:
                    found[topic["name"]] = Topic(str(topic["topic_id"]), len(topic["partitions"]))
                elif error is not errors.UnknownTopicOrPartitionError:
                    raise error(topic["name"])
            return found

        return self.patiently(describe)

    def unchanged(self, ids: dict[str, str]) -> dict[str, Topic]:
        """The topics, which must still have these ids."""
        started = time.monotonic()
        while True:
            found = self.topics(ids)
            gone = [name for name in ids if name not in found or found[name].id != ids[name]]
            if not gone:
                return found
            # A broker may learn of a topic a little after the others.
            if time.monotonic() > started + _TELL_AFTER:
                raise BrokerError(f"the topic {gone[0]} was deleted while the run was using it")
            time.sleep(0.25)

    def create(
        self,
        topics: Iterable[str],
        partitions: int,
        replication: int | None = None,
        configs: dict[str, str] | None = None,
    ) -> None:
        """Create those of the topics that are missing, and wait until they can be used."""
        names = list(topics)
        shape = {"num_partitions": partitions, "replication_factor": replication or -1}

        def create(name: str) -> None:
            with suppress(errors.TopicAlreadyExistsError):
                self._admin.create_topics({name: shape | {"configs": configs or {}}})
            self._admin.wait_for_topics([name])

        for name in set(names).difference(self.topics(names)):
            self.patiently(lambda: create(name))  # noqa: B023 (called at once)

    def offsets(
        self, topics: dict[str, Topic], when: int, committed: bool = False
    ) -> dict[Partition, int]:
        """For each partition: its `FIRST` offset, the one after its `LAST`, or the first from a
        time in epoch milliseconds on, which is -1 if there is none.

        With `committed`, the end is where the first open transaction begins.
        """
        asked = {
            TopicPartition(name, number): when
            for name, topic in topics.items()
            for number in range(topic.partitions)
        }
        level = "read_committed" if committed else "read_uncommitted"
        found = self.patiently(lambda: self._admin.list_partition_offsets(asked, level))
        return {Partition(*where): at.offset for where, at in found.items()}

    def report(self, group: str, offsets: dict[Partition, int]) -> None:
        """Commit offsets for a group with no members, so that Kafka's tools can show its lag."""
        given = {TopicPartition(*p): OffsetAndMetadata(at, "", -1) for p, at in offsets.items()}
        with suppress(errors.KafkaError):
            self._admin.alter_group_offsets(group, given)


def _is_about_login(error: Exception) -> bool:
    """By name, since each of the two client libraries has classes of its own."""
    return "Sasl" in type(error).__name__


@contextmanager
def _complaints() -> Iterator[list[Exception]]:
    """Why connections fail. kafka-python only logs that, and then raises a plain time-out."""
    heard: list[Exception] = []

    def hear(record: logging.LogRecord) -> bool:
        if isinstance(record.args, tuple):
            heard.extend(each for each in record.args if isinstance(each, Exception))
        return False

    logger = logging.getLogger("kafka.net.manager")
    level = logger.level
    logger.setLevel(logging.WARNING)
    logger.addFilter(hear)
    try:
        yield heard
    finally:
        logger.removeFilter(hear)
        logger.setLevel(level)
