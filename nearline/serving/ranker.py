"""The ranker: a run's latest release and users' state, kept up to date between requests."""

import atexit
import logging
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, Self

from nearline.config import Config, ConfigLike, check_changes, from_plain, with_tables
from nearline.following import Follower, NamedRelease
from nearline.live.plan import Plan
from nearline.ownership import MARK
from nearline.serving.contract import Ranking
from nearline.serving.errors import NotReady
from nearline.serving.ranking import Rankings
from nearline.serving.settings import ServingSettings
from nearline.serving.users import Users
from stream.duration import NEVER
from stream.errors import RunError
from trainers.checkpoints import Checkpoints
from trainers.launch import torch_threads

log = logging.getLogger("nearline")

# Seconds between looks for a release, and after a look that failed.
_LOOK, _AFTER_FAILURE = 0.02, 1.0


class Status(NamedTuple):
    release: str | None
    release_clock: int
    users_clock: int
    swaps: int
    refused: int
    pinned: bool
    users_stale: bool


class Ranker:
    """What `nearline serve` answers with. Threads may share it, and take turns.

    >>> with Ranker("runs/demo") as ranker:
    ...     ranker.rank("u1", ["i1", "i2"], context={"page": "home"})["items"][0]["item_id"]

    `config` overrides the run's `[serving]` and `[bandits]`. Without `follow`, it keeps to what it
    loaded. `seed` is for the draws of exploration.
    """

    def __init__(
        self,
        run: str | Path,
        config: ConfigLike | None = None,
        *,
        brokers: str | None = None,
        follow: bool = True,
        seed: int | None = None,
    ) -> None:
        self._run, self._overrides, self._brokers, self._seed = Path(run), config, brokers, seed
        if not (self._run / MARK).is_file():
            raise RunError(f"{run} is not a run: make one with `nearline replay` or `nearline run`")
        stored = self._stored_config()
        self.settings = self._overridden(stored).serving if stored else ServingSettings()
        self._releases = Follower(self._run)
        # Held through a ranking and through each update, so that no ranking sees part of one.
        self._turn = threading.Lock()
        self._stop = threading.Event()
        self._release: NamedRelease | None = None
        self._rankings: Rankings | None = None
        self._unprepared: NamedRelease | None = None
        self._swaps = 0
        self._follow_releases()
        if self._release is None:
            log.info(f"{self._releases.problem or 'the run has no release yet'}: waiting for one")
        steps = ((self._follow_releases, _LOOK), (self._follow_users, 0)) if follow else ()
        self._threads = [threading.Thread(target=self._repeat, args=s, daemon=True) for s in steps]
        for thread in self._threads:
            thread.start()
        if follow:
            # A thread that the interpreter's end finds within torch or Arrow aborts the process.
            atexit.register(self.close)

    def rank(self, user_id: object, items: Iterable[Any], **request: Any) -> Ranking:
        """The reply of `POST /rank`, whose other keys are the keywords."""
        listed = isinstance(items, Iterable) and not isinstance(items, str | bytes | dict)
        return self.answer(
            {"user_id": user_id, "items": list(items) if listed else items} | request
        )

    def answer(self, request: object) -> Ranking:
        """As `rank`, for a request's parsed JSON. Raises `RequestError` or `NotReady`."""
        # Threads that wait for each other on a busy machine cost far more than they save.
        with self._turn, torch_threads(1):
            if self._rankings is None or self._release is None:
                raise NotReady("the run has no release to serve yet")
            return self._rankings.rank(request, self._release)

    @property
    def release(self) -> str | None:
        """The name of the release that is served, or None before the first."""
        return self._release.name if self._release else None

    def status(self) -> Status:
        with self._turn:
            release, rankings, releases = self._release, self._rankings, self._releases
            return Status(
                release=self.release,
                release_clock=release.clock if release else NEVER,
                users_clock=rankings.users.clock if rankings else NEVER,
                swaps=self._swaps,
                refused=releases.refused,
                pinned=releases.pinned,
                users_stale=bool(rankings and rankings.users.trouble),
            )

    def close(self) -> None:
        """Stop following."""
        atexit.unregister(self.close)
        self._stop.set()
        if self._rankings:
            self._rankings.users.close()
        for thread in self._threads:
            thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _repeat(self, step: Callable[[], None], pause: float) -> None:
        """Whatever goes wrong, what was loaded is still served, and the step is tried again."""
        known = None
        while not self._stop.wait(pause if known is None else _AFTER_FAILURE):
            try:
                step()
                known = None
            except Exception as error:
                if str(error) != known:
                    log.error(f"cannot follow the run, and will try again: {error}")
                known = str(error)

    @torch_threads(1)
    def _follow_releases(self) -> None:
        if update := self._releases.poll():
            before = self._release  # Held, so that its memory is not freed during the turn.
            # So that the request that shared its core with the reading is not also kept waiting.
            self._stop.wait(_LOOK)
            with self._turn:
                release = update()
                if before and release.config == before.config:
                    self._release, self._unprepared = release, None
                    self._swaps += 1
                else:
                    self._unprepared = release
            # A live run has several deltas a second, which are not worth a line each.
            if self._release is not before:
                log.info(f"serving release {release.name}")
        # A first replay releases before its first checkpoint, which has the users' state.
        if self._unprepared and self._stored_config():
            self._prepare(self._unprepared)

    def _prepare(self, release: NamedRelease) -> None:
        """For the first release, and for one whose config is not that of the last."""
        config, before = self._overridden(release.config), self._rankings
        rankings = Rankings(config, Users(self._run, self._brokers), self._seed)
        rankings.warm_up(release)
        with self._turn:
            self._release, self._rankings, self.settings = release, rankings, config.serving
            self._unprepared = None
            self._swaps += 1
        if before:
            before.users.close()
        log.info(f"serving release {release.name}")

    def _follow_users(self) -> None:
        if self._rankings is None:
            self._stop.wait(_LOOK)
        elif update := self._rankings.users.poll():
            with self._turn:
                update()

    def _stored_config(self) -> Config | None:
        if plan := Plan.read(self._run):
            return plan.config
        manifest = Checkpoints(self._run).latest()
        return from_plain(manifest.config) if manifest else None

    def _overridden(self, config: Config) -> Config:
        if self._overrides is None:
            return config
        changed = with_tables(config, self._overrides, ("serving", "bandits"))
        check_changes(config, changed, mid_replay=False)
        return changed
