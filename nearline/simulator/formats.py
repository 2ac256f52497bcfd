"""Writers that label what they write as simulated, and the test for that label."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

FORMATS = ("parquet", "jsonl", "csv")

_KEY, _SOURCE = "simulated", "nearline"
# Each of these names few distinct values; trying a dictionary on the others only costs time.
_DICTIONARY = ["type", "position", "page", "segment", "category", "day", "stage"]


@contextmanager
def table_writer(path: Path, schema: pa.Schema) -> Iterator[Callable[[pa.Table], object]]:
    """A function that appends a table to `path`, in the format of its suffix."""
    if path.suffix == ".parquet":
        labelled = schema.with_metadata({_KEY: _SOURCE})
        with pq.ParquetWriter(
            path, labelled, use_dictionary=_DICTIONARY, write_statistics=["ts", "day"]
        ) as writer:
            yield writer.write_table
    elif path.suffix == ".csv":
        with pyarrow.csv.CSVWriter(path, _labelled(schema.empty_table()).schema) as writer:
            yield lambda table: writer.write_table(_labelled(table))
    else:
        with path.open("wb") as file:
            yield lambda table: file.writelines(_json_lines(_labelled(table)))


def is_labelled(path: Path) -> bool:
    """Whether `table_writer` wrote this file."""
    if path.suffix == ".parquet":
        try:
            return (pq.read_schema(path).metadata or {}).get(_KEY.encode()) == _SOURCE.encode()
        except pa.ArrowInvalid:
            return False
    with path.open("rb") as file:
        head = file.read(1024).decode(errors="replace")
    if path.suffix == ".csv":
        header, _, rows = head.partition("\n")
        return header.startswith(f'"{_KEY}",') and rows.startswith(f'"{_SOURCE}",')
    return head.startswith(f'{{"{_KEY}":"{_SOURCE}",')


def _labelled(table: pa.Table) -> pa.Table:
    # Text formats have no metadata, so the label is a field.
    return table.add_column(0, _KEY, pa.repeat(_SOURCE, len(table)))


def _json_lines(table: pa.Table) -> Iterator[pa.Buffer]:
    """Null fields are left out. No text of the simulator's needs escaping."""
    for batch in table.to_batches(max_chunksize=65_536):
        fields = []
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            quote = '"' if column.type == pa.string() else ""
            text = column.cast(pa.string())
            fields.append(pc.binary_join_element_wise(f'"{name}":{quote}', text, quote, ""))
        bodies = pc.binary_join_element_wise(*fields, ",", null_handling="skip")
        lines = pc.binary_join_element_wise("{", bodies, "}\n", "")
        yield lines.buffers()[2][: pc.sum(pc.binary_length(lines), min_count=0).as_py()]
