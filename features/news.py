"""What a shard tells servers: its events as it joins them, and its attribute updates."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import pyarrow as pa

from stream.duration import NEVER
from stream.errors import RunError

_ROWS = ("events", "updates")


@dataclass(frozen=True)
class News:
    """All that the shard has taken up to `clock`, and had not told before.

    events: `number`, counted from 0, and `row`, as in `features.encoding`. A label that is still
        `OPEN` comes again once it is resolved.
    updates: user and item events with their `at`. The first has the number `first_update`.

    After an ending comes an *outlook*: what the shard would go on to take if no event were to
    follow. It holds only until the clock gets there.
    """

    events: pa.RecordBatch
    updates: pa.RecordBatch
    first_update: int
    clock: int
    now: int  # the event clock: an impression at this time sees all of these events
    taken: int  # how many events there have been up to `clock`
    is_outlook: bool = False

    @classmethod
    def of(cls, header: dict[str, Any], rows: dict[str, pa.RecordBatch]) -> Self:
        return cls(**rows, **header)

    def parts(self) -> tuple[dict[str, Any], dict[str, pa.RecordBatch]]:
        header = {each.name: getattr(self, each.name) for each in fields(self)}
        return header, {name: header.pop(name) for name in _ROWS}

    def halves(self) -> tuple[Self, Self]:
        if len(self.events) + len(self.updates) < 2:
            raise RunError("one attribute update is too large for a message")
        events, updates = (len(self.events) + 1) // 2, len(self.updates) // 2
        head = replace(self, events=self.events[:events], updates=self.updates[:updates], now=NEVER)
        rest = replace(self, events=self.events[events:], updates=self.updates[updates:])
        if not self.is_outlook:
            head = replace(head, clock=NEVER, taken=0)
        return head, replace(rest, first_update=self.first_update + updates)
