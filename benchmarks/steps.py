"""Samples per second of the training step, host work included, beside torch-rechub.

It needs only what `trainers` needs, so it runs on a bare GPU host. Ids are simulated.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any

import numpy as np
import torch

from features.inputs import InputBuilder
from features.settings import Features, FeatureSettings
from stream.duration import MINUTE, Duration
from stream.events import EventLayout, Task
from stream.hashing import pair_keys
from trainers.learner import Learner, Step
from trainers.settings import ModelSettings

REFERENCE = ModelSettings(expert_layers=(128, 64), interest="none", weighting="fixed")
# Each with the length of its histories.
MODELS = {
    "like layers": (REFERENCE, 1),
    "with STAN": (replace(REFERENCE, weighting="stan"), 1),
    "with STAN and history": (replace(REFERENCE, weighting="stan", interest="mean"), 20),
}
TASKS, ROUNDS = 3, 5


def field_sizes(ids: int) -> list[int]:
    """Sixteen fields: the user and the item share nearly all of the ids."""
    return [ids // 2] * 2 + [10, 30, 100, 300, 1000, 3000, 10] * 2


def features(history: int) -> FeatureSettings:
    names = [f"f{j}" for j in range(14)]
    fields = Features(tuple(names[:7]), tuple(names[7:12]), tuple(names[12:]), history=history)
    window = Duration(10 * MINUTE)
    tasks = {"click": Task(window), "cart": Task(window, "click"), "buy": Task(window, "click")}
    return FeatureSettings(EventLayout(tasks, fields), features=fields)


def simulated_steps(ids: int, size: int, count: int, history: int) -> Iterator[Step]:
    random, sizes = np.random.default_rng(0), np.array(field_sizes(ids))
    dense = InputBuilder(features(history)).dense
    for number in range(count):
        # The chance of the kth id is about 1/k.
        keys = (sizes ** random.random((size, len(sizes)))).astype(np.int64)
        earlier = (sizes[1] ** random.random((size, history))).astype(np.int64)
        inputs = {
            "keys": keys,
            "history": earlier
            * (np.arange(history) < random.integers(0, 2 * history - 1, (size, 1))),
            "dense": random.standard_normal((size, dense), np.float32),
            "base_rate": np.full((size, TASKS), 0.3, np.float32),
            "pseudo_label": random.random((size, TASKS), np.float32),
            "position": random.integers(1, 11, size, np.int32),
        }
        labels = random.random((size, 1)) < (0.3, 0.1, 0.05)
        in_time, none = np.ones(TASKS, np.float32), np.zeros((0, TASKS), np.float32)
        counted = np.ones_like(labels)
        yield Step(inputs, labels, in_time, none, size, number, size, counted, np.arange(size))


def ours(settings: ModelSettings, steps: list[Step], device: torch.device) -> Callable[[], Any]:
    learner = Learner(settings, features(steps[0].inputs["history"].shape[1]), 0, device)
    # The feature job hands over ids as hashes, as the peer gets them as row numbers.
    hashes = [{name: pair_keys(s.inputs[name], 1) for name in ("keys", "history")} for s in steps]
    steps = [s._replace(inputs=s.inputs | keys) for s, keys in zip(steps, hashes, strict=True)]

    def epoch() -> None:
        for step in steps:
            learner.learn(step, step.expected)
        if learner.settle():
            raise RuntimeError("a step was not finite")

    return epoch


def contenders(
    ids: int, size: int, count: int, device: torch.device, peer: bool
) -> Iterator[tuple[str, Callable[[], Any]]]:
    steps = {length: list(simulated_steps(ids, size, count, length)) for length in (1, 20)}
    for name, (settings, history) in MODELS.items():
        yield f"nearline, {name}", ours(settings, steps[history], device)
    if peer:
        from benchmarks.peers import rechub

        batches = [(step.inputs["keys"], step.inputs["dense"], step.labels) for step in steps[1]]
        given = (REFERENCE, field_sizes(ids), batches, device)
        for name, build in {
            "as shipped": rechub.as_shipped,
            "tuned, sparse": partial(rechub.tuned, sparse=True),
            "tuned, dense": partial(rechub.tuned, sparse=False),
        }.items():
            yield f"torch-rechub, {name}", build(*given)


def seconds(epoch: Callable[[], Any], device: torch.device) -> float:
    started = time.perf_counter()
    epoch()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--ids", type=int, nargs="+", default=[10_000, 1_000_000])
    parser.add_argument("--sizes", type=int, nargs="+", default=[1024, 8192])
    parser.add_argument("--steps", type=int, default=48, help="different batches in a round")
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    device = options.device
    torch.set_num_threads(1)
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "one CPU core"
    print(f"{name}, torch {torch.__version__}")
    print(f"{'ids':>9} {'batch':>5} {'':32} {'samples/s':>10}  slowest and fastest round")
    for ids in options.ids:
        for size in options.sizes:
            for name, epoch in contenders(ids, size, options.steps, device, not options.no_peer):
                times = [seconds(epoch, device) for _ in range(2 + ROUNDS)][2:]
                rates = sorted(size * options.steps / each for each in times)
                print(
                    f"{ids:9,} {size:5} {name:32} {median(rates):10,.0f}",
                    f" {rates[0]:,.0f} {rates[-1]:,.0f}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
