"""Each file format as chunks of rows whose cells are text, so that one set of rules reads all."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from urllib.parse import unquote

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from stream.errors import InputError
from stream.events import ARCHIVE
from stream.logs import objects
from stream.logs.cells import literal
from stream.logs.columns import locate, matches, plain
from stream.logs.delimited import find_header, read_rows
from stream.logs.lines import read_lines
from stream.logs.sources import Format, named_format, opened

_PARQUET_ROWS = 1 << 18
# Fewer where rows may be wide.
_WHOLE_ROWS = 1 << 16
# DuckDB gives each Arrow batch to one thread.
_THREAD_ROWS = 1 << 15


@dataclass(frozen=True)
class Chunk:
    """Part of a file. It can be queried until the next chunk is read."""

    rows: str  # A relation with `line`, `raw` and `fault`.
    cells: dict[str, str]  # For each asked name that the chunk has: its text, as SQL over `rows`.
    columns: list[str]  # All the names that it has.
    # Kafka records, each read by itself. `rows` also has the `implied` type and a unique `place`.
    messages: bool = False
    # Where `whole` rows are asked for: all their cells, as a JSON object.
    record: str = objects.UNENDED


def file_format(path: Path) -> Format:
    if not (found := named_format(path)):
        with opened(path) as stream:
            head = stream.read(64)
        found = "parquet" if head.startswith(b"PAR1") else "json" if b'{"' in head[:8] else "csv"
    if found == "parquet":
        [(key, known)] = ARCHIVE.metadata.items()
        with _parquet_file(path) as file:
            version = (file.schema_arrow.metadata or {}).get(key)
            if version == known and file.schema_arrow.names == ARCHIVE.names:
                return "archive"
        if version not in (None, known):
            raise InputError(f"{path} is an archive of a newer format; upgrade nearline")
    return found


def read_chunks(
    db: duckdb.DuckDBPyConnection,
    path: Path,
    format: Format,
    names: Sequence[str],
    encoding: str,
    whole: bool,
) -> Iterator[Chunk]:
    """A file's columns `names`. Folders named `column=value` add columns, as in Hive."""
    if format == "archive":
        yield from _objects(db, _archived(path), names, messages=True)
        return
    folders = [part.split("=", 1) for part in reversed(path.parent.parts) if "=" in part]
    keys = [key for key, _ in folders]
    values = [unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "") for _, value in folders]
    constants = {name: literal(values[at[0]]) for name in names if (at := matches(name, keys))}
    chunks = {
        "csv": _csv(db, path, names, encoding, whole),
        "json": _objects(db, (lines.records() for lines in read_lines(path, encoding)), names),
        "parquet": _parquet(db, path, names, whole),
    }[format]
    for chunk in chunks:
        own = {plain(column) for column in [*chunk.columns, *chunk.cells]}
        added = {
            key: literal(values[matches(key, keys)[0]]) for key in keys if plain(key) not in own
        }
        yield replace(
            chunk,
            cells=constants | chunk.cells,
            columns=chunk.columns + keys,
            record=objects.patched(chunk.record, added),
        )


