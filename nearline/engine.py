"""The feature jobs and the trainer in one process, with no broker between them."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from features.job import FeatureJob
from nearline.config import Config
from nearline.training import Training
from stream.clock import LogClock, latest_event, moves_clock
from stream.columns import column
from stream.duration import NEVER, SECOND, wall_time
from stream.events import IMPRESSION
from stream.routing import route
from trainers.checkpoints import Manifest


class Engine(Training):
    saved = ("latest", "ends", "_clock", "jobs", "trainer", "releaser")
    measure_every = 2 * SECOND

    def __init__(self, run: Path, config: Config, manifest: Manifest) -> None:
        self._lateness = config.feature_settings.lateness
        self.latest = NEVER  # when the last event was taken
        # The time of the last record of an impression, and of each task's event.
        self.ends = np.full(1 + len(config.tasks), NEVER)
        self._clock = LogClock()
        self.jobs = [FeatureJob(config.feature_settings) for _ in range(config.shards)]
        super().__init__(run, config, manifest)

    def take(self, events: pa.RecordBatch) -> None:
        """Work through events that are sorted by `ts`, as far as they move the clock."""
        for job, part in zip(self.jobs, route(events, len(self.jobs)), strict=True):
            job.push(part)
        self.latest = max(self.latest, latest_event(events, self.trainer.clock))
        moves = moves_clock(events)
        times, wall = column(events, "ts")[moves], wall_time()
        np.maximum.at(self.ends, column(events, "kind")[moves] - IMPRESSION, times.clip(max=wall))
        self._advance(self._clock.read(times, wall))
        self._manifest.closed = False
        self.obey_rollback()
        self.measure()

    def close_windows(self) -> None:
        for shard, job in enumerate(self.jobs):
            self.push(shard, job.close(self.latest + self._lateness))
        self.advance(score_all=True, learn_all=True)
        self._manifest.closed = True

    def _advance(self, clock: int) -> None:
        for shard, job in enumerate(self.jobs):
            self.push(shard, job.advance(clock))
        self.advance()

    def _look_ahead(self) -> None:
        self._advance(self.latest + self._lateness)
        self.trainer.advance(score_all=True)
        if self._manifest.closed:
            self.trainer.summarise([job.unfinished_period() for job in self.jobs], complete=False)

    def _tallies(self) -> list:
        return [job.tally for job in self.jobs]
