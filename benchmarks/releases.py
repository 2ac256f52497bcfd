"""What a delta costs, by the size of the tables and by the rows that changed.

    python -m benchmarks.releases

The embedding table and the item statistics each have `table` rows, of which `changed` are touched
before each release. Times are medians in milliseconds: the trainer's pause to take the delta, the
background write, a server's background read, and its pause to apply it. The gate's scoring, which
depends on neither size, is left out.
"""

import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from features.counters import IMPRESSION_BIT
from nearline.config import from_plain, to_plain
from nearline.engine import Engine
from nearline.following import Follower
from trainers.checkpoints import Manifest
from trainers.releases.store import Store

TABLES, CHANGED, REPEATS = (10_000, 100_000, 2_000_000), (100, 1_000, 10_000), 7
CONFIG = from_plain({"trainer": {"device": "cpu"}, "models": {"main": {"admit_after": 1}}})


def timed(action: Callable[[], object]) -> tuple[float, object]:
    started = time.perf_counter()
    result = action()
    return 1000 * (time.perf_counter() - started), result


def measure(run: Path, size: int) -> None:
    engine, follower, store = (
        Engine(run, CONFIG, Manifest(to_plain(CONFIG))),
        Follower(run),
        Store(run),
    )
    trainer, releaser, random = engine.trainer, engine.releaser, np.random.default_rng(0)
    releaser.prompt = True
    keys = random.integers(-(2**63), 2**63, size)

    def release(touched: np.ndarray) -> list[float]:
        at = np.zeros(len(touched), np.int64)
        trainer.learners["main"].table.learn(touched[:, None].copy(), (len(touched), 1), 0)
        trainer.items.run(at, touched, at, touched, at + IMPRESSION_BIT)
        take, _ = timed(lambda: releaser.offer(0))
        write, _ = timed(releaser.writer.wait)
        read, update = timed(follower.poll)
        apply, _ = timed(update)
        entry = store.entries()[-1]
        return [take, write, read, apply, (entry.size("delta") or entry.size("full")) / 1e6]

    def report(changed: str, figures: list[float]) -> None:
        print(f"{size:9,} {changed:>8}", *(f"{each:8.1f}" for each in figures), flush=True)

    with engine.running():
        report("full", release(keys))
        for changed in CHANGED:
            runs = [release(random.choice(keys, changed, replace=False)) for _ in range(REPEATS)]
            report(f"{changed:,}", np.median(runs, axis=0))


def main() -> None:
    print(
        f"{'table':>9}", *(f"{n:>8}" for n in ("changed", "take", "write", "read", "apply", "MB"))
    )
    for size in TABLES:
        with TemporaryDirectory() as folder:
            measure(Path(folder), size)


if __name__ == "__main__":
    main()
