"""Each file format as chunks of rows whose cells are text, so that one set of rules reads all."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from urllib.parse import unquote

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from stream.logs import objects
from stream.logs.cells import literal
from stream.logs.columns import locate, matches
from stream.logs.delimited import find_header, read_rows
from stream.logs.lines import read_lines
from stream.logs.sources import Format, named_format, opened

_PARQUET_ROWS = 1 << 18
# DuckDB gives each Arrow batch to one thread.
_THREAD_ROWS = 1 << 15


@dataclass(frozen=True)
class Chunk:
    """Part of a file. It can be queried until the next chunk is read."""

    rows: str  # A relation with `line`, `raw` and `fault`.
    cells: dict[str, str]  # For each asked name that the chunk has: its text, as SQL over `rows`.
    columns: list[str]  # All the names that it has.
    # Kafka records, each read by itself. `rows` also has the `implied` type and a unique `name`.
    messages: bool = False


def file_format(path: Path) -> Format:
    if named := named_format(path):
        return named
    with opened(path) as stream:
        head = stream.read(64)
    return "parquet" if head.startswith(b"PAR1") else "json" if b'{"' in head[:8] else "csv"


def read_chunks(
    db: duckdb.DuckDBPyConnection, path: Path, names: Sequence[str], encoding: str
) -> Iterator[Chunk]:
    """A file's columns `names`. Folders named `column=value` add columns, as in Hive."""
    folders = [part.split("=", 1) for part in reversed(path.parent.parts) if "=" in part]
    keys = [key for key, _ in folders]
    values = [unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "") for _, value in folders]
    constants = {name: literal(values[at[0]]) for name in names if (at := matches(name, keys))}
    chunks = {
        "csv": _csv(db, path, names, encoding),
        "json": _json(db, path, names, encoding),
        "parquet": _parquet(db, path, names),
    }[file_format(path)]
    for chunk in chunks:
        yield replace(chunk, cells=constants | chunk.cells, columns=chunk.columns + keys)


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
    db: duckdb.DuckDBPyConnection, path: Path, names: Sequence[str], encoding: str
) -> Iterator[Chunk]:
    blocks = read_lines(path, encoding)
    for first in blocks:
        if header := find_header(first, names):
            places = locate(names, header.columns, path)
            cells = {name: f"c{place}" for name, place in places.items()}
            read = sorted(set(places.values()))
            for rows in _ahead(read_rows(chain([first], blocks), header, read)):
                _register(db, rows)
                yield Chunk("chunk", cells, header.columns)


def _json(
    db: duckdb.DuckDBPyConnection, path: Path, names: Sequence[str], encoding: str
) -> Iterator[Chunk]:
    keys: list[str] = []
    found: set[str] = set()
    for records in _ahead(lines.records() for lines in read_lines(path, encoding)):
        _register(db, records)
        keys = sorted({*keys, *objects.keys_in(db, "chunk")})
        for name in set(names) - found:
            if matches(name, keys) or ("." in name and objects.has_nested(db, "chunk", name)):
                found.add(name)
        yield Chunk(*objects.parsed("chunk", [name for name in names if name in found], keys), keys)


def _parquet(db: duckdb.DuckDBPyConnection, path: Path, names: Sequence[str]) -> Iterator[Chunk]:
    with opened(path) as stream:
        source = stream if stream.seekable() else pa.BufferReader(stream.read())
        file = pq.ParquetFile(
            source, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
        )
        columns = _flat(file.schema_arrow.empty_table()).column_names
        places = locate(names, columns, path)
        read = list(dict.fromkeys(columns[place] for place in places.values())) or columns[:1]
        first = 1
        for batch in file.iter_batches(_PARQUET_ROWS, columns=read):
            batch.validate(full=True)
            table = _flat(pa.table(batch))
            rows = {"line": pa.array(np.arange(first, first + len(table)))}
            rows |= dict.fromkeys(["raw", "fault"], pa.nulls(len(table), pa.string()))
            cells = {}
            for name, place in places.items():
                column = rows[f"c{place}"] = table[columns[place]]
                nested = pa.types.is_nested(column.type)
                cells[name] = f"{'to_json' if nested else ''}(c{place})::VARCHAR"
            _register(db, pa.table(rows))
            yield Chunk("chunk", cells, columns)
            first += len(table)


def _flat(table: pa.Table) -> pa.Table:
    """A struct's fields become columns named `struct.field`."""
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return table
