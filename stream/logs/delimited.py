"""CSV and TSV: find the header, set broken rows aside, and let Arrow parse the rest."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from stream.logs.columns import plain
from stream.logs.lines import Lines

_DELIMITERS = ",\t;|"
_HEADER_WITHIN = 50
_LINES_PER_RECORD = 100


@dataclass(frozen=True)
class Header:
    line: int
    delimiter: str
    columns: list[str]

    @cached_property
    def pattern(self) -> str:
        """What a whole row looks like: as many cells as the header, with no quote left open."""
        others = rf"\x{ord(self.delimiter):02x}\r\n"
        cell = rf'(?:"(?:[^"]|"")*" *|[^"{others}][^{others}]*)?'
        return "^" + re.escape(self.delimiter).join([cell] * len(self.columns)) + r"[\r\n]*$"


def find_header(lines: Lines, names: Sequence[str]) -> Header | None:
    """The early line, and the delimiter, that give the most of `names`; else the most cells."""
    wanted = {plain(name) for name in names}
    top = lines[:_HEADER_WITHIN].records()
    headers = [
        Header(line, delimiter, [cell.strip() for cell in _split(raw, delimiter)])
        for line, raw in zip(top["line"].to_pylist(), top["raw"].to_pylist(), strict=True)
        for delimiter in _DELIMITERS
    ]
    return max(
        headers,
        key=lambda h: (len(wanted & set(map(plain, h.columns))), -h.line, len(h.columns)),
        default=None,
    )


def read_rows(blocks: Iterator[Lines], header: Header, places: list[int]) -> Iterator[pa.Table]:
    """Each row's `line`, `raw` and `fault`, and its cells at `places` as `c<place>`."""
    for lines in _whole_rows(blocks, header):
        rows = lines.records(blank=rf"\s\x{ord(header.delimiter):02x}")
        if lines.numbers[0] <= header.line:
            rows = rows.filter(pc.not_equal(rows["line"], header.line))
        none = pa.scalar(None, pa.string())
        whole = pc.match_substring_regex(rows["raw"].cast(pa.binary()), header.pattern)
        fault = pc.coalesce(
            rows["fault"],
            pc.if_else(pc.less(rows["line"], header.line), "line above the header", none),
            pc.if_else(whole, none, "wrong number of cells, or a stray quote"),
        )
        rows = rows.set_column(2, "fault", fault)
        sound = rows.filter(fault.is_null()) if fault.null_count < len(rows) else rows
        if len(sound) and places:
            cells = _parse(sound["raw"].combine_chunks(), header, places)
            for name in cells.column_names:
                sound = sound.append_column(name, cells[name])
        else:
            for place in places:
                sound = sound.append_column(f"c{place}", pa.nulls(0, pa.string()))
        yield pa.concat_tables([sound, rows.filter(fault.is_valid())], promote_options="default")


def _split(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter))
    except csv.Error:
        return []


def _parse(rows: pa.Array, header: Header, places: list[int]) -> pa.Table:
    offsets = np.frombuffer(rows.buffers()[1], np.int32)[rows.offset :]
    text = rows.buffers()[2][offsets[0] : offsets[len(rows)]]
    names = [f"c{place}" for place in places]
    return pyarrow.csv.read_csv(
        pa.BufferReader(text),
        pyarrow.csv.ReadOptions(
            column_names=[f"c{place}" for place in range(len(header.columns))],
            block_size=text.size + 1,
        ),
        pyarrow.csv.ParseOptions(delimiter=header.delimiter, newlines_in_values=True),
        pyarrow.csv.ConvertOptions(
            include_columns=names, column_types=dict.fromkeys(names, pa.string()), check_utf8=False
        ),
    )


def _whole_rows(blocks: Iterator[Lines], header: Header) -> Iterator[Lines]:
    """Join the lines of rows that have a line break inside a quoted cell."""
    held = None
    for block in chain(blocks, [None]):
        lines = held + block if held and block else held or block
        if not lines:
            continue
        held = None
        if b'"' in lines.text:
            starts, unclosed = _row_starts(lines, header)
            if block and len(lines) - unclosed <= _LINES_PER_RECORD:
                lines, held, starts = lines[:unclosed], lines[unclosed:], starts[:unclosed]
            if not lines:
                continue
            lines = lines.joined(starts)
        yield lines


def _row_starts(lines: Lines, header: Header) -> tuple[np.ndarray, int]:
    """Which lines start a row, and the last one if it leaves a quote open (else `len(lines)`)."""
    quotes = np.flatnonzero(np.frombuffer(lines.text, np.uint8) == ord('"'))
    odd = np.flatnonzero(np.diff(np.searchsorted(quotes, lines.offsets)) % 2).tolist()
    starts = np.ones(len(lines), bool)
    for first, last in pairwise(odd):
        if starts[first] and last - first < _LINES_PER_RECORD:
            text = lines.text[lines.offsets[first] : lines.offsets[last + 1]].decode()
            if re.match(header.pattern, text) and not _encloses_rows(text, header):
                starts[first + 1 : last + 1] = False
    return starts, odd[-1] if odd and starts[odd[-1]] else len(lines)


def _encloses_rows(text: str, header: Header) -> bool:
    """Whether what looks like one quoted cell is rather two stray quotes, in rows of their own."""
    lines = text.rstrip("\r\n").split("\n")
    full = [line.count(header.delimiter) + 1 == len(header.columns) for line in lines]
    return any(full[1:-1]) or (full[0] and full[-1])
