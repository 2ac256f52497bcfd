"""Writing releases in the background, and pruning old ones."""

import math
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from stream.duration import MINUTE, SECOND
from stream.state import State, Stateful
from trainers.releases.settings import ReleaseSettings
from trainers.releases.store import Entry, Part, Store

# A chain of deltas ends once it is this many times the size of its base, and at least this long.
_CHAIN_SIZE, _SHORTEST_CHAIN = 4, 100
_HELD_KEPT = 100
# Old full releases are kept at ages of about this, then of each power of this factor times it.
_YOUNGEST, _THINNING = 10 * MINUTE, 2


class Writer:
    """A context in which one release at a time is written. `wait` raises what its writing did."""

    def __init__(self, store: Store, settings: ReleaseSettings, config: dict[str, Any]) -> None:
        self._store, self._settings, self._config = store, settings, config
        entries = store.entries()
        self.newest = next((each for each in reversed(entries) if not each.held), None)
        self.newest_held = next((each for each in reversed(entries) if each.held), None)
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


def prune(store: Store, settings: ReleaseSettings) -> None:
    """Keep the last full releases, ever fewer older ones, and any that an operator may want."""
    entries = {each.name: each for each in store.entries()}
    fulls = [each for each in entries.values() if each.size("full")]
    held = [each for each in entries.values() if each.held][-_HELD_KEPT:]
    order, newest = list(entries), max(each.clock for each in entries.values())
    wanted = {each.name for each in (*fulls[-settings.keep :], *held)}
    # The chain before the current one is for a server that finds the newest full one damaged.
    wanted.update(order[order.index(fulls[-2].name) :] if len(fulls) > 1 else order)
    wanted.update(filter(None, map(store.pointer, ("current", "pinned", "rollback"))))

    # The oldest of each span of ages stays, until it is in the same span as a still older one.
    spans: dict[int, str] = {}
    for each in fulls:
        if (age := newest - each.clock) <= settings.keep_for:
            spans.setdefault(int(math.log(max(age / _YOUNGEST, 1), _THINNING)), each.name)
    wanted.update(spans.values())
    # The last good release before the last hold, which the gate may since have given up on.
    if held and newest - held[-1].clock <= settings.keep_for:
        earlier = order[: order.index(held[-1].name)]
        wanted.update([name for name in earlier if not entries[name].held][-1:])

    for each in reversed(entries.values()):
        if each.name in wanted and each.parent and not each.size("full"):
            wanted.add(each.parent[0])
    for name in store.names():
        if name not in wanted:
            store.remove(name)
