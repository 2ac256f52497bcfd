"""The feeds of all shards as one, in an order that never depends on when they arrived."""

import pyarrow as pa

from features.feed import Feed
from stream.columns import BatchQueue, column, concatenate, take
from stream.duration import NEVER
from stream.ordering import stable_order
from stream.state import Stateful

# The column that says when each kind of row could be known.
_KNOWN = {"exposures": "at", "samples": "known", "corrections": "known", "summaries": "known"}


class ShardMerge(Stateful):
    """Rows wait here until every shard's clock has passed them.

    Each impression gets a `serial` that is unique in the run. Ties go by shard, which follows
    from the user's id, and then by the shard's own order.
    """

    saved = ("_clocks", "_queues")

    def __init__(self, shards: int) -> None:
        self._clocks = [NEVER] * shards
        self._queues = {kind: [BatchQueue() for _ in range(shards)] for kind in _KNOWN}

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
            if kind != "summaries":
                serials = column(rows, "number") * len(queues) + shard
                rows = rows.append_column("serial", pa.array(serials))
            queues[shard].push(rows)

    def next_summary(self) -> int | None:
        """When the next period's summary is known, if all shards have got that far."""
        firsts = (queue.first("known") for queue in self._queues["summaries"])
        return min((t for t in firsts if t is not None and t <= self.clock), default=None)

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
