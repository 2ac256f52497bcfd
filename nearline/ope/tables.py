"""A policy from the user's own table of probabilities."""

import re
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa

from nearline.config import Config
from nearline.ope.logged import Logged, joint_keys
from nearline.ope.targets import Target
from stream.errors import InputError
from stream.hashing import hash_text
from stream.logs import cells, staging
from stream.logs.formats import Chunk, file_format, read_chunks

_ROUNDING = 0.01


def from_table(path: Path, log: Logged, usable: np.ndarray, config: Config) -> Target:
    """Rows of `item_id` and `probability`, for each combination of the conditions that it has."""
    conditions = {name: name for name in ("position", "user_id", "impression_id")} | log.contexts
    table = _read(path, ["item_id", "probability", *conditions], config)
    conditions = {name: ours for name, ours in conditions.items() if name in table.schema.names}
    probability = table["probability"].to_numpy()

    theirs = [np.ones(len(table), np.int64), *(hash_text(table[name]) for name in conditions)]
    situations, of_entry = np.unique(joint_keys(theirs), return_inverse=True)
    listed = hash_text(table["item_id"])
    _, first, again = np.unique(joint_keys([of_entry, listed]), True, return_counts=True)
    totals = np.bincount(of_entry, probability)[of_entry]

    def where(entry: int) -> str:
        values = [f"{name} {table[name][entry].as_py()!r}" for name in conditions]
        return f" for {' and '.join(values)}" if values else ""

    if again.max() > 1:
        entry = first[again.argmax()]
        raise InputError(
            f"{path} lists item {table['item_id'][entry].as_py()!r} more than once{where(entry)}. "
            f"A policy may vary by {', '.join(['position, user_id, impression_id', *log.contexts])}"
        )
    if np.abs(totals - 1).max() > _ROUNDING:
        entry = int(np.abs(totals - 1).argmax())
        raise InputError(
            f"{path}: the column `probability` adds up to {totals[entry]:.4g}{where(entry)}, not "
            "to 1. List every item that the policy may show"
        )
    ours = joint_keys([np.ones(len(log), np.int64), *map(log.keys, conditions.values())])
    situation = _index(situations, ours)
    if (unknown := usable & (situation < 0)).any():
        raise InputError(
            f"{path} has no row with the {' and '.join(conditions)} of {log.examples(unknown)}"
        )
    return Target(situation, of_entry, _index(log.items[0], listed), probability / totals)


def _index(ordered: np.ndarray, keys: np.ndarray) -> np.ndarray:
    place = np.minimum(ordered.searchsorted(keys), len(ordered) - 1)
    return np.where(ordered[place] == keys, place, -1)


def _read(path: Path, names: list[str], config: Config) -> pa.RecordBatch:
    """Those of the columns that the file has, under our names or the log's."""
    mapping, parts, columns = config.input, [], []
    spellings = {name: [name, mapping.column(name) or name] for name in names}
    asked = list(dict.fromkeys(each for both in spellings.values() for each in both))
    with staging.reported(str(path)), staging.connect(None, mapping, config.layout) as db:
        form = file_format(path)
        decimal = mapping.decimal if form == "csv" else "."
        for chunk in read_chunks(db, path, form, asked, mapping.encoding, whole=False):
            columns = chunk.columns
            found = {
                name: cells.trimmed(chunk.cells[each])
                for name, both in spellings.items()
                for each in reversed(both)
                if each in chunk.cells
            }
            if {"item_id", "probability"} <= found.keys():
                parts.append(_typed(db, path, chunk, found, mapping.nulls, decimal))
    if not sum(map(len, parts)):
        raise InputError(
            f"{path} needs rows with `item_id` and `probability`. "
            f"Columns found: {', '.join(columns[:40]) or 'none'}"
        )
    return pa.concat_batches(pa.concat_tables(parts, promote_options="default").to_batches())


def _typed(
    db: duckdb.DuckDBPyConnection,
    path: Path,
    chunk: Chunk,
    found: dict[str, str],
    nulls: tuple[str, ...],
    decimal: str,
) -> pa.Table:
    def typed(name: str) -> str:
        if name == "probability":
            return cells.as_number(found[name], decimal)
        return (cells.as_id if name.endswith("_id") else cells.as_category)(found[name], nulls)

    fault = f"""coalesce(fault, CASE WHEN {typed("item_id")} IS NULL THEN 'missing item_id'
        WHEN NOT coalesce({typed("probability")} BETWEEN 0 AND 1, false)
        THEN 'probability must be a number from 0 to 1, not ' || coalesce(
            '"' || left({found["probability"]}, 40) || '"', 'empty') END)"""
    lines = f"{chunk.rows} WHERE fault IS DISTINCT FROM 'line above the header'"
    query = f"SELECT line, {fault} AS why FROM {lines} AND why IS NOT NULL ORDER BY line"
    if bad := db.execute(f"{query} LIMIT 1").fetchone():
        has_comma = re.search(r'"\d*,\d+"', bad[1])
        remedy = '; for decimal commas in CSV, set [input] decimal = ","' if has_comma else ""
        raise InputError(f"{path}:{bad[0]}: {bad[1]}{remedy}")
    rows = db.sql(f"SELECT {', '.join(map(typed, found))} FROM {lines} ORDER BY line")
    return rows.to_arrow_table().rename_columns(list(found))
