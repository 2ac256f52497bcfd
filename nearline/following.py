"""Reading a run's releases, and keeping up with them."""

import logging
import time
from collections.abc import Callable
from pathlib import Path

from features.items import Excess
from nearline.config import from_plain
from stream.errors import ConfigError, RunError
from stream.state import State
from trainers.releases.release import Release
from trainers.releases.store import Entry, Refused, Store, name_of

# Seconds until the same pointer is followed again: a refused release may have been half copied.
_RETRY = 5

log = logging.getLogger("nearline")


class NamedRelease(Release):
    """A release that was read from a run, with its `name`, event `clock` and `config`."""

    def __init__(self, entry: Entry, full: State) -> None:
        try:
            self.config = config = from_plain(full["config"])
        except ConfigError as error:
            raise Refused(entry.name, f"needs a newer nearline: {error}") from None
        super().__init__(
            config.feature_settings, config.models, config.bandit_settings, config.seed
        )
        self.load_state_dict(full)
        self.name, self.clock = entry.name, entry.clock

    def follow(self, entry: Entry, delta: State) -> None:
        self.apply_changes(delta)
        self.name, self.clock = entry.name, entry.clock


def load_release(run: str | Path, name: str | None = None) -> NamedRelease:
    """The release of that name, or by default the one that a server would start with."""
    if name is not None:
        store = Store(Path(run))
        return _assemble(store, store.chain(name_of(name)))
    follower = Follower(run)
    if update := follower.poll():
        return update()
    raise RunError(follower.problem or f"{run} is not a run, or has no release yet")


def _assemble(store: Store, chain: list[Entry]) -> NamedRelease:
    release = NamedRelease(chain[0], store.read(chain[0], "full"))
    for entry in chain[1:]:
        release.follow(entry, store.read(entry, "delta"))
    return release


class Follower:
    """Follows the pinned release, or else the current one, and refuses any that is damaged."""

    def __init__(self, run: str | Path) -> None:
        self.problem: str | None = None  # why the release that should be served is not
        self.pinned = False
        self._store = Store(Path(run))
        self._have: Entry | None = None
        self._release: NamedRelease | None = None
        self._wanted: str | None = None
        self._retry = 0.0
        self._refused: set[str] = set()

    def poll(self) -> Callable[[], NamedRelease] | None:
        """Read and verify what is new, without touching the contents of the release in use.

        Call each result once, in order, while nothing else uses the release. It is quick, and
        gives the release to use from then on: the same one after a delta, or a new one.
        """
        update = self._look()
        if self._release:
            # One assignment, so that a request sees all of it or none.
            note = self._store.hold_note()
            self._release.items.excess = note and Excess(*note)
        return update

    @property
    def refused(self) -> int:
        """How many releases it has refused."""
        return len(self._refused)

    def _look(self) -> Callable[[], NamedRelease] | None:
        pinned = self._store.pointer("pinned")
        if pinned is None and self.pinned and self._store.is_damaged("pinned"):
            pinned = self._wanted
        wanted = pinned or self._store.pointer("current")
        self.pinned = pinned is not None
        if wanted == self._wanted and time.monotonic() < self._retry:
            return None
        self._wanted, self._retry = wanted, time.monotonic() + _RETRY
        in_use = self._have.name if self._have else "r0"
        update, refusals = self._store.last_good(wanted, self._read, after=in_use)
        self._refused.update(each.name for each in refusals)
        problem = str(refusals[0]) if refusals else None
        if problem and problem != self.problem:
            log.warning("refused a release: %s", problem)
        self.problem = problem
        return update

    def _read(self, name: str) -> Callable[[], NamedRelease] | None:
        store, release = self._store, self._release
        if self._have and store.entry(name).checksum == self._have.checksum:
            return None
        chain = store.chain(name, self._have)
        if release and chain[0].follows(self._have):
            deltas = [(entry, store.read(entry, "delta")) for entry in chain]
        else:
            release, deltas = _assemble(store, chain), []
        self._have, self._release = chain[-1], release

        def update() -> NamedRelease:
            for entry, delta in deltas:
                release.follow(entry, delta)
            return release

        return update
