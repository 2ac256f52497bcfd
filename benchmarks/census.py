"""Time the census of a period, and size its state, on random users with four tasks and STAN.

python -m benchmarks.census --users 1000000
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from features.stages import StageRule
from nearline.config import from_plain
from stream.columns import to_batch
from stream.duration import DAY
from stream.hashing import pair_keys
from stream.state import write_state
from trainers.lake import Lake
from trainers.learner import Learner
from trainers.monitoring.census.census import Census

RATES = {"click": 0.2, "stay": 0.1, "cart": 0.02, "purchase": 0.001}
PERIODS = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=1_000_000)
    users, random = parser.parse_args().users, np.random.default_rng(0)
    config = from_plain({"tasks": {task: {"window": "10m"} for task in RATES}})
    features, keys = config.feature_settings, np.sort(pair_keys(np.arange(1, users + 1), 1))
    learner = Learner(config.models["main"], features, 0, torch.device("cpu"))
    learned = random.random((users, len(RATES)), np.float32)
    learner.ranker.weighting.remember(random.permutation(keys), learned, 0)
    lake, rule, seconds = Lake(config.layout), StageRule(features), []
    census = Census(features, {"main": learner}, lake)
    with TemporaryDirectory() as scratch:
        lake.begin(Path(scratch) / "lake", "census")
        for period in range(0, PERIODS * DAY, DAY):
            shown, times = random.poisson(15, users), np.full(users, period)
            labels = [random.binomial(shown, rate) for rate in RATES.values()]
            window = np.column_stack([shown > 0, shown, *labels]).astype(np.int32)
            rule.fit(period, window, times)
            columns = {"period": times, "known": times, "first_seen": times, "window": window}
            summary, stages, started = to_batch(columns), rule.stages(window), time.process_time()
            census.take(summary, keys, stages, rule, complete=True)
            seconds.append(time.process_time() - started)
        written = sum(path.stat().st_size for path in lake.seal().values()) / PERIODS
        write_state(census.state_dict(), Path(scratch))
        state = (Path(scratch) / "arrays.safetensors").stat().st_size
    print("users      CPU s a period  lake kB a period  state MB")
    print(f"{users:<9}  {np.median(seconds):14.2f}  {written / 1e3:16.1f}  {state / 1e6:8.1f}")


if __name__ == "__main__":
    main()
