"""The scratch database: every record of every file, typed, and the events that they stand for."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

import duckdb

from stream.duration import NEVER
from stream.errors import ConfigError, InputError
from stream.events import IMPRESSION, UNDATED, EventLayout
from stream.logs import cells
from stream.logs.columns import field_keys, wanted_columns
from stream.logs.formats import Chunk, file_format, read_chunks
from stream.logs.mapping import InputMapping
from stream.logs.records import RecordQuery, Rules
from stream.logs.sources import Format, Source
from stream.logs.times import Epoch, dated_epoch, judge_epoch, record_epoch

MEMORY_LIMIT = "1GB"
# Each thread needs its own share of the memory limit.
_MOST_THREADS = 4
_SQL_TYPES = {"int64": "BIGINT", "int32": "INTEGER", "int8": "TINYINT", "double": "DOUBLE"}


@dataclass
class StagedFile:
    """What was found in one source."""

    source: Source
    format: Format
    wanted: dict[str, str]
    columns: list[str] = field(default_factory=list)
    found: set[str] = field(default_factory=set)  # The keys of `wanted` that it has.
    records: int = 0
    reasons: dict[str, int] = field(default_factory=dict)

    @property
    def rejected(self) -> int:
        return sum(self.reasons.values())


def file_rules(
    source: Source, mapping: InputMapping, layout: EventLayout, earliest: int, latest: int
) -> tuple[StagedFile, Rules]:
    wanted = wanted_columns(source.role, mapping, layout)
    file = StagedFile(source, file_format(source.path), wanted)
    decimal = mapping.decimal if file.format == "csv" else "."
    # What a resumed file holds from before `earliest` is learned already, not late.
    bounds = str(earliest) if source.after == NEVER else None, str(latest)
    return file, Rules(source.role, mapping, layout, wanted, decimal, *bounds, source.digest)


@contextmanager
def reported(what: str) -> Iterator[None]:
    """A full scratch disk, or a column of a type that DuckDB lacks, is the user's to mend."""
    try:
        with interruptible():
            yield
    except (duckdb.Error, OSError) as error:
        raise InputError(f"{what} cannot be read: {str(error).splitlines()[0]}") from None


@contextmanager
def interruptible() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        # This is all that DuckDB leaves of a Ctrl-C during a query.
        if str(error) == "Query interrupted":
            raise KeyboardInterrupt from None
        raise


def connect(
    scratch: Path | None, mapping: InputMapping, layout: EventLayout
) -> duckdb.DuckDBPyConnection:
    """A database with an empty table `staged`, which spills into `scratch`.

    With no `scratch` it is for batches that are in memory already, and takes one thread.
    """
    db = duckdb.connect(
        config={
            "memory_limit": MEMORY_LIMIT if scratch else "-1",
            "threads": min(os.cpu_count() or 1, _MOST_THREADS) if scratch else 1,
            "temp_directory": str(scratch or ""),
            "preserve_insertion_order": False,
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
        }
    )
    db.execute("SET enable_progress_bar = false; SET Calendar = 'gregorian'")
    trials = {"time_zone": f"SET TimeZone = {cells.literal(mapping.time_zone)}"}
    if mapping.time_format:
        trials["time_format"] = f"SELECT try_strptime('', {cells.literal(mapping.time_format)})"
    for setting, trial in trials.items():
        try:
            db.execute(trial)
        except duckdb.Error as error:
            raise ConfigError(f"input.{setting}: {str(error).partition('Error: ')[2]}") from None
    columns = [f'"{key}" {kind}' for key, kind in _types(mapping, layout).items()]
    db.execute(
        f"""CREATE TABLE staged (file INTEGER, line BIGINT, slot INTEGER, reason VARCHAR,
        raw VARCHAR, unknown_type VARCHAR, {", ".join(columns)})"""
    )
    return db


