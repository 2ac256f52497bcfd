"""Reading one of the lake's small tables from its files, where DuckDB would cost more."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from trainers.checkpoints import Manifest


def parts_of(manifest: Manifest, table: str) -> list[str]:
    return [*manifest.lake.get(table, []), *filter(None, [manifest.tail.get(table)])]


def read_rows(run: Path, parts: list[str]) -> list[dict[str, Any]]:
    """In the order in which they were written, with times in microseconds."""
    rows = []
    for part in parts:
        with pq.ParquetFile(run / part) as file:
            table = file.read(use_threads=False)
        plain = [
            f.with_type(pa.int64()) if pa.types.is_timestamp(f.type) else f for f in table.schema
        ]
        rows += table.cast(pa.schema(plain)).to_pylist()
    return rows
