"""The feature jobs and the trainer in one process, with no broker between them."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from features.job import OUTCOMES, FeatureJob
from nearline.config import Config, to_plain
from stream.columns import column
from stream.duration import NEVER
from stream.events import IMPRESSION
from stream.routing import route
from stream.state import Stateful, read_state, write_state
from trainers.checkpoints import Checkpoints, Manifest
from trainers.lake import Lake
from trainers.trainer import Trainer


class Engine(Stateful):
    """Goes on from the checkpoint that `manifest` describes, and keeps the manifest up to date."""

    saved = ("clock", "_latest", "_jobs", "trainer")

    def __init__(self, run: Path, config: Config, manifest: Manifest) -> None:
        self._run, self._config, self._manifest = run, config, manifest
        self._checkpoints = Checkpoints(run)
        self._settings = config.feature_settings
        self._lake = Lake(config.layout)
        self.clock = NEVER
        self._latest = NEVER  # when the last event was taken
        self._jobs = [FeatureJob(self._settings) for _ in range(config.shards)]
        self.trainer = Trainer(
            self._settings,
            config.models,
            config.trainer,
            config.bandit_settings,
            self._lake,
            shards=config.shards,
            seed=config.seed,
        )
        if manifest.number:
            with self._checkpoints.reading(manifest.number) as folder:
                self.load_state_dict(read_state(folder))
        self._begin_part()

    def reject(self, records: pa.RecordBatch) -> None:
        self._lake.write("rejected", records)
        self._manifest.rejected += records.num_rows

    def take(self, events: pa.RecordBatch) -> None:
        """Work through events that are sorted by `ts`, as far as they move the clock."""
        for job, part in zip(self._jobs, route(events, len(self._jobs)), strict=True):
            job.push(part)
        ts, is_event = column(events, "ts"), column(events, "kind") >= IMPRESSION
        if is_event.any():
            self._latest = max(self._latest, self.clock + 1, int(ts[is_event][-1]))
        # The next log may start at this one's last time. It may also start before the time of a
        # label that came in its impression's row, so such labels do not move the clock.
        own_record = events["impression_ts"].is_null().to_numpy(zero_copy_only=False)
        self._advance(int(ts[is_event & own_record].max(initial=NEVER)) - 1)
        self._manifest.closed = False

    def close_windows(self) -> None:
        self._advance(self._latest + self._settings.lateness)
        for shard, job in enumerate(self._jobs):
            self.trainer.push(shard, job.close())
        self.trainer.advance(score_all=True, learn_all=True)
        self._manifest.closed = True

    def checkpoint(self, last: bool = False) -> None:
        """Save state, input position and results together. The `last` spends the engine."""
        manifest = self._manifest
        manifest.number += 1
        manifest.clock = self.clock
        # 1. Write the state to a draft, and finish the lake's parts. Nothing refers to them yet.
        draft = self._checkpoints.draft()
        write_state(self.state_dict(), draft)
        for table, path in self._lake.seal().items():
            manifest.lake.setdefault(table, []).append(path.relative_to(self._run).as_posix())

        # 2. Write the tail: results that hold only until the next checkpoint.
        self._lake.begin(draft, "tail")
        if last:
            self._look_ahead()
        self._lake.write("posteriors", self.trainer.posteriors.table(self.clock))
        folder = self._checkpoints.folder(manifest.number).relative_to(self._run)
        manifest.tail = {
            table: (folder / path.relative_to(draft)).as_posix()
            for table, path in self._lake.seal().items()
        }

        # 3. Rename the draft. A crash before this leaves the last checkpoint in force, from which
        #    the same events give the same rows again, in files of the same names.
        self._describe(manifest)
        self._checkpoints.commit(draft, manifest, self._config.checkpoints.keep)
        self._begin_part()

    def _advance(self, clock: int) -> None:
        self.clock = max(self.clock, clock)
        for shard, job in enumerate(self._jobs):
            self.trainer.push(shard, job.advance(self.clock))
        self.trainer.advance()

    def _look_ahead(self) -> None:
        """Go on as if no event were to follow, so that the lake accounts for the whole log.

        The state that was saved has not assumed so, and the next log continues it exactly.
        """
        self._advance(self._latest + self._settings.lateness)
        self.trainer.advance(score_all=True)
        if self._manifest.closed:
            self.trainer.summarise([job.unfinished_period() for job in self._jobs], complete=False)

    def _begin_part(self) -> None:
        self._lake.begin(self._run / "lake", f"{self._manifest.number + 1:08d}")

    def _describe(self, manifest: Manifest) -> None:
        tally = np.sum([job.tally for job in self._jobs], axis=0).tolist()
        manifest.config = to_plain(self._config)
        manifest.labelled_through = self.clock - self._settings.lateness
        manifest.events = {
            name: dict(zip(OUTCOMES, counts, strict=True))
            for name, counts in zip(["impression", *self._config.layout.tasks], tally, strict=True)
        }
        manifest.trainer = self.trainer.status()
