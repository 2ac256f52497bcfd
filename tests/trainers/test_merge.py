"""Samples that a live feed delivers ahead of its clock."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest

from features.job import FeatureJob
from nearline.config import from_plain
from stream.columns import column, concatenate, count_through
from stream.duration import SECOND
from stream.logs.reader import LogReader
from stream.logs.sources import find_sources
from stream.routing import route
from tests.trainers.worlds import START, write_log
from trainers.trainer import Trainer

CONFIG = from_plain({"shards": 2, "time": {"wait": "4s"}, "trainer": {"device": "cpu"}})
FEATURES, SIZE = CONFIG.feature_settings, 300
CLOCKS = START * 1000 + np.arange(0, 46, 3) * SECOND


class Rows(dict):
    def write(self, name, rows, **constants):
        self.setdefault(name, []).extend(rows.to_pylist())


@pytest.fixture(scope="module")
def feeds(tmp_path_factory):
    """For each shard, its feed at each of the clocks."""
    random, folder = np.random.default_rng(0), tmp_path_factory.mktemp("ahead")
    ts = START + np.sort(random.integers(0, 30_000, SIZE))
    number = np.arange(SIZE)
    shown = {"ts": ts, "user_id": number % 40, "item_id": number % 7, "position": number}
    log = write_log(folder / "log.parquet", shown, {"click": (random.random(SIZE) < 0.3, ts + 900)})
    sources = find_sources([log], CONFIG.input, [])
    limits = {"earliest": 0, "latest": int(CLOCKS[-1])}
    with LogReader(sources, CONFIG.input, CONFIG.layout, folder, **limits) as reader:
        events = pa.concat_batches(list(reader.batches(10_000)))
    jobs = [FeatureJob(FEATURES) for _ in range(2)]
    for job, part in zip(jobs, route(events, 2), strict=True):
        job.push(part)
    return [[job.advance(int(clock)) for clock in CLOCKS] for job in jobs]


def ahead(feeds):
    samples = concatenate([feed.samples for feed in feeds])
    cuts = [0, *(count_through(samples, "at", feed.clock - FEATURES.wait) for feed in feeds)]
    return [
        replace(feed, samples=samples.slice(start, end - start))
        for feed, (start, end) in zip(feeds, pairwise(cuts), strict=True)
    ]


def trained(feeds, learn_all, lag=0):
    """The second shard is `lag` feeds behind. Returns the lake and each sample's step time."""
    lake, steps = Rows(), []
    settings = (CONFIG.models, CONFIG.trainer, CONFIG.bandit_settings)
    trainer = Trainer(FEATURES, *settings, lake, shards=2, seed=0)
    trainer.watchers.append(
        lambda step: steps.extend((n, step.now) for n in step.inputs["position"][: step.samples])
    )
    for turn in range(len(CLOCKS) + lag):
        for shard, place in enumerate([turn, turn - lag]):
            if 0 <= place < len(CLOCKS):
                trainer.push(shard, feeds[shard][place])
        trainer.advance(learn_all=learn_all)
    lake["posteriors"] = trainer.posteriors.table(trainer.clock).to_pylist()
    return lake, steps


def test_samples_ahead_of_the_clock_change_nothing_unless_asked_for(feeds):
    assert trained([*map(ahead, feeds)], learn_all=False) == trained(feeds, learn_all=False)


@pytest.mark.parametrize("lag", [0, 3])
def test_a_caught_up_trainer_learns_each_once_as_its_wait_ends_and_records_it_when_known(
    feeds, lag
):
    lake, steps = trained([*map(ahead, feeds)], learn_all=True, lag=lag)
    at = np.sort(np.concatenate([column(f.exposures, "at") for shard in feeds for f in shard]))
    assert sorted(steps) == list(enumerate(CLOCKS[np.searchsorted(CLOCKS, at + FEATURES.wait)]))
    usual, _ = trained(feeds, learn_all=False)
    assert len(usual["samples"]) == SIZE
    assert [lake[n] for n in ("samples", "posteriors")] == [usual["samples"], usual["posteriors"]]
