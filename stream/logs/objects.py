"""JSON objects as cells of text. What is read from an object depends on that object alone."""

from collections.abc import Iterable, Sequence
from itertools import chain

import duckdb

from stream.logs.cells import literal
from stream.logs.columns import matches

EMPTY = "empty record"
NOT_AN_OBJECT = "not a whole JSON object"
UNENDED = "rtrim(raw, chr(10) || chr(13))"
# TRY would save a parse, but one malformed row then makes its thousands of neighbours slow.
_OBJECT = r"""CASE WHEN (prefix(raw, '{') OR regexp_matches(raw, '^\s+\{')) AND json_valid(raw)
    THEN raw END"""


def keys_of(rows: str) -> str:
    """A query for each `key` of the objects in the column `raw` of `rows`."""
    return f"SELECT DISTINCT unnest(json_keys({_OBJECT})) AS key FROM {rows}"


def has_nested(db: duckdb.DuckDBPyConnection, rows: str, name: str) -> bool:
    """Whether any object has a field `a.b` within its field `a`."""
    probe = f"SELECT 1 FROM {rows} WHERE json_exists({_OBJECT}, {_pointer(*name.split('.'))})"
    return bool(db.execute(f"{probe} LIMIT 1").fetchone())


def parsed(rows: str, names: Sequence[str], keys: Sequence[str]) -> tuple[str, dict[str, str]]:
    """`rows` with their objects parsed, and SQL over that for each of `names` that may be there.

    `keys` is sorted and holds each spelling of `names` that the objects use. Spellings are tried
    in one order, so further keys change nothing.
    """
    pointers = {
        name: [_pointer(keys[place]) for place in matches(name, keys)]
        + ([_pointer(*name.split("."))] if "." in name else [])
        for name in names
    }
    asked = list(dict.fromkeys(chain(["'/'"], *pointers.values())))
    rows = f"""(
        SELECT * REPLACE (coalesce(fault, if(cells IS NULL, '{NOT_AN_OBJECT}', NULL)) AS fault)
        FROM (SELECT *, json_extract_string({_OBJECT}, [{", ".join(asked)}]) AS cells FROM {rows})
    )"""
    return rows, {
        name: f"coalesce({', '.join(f'cells[{asked.index(p) + 1}]' for p in spellings)})"
        for name, spellings in pointers.items()
        if spellings
    }


def built(members: Iterable[tuple[str, str]]) -> str:
    """SQL for an object, from each key and SQL for its value."""
    return f"json_object({', '.join(f'{literal(key)}, {sql}' for key, sql in members)})::VARCHAR"


def patched(record: str, members: dict[str, str]) -> str:
    """SQL for an object with these members set, but for those that are null."""
    if not members:
        return record
    # In a patch a null removes a member, so a first merge takes the nulls out of the patch.
    patch = f"json_merge_patch('{{}}', {built(members.items())})"
    return f"json_merge_patch({record}, {patch})::VARCHAR"


def _pointer(*keys: str) -> str:
    return literal("".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys))
