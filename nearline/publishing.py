"""Sending logs to Kafka: which topic and partition a record goes to, and when."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from nearline.config import Config, ConfigLike, as_config
from nearline.stopping import stop_requests
from stream.duration import DAY, SECOND
from stream.errors import ConfigError
from stream.events import IMPRESSION
from stream.kafka.access import Access
from stream.kafka.cluster import BrokerError, Cluster, Partition, Topic
from stream.kafka.producer import Producer, Records
from stream.logs.outgoing import OutgoingRecords
from stream.logs.sources import find_sources

# Seconds: the longest wait for a gap of over a day, the shortest wait, which gathers the records
# of a busy log into batches, and how often the broker is asked for a sign of life during a wait.
_LONGEST_LULL, _SHORTEST_WAIT, _CHECK_EVERY = 10, 0.005, 5
_TELL_EVERY = 10
_MOST_PARTITIONS = 10_000

log = logging.getLogger("nearline")


@dataclass(frozen=True)
class Published:
    sent: dict[str, int]  # records for each topic
    oversized: list[str]  # `path:line` of the rows that went only as a note, which a run rejects


def publish(
    logs: str | Path | Sequence[str | Path],
    brokers: str,
    config: ConfigLike | None = None,
    *,
    speed: float | None = None,
    partitions: int = 3,
) -> Published:
    """Send every record of the logs to the config's topics, in time order, as JSON.

    `speed` is a multiple of real time; with none it goes flat out. Topics that are missing are
    created with `partitions`. Ctrl-C and SIGTERM raise a KeyboardInterrupt that says how far it
    got.
    """
    if speed is not None and not 0 < speed < math.inf:
        raise ConfigError(f"speed must be a number above 0, not {speed:g}")
    if not 1 <= partitions <= _MOST_PARTITIONS:
        raise ConfigError(f"partitions must be from 1 to {_MOST_PARTITIONS}, not {partitions}")
    settings = as_config(config) or Config()
    names, patterns = settings.kafka.topics, [logs] if isinstance(logs, str | Path) else logs
    with Cluster(Access.of(brokers)) as cluster:
        # First of all, so that a run started beside this one does not wait for the sort.
        cluster.create(names, partitions)
        router = _Router(settings, cluster.topics(names))
        sources = [each for each in find_sources(patterns, settings.input) if each.role == "log"]
        with (
            Producer(cluster, names) as producer,
            OutgoingRecords(sources, settings.input, settings.layout, producer.largest) as records,
        ):
            if records.oversized:
                log.warning(
                    "%d of the rows, such as %s, are too large for Kafka or a run. Each goes as a "
                    "short note, which the run lists as rejected",
                    len(records.oversized),
                    records.oversized[0],
                )
            _send(records, router, producer, cluster, speed)
    return Published(dict(producer.sent), records.oversized)


def _send(
    records: OutgoingRecords,
    router: "_Router",
    producer: Producer,
    cluster: Cluster,
    speed: float | None,
) -> None:
    def how_far() -> str:
        shares = ", ".join(f"{count:,} to {topic}" for topic, count in producer.sent.items())
        return f"{producer.sent.total():,} of {records.records:,} records ({shares})"

    def wait(seconds: float) -> None:
        producer.flush()
        if not stop.wait(min(seconds, _CHECK_EVERY)) and seconds > _CHECK_EVERY:
            cluster.topics(producer.sent)

    log.info("sending %s records", f"{records.records:,}")
    batches, told = records.batches(), time.monotonic()
    try:
        with stop_requests() as stop:
            for batch in _paced(batches, speed, wait, stop) if speed else batches:
                if stop.is_set():
                    break
                producer.send(router.split(batch))
                if time.monotonic() > told + _TELL_EVERY:
                    log.info("sent %s", how_far())
                    told = time.monotonic()
            producer.flush()
    except BrokerError as error:
        raise BrokerError(f"{error}. It had acknowledged {how_far()}") from None
    finally:
        batches.close()
    if producer.sent.total() < records.records:
        raise KeyboardInterrupt(f"stopped after {how_far()}")


def _paced(
    batches: Iterator[pa.RecordBatch],
    speed: float,
    wait: Callable[[float], None],
    stop: threading.Event,
) -> Iterator[pa.RecordBatch]:
    """The same records, each yielded when it is due."""
    last: tuple[float, float] | None = None  # The latest record's `ts`, and when it was due.
    for batch in batches:
        ts = batch["ts"].to_numpy(zero_copy_only=False).astype(float)
        last = last or (math.nan, time.monotonic())
        # A record with no time is NaN here, and is not waited for.
        gaps = np.nan_to_num(np.diff(ts, prepend=last[0]))
        waits = gaps / SECOND / speed
        waits[(gaps > DAY) & (waits > _LONGEST_LULL)] = 0
        due, done = last[1] + np.cumsum(waits), 0
        last = ts[-1], due[-1]
        while done < len(batch):
            if stop.is_set():
                return
            now = time.monotonic()
            if (ready := int(np.searchsorted(due, now, side="right"))) > done:
                yield batch[done:ready]
                done = ready
            else:
                wait(max(due[done] - now, _SHORTEST_WAIT))


class _Router:
    def __init__(self, config: Config, topics: dict[str, Topic]) -> None:
        layout, exposure, names = config.layout, config.input.exposure, config.kafka.topics
        kinds = layout.kinds | {exposure: IMPRESSION}
        homes: dict[int, int] = {}
        for number, name in enumerate(names):
            if implied := config.kafka.implied_type(name, layout, exposure):
                homes.setdefault(kinds[implied], number)
        # Indexed by kind, so the negative kinds count from the end. Before those is an unknown one.
        self._unknown = len(layout.tasks)
        self._topics = np.zeros(len(layout.kinds) + 1, np.int64)
        for kind in layout.kinds.values():
            line = [kind, *(layout.ancestors(kind) if kind >= 0 else [])]
            self._topics[kind] = next((homes[each] for each in line if each in homes), 0)
        self._counts = np.array([topics[name].partitions for name in names])
        self._firsts = np.cumsum(self._counts) - self._counts
        self._partitions = [Partition(t, n) for t in names for n in range(topics[t].partitions)]

    def split(self, batch: pa.RecordBatch) -> dict[Partition, Records]:
        topic = self._topics[batch["kind"].fill_null(self._unknown).to_numpy()]
        hashes = (batch["hash"].to_numpy() >> 1).astype(np.int64)
        places = self._firsts[topic] + hashes % self._counts[topic]
        order = np.argsort(places, kind="stable")
        keys, values = (
            batch[name].take(order).to_numpy(zero_copy_only=False) for name in ("key", "value")
        )
        used, starts = np.unique(places[order], return_index=True)
        ends = [*starts[1:], len(order)]
        return {
            self._partitions[place]: (keys[start:end].tolist(), values[start:end].tolist())
            for place, start, end in zip(used, starts, ends, strict=True)
        }
