"""Which columns a run asks of a file, and how their names are matched."""

import re
from collections.abc import Sequence
from pathlib import Path

from stream.errors import InputError
from stream.events import EventLayout
from stream.logs.mapping import RESERVED, InputMapping
from stream.logs.sources import Role

# What `publish` adds to a record whose file said more of it than the record does: why it is
# rejected, and its place in the file.
VERDICT, ORIGIN = "nearline_rejected", "nearline_origin"


def plain(name: str) -> str:
    """A name without what people vary in it: `User ID`, `userId` and `user_id` are alike."""
    return re.sub(r"[\s_-]", "", name).casefold()


def matches(name: str, columns: Sequence[str]) -> list[int]:
    """The places in `columns` that `name` may stand for; those spelled as it is come first."""
    alike = [place for place, column in enumerate(columns) if plain(column) == plain(name)]
    return sorted(alike, key=lambda place: columns[place] != name)


def locate(names: Sequence[str], columns: Sequence[str], path: Path) -> dict[str, int]:
    """The place in a file's header of each name that it has."""
    places = {}
    for name in names:
        if alike := matches(name, columns):
            if len(alike) > 1 and columns.count(name) != 1:
                raise InputError(f"{path} has {len(alike)} columns named {name!r}; rename one")
            places[name] = alike[0]
    return places


def field_keys(layout: EventLayout) -> dict[str, str]:
    """Each feature field by its key in SQL, in the order of the event schema.

    Keys are numbered so that no name from a config is ever an SQL identifier.
    """
    categories = {f"category_{n}": name for n, name in enumerate(layout.fields.categorical)}
    return categories | {f"number_{n}": name for n, name in enumerate(layout.fields.numeric)}


def wanted_columns(role: Role, mapping: InputMapping, layout: EventLayout) -> dict[str, str]:
    """The file's name for each key that is read from a file in this role."""
    fields = field_keys(layout)
    table = mapping.table(role)
    wanted: dict[str, str | None]
    if table:
        key = id_key(role)
        own = (
            layout.fields.user if role == "users" else layout.fields.item
        ) + layout.fields.numeric
        wanted = {key: table.id or mapping.column(key), "ts": table.valid_from or "valid_from"}
        fields = {key: name for key, name in fields.items() if name in own}
    else:
        wanted = {name: mapping.column(name) for name in RESERVED}
        wanted |= {"verdict": VERDICT, "origin": ORIGIN}
        for task, label in mapping.label_columns.items():
            n = layout.kinds[task]
            wanted |= {f"label_{n}": label.column, f"time_{n}": label.time}
            wanted[f"delay_{n}"] = label.delay
    wanted |= {key: mapping.column(name) for key, name in fields.items()}
    return {key: column for key, column in wanted.items() if column}


def id_key(role: str) -> str:
    """The id that every row of a table, and every impression of a log, must have."""
    return "user_id" if role == "users" else "item_id"
