"""Kill the roles of a live run at random, and compare its results with a replay's.

    python -m benchmarks.kills --kills 100

It is the tests' own trial, at length: one ingest, two feature workers and a trainer on a local
Apache Kafka, while a simulated shop arrives on six partitions with no keys.
"""

import argparse
import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import nearline
from stream.kafka.local import LocalBroker
from tests.nearline.live.faults import STEADY, assert_counted_once, kill_at_random
from tests.nearline.live.stacks import Stack


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options, started = parser.parse_args(), time.monotonic()
    with TemporaryDirectory() as scratch, LocalBroker(Path(scratch) / "broker") as broker:
        folder, shop = Path(scratch), nearline.Shop(users=600, items=300, seed=options.seed)
        log = nearline.simulate(folder / "shop", shop, "jsonl").log
        records = [json.loads(line) for line in log.read_text().splitlines()]
        with Stack(broker.address, folder / "stack", shards=4, **STEADY) as stack:
            expected = nearline.replay(log, folder / "replay", stack.config, close_windows=True).run
            running = kill_at_random(stack, records, options.kills, options.seed)
            assert_counted_once(stack, running, records, expected)
            samples, checkpoints = stack.count("samples"), stack.run.manifest().number
    print(
        f"After {options.kills} kills in {time.monotonic() - started:.0f} s, over {checkpoints} "
        f"checkpoints: all {len(records):,} records are in the archive once, and the {samples:,} "
        "samples, the stages, the posteriors and the counts equal a replay's."
    )


if __name__ == "__main__":
    main()