def as_staged(query: RecordQuery, mapping: InputMapping, layout: EventLayout) -> str:
    """The query's rows with the columns that events are made from, typed as in `staged`."""
    columns = [
        f"""{f'"{key}"' if key in query.columns else "NULL"}::{kind} AS "{key}" """
        for key, kind in _types(mapping, layout).items()
    ]
    return f"SELECT line, slot, reason, {', '.join(columns)} FROM ({query.sql()})"


def with_labels(rows: str, kept: Sequence[str], mapping: InputMapping, layout: EventLayout) -> str:
    """SQL for the event of each staged row and of each label in it, after the columns `kept`."""
    columns = ", ".join([*kept, *(f'"{key}"' for key in _event_keys(layout))])
    parts = [f"SELECT {columns} FROM {rows}"]
    in_row = [layout.kinds[task] for task in mapping.labels]
    for n in in_row:
        # A label is no earlier than its parents in the same row, which have to be set first.
        line = [n, *takewhile(in_row.__contains__, layout.ancestors(n))]
        parts.append(
            f"""SELECT {", ".join(kept)}, greatest({", ".join(f"label_{k}" for k in line)}) AS ts,
                {n}::TINYINT AS kind, user_id, item_id, impression_id, event_id,
                ts AS impression_ts, value_{n} AS value
            FROM {rows} WHERE label_{n} IS NOT NULL"""
        )
    return " UNION ALL BY NAME ".join(parts)


def read_file(
    db: duckdb.DuckDBPyConnection, file: StagedFile, rules: Rules, whole: bool = False
) -> Iterator[tuple[Chunk, Epoch | None]]:
    """Each chunk of a file, and how its numbers are times."""
    mapping, path = rules.mapping, file.source.path
    judged = mapping.time_unit == "auto" and file.format != "archive"
    epoch = None if judged else record_epoch(mapping)
    names = list(dict.fromkeys(file.wanted.values()))
    for chunk in read_chunks(db, path, file.format, names, mapping.encoding, whole):
        file.columns = chunk.columns
        file.found |= {key for key, name in file.wanted.items() if name in chunk.cells}
        epoch = epoch or _sample_epoch(db, chunk, rules, path)
        # Zero and negative numbers tell nothing of the unit, but are still times.
        yield chunk, epoch or (None if mapping.time_format else Epoch())


def stage(db: duckdb.DuckDBPyConnection, number: int, file: StagedFile, rules: Rules) -> None:
    for chunk, epoch in read_file(db, file, rules):
        query = RecordQuery(chunk, rules, epoch)
        db.execute(f"INSERT INTO staged BY NAME SELECT {number} AS file, * FROM ({query.sql()})")


def settle(
    db: duckdb.DuckDBPyConnection, files: Sequence[StagedFile], mapping: InputMapping
) -> None:
    """Part `staged` into `rejects` and `accepted`, and count each file's share of them."""
    db.unregister("chunk")
    db.execute(
        """CREATE TABLE rejects AS
        SELECT file, line, arg_min(reason, slot) AS reason, arg_min(raw, slot) AS raw,
            min(ts) AS ts
        FROM staged WHERE reason IS NOT NULL GROUP BY file, line"""
    )
    # One bad item rejects its whole slate, since a record is either used or rejected.
    sound = "ANTI JOIN rejects USING (file, line)" if mapping.slates else "WHERE reason IS NULL"
    db.execute(f"CREATE VIEW accepted AS SELECT * FROM staged {sound}")
    counts = "SELECT file, count(*) FROM staged WHERE slot = 1 GROUP BY file"
    for number, count in db.execute(counts).fetchall():
        files[number].records = count
    counts = "SELECT file, reason, count(*) FROM rejects GROUP BY file, reason"
    for number, reason, count in db.execute(counts).fetchall():
        files[number].reasons[reason] = count


