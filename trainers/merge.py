"""The feeds of all shards as one, in an order that never depends on when they arrived."""

import numpy as np
import pyarrow as pa

from features.delivery import FEED
from features.feed import Feed
from stream.columns import BatchQueue, column, concatenate, count_through, take
from stream.duration import NEVER
from stream.ordering import stable_order
from stream.state import Stateful

# The column that says when each kind of row could be known.
_KNOWN = dict.fromkeys(FEED, "known") | {"exposures": "at"}


class ShardMerge(Stateful):
    """Rows wait here until every shard's clock has passed them.

    Each impression gets a `serial` that is unique in the run. Ties go by shard, which follows
    from the user's id, and then by the shard's own order.
    """

    saved = ("_clocks", "_queues", "_previewed")

    def __init__(self, shards: int) -> None:
        self._clocks = [NEVER] * shards
        self._queues = {kind: [BatchQueue() for _ in range(shards)] for kind in _KNOWN}
        self._previewed = np.zeros(shards, np.int64)  # each shard's last serial in a preview

    @property
    def clock(self) -> int:
        return min(self._clocks)

    def backlog(self, shard: int) -> int:
        ahead = self._clocks[shard] > self.clock
        return sum(len(queues[shard]) for queues in self._queues.values()) if ahead else 0

    def push(self, shard: int, feed: Feed) -> None:
        self._clocks[shard] = feed.clock
        for kind, queues in self._queues.items():
            if not len(rows := getattr(feed, kind)):
                continue
            if "number" in rows.schema.names:
                serials = column(rows, "number") * len(queues) + shard
                rows = rows.append_column("serial", pa.array(serials))
            queues[shard].push(rows)

    def next_summary(self) -> int | None:
        """When the next period's summary is known, if all shards have got that far."""
        firsts = (queue.first("known") for queue in self._queues["summaries"])
        return min((t for t in firsts if t is not None and t <= self.clock), default=None)

    def preview(self, shown_by: int) -> pa.RecordBatch | None:
        """The waiting samples of the impressions up to `shown_by`, once each. They stay queued."""
        parts = []
        for shard, queue in enumerate(self._queues["samples"]):
            if not len(queue):
                continue
            queue.push(rows := queue.pop(len(queue)))
            rows = rows.slice(0, count_through(rows, "at", shown_by))
            if rows := rows.slice(count_through(rows, "serial", self._previewed[shard])):
                self._previewed[shard] = column(rows, "serial")[-1]
                parts.append(rows)
        return concatenate(parts) if parts else None

    def previewed(self, serials: np.ndarray) -> np.ndarray:
        return serials <= self._previewed[serials % len(self._previewed)]

    def pop(self, kind: str, through: int) -> pa.RecordBatch | None:
        parts = [
            p for queue in self._queues[kind] for p in queue.pop_through(_KNOWN[kind], through)
        ]
        if not parts:
            return None
        rows = concatenate(parts)
        # Samples go by their impression's time, to keep the exposures' order when waits are cut.
        times = column(rows, "at" if kind == "samples" else _KNOWN[kind])
        return rows if len(parts) == 1 else take(rows, stable_order(times[:, None].copy(), 1))
