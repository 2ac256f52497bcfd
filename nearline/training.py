"""The trainer with its lake and its checkpoints, whatever feeds it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from features.feed import Feed
from features.job import OUTCOMES
from nearline.config import Config, check_changes, to_plain
from nearline.following import load_release
from nearline.throughput import Throughput
from stream.duration import NEVER, wall_time
from stream.errors import NearlineError
from stream.state import Stateful, read_state, write_state
from trainers import upkeep
from trainers.checkpoints import Checkpoints, Manifest
from trainers.lake import Lake
from trainers.releases.release import Release
from trainers.releases.releaser import Releaser
from trainers.releases.store import Store
from trainers.releases.writer import Writer
from trainers.trainer import Trainer


class Training(Stateful, ABC):
    """Goes on from the checkpoint that `manifest` describes, and keeps the manifest up to date."""

    measure_every: int  # how often a row goes to the table `throughput`

    def __init__(self, run: Path, config: Config, manifest: Manifest) -> None:
        self._run, self._config, self._manifest = run, config, manifest
        self._checkpoints = Checkpoints(run)
        self._lake = Lake(config.layout)
        self.trainer = Trainer(
            config.feature_settings,
            config.models,
            config.trainer,
            config.bandit_settings,
            self._lake,
            shards=config.shards,
            seed=config.seed,
            outages=config.outages,
            alerts=config.alerts,
            run=run,
        )
        self._store, features = Store(run), config.feature_settings
        self.releaser = Releaser(
            config.releases,
            features,
            self.trainer,
            Release(features, config.models, config.bandit_settings, config.seed),
            Writer(self._store, config.releases, to_plain(config)),
        )
        if manifest.number:
            with self._checkpoints.reading(manifest.number) as folder:
                self.load_state_dict(read_state(folder))
        self._throughput = Throughput(self._lake, self.measure_every, wall_time(), *self._totals())
        self._begin_part()

    @abstractmethod
    def _look_ahead(self) -> None:
        """Go on as if no event were to follow, so that the lake accounts for all that was read.

        The state that was saved has not assumed so, and later input continues it exactly.
        """

    @abstractmethod
    def _tallies(self) -> list:
        """Each shard's `FeatureJob.tally`."""

    @contextmanager
    def running(self) -> Iterator[None]:
        """All work happens within this, so that no release is written once the lock is let go."""
        with self.trainer.threads(), self.releaser.writer:
            self.obey_rollback()
            yield

    def push(self, shard: int, feed: Feed) -> None:
        self.releaser.expect(feed)
        self.trainer.push(shard, feed)

    def advance(self, score_all: bool = False, learn_all: bool = False) -> None:
        """As `Trainer.advance`, with a stop for each candidate on the way."""
        while (due := self.releaser.next_due()) is not None:
            self.trainer.advance(through=due)
            self.releaser.offer(due)
        self.trainer.advance(score_all, learn_all)

    def obey_rollback(self) -> bool:
        """Whether an operator has asked for one since the last. The state notes that it is done."""
        request = self._store.pointed("rollback")
        if request is None or request[1] == self.releaser.obeyed:
            return False
        name, self.releaser.obeyed = request
        try:
            release = load_release(self._run, name)
            # A replay that died before its first checkpoint may have had other models.
            check_changes(release.config, self._config, mid_replay=False)
        except NearlineError as error:
            self.releaser.alert("rollback_failed", str(error))
        else:
            self.releaser.roll_back(release, name)
        return True

    def reject(self, records: pa.RecordBatch) -> None:
        """Rows of `PLACED`."""
        self._lake.write("rejected", records)
        self.trainer.feeds.reject(records)
        self._manifest.rejected += records.num_rows

    def measure(self, last: bool = False) -> bool:
        """Whether it was time for a row of `throughput`."""
        if is_due := last or self._throughput.is_due(wall_time()):
            self._throughput.write(self._standing(), *self._totals())
        return is_due

    def checkpoint(self, last: bool = False) -> None:
        """Save state, input position and results together. The `last` spends the trainer."""
        manifest, keep = self._manifest, self._config.checkpoints.keep
        self.measure(last)
        manifest.number += 1
        manifest.clock = self.trainer.clock
        # 1. Write the state to a draft, and finish the lake's parts. Nothing refers to them yet.
        draft = self._checkpoints.draft()
        write_state(self.state_dict(), draft)
        for table, path in self._seal().items():
            manifest.lake.setdefault(table, []).append(path)
        upkeep.merge_small_parts(self._run, manifest)

        # 2. Write the tail: results that hold only until the next checkpoint.
        self._lake.begin(self._run / "lake", f"{manifest.number:08d}-tail")
        if last:
            self._look_ahead()
            self.trainer.feeds.finish()
            self.releaser.offer(self.trainer.clock, last=True)
        self.trainer.decay.counts.write_unfinished()
        self.trainer.feeds.write_unfinished()
        self._lake.write("posteriors", self.trainer.posteriors.table(self.trainer.clock))
        upkeep.retire(manifest, list(manifest.tail.values()))
        manifest.tail = self._seal()

        # 3. Rename the draft. A crash before this leaves the last checkpoint in force, from which
        #    the same events give the same rows again, in files of the same names.
        self._describe(manifest)
        upkeep.sweep(self._run, manifest, keep)
        self._checkpoints.commit(draft, manifest, keep)
        self._begin_part()

    def _standing(self) -> dict[str, Any]:
        clock = self.trainer.clock if self.trainer.clock > NEVER else None
        lag = {"lag_seconds": None, "lag_records": None}
        return {"wall": wall_time(), "clock": clock, "live": False} | lag

    def _totals(self) -> tuple[int, int]:
        return int(np.sum(self._tallies())), self._manifest.rejected

    def _seal(self) -> dict[str, str]:
        parts = self._lake.seal()
        return {table: path.relative_to(self._run).as_posix() for table, path in parts.items()}

    def _begin_part(self) -> None:
        upkeep.mirror(self._run, self._manifest)
        self._lake.begin(self._run / "lake", f"{self._manifest.number + 1:08d}")

    def _describe(self, manifest: Manifest) -> None:
        tally = np.sum(self._tallies(), axis=0).tolist()
        manifest.config = to_plain(self._config)
        manifest.labelled_through = self.trainer.clock - self._config.feature_settings.lateness
        manifest.events = {
            name: dict(zip(OUTCOMES, counts, strict=True))
            for name, counts in zip(["impression", *self._config.layout.tasks], tally, strict=True)
        }
        manifest.trainer = self.trainer.status()
        manifest.trainer["throughput"] = self._standing() | self._throughput.rates
        manifest.candidates = dict(self.releaser.gate.counts)
