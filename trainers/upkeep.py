"""Keeping the lake to few files, however long a run lives, without taking any from a reader."""

import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from stream.atomic import sync
from trainers.checkpoints import Manifest
from trainers.lake import RAW, part_writer

_FEWEST_MERGED, _LARGEST_MERGED = 8, 16 << 20
# Seconds for which a file outlives its last checkpoint, for the queries that have begun on it.
GRACE = 300


def merge_small_parts(run: Path, manifest: Manifest) -> None:
    """Replace the last parts of each table with one, once there are enough of a like size."""
    for parts in manifest.lake.values():
        total = count = 0
        for taken, part in enumerate(reversed(parts), 1):
            size = (run / part).stat().st_size
            if total + size > _LARGEST_MERGED:
                break
            # A part joins only a merge several times its size, so a row is rewritten few times.
            count = taken if taken >= _FEWEST_MERGED and 3 * size <= total else count
            total += size
        if count:
            merged = Path(parts[-1]).with_name(f"{manifest.number:08d}-merged.parquet")
            rows = pa.concat_tables(pq.ParquetFile(run / part).read() for part in parts[-count:])
            with part_writer(run / merged, rows.schema) as writer:
                writer.write_table(rows)
            sync(run / merged)
            sync((run / merged).parent)
            retire(manifest, parts[-count:])
            parts[-count:] = [merged.as_posix()]


def retire(manifest: Manifest, paths: list[str]) -> None:
    manifest.retired |= dict.fromkeys(paths, (manifest.number, time.time()))


def sweep(run: Path, manifest: Manifest, keep: int) -> None:
    """Delete the retired files that no kept checkpoint lists, and no query should still need."""
    for path, (number, when) in list(manifest.retired.items()):
        if number <= manifest.number - keep and time.time() > when + GRACE:
            (run / path).unlink(missing_ok=True)
            del manifest.retired[path]


def mirror(run: Path, manifest: Manifest) -> None:
    """Link the raw records' committed parts into `lake/events`, for readers with no manifest."""
    parts, folder = manifest.lake.get(RAW, []), run / "lake" / "events"
    if parts:
        folder.mkdir(exist_ok=True)
        wanted, present = (
            {Path(part).name: part for part in parts},
            [p.name for p in folder.glob("*.parquet")],
        )
        for name in set(present).difference(wanted):
            (folder / name).unlink()
        for name in set(wanted).difference(present):
            (folder / name).hardlink_to(run / wanted[name])
