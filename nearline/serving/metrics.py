"""What `/metrics` shows. No label holds anything that a request chose freely."""

from collections.abc import Iterator

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from nearline.prometheus.families import family
from nearline.serving.contract import Ranking
from nearline.serving.ranker import Ranker
from stream.duration import NEVER, SECOND
from trainers.releases.store import number

_SECONDS = (0.001, 0.002, 0.003, 0.005, 0.0075, 0.01, 0.02, 0.05, 0.1, 0.25, 1)
_ITEMS = (10, 50, 100, 200, 500, 1000, 5000)


class Metrics(Collector):
    def __init__(self, ranker: Ranker) -> None:
        self._ranker = ranker
        self._registry = registry = CollectorRegistry()
        self._requests = Counter(
            "nearline_serve_requests", "Requests to /rank.", ["code"], registry=registry
        )
        self._requests.labels("200")
        self._seconds = Histogram(
            "nearline_serve_rank_duration_seconds",
            "The time of a ranking.",
            buckets=_SECONDS,
            registry=registry,
        )
        self._items = Histogram(
            "nearline_serve_rank_items", "Items in a ranking.", buckets=_ITEMS, registry=registry
        )
        self._rankings = Counter(
            "nearline_serve_rankings", "Rankings given.", ["model", "stage"], registry=registry
        )
        self._ignoring = Counter(
            "nearline_serve_rankings_with_ignored_fields",
            "Rankings whose request had a field that is no feature.",
            registry=registry,
        )
        ProcessCollector(registry=registry)
        registry.register(self)

    def ranked(self, ranking: Ranking) -> None:
        self._rankings.labels(ranking["model"], ranking["stage"]).inc()
        self._items.observe(len(ranking["items"]))
        self._ignoring.inc("ignored" in ranking)

    def answered(self, status: int, seconds: float) -> None:
        self._requests.labels(str(status)).inc()
        if status == 200:
            self._seconds.observe(seconds)

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        status = self._ranker.status()
        yield family("serve_ready", "1 if it can rank.", status.release is not None)
        yield family("serve_pinned", "1 during a rollback.", status.pinned)
        yield family("serve_users_stale", "1 while it cannot follow the users.", status.users_stale)
        yield family("serve_release_swaps_total", "Releases taken up.", status.swaps)
        yield family("serve_releases_refused_total", "Releases found damaged.", status.refused)
        if status.release is not None:
            # As a label it would start a series with every scrape of a live run's server.
            yield family("serve_release_number", "The release served.", number(status.release))
            for name, clock in (("release", status.release_clock), ("users", status.users_clock)):
                if clock > NEVER:
                    name, meaning = f"serve_{name}_clock_timestamp_seconds", f"Event time: {name}."
                    yield family(name, meaning, clock / SECOND)
