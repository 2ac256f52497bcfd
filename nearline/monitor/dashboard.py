"""What the page shows of a run. It takes no lock, and reads each checkpoint once."""

import threading
from pathlib import Path
from typing import Any

from nearline.config import from_plain
from nearline.drift import read_drift
from nearline.monitor import users
from nearline.monitor.arms import best_arms
from nearline.monitor.history import History
from nearline.monitor.releases import recent_releases
from nearline.ownership import MARK, PLAN
from nearline.run import Run
from nearline.verdict import EMPTY, is_stale
from stream.duration import SECOND, to_datetime, wall_time
from stream.errors import RunError
from trainers.checkpoints import Checkpoints, Manifest
from trainers.releases.store import Store

Data = dict[str, Any]

_MOST_OPEN = 50
_NO_CHECKPOINT = {
    "state": EMPTY,
    "headline": "The run has no checkpoint yet.",
    "open": [],
    "unchecked": [],
}


class Dashboard:
    def __init__(self, run: str | Path) -> None:
        self.path = path = Path(run)
        if not (path / MARK).is_file():
            raise RunError(f"{path} is not a run")
        self._run, self._checkpoints, self._store = Run(path), Checkpoints(path), Store(path)
        self._summed: Data = {"version": None}
        # However many readers there are, the run's machine has one query of each kind to bear.
        self._summing, self._looking = threading.Lock(), threading.Lock()

    def data(self) -> Data:
        """Its `version` stays the same while all but the releases and the times do."""
        with self._summing:
            manifest, now = self._checkpoints.latest(), wall_time()
            always = {"name": self.path.resolve().name, "live": (self.path / PLAN).exists()}
            if manifest is None:
                return always | {"verdict": _NO_CHECKPOINT}
            saved = manifest.trainer["throughput"]["wall"]
            stale = is_stale(manifest, from_plain(manifest.config))
            # An exclusion changes the views without a checkpoint, and renames a file in the run.
            version = f"{manifest.number}-{saved}-{stale}-{self.path.stat().st_mtime_ns}"
            if self._summed["version"] != version:
                self._summed = self._sum_up(manifest) | {"version": version}
            return {
                **self._summed,
                **always,
                "now": to_datetime(now),
                "age": max(now - saved, 0) / SECOND,
                "stale": stale,
                "releases": recent_releases(self._store) | manifest.candidates,
            }

    def user(self, user_id: str) -> list:
        """As in `some_users`, with this user or with none."""
        with self._looking:
            manifest = self._run.manifest()
            with self._run.querying(manifest) as query:
                return users.one(History(query, manifest), user_id)

    def some_users(self) -> tuple[list, bool]:
        """The stage histories that a file has room for, and whether those are all."""
        if (manifest := self._checkpoints.latest()) is None:
            return [], True
        with self._run.querying(manifest) as query:
            return users.most_active(History(query, manifest))

    def _sum_up(self, manifest: Manifest) -> Data:
        with self._run.querying(manifest) as query:
            history = History(query, manifest)
            config = history.config
            drift = read_drift(query, manifest, config, history.horizon)
            verdict = {
                "state": drift.verdict,
                "headline": drift.headline,
                "unchecked": drift.unchecked,
                "open": drift.open_alerts[:_MOST_OPEN],
                "count": len(drift.open_alerts),
                "ready_at": drift.ready_at,
                "evidence": drift.evidence,
                "rejected": manifest.rejected,
            }
            compared = ("period", "complete", "reference", "time_in_stage", "measures", "segments")
            return {
                "verdict": verdict,
                "clock": drift.clock,
                "end": history.end,
                "period": config.lifecycle.period / SECOND,
                "window": config.lifecycle.window / SECOND,
                "periods": history.periods,
                "tasks": list(config.layout.tasks),
                "models": list(config.models),
                "alerts": history.alerts(),
                "stages": {
                    **{name: getattr(drift, name) for name in compared},
                    "rows": drift.stages,
                    "shares": history.shares(),
                    "moves": history.moves(),
                    "distributions": history.distributions(drift.period, drift.reference),
                },
                "behaviour": {"latest": drift.behaviour, "lines": history.behaviour(drift)},
                "quality": history.quality(drift.period) | {"judged": manifest.trainer["decay"]},
                "arms": best_arms(query),
                "feeds": {
                    **history.traffic(),
                    "events": sum(sum(tally.values()) for tally in manifest.events.values()),
                    "rejects": history.rejects(),
                    "speed": history.speed(),
                    "latest": manifest.trainer["throughput"],
                },
            }
