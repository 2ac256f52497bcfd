"""The latency of `/rank` over HTTP, with the server on one core: `python -m benchmarks.serving`.

The run is a simulated shop. One client on another core sends a request as soon as it has the last
reply, each for another user and other items, with exploration on. A time is from sending a request
to having read all of its reply. While releases swap, the pointer moves through the trainer's real
deltas, ten times a second.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow.parquet as pq

import nearline
from nearline.config import with_tables
from tests.nearline.serving.deltas import released
from trainers.releases.store import Store

SWAPS, EVENTS_A_SWAP, BETWEEN_SWAPS = 100, 1000, 0.1


def make_run(folder: Path, shop: nearline.Shop) -> tuple[Path, list[str]]:
    """The run, and the releases that follow its replay, the first of which is the current one."""
    made, run = nearline.simulate(folder / "shop", shop), folder / "run"
    events = pq.read_table(made.log)
    cut = max(len(events) - (SWAPS + 1) * EVENTS_A_SWAP, len(events) // 2)
    pq.write_table(events[:cut], folder / "first.parquet")
    pq.write_table(events[cut:], folder / "rest.parquet")
    kept = {"releases": {"keep": 1000, "gate": False}, "trainer": {"device": "cpu"}}
    config = with_tables(nearline.load_config(made.config), kept, tuple(kept))
    nearline.replay(folder / "first.parquet", run, config)
    names = list(released(run, folder / "rest.parquet", SWAPS + 1))
    Store(run).point("current", names[0])
    return run, names


@contextmanager
def server(run: Path, core: int) -> Iterator[HTTPConnection]:
    command = ["taskset", "-c", str(core), sys.executable, "-m", "nearline", "serve", str(run)]
    environment = os.environ | {"NEARLINE_TOKEN": ""}
    with subprocess.Popen(
        [*command, "--port", "0"], stderr=subprocess.PIPE, text=True, env=environment
    ) as process:
        try:
            said = ""
            while not (port := re.search(r"listening on .*:(\d+)", said)):
                said += process.stderr.readline() or sys.exit(said)
            yield HTTPConnection("127.0.0.1", int(port[1]))
        finally:
            process.terminate()


def bodies(shop: nearline.Shop, count: int, attributes: bool) -> Iterator[bytes]:
    random = np.random.default_rng(count)
    while True:
        items = [f"i{n}" for n in random.choice(max(shop.items, count), count, replace=False)]
        if attributes:
            items = [
                {"item_id": name, "category": f"c{n % 10}", "price": n / 4}
                for n, name in enumerate(items)
            ]
        user = f"u{random.integers(shop.users)}"
        yield json.dumps({"user_id": user, "items": items, "context": {"page": "home"}}).encode()


def report(
    name: str, connection: HTTPConnection, requests: Iterator[bytes], seconds: float
) -> None:
    times, releases, end = [], set(), time.monotonic() + seconds
    while time.monotonic() < end:
        body, start = next(requests), time.perf_counter()
        connection.request("POST", "/rank", body)
        reply = connection.getresponse()
        text = reply.read()
        times.append(1000 * (time.perf_counter() - start))
        if reply.status != 200:
            raise SystemExit(f"{reply.status}: {text}")
        releases.add(re.search(rb'"release":"(\w+)"', text)[1])
    spread = " | ".join(f"{each:.1f}" for each in np.percentile(times, [50, 99, 100]))
    print(f"| {name} | {len(times):,} | {len(releases)} | {spread} |", flush=True)


def swap(store: Store, names: list[str]) -> None:
    start = time.monotonic()
    for count, name in enumerate(names, 1):
        time.sleep(max(start + count * BETWEEN_SWAPS - time.monotonic(), 0))
        store.point("current", name)


def measure(run: Path, names: list[str], shop: nearline.Shop, seconds: float) -> None:
    *others, core = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, others or [core])
    start = time.monotonic()
    with server(run, core) as connection:
        print(f"The server was ready in {time.monotonic() - start:.1f} s.\n")
        print("| candidates | requests | releases | p50 ms | p99 ms | slowest ms |")
        print("|---|---|---|---|---|---|")
        connection.request("GET", "/readyz")
        connection.getresponse().read()
        for count in (200, 10, 1000):
            report(f"{count:,}", connection, bodies(shop, count, False), seconds)
        report("200, with attributes", connection, bodies(shop, 200, True), seconds)
        swapping = threading.Thread(target=swap, args=(Store(run), names[1:]))
        swapping.start()
        requests = bodies(shop, 200, False)
        report("200, while releases swap", connection, requests, (SWAPS + 2) * BETWEEN_SWAPS)
        swapping.join()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=100_000)
    parser.add_argument("--items", type=int, default=20_000)
    parser.add_argument("--days", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=6, help="for each row")
    options = parser.parse_args()
    shop = nearline.Shop(users=options.users, items=options.items, days=options.days, seed=301)
    with TemporaryDirectory() as folder:
        run, names = make_run(Path(folder), shop)
        query = (
            "SELECT count(*) n, count(DISTINCT user_id) u, count(DISTINCT item_id) i FROM samples"
        )
        [state] = nearline.Run(run).sql(query).to_pylist()
        print("The run has {n:,} samples of {u:,} users and {i:,} items.".format(**state))
        measure(run, names, shop, options.seconds)


if __name__ == "__main__":
    main()