def define_events(
    db: duckdb.DuckDBPyConnection,
    sources: Sequence[Source],
    mapping: InputMapping,
    layout: EventLayout,
    earliest: int,
) -> None:
    """Define the view `events`: those still to be learned, in the columns of the event schema."""
    keys = _event_keys(layout)
    db.execute("CREATE TABLE files (file INTEGER, is_log BOOLEAN, after BIGINT)")
    rows = ", ".join(f"({n}, {s.role == 'log'}, {s.after})" for n, s in enumerate(sources))
    if rows:
        db.execute(f"INSERT INTO files VALUES {rows}")
    everything = f"({with_labels('accepted', ['file'], mapping, layout)}) JOIN files USING (file)"
    [(last,)] = db.execute(f"SELECT max(ts) FROM {everything} WHERE is_log").fetchall()
    if all(source.role != "log" for source in sources):
        # Tables by themselves are for a live run, whose rows wait until the clock gets to them.
        last = -NEVER
    db.execute(
        f"""CREATE VIEW events AS SELECT {", ".join(f'"{key}"' for key in keys)} FROM {everything}
        WHERE ts > after AND ts <= {UNDATED if last is None else last}
            AND (kind < {IMPRESSION} OR coalesce(impression_ts, ts) >= {max(earliest, NEVER)})"""
    )


def placed_rejects(latest: int) -> str:
    """SQL for the rejects of files that are read for the first time, each with an event time `at`.

    That is its own if it is of the logs' time, or else that of the event before it in its file.
    """
    return f"""
        WITH timed AS NOT MATERIALIZED (
            SELECT file, line, ts FROM accepted WHERE kind >= {IMPRESSION} AND slot = 1
        ), starts AS (
            SELECT file, arg_min(ts, line) AS opening, min(ts) AS least FROM timed GROUP BY file
        )
        SELECT file, reason, r.line, raw, CASE WHEN is_log THEN coalesce(
            CASE WHEN r.ts BETWEEN earliest AND {latest} THEN r.ts END,
            before.ts, opening, earliest, {UNDATED}) END AS "at"
        FROM rejects r JOIN files USING (file) LEFT JOIN starts USING (file)
        CROSS JOIN (SELECT min(least) AS earliest FROM starts)
        ASOF LEFT JOIN timed before USING (file, line)
        WHERE after = {NEVER} ORDER BY file, r.line"""


def _types(mapping: InputMapping, layout: EventLayout) -> dict[str, str]:
    types = {
        key: _SQL_TYPES.get(str(kind), "VARCHAR")
        for key, kind in zip(_event_keys(layout), layout.schema.types, strict=True)
    }
    for task in mapping.labels:
        types |= {f"label_{layout.kinds[task]}": "BIGINT", f"value_{layout.kinds[task]}": "DOUBLE"}
    return types


def _event_keys(layout: EventLayout) -> list[str]:
    fields = list(field_keys(layout))
    return layout.schema.names[: len(layout.schema) - len(fields)] + fields


def _sample_epoch(
    db: duckdb.DuckDBPyConnection, chunk: Chunk, rules: Rules, path: Path
) -> Epoch | None:
    times = [
        chunk.cells[name]
        for key, name in rules.wanted.items()
        if (key == "ts" or key.startswith("time_")) and name in chunk.cells
    ]
    if rules.mapping.time_format:
        form = cells.literal(rules.mapping.time_format)
        times = [f"if(try_strptime({time}, {form}) IS NULL, {time}, NULL)" for time in times]
    if not times:
        return None
    number = f"coalesce({', '.join(cells.as_number(time, rules.decimal) for time in times)})"
    sample = db.execute(
        f"""SELECT {number} AS n FROM {chunk.rows}
        WHERE n > 0 AND isfinite(n) ORDER BY line LIMIT 1000"""
    ).fetchall()
    numbers = sorted(n for (n,) in sample)
    if not numbers:
        return None
    if rules.mapping.time_format:
        return dated_epoch(numbers)
    return judge_epoch(numbers, path)
