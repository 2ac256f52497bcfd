"""A shard's output on its way to the trainer, with its rows numbered to tell repeats."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from features.feed import Feed
from stream.columns import BatchQueue
from stream.duration import NEVER
from stream.errors import RunError
from stream.journal import Ending
from stream.state import State, Stateful

FEED = ("exposures", "samples", "corrections", "responses", "summaries")


@dataclass(frozen=True)
class Status:
    """Where a shard stands once a delivery's rows are in."""

    clock: int
    tally: list[list[int]]  # see `FeatureJob.tally`
    late: int
    ending: Ending | None = None
    read: dict[str, int] = field(default_factory=dict)  # each source's next offset

    @classmethod
    def of(cls, plain: dict[str, Any]) -> Self:
        return replace(cls(**plain), ending=plain["ending"] and Ending(**plain["ending"]))


@dataclass(frozen=True)
class Delivery:
    """The rows of each kind from its `first` on. However a shard's work is cut into deliveries,
    and by whichever worker, the row with a given number is the same.

    After an ending comes an *outlook*, numbered from 0: what the shard would go on to deliver if
    no event were to follow.
    """

    offset: int  # how far the shard has read its journal
    first: dict[str, int]
    rows: dict[str, pa.RecordBatch]
    status: Status | None  # None if the rest is in the next delivery
    is_outlook: bool = False

    @classmethod
    def of(cls, header: dict[str, Any], rows: dict[str, pa.RecordBatch]) -> Self:
        status = header["status"] and Status.of(header["status"])
        return cls(header["offset"], header["first"], rows, status, header["is_outlook"])

    def parts(self) -> tuple[dict[str, Any], dict[str, pa.RecordBatch]]:
        header = {"offset": self.offset, "first": self.first, "is_outlook": self.is_outlook}
        return header | {"status": self.status and asdict(self.status)}, self.rows

    def halves(self) -> tuple[Self, Self]:
        largest = max(self.rows, key=lambda kind: self.rows[kind].nbytes)
        cuts = {kind: len(rows) // 2 for kind, rows in self.rows.items()}
        cuts[largest] = max(cuts[largest], 1)
        if sum(map(len, self.rows.values())) < 2:
            raise RunError(f"one row of {largest} is too large for a message")
        head = {kind: rows[: cuts[kind]] for kind, rows in self.rows.items()}
        rest = {kind: rows[cuts[kind] :] for kind, rows in self.rows.items()}
        first = {kind: self.first[kind] + cuts[kind] for kind in self.rows}
        return replace(self, rows=head, status=None), replace(self, first=first, rows=rest)

    def after(self, counts: dict[str, int]) -> dict[str, pa.RecordBatch]:
        """The rows beyond the first `counts` of each kind."""
        fresh = {}
        for kind, rows in self.rows.items():
            seen = counts.get(kind, 0) - self.first[kind]
            if seen < 0:
                raise RunError(f"{-seen:,} {kind} are missing from the run's feed topic")
            fresh[kind] = rows[seen:]
        return fresh


class Inbox(Stateful):
    """The trainer's end of one shard's deliveries."""

    saved = ("_offset", "_counts", "_outlook")

    def __init__(self, tasks: int) -> None:
        self.status = Status(NEVER, np.zeros((1 + tasks, 3), int).tolist(), 0)
        self.outlook_status: Status | None = None
        self._offset = -1
        self._counts: dict[str, int] = {}
        self._outlook = _no_outlook()

    def take(self, delivery: Delivery) -> tuple[Feed, pa.RecordBatch] | None:
        """The feed and the raw records that have not been seen before."""
        if delivery.offset > self._offset:
            self._offset, self._outlook, self.outlook_status = delivery.offset, _no_outlook(), None
        current = delivery.status if delivery.offset == self._offset else None
        if delivery.is_outlook:
            if delivery.offset == self._offset:
                counts = {kind: len(queue) for kind, queue in self._outlook.items()}
                for kind, rows in delivery.after(counts).items():
                    if len(rows):
                        self._outlook[kind].push(rows)
                self.outlook_status = current or self.outlook_status
            return None
        fresh = delivery.after(self._counts)
        for kind, rows in fresh.items():
            self._counts[kind] = self._counts.get(kind, 0) + len(rows)
        self.status = current or self.status
        return Feed(self.status.clock, *(fresh[kind] for kind in FEED)), fresh["records"]

    def look_ahead(self, clock: int) -> tuple[Feed, pa.RecordBatch]:
        """The outlook's feed, and its summary of the unfinished period. This spends the inbox."""
        assert self.outlook_status
        self.status = self.outlook_status
        rows = {kind: queue.pop(len(queue)) for kind, queue in self._outlook.items()}
        return Feed(clock, *(rows[kind] for kind in FEED)), rows["unfinished"]

    def state_dict(self) -> State:
        statuses = [each and asdict(each) for each in (self.status, self.outlook_status)]
        return super().state_dict() | {"statuses": statuses}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.status, self.outlook_status = (each and Status.of(each) for each in state["statuses"])


def _no_outlook() -> dict[str, BatchQueue]:
    return {kind: BatchQueue() for kind in (*FEED, "unfinished")}
