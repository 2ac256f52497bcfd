"""Kafka record values in, events out, by the rules and the mapping that files are read by."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream.events import EventLayout
from stream.logs import objects, staging
from stream.logs.columns import plain, wanted_columns
from stream.logs.formats import Chunk
from stream.logs.mapping import InputMapping
from stream.logs.records import RecordQuery, Rules
from stream.logs.slates import LARGEST_EVENTS, TOO_LARGE
from stream.logs.times import record_epoch
from stream.logs.values import as_text, load_hook, through_hook

RECORDS = pa.schema(dict.fromkeys(["raw", "type", "reason", "user_id", "item_id"], pa.string()))
_MOST_SPELLINGS = 200


@dataclass(frozen=True)
class Decoded:
    events: pa.RecordBatch  # Of the accepted records, in no order.
    record: np.ndarray  # For each event, its record's row in `records`.
    records: pa.RecordBatch  # A row of RECORDS for each value. The ids are its first event's.


class MessageDecoder:
    """What a record gives depends on that record alone. A decoder serves one thread at a time."""

    def __init__(self, mapping: InputMapping, layout: EventLayout, hook: str | None) -> None:
        self._mapping, self._layout = mapping, layout
        self._hook = load_hook(hook) if hook else None
        self._wanted = wanted_columns("log", mapping, layout)
        self._db = staging.connect(None, mapping, layout)
        self._spellings: set[str] | None = None

    def decode(
        self,
        values: Sequence[bytes | None],
        topics: Sequence[tuple[str, str | None, int]],
        earliest: int,
        latest: int,
        names: Callable[[], pa.Array],
    ) -> Decoded:
        """`topics` has the topic, implied type and length of each run of `values`.

        `names` gives each record's `topic:partition:offset`; only `keep_repeats` asks for them.
        """
        run = np.repeat(np.arange(len(topics)), np.array([n for *_, n in topics], np.int64))
        implied = pa.array([name for _, name, _ in topics], pa.string()).take(run)
        faults: dict[int, str] = {}
        if self._hook:
            values, faults = through_hook(self._hook, values, (topics[n][0] for n in run.tolist()))
        raw = as_text(values, faults)
        fault = _scattered(pa.array(faults.values(), pa.string()), list(faults), len(raw))
        chunk = {"line": np.arange(len(raw)), "raw": raw, "fault": fault, "implied": implied}
        if self._mapping.keep_repeats:
            chunk["name"] = names()
        return self._settle(self._read(pa.table(chunk), earliest, latest), raw, implied)

    def _read(self, chunk: pa.Table, earliest: int, latest: int) -> pa.RecordBatch:
        """A row for each event, of rejected records too, with its `line`, `slot` and `reason`."""
        self._db.register("chunk", chunk)
        asked = set(map(plain, self._wanted.values()))
        spellings = {key for key in objects.keys_in(self._db, "chunk") if plain(key) in asked}
        known = self._spellings or set()
        if self._spellings is None or not spellings <= known or len(known) > _MOST_SPELLINGS:
            self._spellings = spellings if len(known) > _MOST_SPELLINGS else spellings | known
            self._db.execute(f"PREPARE read AS {self._query(sorted(self._spellings))}")
        rows = self._db.sql(f"EXECUTE read({earliest}::BIGINT, {latest}::BIGINT)").to_arrow_table()
        return pa.record_batch([c.combine_chunks() for c in rows.columns], schema=rows.schema)

    def _query(self, keys: list[str]) -> str:
        mapping, layout = self._mapping, self._layout
        rows, cells = objects.parsed("chunk", list(self._wanted.values()), keys)
        rules = Rules("log", mapping, layout, self._wanted, ".", "$1::BIGINT", "$2::BIGINT")
        query = RecordQuery(Chunk(rows, cells, keys, messages=True), rules, record_epoch(mapping))
        return f"""WITH records AS (
                {staging.as_staged(query, mapping, layout)}
            ) {staging.with_labels("records", ["line", "slot", "reason"], mapping, layout)}"""

    def _settle(self, rows: pa.RecordBatch, raw: pa.Array, implied: pa.Array) -> Decoded:
        """Give each record the reason of its first bad item, and keep the others' events."""
        line, slot = rows["line"].to_numpy(), rows["slot"].to_numpy()
        events = pa.record_batch(rows.columns[3:], schema=self._layout.schema)
        own = events["impression_ts"].is_null().to_numpy(zero_copy_only=False)
        first = np.empty(len(raw), np.int64)
        leading = np.flatnonzero(own & (slot == 1))
        first[line[leading]] = leading
        ids = [events[name].take(first) for name in ("user_id", "item_id")]
        bad = pc.indices_nonzero(rows["reason"].is_valid()).to_numpy()
        bad = bad[np.argsort(slot[bad], kind="stable")]
        rejected, at = np.unique(line[bad], return_index=True)
        reason = _scattered(rows["reason"].take(bad[at]), rejected, len(raw))
        large = np.bincount(line, _sizes(events), len(raw)) > LARGEST_EVENTS
        if large.any():
            reason = pc.if_else(large, TOO_LARGE, reason)
        if reason.null_count < len(raw):
            kept = reason.is_null().to_numpy(zero_copy_only=False)[line]
            events, line = events.filter(kept), line[kept]
        return Decoded(events, line, pa.record_batch([raw, implied, reason, *ids], schema=RECORDS))


def _scattered(texts: pa.Array, places: Sequence[int] | np.ndarray, length: int) -> pa.Array:
    """An array that has `texts` at `places`, and nulls elsewhere."""
    if not len(texts):
        return pa.nulls(length, pa.string())
    source = np.full(length, -1)
    source[places] = np.arange(len(texts))
    return texts.take(pa.array(source, mask=source < 0))


def _sizes(events: pa.RecordBatch) -> np.ndarray:
    """At least the bytes that each event takes in Arrow."""
    sizes = np.full(len(events), 8 * events.num_columns)
    for column in events.columns:
        if column.type == pa.string() and column.null_count < len(column):
            sizes += pc.binary_length(column).fill_null(0).to_numpy()
    return sizes
