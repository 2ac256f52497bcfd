"""Each part's events per second and peak memory, on simulated shops: `make bench`.

Every part runs in a process of its own, after a warm-up that keeps imports and compiling out of
its time. The rate is the median of its runs. Peak memory is that process's, interpreter and
libraries included.
"""

import argparse
import multiprocessing
import resource
import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, mkdtemp

import pyarrow as pa

import nearline
from features.feed import Feed
from features.job import FeatureJob
from stream.duration import NEVER
from stream.logs.reader import LogReader
from stream.logs.sources import find_sources
from stream.routing import route
from trainers.settings import TrainerSettings

SHOPS = {
    "small": nearline.Shop(users=4_000, items=2_000, days=14, seed=101),
    "large": nearline.Shop(users=100_000, items=20_000, days=7, seed=102),
}
WARM_UP = nearline.Shop(users=100, items=100, days=3)
BATCH = 131_072
# A part is run again until it has had this many runs, or this many seconds.
RUNS, PATIENCE = 5, 35
# The trainer's pace does not depend on the length of the log, so it gets only the start.
TRAINER_BATCHES = 12


@dataclass
class Timer:
    seconds: float = 0.0
    events: int = 0

    @contextmanager
    def running(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - started


def _config(folder: Path) -> nearline.Config:
    return nearline.load_config(folder / "parquet" / "config.toml")


def _read(folder: Path, format: str) -> Iterator[pa.RecordBatch]:
    config = _config(folder)
    sources = find_sources([folder / format / f"events.{format}"], config.input)
    scratch = Path(mkdtemp(dir=folder))
    with LogReader(
        sources, config.input, config.layout, scratch, earliest=NEVER, latest=-NEVER
    ) as reader:
        yield from reader.batches(BATCH)


def _feeds(folder: Path, timer: Timer) -> Iterator[list[Feed]]:
    config = _config(folder)
    jobs = [FeatureJob(config.feature_settings) for _ in range(config.shards)]
    with pa.OSFile(str(folder / "sorted.arrow")) as file:
        for events in pa.ipc.open_stream(file):
            with timer.running():
                for job, part in zip(jobs, route(events, len(jobs)), strict=True):
                    job.push(part)
                feeds = [job.advance(events["ts"][-1].as_py() - 1) for job in jobs]
            timer.events += events.num_rows
            yield feeds


def prepare(folder: Path, shop: nearline.Shop, trainer: str) -> None:
    for format in ("parquet", "csv", "jsonl"):
        nearline.simulate(folder / format, shop, format)
    with (folder / "parquet" / "config.toml").open("a") as config:
        config.write(f"\n[trainer]\n{trainer}\n")
    with pa.ipc.new_stream(str(folder / "sorted.arrow"), _config(folder).layout.schema) as writer:
        for events in _read(folder, "parquet"):
            writer.write_batch(events)


def read_and_sort(format: str, folder: Path, timer: Timer) -> None:
    with timer.running():
        timer.events = sum(events.num_rows for events in _read(folder, format))


def join_and_features(folder: Path, timer: Timer) -> None:
    for _ in _feeds(folder, timer):
        pass


def trainer(folder: Path, timer: Timer) -> None:
    from trainers.lake import Lake
    from trainers.trainer import Trainer

    config, upstream = _config(folder), Timer()
    lake = Lake(config.layout)
    lake.begin(Path(mkdtemp(dir=folder)), "part")
    settings = (config.feature_settings, config.models, config.trainer, config.bandit_settings)
    trainer = Trainer(*settings, lake, shards=config.shards, seed=config.seed)
    for _, feeds in zip(range(TRAINER_BATCHES), _feeds(folder, upstream), strict=False):
        with timer.running(), trainer.threads():
            for shard, feed in enumerate(feeds):
                trainer.push(shard, feed)
            trainer.advance()
    with timer.running():
        lake.seal()
    timer.events = upstream.events


def whole_replay(folder: Path, timer: Timer) -> None:
    shutil.rmtree(folder / "run", ignore_errors=True)
    with timer.running():
        log = folder / "parquet" / "events.parquet"
        timer.events = _events(nearline.replay(log, folder / "run", _config(folder)).run)


def summary(folder: Path, timer: Timer) -> None:
    run = nearline.Run(folder / "run")
    with timer.running():
        nearline.summarise(run)
    timer.events = _events(run)


def _events(run: nearline.Run) -> int:
    return sum(sum(counts.values()) for counts in run.manifest().events.values())


Part = Callable[[Path, Timer], None]
PARTS: dict[str, Part] = {
    **{f"read {f}": partial(read_and_sort, f) for f in ("parquet", "csv", "jsonl")},
    "join and features": join_and_features,
    "trainer": trainer,
    "whole replay": whole_replay,
    "summary": summary,
}


def measure(part: Part, warm_up: Path, folder: Path) -> tuple[list[Timer], float]:
    part(warm_up, Timer())
    timers: list[Timer] = []
    while len(timers) < RUNS and sum(timer.seconds for timer in timers) < PATIENCE:
        timers.append(Timer())
        part(folder, timers[-1])
    return timers, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shops", nargs="+", choices=SHOPS, default=list(SHOPS))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--batch-size", type=int, default=TrainerSettings.batch_size)
    options = parser.parse_args()
    settings = f'device = "{options.device}"\nbatch_size = {options.batch_size}'
    spawn = multiprocessing.get_context("spawn")
    print(f"{'shop':6} {'part':18} {'events':>11} {'events/s':>10} {'peak MB':>8}  each run")
    for name in options.shops:
        with (
            TemporaryDirectory() as scratch,
            ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool,
        ):
            warm_up, folder = Path(scratch) / "warm-up", Path(scratch) / name
            pool.submit(prepare, warm_up, WARM_UP, settings).result()
            pool.submit(prepare, folder, SHOPS[name], settings).result()
            for part in options.parts:
                timers, peak = pool.submit(measure, PARTS[part], warm_up, folder).result()
                rates = [timer.events / timer.seconds for timer in timers]
                print(
                    f"{name:6} {part:18} {timers[0].events:11,}",
                    f"{median(rates):10,.0f} {peak:8,.0f} ",
                    *(f"{rate / 1000:,.0f}k" for rate in rates),
                    flush=True,
                )


if __name__ == "__main__":
    main()
