"""The parts of the traffic that are watched: all of it, each stage, and each field's values."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from features.keyed import NO_ROW, Column, NamedRows
from features.settings import STAGES
from stream.duration import NEVER
from stream.events import Fields
from stream.hashing import NO_KEY, hash_text, pair_keys
from stream.state import Stateful

# Whoever has no impression in the window is `arriving`, whether first seen or back from dormancy.
# So a stratum follows from the window alone, and means the same however old the run is.
STRATA = (*STAGES[:-1], "arriving")
EVERYONE, FIRST_STRATUM, FIRST_VALUE = 0, 1, 1 + len(STRATA)
STAGE = -1  # the `field` of a stratum
_NO_FIELD = -2
# A field that is full makes room each day, by dropping its rarest values.
MOST_VALUES, _KEPT_VALUES = 50, 40


class Groups(Stateful):
    """A row for each group, in which others keep their `columns`. An `id` is never used twice."""

    saved = ("table", "_admitted")

    def __init__(self, fields: Fields, **columns: Column) -> None:
        self.fields = (*fields.user, "variant", *fields.context)
        self.variant = len(fields.user)
        self.table = NamedRows(field=(np.int64,), id=(np.int32,), **columns)
        self._admitted = 0
        names = pa.array(["everyone", *STRATA])
        self._add(hash_text(names), names, np.array([_NO_FIELD] + [STAGE] * len(STRATA)), NEVER)

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.table[name]

    @property
    def of_users(self) -> np.ndarray:
        """Which groups a user belongs to as a whole."""
        return (self["field"] >= 0) & (self["field"] <= self.variant)

    def find(self, keys: np.ndarray) -> np.ndarray:
        """`[B, F]`: the row of each field's value, or `NO_ROW`."""
        return self.table.find(self._marked(keys))

    def rows_of(self, ids: np.ndarray) -> np.ndarray:
        rows = np.searchsorted(self["id"], ids).clip(max=len(self) - 1)
        return np.where(self["id"][rows] == ids, rows, NO_ROW)

    def admit(self, keys: np.ndarray, texts: Sequence[pa.Array], now: int) -> None:
        """Add the new values in the order they come, while their field has room."""
        marked = self._marked(keys)
        new = (self.table.find(marked) == NO_ROW) & (marked != NO_KEY)
        found: list[tuple[int, int]] = []
        for field in np.flatnonzero(new.any(axis=0)):
            if room := MOST_VALUES - np.count_nonzero(self["field"] == field):
                rows = np.flatnonzero(new[:, field])
                firsts = np.sort(np.unique(marked[rows, field], return_index=True)[1])
                found += [(int(row), int(field)) for row in rows[firsts[:room]]]
        if found:
            rows, fields = np.array(sorted(found)).T
            text = pa.array([texts[f][row] for row, f in sorted(found)], pa.string())
            self._add(marked[rows, fields], text, fields, now)

    def make_room(self, traffic: np.ndarray) -> None:
        wanted = np.ones(len(self), np.bool_)
        for field in range(len(self.fields)):
            if len(rows := np.flatnonzero(self["field"] == field)) == MOST_VALUES:
                wanted[rows[np.argsort(-traffic[rows], kind="stable")[_KEPT_VALUES:]]] = False
        if not wanted.all():
            self.table.keep(wanted)

    def field_name(self, row: int) -> str:
        return (*self.fields, "stage")[self["field"][row]]

    def names(self, rows: np.ndarray) -> dict[str, pa.Array]:
        """The `field` and `value` of each row, both null for everyone."""
        fields = pa.array([*self.fields, None, "stage"], pa.string())
        return {
            "field": fields.take(self["field"][rows] % len(fields)),
            "value": self.table.text(np.where(rows == EVERYONE, NO_ROW, rows)),
        }

    def _marked(self, keys: np.ndarray) -> np.ndarray:
        return pair_keys(keys, 1 + np.arange(len(self.fields)))

    def _add(self, keys: np.ndarray, text: pa.Array, fields: np.ndarray, now: int) -> None:
        rows = self.table.name(keys, text)
        self["field"][rows], self["seen"][rows] = fields, now
        self["id"][rows] = self._admitted + 1 + np.arange(len(rows))
        self._admitted += len(rows)
