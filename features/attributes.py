"""User and item attributes as they stood at each impression."""

import numpy as np
import pyarrow as pa

from features.encoding import FIELDS, ITEM, KIND, TS, USER
from features.keyed import NO_ROW, KeyedRows, NamedRows
from stream.duration import NEVER
from stream.events import IMPRESSION, ITEM_UPDATE, USER_UPDATE, Fields, field_column
from stream.hashing import NO_KEY
from stream.kernel import AHEAD, kernel, prefetch
from stream.state import Stateful


def owned_columns(fields: Fields) -> list[np.ndarray]:
    """The columns of an event's row that may be its item's, and those that may be its user's."""
    users, items, categorical = len(fields.user), len(fields.item), len(fields.categorical)
    numeric = range(categorical, categorical + len(fields.numeric))
    owned = (range(users, users + items), range(users))
    return [FIELDS + np.array([*own, *numeric], np.int64) for own in owned]


class Attributes(Stateful):
    """Fills the fields that an impression lacks: from its item, then from its user.

    Attributes cannot be learned again from the stream, so they do not expire: they take the
    memory of the users' and items' tables.
    """

    saved = ("_users", "_items", "_values")

    def __init__(self, fields: Fields) -> None:
        self._fields = fields
        self._item_columns, self._user_columns = owned_columns(fields)
        # Each attribute is a value and the `ts` from which it holds.
        self._users = KeyedRows(attributes=(np.int64, len(self._user_columns), 2))
        self._items = KeyedRows(attributes=(np.int64, len(self._item_columns), 2))
        self._values = NamedRows()

    def fill(self, rows: np.ndarray, events: pa.RecordBatch, source: np.ndarray) -> None:
        """Apply updates and complete impressions, in order. `rows[i]` is `events[source[i]]`."""
        self._forget_old_values()
        updates = np.flatnonzero(rows[:, KIND] < IMPRESSION)
        if len(updates):
            for index, name in enumerate(self._fields.user + self._fields.item):
                keys = rows[updates, FIELDS + index]
                self._values.name(keys, events[field_column(name)], source[updates])
        for table, columns, kind, key in (
            (self._items, self._item_columns, ITEM_UPDATE, ITEM),
            (self._users, self._user_columns, USER_UPDATE, USER),
        ):
            if len(columns):
                table.rows(rows[updates[rows[updates, KIND] == kind], key])
            if len(table):
                _fill(rows, table.find(rows[:, key]), table["attributes"], columns, kind)

    def text(self, index: int, keys: np.ndarray, own: pa.Array) -> pa.Array:
        """A categorical field's text: the impression's `own`, or else that of its filled key."""
        if not own.null_count or index >= len(self._fields.user + self._fields.item):
            return own
        filled = self._values.text(self._values.find(keys))
        return filled if own.null_count == len(own) else own.fill_null(filled)

    def _forget_old_values(self) -> None:
        users = self._users["attributes"][:, : len(self._fields.user), 0]
        items = self._items["attributes"][:, : len(self._fields.item), 0]
        if len(self._values) > 2 * (users.size + items.size):
            current = np.concatenate([users.ravel(), items.ravel()])
            self._values.keep(np.isin(self._values["key"], current))


@kernel
def _fill(
    rows: np.ndarray, owner: np.ndarray, attributes: np.ndarray, columns: np.ndarray, update: int
) -> None:
    for i in range(len(rows)):
        prefetch(attributes, owner[min(i + AHEAD, len(rows) - 1)])
        if owner[i] == NO_ROW:
            continue
        for j in range(len(columns)):
            given, held = rows[i, columns[j]], attributes[owner[i], j, 0]
            if rows[i, KIND] == IMPRESSION and given == NO_KEY:
                rows[i, columns[j]] = held
            elif rows[i, KIND] == update and given != NO_KEY:
                since = attributes[owner[i], j, 1] if held != NO_KEY else NEVER
                if rows[i, TS] >= since:
                    attributes[owner[i], j, 0], attributes[owner[i], j, 1] = given, rows[i, TS]
