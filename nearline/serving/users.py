"""The users' state for ranking: from the run's folder, and from Kafka once the run is live."""

import logging
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pyarrow as pa

from features.mirror import Mirror
from nearline.config import from_plain
from stream.duration import wall_time
from stream.errors import NearlineError, RunError
from stream.events import UNDATED
from stream.routing import shards_of
from stream.state import read_state
from trainers.checkpoints import Checkpoints

log = logging.getLogger("nearline")


class Users:
    def __init__(self, run: Path, brokers: str | None = None) -> None:
        self._run, self._stop, self._number = run, threading.Event(), 0
        self._mirrors = self._load()

    @property
    def clock(self) -> int:
        now = max(mirror.now for mirror in self._mirrors)
        return now if now > UNDATED // 2 else wall_time()

    def exposures(self, impressions: pa.RecordBatch) -> pa.RecordBatch:
        users, items = impressions["user_id"][:1], impressions["item_id"][:1]
        shard = shards_of(users, items, len(self._mirrors)).max(initial=0)
        return self._mirrors[shard].exposures(impressions)

    def poll(self, wait: float = 0.25) -> Callable[[], None] | None:
        try:
            if (manifest := Checkpoints(self._run).latest()) and manifest.number != self._number:
                return partial(setattr, self, "_mirrors", self._load())
        except NearlineError as error:
            log.warning("%s", error)
        self._stop.wait(wait)
        return None

    def close(self) -> None:
        self._stop.set()

    def _load(self) -> list[Mirror]:
        if not (manifest := Checkpoints(self._run).latest()):
            raise RunError(f"{self._run} is not a run, or has no checkpoint yet")
        settings, self._number = from_plain(manifest.config).feature_settings, manifest.number
        with Checkpoints(self._run).reading(manifest.number) as folder:
            state = read_state(folder, only=("jobs", "latest"))
        return [Mirror(settings, job, state["latest"] + settings.lateness) for job in state["jobs"]]
