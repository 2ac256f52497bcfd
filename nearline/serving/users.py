"""The users' state for ranking: from the run's folder, and from Kafka once the run is live."""

import logging
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pyarrow as pa

from features.mirror import Mirror
from features.news import News
from features.shard import Shard
from nearline.config import Config, check_changes, from_plain
from nearline.live.following import Follower
from nearline.live.plan import Plan, shard_snapshots
from stream.duration import NEVER, wall_time
from stream.errors import ConfigError, RunError
from stream.kafka.access import Access
from stream.routing import shards_of
from stream.state import read_state
from trainers.checkpoints import Checkpoints

Apply = Callable[[], None]

# Seconds until the next try after an error, and between reports of one that lasts.
_RETRY, _TELL_EVERY = 1, 60

log = logging.getLogger("nearline")


class Users:
    """Starts from the folder alone. `brokers` replace those that a live run names.

    `poll` does the slow reading, and may have a thread of its own. What it returns must be called,
    in order, and never during `exposures`.
    """

    def __init__(self, run: Path, brokers: str | None = None) -> None:
        self._run, self._given = run, brokers and Access.of(brokers)
        self.trouble: str | None = None  # why the state is not being kept up to date
        self._stop, self._polling = threading.Event(), threading.Lock()
        self._loaded: object = None  # tells the checkpoint or the live run that was loaded
        self._config: Config | None = None
        self._plan: Plan | None = None
        self._follower: Follower | None = None
        self._gaps: dict[int, int] = {}  # for a shard that missed news, the offset that told
        self._retry = self._tell = 0.0
        self._mirrors: list[Mirror] = []
        if not (load := self._load()):
            raise RunError(f"{run} is not a run, or has no checkpoint yet")
        load()

    @property
    def clock(self) -> int:
        """The run's event clock, or before its first event, the wall's."""
        now = max(mirror.now for mirror in self._mirrors)
        return now if now > NEVER // 2 else wall_time()

    def exposures(self, impressions: pa.RecordBatch) -> pa.RecordBatch:
        """See `Mirror.exposures`. Any shard can answer for no user, since all know every item."""
        users, items = impressions["user_id"][:1], impressions["item_id"][:1]
        shard = shards_of(users, items, len(self._mirrors)).max(initial=0)
        return self._mirrors[shard].exposures(impressions, self._mirrors)

    def poll(self, wait: float = 0.25) -> Apply | None:
        """Waits that many seconds for news, and longer for a broker that does not answer."""
        apply, until = None, time.monotonic() + wait
        with self._polling:
            if not self._stop.is_set() and time.monotonic() >= self._retry:
                try:
                    apply = self._load() or self._catch_up() or self._follow(wait)
                except Exception as error:
                    # Whatever is wrong with the folder or the broker, there is a state to serve.
                    self._retry = time.monotonic() + _RETRY
                    self._report(str(error) or repr(error))
        if self._stop.wait(0 if apply else until - time.monotonic()):
            self.close()
        return apply

    def close(self) -> None:
        """Returns at once. A `poll` that is under way closes the connections as it ends."""
        self._stop.set()
        if self._polling.acquire(blocking=False):
            if self._follower:
                self._follower.close()
            self._polling.release()

    def _load(self) -> Apply | None:
        """All shards anew, if the run has a new checkpoint of a replay, or has gone live."""
        loaded: object
        if plan := Plan.read(self._run):
            if (loaded := (plan.name, self._given or plan.brokers)) == self._loaded:
                return None
            self._admit(plan.config)
            access = self._given or Access.of(plan.brokers)
            mirrors, offsets = zip(
                *(self._snapshot(plan, n) for n in range(plan.config.shards)), strict=True
            )
            follower = Follower(plan, access, list(offsets), self._stop)
        else:
            manifest = Checkpoints(self._run).latest()
            if not manifest or (loaded := (manifest.number, manifest.read)) == self._loaded:
                return None
            settings = self._admit(from_plain(manifest.config)).feature_settings
            with Checkpoints(self._run).reading(manifest.number) as folder:
                state = read_state(folder, only=("jobs", "latest"))
                through = state["latest"] + settings.lateness
                mirrors = tuple(Mirror(settings, job, through) for job in state["jobs"])
            follower = None
        if self._follower:
            self._follower.close()
        self._loaded, self._plan, self._follower = loaded, plan, follower
        self._report(None)
        return partial(self._replace, dict(enumerate(mirrors)), len(mirrors))

    def _admit(self, config: Config) -> Config:
        """A folder may be made anew, with a state that the release in use cannot read."""
        self._config = self._config or config
        try:
            check_changes(self._config, config, mid_replay=False)
        except ConfigError:
            raise RunError("the run was made anew, with other settings") from None
        return config

    def _catch_up(self) -> Apply | None:
        """In trouble, take the snapshots that are ahead of what has been followed."""
        plan, follower = self._plan, self._follower
        if not (plan and follower and (self.trouble or self._gaps)):
            return None
        for shard, offset in enumerate(follower.offsets):
            saved = shard_snapshots(self._run, shard).load(only=["told"])
            if saved and saved["told"] > self._gaps.get(shard, offset):
                mirror, follower.offsets[shard] = self._snapshot(plan, shard)
                follower.close()
                return partial(self._replace, {shard: mirror}, plan.config.shards)
        return None

    def _snapshot(self, plan: Plan, shard: int) -> tuple[Mirror, int]:
        settings = plan.config.feature_settings
        state = shard_snapshots(self._run, shard).load() or Shard(settings).state_dict()
        # After a drain, or a replay, the last events wait for a clock that may never move.
        through = max(
            plan.latest + settings.lateness, (state["ending"] or {}).get("through", NEVER)
        )
        waits = through >= state["job"]["clock"]
        return Mirror(settings, state["job"], through if waits else None), state["told"]

    def _follow(self, wait: float) -> Apply | None:
        news = self._follower.read(wait) if self._follower else []
        self._report("it has missed events, and waits for a snapshot" if self._gaps else None)
        return partial(self._take, news) if news else None

    def _replace(self, mirrors: dict[int, Mirror], shards: int) -> None:
        self._mirrors = [mirrors.get(n) or self._mirrors[n] for n in range(shards)]
        self._gaps = {n: offset for n, offset in self._gaps.items() if n not in mirrors}

    def _take(self, news: list[tuple[int, int, News]]) -> None:
        for shard, offset, each in news:
            try:
                self._mirrors[shard].take(each)
            except RunError:
                self._gaps.setdefault(shard, offset)

    def _report(self, trouble: str | None) -> None:
        if trouble and (not self.trouble or time.monotonic() > self._tell):
            log.warning("serves the users' state as it has it: %s", trouble)
            self._tell = time.monotonic() + _TELL_EVERY
        elif self.trouble and not trouble:
            log.info("follows the users' state again")
        self.trouble = trouble
