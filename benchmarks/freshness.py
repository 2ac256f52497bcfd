"""How soon `/rank` reflects a click and a sample: `python -m benchmarks.freshness`.

A real `nearline run` and `nearline serve` work on a local Apache Kafka, under the default lateness,
while simulated events are published at a steady rate. A probe shows two new items at once to two
new users, who then click the first. Nothing else tells the items apart, so they score alike until:

- for one of those users, the click is in the user's features;
- for an anonymous visitor, a served model has learned from their samples.

Each is timed from when it is ready: the click's time or the wait's end, plus the lateness.
"""

import argparse
import itertools
import json
import random
import subprocess
import sys
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection
from math import isclose
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from features.settings import Timing
from stream.duration import SECOND
from stream.kafka.access import Access
from stream.kafka.cluster import Cluster, Partition
from stream.kafka.local import HOST, LocalBroker, free_port
from stream.kafka.producer import Producer
from stream.kafka.settings import KafkaSettings

# Seconds.
LATENESS, WAIT, CLICK_AFTER = Timing().lateness / SECOND, 5, 0.5
ROUND, PROBE_EVERY, ASK_EVERY, SETTLING, PATIENCE = 0.02, 0.2, 0.03, 15, 20
USERS, ITEMS, PARTITIONS = 20_000, 5_000, 3
# Of every hundred events, these are clicks, and the last is a purchase.
CLICKS = range(5, 100, 10)
CONFIG = f"""
[tasks.click]
window = "{WAIT}s"
[tasks.purchase]
window = "3d"
after = "click"
"""

Event = dict[str, object]


@dataclass
class Watch:
    """One of the two latencies. A probe is its ready time and its request."""

    name: str
    unchecked: deque[tuple[float, Event]] = field(default_factory=deque)
    waiting: deque[tuple[float, Event]] = field(default_factory=deque)
    latencies: list[float] = field(default_factory=list)

    def look(self, server: HTTPConnection) -> None:
        while self.unchecked and time.time() > self.unchecked[0][0] - 0.3:
            ready, request = self.unchecked.popleft()
            if differ(server, request) and time.time() < ready:
                raise SystemExit(f"{self.name}: the items differ before it is ready")
            self.waiting.append((ready, request))
        while self.waiting and time.time() > (ready := self.waiting[0][0]):
            if not differ(server, self.waiting[0][1]):
                if time.time() > ready + PATIENCE:
                    raise SystemExit(f"{self.name}: not served after {PATIENCE} s")
                break
            self.latencies.append(time.time() - ready)
            self.waiting.popleft()


def differ(server: HTTPConnection, request: Event) -> bool:
    server.request("POST", "/rank", json.dumps(request | {"explore": False}))
    reply = json.loads(server.getresponse().read())
    first, second = (item["p"]["click"] for item in reply["items"])
    return not isclose(first, second, rel_tol=1e-5)


def traffic() -> Iterator[Event]:
    rng, shown, clicked = random.Random(0), deque[Event](maxlen=20), {}
    for number in itertools.count():
        if number % 100 in CLICKS:
            # Users like the items with low numbers, so that there is something to learn.
            clicked = min(rng.sample(shown, 3), key=lambda each: str(each["item_id"]))
            yield clicked | {"type": "click"}
        elif number % 100 == 99:
            yield clicked | {"type": "purchase"}
        else:
            ids = {"user_id": f"u{rng.randrange(USERS)}", "item_id": f"i{rng.randrange(ITEMS):04}"}
            shown.append(ids | {"type": "impression", "impression_id": f"r{number}"})
            yield shown[-1]


