"""What the roles of a live run count as they work: a few numbers for each batch."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector, generate_latest
from prometheus_client.core import Metric
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

from stream.duration import NEVER, SECOND

_REGISTRY = CollectorRegistry()
ProcessCollector(registry=_REGISTRY)


def _counter(name: str, meaning: str, label: str) -> Counter:
    return Counter(f"nearline_{name}", meaning, [label], registry=_REGISTRY)


def _gauge(name: str, meaning: str, label: str) -> Gauge:
    return Gauge(f"nearline_{name}", meaning, [label], registry=_REGISTRY)


RECORDS = _counter("ingest_records_total", "Records read.", "topic")
REJECTS = _counter("ingest_rejected_records_total", "Records rejected.", "topic")
INGEST_LAG = _gauge("ingest_lag_records", "Unread in this worker's partitions.", "topic")
INGEST_CLOCK = _gauge("ingest_clock_timestamp_seconds", "Their lowest mark.", "topic")
EVENTS = _counter("features_events_total", "Events read from the journal.", "shard")
FEATURES_LAG = _gauge("features_lag_messages", "Unread in the journal.", "shard")
FEATURES_CLOCK = _gauge("features_clock_timestamp_seconds", "The shard's event time.", "shard")
SNAPSHOT = _gauge("features_snapshot_timestamp_seconds", "When the shard was saved.", "shard")
RESTARTS = _counter("supervisor_restarts_total", "Times that a role was started again.", "child")
CONTACT = _gauge("kafka_contact_timestamp_seconds", "When Kafka last answered.", "role")

# For a role and the number of its worker, the metrics of that process as text.
Reports = dict[tuple[str, int], str]


def set_clock(gauge: Gauge, label: str | int, clock: int) -> None:
    if clock > NEVER:
        gauge.labels(label).set(clock / SECOND)


def own_report() -> str:
    return generate_latest(_REGISTRY).decode()


class RolesCollector(Collector):
    """This process's metrics and those in `reports`, told apart by `role` and `worker`."""

    def __init__(self, role: str, *more: Collector) -> None:
        self._role, self._more = role, more
        self.reports: Reports = {}

    def collect(self) -> Iterator[Metric]:
        merged: dict[str, Metric] = {}
        for (role, worker), text in (self.reports | {(self._role, 0): own_report()}).items():
            for each in text_string_to_metric_families(text):
                if each.samples and not each.name.endswith("_created"):
                    into = merged.setdefault(
                        each.name, Metric(each.name, each.documentation, each.type)
                    )
                    for name, labels, value, *_ in each.samples:
                        into.add_sample(name, labels | {"role": role, "worker": str(worker)}, value)
        yield from merged.values()
        for collector in self._more:
            yield from collector.collect()
