"""Which releases stay on the disk."""

import math
from collections.abc import Iterator
from typing import get_args

from stream.duration import MINUTE
from trainers.releases.settings import ReleaseSettings
from trainers.releases.store import Entry, Pointer, Store

_HELD_KEPT = 100
_YOUNGEST_SPAN = 10 * MINUTE


def prune(store: Store, settings: ReleaseSettings) -> None:
    entries = store.entries()
    wanted = {each.name for each in _wanted(entries, settings)}
    wanted.update(filter(None, map(store.pointer, get_args(Pointer))))
    for each in reversed(entries):
        if each.name in wanted and each.parent and not each.size("full"):
            wanted.add(each.parent[0])
    for name in store.names():
        if name not in wanted:
            store.remove(name)


def _wanted(entries: list[Entry], settings: ReleaseSettings) -> Iterator[Entry]:
    newest, keep = entries[-1], settings.keep
    fulls = [each for each in entries if each.size("full")]
    held = [each for each in entries if each.held][-_HELD_KEPT:]
    yield from (*held, *fulls[-keep:], *[each for each in fulls if each.last][-keep:])
    # The chain before the newest is for a server that finds the newest full release damaged.
    since = min(
        newest.written - settings.full_every, *(each.written for each in fulls[-2:]), newest.written
    )
    yield from (each for each in entries if each.parent and each.written >= since)

    # Each span of ages is twice as long as the one before, and keeps its oldest.
    spans: dict[int, Entry] = {}
    for each in fulls:
        if (age := newest.clock - each.clock) <= settings.keep_for:
            spans.setdefault(int(math.log2(max(age / _YOUNGEST_SPAN, 1))), each)
    yield from spans.values()
    # The last good release before the last hold, which the gate may since have given up on.
    if held and newest.clock - held[-1].clock <= settings.keep_for:
        yield from [each for each in entries[: entries.index(held[-1])] if not each.held][-1:]