def publish(brokers: str, rate: int, extra: deque[Event], stop: threading.Event) -> None:
    """Each topic's events go to its partitions in turn."""
    topics, events = KafkaSettings().topics, traffic()
    turns = {topic: itertools.cycle(range(PARTITIONS)) for topic in topics}
    with Cluster(Access.of(brokers)) as cluster, Producer(cluster, topics) as producer:
        started, sent = time.time(), 0
        while not stop.wait(ROUND):
            due = list(itertools.islice(events, int((time.time() - started) * rate) - sent))
            sent, now = sent + len(due), {"ts": int(time.time() * 1000)}
            values = defaultdict(list)
            for event in due + [extra.popleft() for _ in range(len(extra))]:
                topic = f"{event['type']}s"
                values[Partition(topic, next(turns[topic]))].append(
                    json.dumps(now | event).encode()
                )
            producer.send({where: ([None] * len(each), each) for where, each in values.items()})


def probe(server: HTTPConnection, seconds: float, extra: deque[Event]) -> list[Watch]:
    clicks, samples = watches = [Watch("click to features"), Watch("sample to score")]
    started, count, later = time.time(), 0, deque[tuple[float, Event]]()
    while time.time() < started + seconds or samples.unchecked or samples.waiting or clicks.waiting:
        now = time.time()
        if count * PROBE_EVERY < min(now - started, seconds):
            count, clicked = count + 1, now + CLICK_AFTER
            users, items = [f"a{count}", f"b{count}"], [f"clicked{count}", f"ignored{count}"]
            # An id gets an embedding at its second sample.
            for user in users:
                shown: Event = {"type": "impression", "user_id": user, "ts": int(now * 1000)}
                extra.extend(shown | {"item_id": item} for item in items)
                click = {"type": "click", "item_id": items[0], "ts": int(clicked * 1000)}
                later.append((clicked, shown | click))
            clicks.unchecked.append((clicked + LATENESS, {"user_id": users[0], "items": items}))
            samples.unchecked.append((now + WAIT + LATENESS, {"items": items}))
        while later and later[0][0] <= now:
            extra.append(later.popleft()[1])
        for watch in watches:
            watch.look(server)
        time.sleep(ASK_EVERY)
    return watches


@contextmanager
def command(*arguments: object) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen([sys.executable, "-m", "nearline", *map(str, arguments)]) as process:
        try:
            yield process
        finally:
            process.terminate()


def await_ready(server: HTTPConnection, process: subprocess.Popen[bytes]) -> None:
    while process.poll() is None:
        with suppress(ConnectionError):
            server.request("GET", "/readyz")
            if server.getresponse().status == 200:
                return server.close()
        server.close()
        time.sleep(0.5)
    raise SystemExit("the server has ended")


def measure(brokers: str, folder: Path, rate: int, seconds: float) -> list[Watch]:
    run, config, port = folder / "run", folder / "config.toml", free_port()
    config.write_text(CONFIG)
    with Cluster(Access.of(brokers)) as cluster:
        cluster.create(KafkaSettings().topics, PARTITIONS)
    extra, stop, server = deque[Event](), threading.Event(), HTTPConnection(HOST, port)
    with (
        command("run", "--brokers", brokers, "--out", run, "--config", config) as learning,
        ThreadPoolExecutor(1) as thread,
    ):
        publishing = thread.submit(publish, brokers, rate, extra, stop)
        try:
            while not (run / "checkpoints").exists() and learning.poll() is None:
                time.sleep(0.5)
            with command("serve", run, "--port", port) as serving:
                await_ready(server, serving)
                time.sleep(SETTLING)
                return probe(server, seconds, extra)
        finally:
            stop.set()
            publishing.result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=int, default=2_000, help="events a second")
    parser.add_argument("--seconds", type=float, default=80, help="for which probes are sent")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch, LocalBroker(Path(scratch) / "broker") as broker:
        watches = measure(broker.address, Path(scratch), options.rate, options.seconds)
    print(f"\n{options.rate:,} events a second, lateness {LATENESS:.0f} s; seconds from ready")
    print(f"{'':18} {'probes':>6} {'p50':>6} {'p99':>6} {'most':>6}")
    for watch in watches:
        figures = (f"{each:6.2f}" for each in np.quantile(watch.latencies, [0.5, 0.99, 1]))
        print(f"{watch.name:18} {len(watch.latencies):6}", *figures)


if __name__ == "__main__":
    main()
