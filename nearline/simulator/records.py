"""The shapes of the log and the truth, and the way from the simulator's numbers to them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearline.simulator.behaviour import TASKS
from nearline.simulator.items import CATEGORIES
from nearline.simulator.users import SEGMENTS, STAGES
from nearline.simulator.visits import PAGES

TYPES = ("user", "item", "impression", *TASKS)

_IDS = [(name, pa.string()) for name in ("user_id", "item_id", "impression_id")]
LOG = pa.schema(
    [
        ("type", pa.string()),
        *_IDS,
        ("ts", pa.int64()),
        ("position", pa.int32()),
        ("page", pa.string()),
        ("value", pa.float64()),
        ("segment", pa.string()),
        ("category", pa.string()),
        ("price", pa.float64()),
    ]
)
TRUTH = pa.schema(
    [
        *_IDS,
        ("ts", pa.timestamp("ms", "UTC")),
        *[(f"p_{task}", pa.float64()) for task in TASKS],
        ("p_click_at_top", pa.float64()),
        *[(f"y_{task}", pa.int8()) for task in TASKS],
    ]
)
TRUE_STAGES = pa.schema([("day", pa.int32()), ("user_id", pa.string()), ("stage", pa.string())])

_PREFIXES = {"user_id": "u", "item_id": "i", "impression_id": "r"}
_NAMES = {
    "type": TYPES,
    "page": PAGES,
    "segment": SEGMENTS,
    "category": CATEGORIES,
    "stage": STAGES,
}


def events(kind: str, ts: np.ndarray, **columns: np.ndarray | None) -> pa.Table:
    """Events of one type. Ids and names stay numbers until `spell`, since those sort faster."""
    given = {name: column for name, column in columns.items() if column is not None}
    return pa.table({"type": np.full(len(ts), TYPES.index(kind), np.int8), "ts": ts, **given})


def spell(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """`table` in the shape of `schema`, with ids and names as text."""
    return pa.table([_spell(name, table[name]) for name in schema.names], schema=schema)


def _spell(name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
    if name in _PREFIXES:
        return pc.binary_replace_slice(column.cast(pa.string()), 0, 0, _PREFIXES[name])
    if name in _NAMES:
        return pc.take(pa.array(_NAMES[name]), column)
    return column