def _ahead(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Prepare each table on another thread while DuckDB works on the one before."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, tables, None)
        while (table := coming.result()) is not None:
            coming = thread.submit(next, tables, None)
            yield table


def _register(db: duckdb.DuckDBPyConnection, rows: pa.Table) -> None:
    db.register("chunk", pa.Table.from_batches(rows.to_batches(_THREAD_ROWS), rows.schema))


def _csv(
    db: duckdb.DuckDBPyConnection, path: Path, names: Sequence[str], encoding: str, whole: bool
) -> Iterator[Chunk]:
    blocks = read_lines(path, encoding)
    for first in blocks:
        if header := find_header(first, names):
            places = locate(names, header.columns, path)
            cells = {name: f"c{place}" for name, place in places.items()}
            read = sorted(range(len(header.columns)) if whole else set(places.values()))
            record = objects.built((header.columns[place], f"c{place}") for place in read)
            for rows in _ahead(read_rows(chain([first], blocks), header, read)):
                _register(db, rows)
                yield Chunk("chunk", cells, header.columns, record=record)


def _objects(
    db: duckdb.DuckDBPyConnection,
    tables: Iterator[pa.Table],
    names: Sequence[str],
    messages: bool = False,
) -> Iterator[Chunk]:
    keys: list[str] = []
    found: set[str] = set()
    for records in _ahead(tables):
        _register(db, records)
        keys = sorted({*keys, *(key for (key,) in db.sql(objects.keys_of("chunk")).fetchall())})
        for name in set(names) - found:
            if matches(name, keys) or ("." in name and objects.has_nested(db, "chunk", name)):
                found.add(name)
        rows, cells = objects.parsed("chunk", [name for name in names if name in found], keys)
        yield Chunk(rows, cells, keys, messages)


def _archived(path: Path) -> Iterator[pa.Table]:
    with _parquet_file(path) as file:
        for line, rows in _numbered(file, ARCHIVE.names, _WHOLE_ROWS):
            raw = rows["raw"].fill_null("")
            fault = pc.if_else(pc.equal(raw, ""), objects.EMPTY, pa.scalar(None, pa.string()))
            parts = [rows[name].cast(pa.string()) for name in ("topic", "partition", "offset")]
            place = pc.binary_join_element_wise(*parts, ":")
            yield pa.table(
                {"line": line, "raw": raw, "fault": fault, "implied": rows["type"], "place": place}
            )


def _parquet(
    db: duckdb.DuckDBPyConnection, path: Path, names: Sequence[str], whole: bool
) -> Iterator[Chunk]:
    with _parquet_file(path) as file:
        empty = _flat(file.schema_arrow.empty_table())
        columns, types = empty.column_names, empty.schema.types
        places = locate(names, columns, path)
        read = sorted(range(len(columns)) if whole else set(places.values())) or [0]
        cells = {name: _as_text(f"c{place}", types[place]) for name, place in places.items()}
        # In JSON a null would give way to another spelling of the name.
        shadowing = {place for name, place in places.items() if len(matches(name, columns)) > 1}
        record = objects.built(
            (columns[n], f"coalesce({_as_text(f'c{n}', types[n])}, '')")
            if n in shadowing
            else (columns[n], _as_json(f"c{n}", types[n]))
            for n in read
        )
        asked = None if whole else [columns[place] for place in read]
        for line, table in _numbered(file, asked, _WHOLE_ROWS if whole else _PARQUET_ROWS):
            rows = {"line": line} | dict.fromkeys(["raw", "fault"], pa.nulls(len(line), "string"))
            rows |= {f"c{n}": _readable(table[n if whole else columns[n]]) for n in read}
            _register(db, pa.table(rows))
            yield Chunk("chunk", cells, columns, record=record)


@contextmanager
def _parquet_file(path: Path) -> Iterator[pq.ParquetFile]:
    with opened(path) as stream:
        source = stream if stream.seekable() else pa.BufferReader(stream.read())
        yield pq.ParquetFile(
            source, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
        )


def _numbered(
    file: pq.ParquetFile, columns: list[str] | None, size: int
) -> Iterator[tuple[pa.Array, pa.Table]]:
    first = 1
    for batch in file.iter_batches(size, columns=columns):
        batch.validate(full=True)
        yield pa.array(np.arange(first, first + len(batch))), _flat(pa.table(batch))
        first += len(batch)


def _readable(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """DuckDB lacks these two types."""
    lacked = pa.types.is_float16(column.type) or pa.types.is_decimal256(column.type)
    return column.cast(pa.string()) if lacked else column


def _as_text(column: str, kind: pa.DataType) -> str:
    return f"{'to_json' if pa.types.is_nested(kind) else ''}({column})::VARCHAR"


def _as_json(column: str, kind: pa.DataType) -> str:
    """A JSON value that is read back as the same text. Where no other would be, it is a string."""
    text = _as_text(column, kind)
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return column
    if pa.types.is_floating(kind) or pa.types.is_nested(kind):
        return f"""CASE WHEN NOT regexp_matches({text}, '(?i)nan|inf')
            AND try(json_extract_string({text}, '$')) = {text}
            THEN {text}::JSON ELSE to_json({text}) END"""
    return text


def _flat(table: pa.Table) -> pa.Table:
    """A struct's fields become columns named `struct.field`."""
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return table
