"""Text files as blocks of numbered lines.

Lines are cut before anything is parsed, so a broken one cannot take a neighbour with it.
"""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream.errors import InputError
from stream.logs.sources import opened

BLOCK = 16 << 20
LONGEST_LINE = 16 << 20


@dataclass(frozen=True)
class Lines:
    """Line `numbers[i]` of a file is `text[offsets[i] : offsets[i + 1]]`, with its ending."""

    text: bytes
    offsets: np.ndarray
    numbers: np.ndarray
    undecodable: np.ndarray

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, part: slice) -> "Lines":
        start, stop, _ = part.indices(len(self))
        offsets = self.offsets[start : stop + 1]
        return Lines(
            self.text[offsets[0] : offsets[-1]],
            offsets - offsets[0],
            self.numbers[part],
            self.undecodable[part],
        )

    def __add__(self, later: "Lines") -> "Lines":
        return Lines(
            self.text + later.text,
            np.concatenate([self.offsets[:-1], later.offsets + len(self.text)]),
            np.concatenate([self.numbers, later.numbers]),
            np.concatenate([self.undecodable, later.undecodable]),
        )

    def joined(self, starts: np.ndarray) -> "Lines":
        """Each line where `starts` is false becomes part of the one before it."""
        kept = np.flatnonzero(starts)
        return Lines(
            self.text,
            np.append(self.offsets[kept], self.offsets[-1]),
            self.numbers[kept],
            np.logical_or.reduceat(self.undecodable, kept),
        )

    def strings(self) -> pa.Array:
        offsets = pa.py_buffer(self.offsets.astype(np.int32))
        return pa.StringArray.from_buffers(len(self), offsets, pa.py_buffer(self.text))

    def records(self, blank: str = r"\s") -> pa.Table:
        """The `line`, `raw` and `fault` of each line that holds more than `blank` characters."""
        fault = pc.if_else(self.undecodable, "invalid UTF-8", pa.scalar(None, pa.string()))
        table = pa.table({"line": self.numbers, "raw": self.strings(), "fault": fault})
        filled = pc.match_substring_regex(table["raw"], rf"^[{blank}]*[^{blank}]")
        return table if pc.all(filled).as_py() else table.filter(filled)


def read_lines(path: Path, encoding: str) -> Iterator[Lines]:
    with opened(path) as stream:
        if codecs.lookup(encoding).name != "utf-8":
            stream = pa.transcoding_input_stream(stream, encoding, "utf-8")
        text, number = stream.read(BLOCK).removeprefix(codecs.BOM_UTF8), 1
        ending = b"\r" if b"\n" not in text else b"\n"
        while text:
            more = stream.read(BLOCK)
            end = text.rfind(ending) + 1 if more else len(text)
            if end:
                lines = _cut(text[:end], ending, number)
                number += len(lines)
                yield lines
            elif len(text) > LONGEST_LINE:
                raise InputError(f"{path}:{number} is longer than {LONGEST_LINE >> 20} MB")
            text = text[end:] + more


def _cut(text: bytes, ending: bytes, first: int) -> Lines:
    # Escapes lengthen exactly the lines that have invalid bytes, and show those bytes in `raw`.
    valid = text if text.isascii() else text.decode(errors="backslashreplace").encode()
    offsets = _offsets(valid, ending)
    original = offsets if len(valid) == len(text) else _offsets(text, ending)
    numbers = np.arange(first, first + len(offsets) - 1)
    return Lines(valid, offsets, numbers, np.diff(offsets) != np.diff(original))


def _offsets(text: bytes, ending: bytes) -> np.ndarray:
    ends = np.flatnonzero(np.frombuffer(text, np.uint8)[:-1] == ending[0]) + 1
    return np.concatenate([[0], ends, [len(text)]])
