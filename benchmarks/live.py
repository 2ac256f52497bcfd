"""The live path on a local Apache Kafka, beside a Quix Streams app: `make bench-live`.

Both read the same simulated shop as JSON from Kafka and write their rows to it. Their cost is the
user and system time of all their processes, start-up included. The broker's is counted for neither.
"""

import argparse
import json
import os
import subprocess
import sys
import time
import uuid
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import nearline
from benchmarks.parts import WARM_UP
from benchmarks.peers import quix
from stream.kafka.local import LocalBroker

SHOPS = {
    "small": nearline.Shop(users=4_000, items=2_000, days=14, seed=201),
    "large": nearline.Shop(users=40_000, items=10_000, days=7, seed=202),
}


@dataclass
class Cost:
    wall: float
    cpu: float
    peak_mb: float
    output: str


def cost_of(*commands: list[object]) -> Cost:
    """Of Python modules that run side by side. The peak is the largest one's."""
    started, cpu, peak, output = time.perf_counter(), 0.0, 0, ""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    for process in [
        subprocess.Popen([sys.executable, "-m", *map(str, c)], **pipes) for c in commands
    ]:
        with process.stdout:
            output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = status
        if status:
            raise SystemExit(output)
        cpu, peak = cpu + usage.ru_utime + usage.ru_stime, max(peak, usage.ru_maxrss)
    return Cost(time.perf_counter() - started, cpu, peak / 1024, output)


def measure(
    shop: nearline.Shop, brokers: str, folder: Path, runs: int
) -> tuple[int, dict[str, list[Cost]]]:
    made, name = nearline.simulate(folder / "shop", shop, "jsonl"), uuid.uuid4().hex[:8]
    topics = {f"{name}.{kind}s": kind for kind in ("impression", "click", "purchase")}
    types = ", ".join(f'"{topic}" = "{kind}"' for topic, kind in topics.items())
    config = folder / "config.toml"
    config.write_text(
        f"{made.config.read_text()}[kafka]\ntopics = {json.dumps([*topics])}\ntypes = {{{types}}}\n"
    )
    common = ["--brokers", brokers, "--config", config]
    costs = {"publish": [cost_of(["nearline", "publish", made.log, *common])]}
    quix.fill(brokers, name, made.log)
    for turn in range(runs):
        run = [
            "nearline",
            "run",
            *common,
            "--out",
            folder / f"{turn}",
            "--drain",
            "--close-windows",
        ]
        ours = cost_of([*run, "--role", "ingest"], [*run, "--role", "features"])
        peer = cost_of([quix.__name__, brokers, name, folder / f"quix-{turn}", made.events])
        costs.setdefault("ingest and features", []).append(ours)
        costs.setdefault("Quix Streams", []).append(peer)
    costs["trainer"] = [cost_of([*run, "--role", "trainer"])]

    # Both must have done the same work.
    used = {
        kind: n["used"] for kind, n in nearline.Run(folder / f"{turn}").manifest().events.items()
    }
    theirs = json.loads(peer.output.splitlines()[-1])
    if used != {"impression": theirs["samples"], **theirs["labels"]}:
        raise SystemExit(f"the results differ: {used} and {theirs}")
    return made.events, costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shops", nargs="+", choices=SHOPS, default=list(SHOPS))
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    with TemporaryDirectory() as scratch, LocalBroker(Path(scratch) / "broker") as broker:
        measure(WARM_UP, broker.address, Path(scratch) / "warm-up", 1)
        for name in options.shops:
            events, costs = measure(SHOPS[name], broker.address, Path(scratch) / name, options.runs)
            print(f"\n{name}: {events:,} events")
            print(f"{'':20} {'per CPU-second':>14} {'per second':>11} {'peak MB':>8}  CPU seconds")
            cpu = {part: median(each.cpu for each in runs) for part, runs in costs.items()}
            for part, runs in costs.items():
                print(
                    f"{part:20} {events / cpu[part]:14,.0f}",
                    f"{events / median(each.wall for each in runs):11,.0f}",
                    f"{max(each.peak_mb for each in runs):8,.0f} ",
                    *(f"{each.cpu:.1f}" for each in runs),
                )
            ratio = cpu["Quix Streams"] / cpu["ingest and features"]
            print(f"{ratio:.1f} times the events per CPU-second of Quix Streams", flush=True)


if __name__ == "__main__":
    main()
