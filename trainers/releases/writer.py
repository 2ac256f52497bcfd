"""Writing releases in the background."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from stream.duration import SECOND
from stream.state import State, Stateful
from trainers.releases.pruning import prune
from trainers.releases.settings import ReleaseSettings
from trainers.releases.store import Entry, Part, Store

# A chain of deltas ends once it is this many times the size of its base, and at least this long.
_CHAIN_SIZE, _SHORTEST_CHAIN = 4, 100


class Writer:
    """A context in which one release at a time is written. `wait` raises what its writing did."""

    def __init__(self, store: Store, settings: ReleaseSettings, config: dict[str, Any]) -> None:
        self._store, self._settings, self._config = store, settings, config
        # Not a damaged one, so that the trainer writes what it has in its place.
        self.newest, _ = store.last_good(None, store.verified)
        self.newest_held = next((each for each in reversed(store.entries()) if each.held), None)
        self._chain: list[Entry] = []
        self._began = 0.0
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="releases")
        self._jobs: list[Future[None]] = []

    def __enter__(self) -> None:
        pass

    def __exit__(self, failure: type | None, *_: object) -> None:
        self._thread.shutdown()
        if failure is None:
            self.wait()

    def is_busy(self) -> bool:
        return not all(job.done() for job in self._jobs)

    def wait(self) -> None:
        while self._jobs:
            self._jobs.pop(0).result()

    def release(self, entry: Entry, whole: Stateful, delta: State | None) -> None:
        """`whole` must not change until `wait`. A `delta` leads to it from the last one given."""
        self.newest = entry
        self._jobs.append(self._thread.submit(self._release, entry, whole, delta))

    def hold(self, entry: Entry) -> None:
        self.newest_held = entry
        self._jobs.append(self._thread.submit(self._hold, entry))

    def note_hold(self, note: Any) -> None:
        self._jobs.append(self._thread.submit(self._store.note_hold, note))

    def _hold(self, entry: Entry) -> None:
        self._store.add(entry, {})
        prune(self._store, self._settings)

    def _release(self, entry: Entry, whole: Stateful, delta: State | None) -> None:
        parts: dict[Part, State] = {}
        # A full release has its delta too, so that a server that is following never reloads.
        if delta is not None and self._chain:
            parts["delta"] = delta
            entry = replace(entry, parent=(self._chain[-1].name, self._chain[-1].checksum))
        if not parts or self._chain_is_long():
            parts["full"] = whole.state_dict() | {"config": self._config}
            self._chain = []
        self._chain.append(self._store.add(entry, parts))
        if "full" in parts:
            self._began = time.monotonic()
            prune(self._store, self._settings)

    def _chain_is_long(self) -> bool:
        base, *deltas = self._chain
        return time.monotonic() >= self._began + self._settings.full_every / SECOND or (
            len(deltas) >= _SHORTEST_CHAIN
            and sum(each.size("delta") for each in deltas) >= _CHAIN_SIZE * base.size("full")
        )
