"""The releases, from what each says of itself. Checking their files would take seconds."""

from typing import Any

from stream.duration import NEVER, to_datetime
from trainers.releases.store import Store

_MOST = 12


def recent_releases(store: Store) -> dict[str, Any]:
    """Newest first, and always with the one to serve. Deltas that passed are left out."""
    pinned = store.pointer("pinned")
    serving = pinned or store.pointer("current")
    entries = [
        each
        for each in store.entries()
        if each.name == serving or each.size("full") or each.reason != "passed"
    ]
    rows = [
        {
            "release": each.name,
            "status": "held" if each.held else "serving" if each.name == serving else "passed",
            "reason": each.reason,
            "clock": to_datetime(each.clock) if each.clock > NEVER // 2 else None,
            "samples": each.samples,
        }
        for place, each in enumerate(reversed(entries))
        if place < _MOST or each.name == serving
    ]
    return {"serving": serving, "pinned": pinned is not None, "rows": rows, "kept": len(entries)}
