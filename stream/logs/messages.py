"""Kafka record values in, events out, by the rules and the mapping that files are read by."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from duckdb.func import PythonUDFType
from duckdb.sqltypes import BIGINT, VARCHAR

from stream.events import EventLayout
from stream.logs import objects, staging
from stream.logs.columns import plain, wanted_columns
from stream.logs.formats import Chunk
from stream.logs.mapping import InputMapping
from stream.logs.records import RecordQuery, Rules
from stream.logs.slates import LARGEST_EVENTS, TOO_LARGE
from stream.logs.times import record_epoch
from stream.logs.values import as_text, escaped, load_hook, through_hook

RECORDS = pa.schema(dict.fromkeys(["raw", "type", "reason", "user_id", "item_id"], pa.string()))
_MOST_SPELLINGS = 200
_MESSAGE = ("raw", "fault", "implied", "place")
# DuckDB plans a prepared query anew on each call if it scans a table, which takes over 10 ms. So
# the batch comes in through a function, which is asked for consecutive lines.
_MESSAGES = """(
    SELECT line, unnest(message) FROM (
        SELECT line, message(line) AS message FROM (SELECT unnest(range($1::BIGINT)) AS line))
)"""


@dataclass(frozen=True)
class Decoded:
    events: pa.RecordBatch  # Of the accepted records, in no order.
    record: np.ndarray  # For each event, its record's row in `records`.
    records: pa.RecordBatch  # A row of RECORDS for each value. The ids are its first event's.
    times: pa.Array  # Each record's `ts`, where that could be read.


class MessageDecoder:
    """What a record gives depends on that record alone. A decoder serves one thread at a time."""

    def __init__(self, mapping: InputMapping, layout: EventLayout, hook: str | None) -> None:
        self._mapping, self._layout = mapping, layout
        self._hook = load_hook(hook) if hook else None
        self._wanted = wanted_columns("log", mapping, layout)
        self._asked = set(map(plain, self._wanted.values()))
        self._spellings: set[str] = set()
        self._db = staging.connect(None, mapping, layout)
        # The function holds this list and not the decoder, which could then never be freed.
        held = self._held = list[pa.Array]()
        self._db.create_function(
            "message",
            lambda lines: held[0].slice(lines[0].as_py(), len(lines)),
            [BIGINT],
            self._db.struct_type(dict.fromkeys(_MESSAGE, VARCHAR)),
            type=PythonUDFType.ARROW,
            side_effects=True,
        )
        self._db.execute(f"PREPARE keys AS {objects.keys_of(_MESSAGES)}")
        self._prepare()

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
        places = names() if self._mapping.keep_repeats else pa.nulls(len(raw))
        columns = [raw, fault, implied, places.cast(pa.string())]
        self._held[:] = [pa.StructArray.from_arrays(columns, _MESSAGE)]
        with staging.interruptible():
            self._learn_spellings(self._execute("keys", len(raw))["key"].to_pylist())
            rows = self._execute("events", len(raw), earliest, latest)
        return self._settle(rows, raw, implied)

    def _execute(self, query: str, *numbers: int) -> pa.RecordBatch:
        arguments = ", ".join(f"({number})::BIGINT" for number in numbers)
        rows = self._db.sql(f"EXECUTE {query}({arguments})").to_arrow_table()
        columns = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in rows.columns]
        return pa.record_batch(columns, schema=rows.schema)

    def _learn_spellings(self, keys: list[str]) -> None:
        spellings = {key for key in keys if plain(key) in self._asked}
        if len(self._spellings) <= _MOST_SPELLINGS:
            spellings |= self._spellings
        if spellings != self._spellings:
            self._spellings = spellings
            self._prepare()

    def _prepare(self) -> None:
        """A row for each event, of rejected records too, after its `line`, `slot` and `reason`."""
        mapping, layout, keys = self._mapping, self._layout, sorted(self._spellings)
        rows, cells = objects.parsed(_MESSAGES, list(self._wanted.values()), keys)
        rules = Rules("log", mapping, layout, self._wanted, ".", "$2::BIGINT", "$3::BIGINT")
        query = RecordQuery(Chunk(rows, cells, keys, messages=True), rules, record_epoch(mapping))
        self._db.execute(
            f"""PREPARE events AS WITH records AS ({staging.as_staged(query, mapping, layout)})
            {staging.with_labels("records", ["line", "slot", "reason"], mapping, layout)}"""
        )

    def _settle(self, rows: pa.RecordBatch, raw: pa.Array, implied: pa.Array) -> Decoded:
        """Give each record the reason of its first bad item, and keep the others' events."""
        line, slot = rows["line"].to_numpy(), rows["slot"].to_numpy()
        events = pa.record_batch(rows.columns[3:], schema=self._layout.schema)
        own = events["impression_ts"].is_null().to_numpy(zero_copy_only=False)
        first = np.empty(len(raw), np.int64)
        leading = np.flatnonzero(own & (slot == 1))
        first[line[leading]] = leading
        ids = [events[name].take(first) for name in ("user_id", "item_id")]
        times = events["ts"].take(first)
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
            cut = pc.equal(reason, TOO_LARGE).fill_null(False)
            shown = [escaped(value) for value in raw.filter(cut).cast(pa.binary()).to_pylist()]
            raw = pc.replace_with_mask(raw, cut, pa.array(shown, pa.string())) if shown else raw
        records = pa.record_batch([raw, implied, reason, *ids], schema=RECORDS)
        return Decoded(events, line, records, times)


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
