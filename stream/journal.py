"""The journal: what ingest tells a shard. All that depends on the wall clock is written here."""

from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream.columns import column, take
from stream.duration import NEVER
from stream.errors import RunError
from stream.events import ARCHIVE
from stream.routing import route, shards_of

# A record as it came, and why it gave no events if it did not. A rejected row of a table has
# its file as `topic`, no `partition`, and its line as `offset`. Other rejects have an event time.
RECORDS = pa.schema([*ARCHIVE, ("reason", pa.string()), ("at", pa.int64())])
# The reason of a record that the replayed history already covers. It is not a rejection.
LEARNED = "already learned"

_PLACE = ["span", "place"]


def source_name(topic_id: str, partition: int) -> str:
    """A source is a partition of an input topic. A topic that is made anew has other sources."""
    return f"{topic_id}:{partition}"


def record_names(topics: pa.Array, partitions: pa.Array, offsets: pa.Array) -> pa.Array:
    """`topic:partition:offset`, or for a table's row, `file:line`."""
    numbers = (each.cast(pa.string()) for each in (partitions, offsets))
    return pc.binary_join_element_wise(topics, *numbers, ":", null_handling="skip")


class Span(NamedTuple):
    """The source has nothing more for the shard from offset `start` up to `end`, and any of its
    later events that is at or before `mark` is late.
    """

    source: str
    start: int
    end: int
    mark: int = NEVER


@dataclass(frozen=True)
class Ending:
    """Every source has been read up to its offset in `goal`."""

    goal: dict[str, int]
    clock: int
    through: int  # by when every event so far is known
    closes: bool

    def reaches(self, goal: dict[str, int], closes: bool) -> bool:
        read = all(self.goal.get(source, 0) >= offset for source, offset in goal.items())
        return read and self.closes >= closes


@dataclass(frozen=True)
class Entry:
    """`events`, sorted by `ts`, and `records` have two more columns: the index of their `span`,
    and their `place`, an offset in it.
    """

    topics: dict[str, int]  # the number of partitions for each input topic's id
    spans: list[Span]
    events: pa.RecordBatch
    records: pa.RecordBatch
    ending: Ending | None = None

    @classmethod
    def of(cls, header: dict[str, Any], batches: dict[str, pa.RecordBatch]) -> Self:
        ending = header["ending"] and Ending(**header["ending"])
        spans = [Span(*span) for span in header["spans"]]
        return cls(header["topics"], spans, batches["events"], batches["records"], ending)

    def parts(self) -> tuple[dict[str, Any], dict[str, pa.RecordBatch]]:
        ending = self.ending and asdict(self.ending)
        header = {"topics": self.topics, "spans": self.spans, "ending": ending}
        return header, {"events": self.events, "records": self.records}

    def routed(self, users: pa.Array, items: pa.Array, shards: int) -> list[Self]:
        """An entry for each shard. A record goes by the ids given, to where its events go."""
        homes = shards_of(users, items, shards)
        return [
            replace(self, events=events, records=take(self.records, np.flatnonzero(homes == shard)))
            for shard, events in enumerate(route(self.events, shards))
        ]

    def halves(self) -> tuple[Self, Self]:
        rows = [np.column_stack([column(each, n) for n in _PLACE]) for each in self._batches]
        places = np.unique(np.concatenate(rows), axis=0)
        if len(places) < 2:
            raise RunError(f"one record is too large for the journal, among {self.spans}")
        span, place = places[len(places) // 2].tolist()
        cuts = [
            each.end if index < span else place if index == span else each.start
            for index, each in enumerate(self.spans)
        ]
        pairs = list(zip(self.spans, cuts, strict=True))
        first = [Span(each.source, each.start, cut) for each, cut in pairs]
        second = [each._replace(start=cut) for each, cut in pairs]
        return replace(self._within(first), ending=None), self._within(second)

    def unseen(self, offsets: dict[str, int]) -> tuple[pa.RecordBatch, pa.RecordBatch]:
        """The events and records at or after each source's offset, in their own schemas."""
        left = self._within([s._replace(start=offsets.get(s.source, 0)) for s in self.spans])
        events, records = (b.drop_columns(_PLACE) if len(b) else b for b in left._batches)
        return events, records

    @property
    def _batches(self) -> tuple[pa.RecordBatch, pa.RecordBatch]:
        return self.events, self.records

    def _within(self, spans: list[Span]) -> Self:
        starts, ends = np.array([(s.start, s.end) for s in spans], np.int64).reshape(-1, 2).T

        def kept(batch: pa.RecordBatch) -> pa.RecordBatch:
            if not len(batch):
                return batch
            span, place = (column(batch, name) for name in _PLACE)
            inside = (starts[span] <= place) & (place < ends[span])
            return batch if inside.all() else take(batch, np.flatnonzero(inside))

        return replace(self, spans=spans, events=kept(self.events), records=kept(self.records))


def placed(batch: pa.RecordBatch, span: np.ndarray, place: np.ndarray) -> pa.RecordBatch:
    """With the two columns that an entry's rows have."""
    for name, values in zip(_PLACE, (span, place), strict=True):
        batch = batch.append_column(name, pa.array(values, pa.int64()))
    return batch
