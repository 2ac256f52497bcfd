"""Printing the result of a query. CSV and JSON go through a file, so they may exceed memory."""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from duckdb import DuckDBPyRelation

from nearline.views import quoted
from stream.logs.cells import literal

_TABLE_ROWS = 100


def print_table(result: DuckDBPyRelation) -> None:
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 10_000
    result.show(max_rows=_TABLE_ROWS, max_width=width)


def print_csv(result: DuckDBPyRelation) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    formula = r"regexp_matches({0}, '^[=+\-@\t\r]') AND NOT regexp_matches({0}, '^-[0-9.]+$')"
    text = f"if({formula}, '''' || {{0}}, {{0}})"
    _copy(result, {"varchar": text, "enum": text.format("{0}::VARCHAR")}, "FORMAT csv, HEADER")


def print_json(result: DuckDBPyRelation) -> None:
    """An array of objects. JSON has no NaN or infinity, so they become null."""
    finite = "if(isfinite({0}), {0}, NULL)"
    _copy(result, {"float": finite, "double": finite}, "FORMAT json, ARRAY")


FORMATS = {"table": print_table, "csv": print_csv, "json": print_json}


def _copy(result: DuckDBPyRelation, by_type: dict[str, str], options: str) -> None:
    with TemporaryDirectory() as folder:
        path = Path(folder) / "result"
        columns = ", ".join(_columns(result, by_type))
        # The name would hide a table of the query's own that had it too.
        name = "_nearline_result"
        result.query(
            name, f"COPY (SELECT {columns} FROM {name}) TO {literal(str(path))} ({options})"
        )
        with path.open("rb") as file:
            sys.stdout.flush()
            shutil.copyfileobj(file, sys.stdout.buffer)


def _columns(result: DuckDBPyRelation, by_type: dict[str, str]) -> Iterator[str]:
    for number, (name, kind) in enumerate(zip(result.columns, result.types, strict=True), 1):
        yield f"{by_type.get(kind.id, '{0}').format(f'#{number}')} AS {quoted(name)}"
