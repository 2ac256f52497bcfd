"""Listing a run's releases, and going back to an earlier one."""

from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal

from nearline.config import to_plain
from nearline.ownership import MARK, own
from stream.duration import NEVER, to_datetime
from stream.errors import RunError
from trainers.releases.store import Entry, Store, name_of, number


@dataclass(frozen=True)
class ListedRelease:
    release: str
    status: Literal["served", "passed", "held", "damaged"]
    reason: str
    pinned: bool
    kind: Literal["full", "delta"] | None = None
    clock: datetime | None = None  # event time
    written: datetime | None = None
    samples: int | None = None  # that the trainer had taken
    bytes: int | None = None


@dataclass(frozen=True)
class Rollback:
    pinned: str
    # If the trainer was not running: a copy of the release, which is now the newest.
    copy: str | None = None


def list_releases(run: str | Path, everything: bool = False) -> list[ListedRelease]:
    """Oldest first. Deltas that passed as usual are left out, unless served or `everything`."""
    store = _store(run)
    pinned, current = store.pointer("pinned"), store.pointer("current")
    served, refusals = store.last_good(pinned or current, lambda name: store.verified(name).name)
    damaged = {each.name: str(each) for each in refusals}
    entries = {each.name: each for each in store.entries()}
    listed = []
    for name in sorted({*store.names(), *damaged}, key=number):
        entry = entries.get(name)
        if entry is None or name in damaged:
            reason = damaged.get(name, "its release.json cannot be read")
            listed.append(ListedRelease(name, "damaged", reason, name == pinned))
        elif (
            everything
            or name in (served, pinned, current)
            or entry.size("full")
            or entry.reason != "passed"
        ):
            listed.append(_listed(entry, name == served, name == pinned))
    return listed


def rollback(run: str | Path, release: str | int | None = None, trainer: bool = False) -> Rollback:
    """Pin a release, by default the last full one before the one served, until `unpin`.

    With `trainer`, the trainer also goes back to its weights and item counts: at once if it is
    running, or else when it next starts. It never reads any event again.
    """
    store = _store(run)
    name = store.verified(_previous(store) if release is None else name_of(release)).name
    before = store.pointer("pinned")
    store.point("pinned", name)
    try:
        # The owner may have been pruning it before the pin was there to see.
        store.chain(name)
    except RunError:
        store.point("pinned", before)
        raise
    if not trainer:
        return Rollback(name)
    store.point("rollback", name)
    with ExitStack() as stack:
        try:
            stack.enter_context(own(Path(run)))
        except RunError:
            return Rollback(name)
        return Rollback(name, _release_again(store, name))


def unpin(run: str | Path) -> str | None:
    """Serve the newest release again. Returns the one that was pinned, if any."""
    store = _store(run)
    pinned = store.pointer("pinned")
    store.point("pinned", None)
    return pinned


def _store(run: str | Path) -> Store:
    if not (Path(run) / MARK).is_file():
        raise RunError(f"{run} is not a run")
    return Store(Path(run))


def _previous(store: Store) -> str:
    served = number(store.pointer("pinned") or store.pointer("current") or "r0")
    earlier = [e.name for e in store.entries() if e.size("full") and number(e.name) < served]
    if not earlier:
        raise RunError("there is no full release before the one served: see `nearline releases`")
    return earlier[-1]


def _release_again(store: Store, name: str) -> str:
    """So that unpinning does not bring back the weights that the trainer is to give up."""
    # torch takes seconds to import, which a pin should not wait for.
    from nearline.following import load_release

    release = load_release(store.root.parent, name)
    newest = next(each for each in reversed(store.entries()) if not each.held)
    entry = Entry(newest.clock, newest.samples, f"the trainer goes back to {name}")
    full = release.state_dict() | {"config": to_plain(release.config)}
    note, copy = store.hold_note(), store.add(entry, {"full": full}).name
    if note:
        store.note_hold(note)
    return copy


def _listed(entry: Entry, is_served: bool, is_pinned: bool) -> ListedRelease:
    return ListedRelease(
        entry.name,
        "held" if entry.held else "served" if is_served else "passed",
        entry.reason,
        is_pinned,
        None if entry.held else "full" if entry.size("full") else "delta",
        to_datetime(entry.clock) if entry.clock > NEVER // 2 else None,
        to_datetime(entry.written),
        entry.samples,
        entry.size("full") + entry.size("delta"),
    )
