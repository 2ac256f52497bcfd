"""The fields of each user's and item's latest impression, for requests that bring only ids."""

from collections.abc import Sequence

import numpy as np

from features.attributes import owned_columns
from features.encoding import AT, FIELDS, ITEM, USER
from features.keyed import NO_ROW, KeyedRows
from features.settings import FeatureSettings
from stream.hashing import NO_KEY
from stream.kernel import AHEAD, in_place_kernel, prefetch
from stream.state import Stateful

_OWNERS = (ITEM, USER)


class Precedents(Stateful):
    """Many logs have no tables, and carry a segment, a category or a price on each impression. A
    model that has always had those must not be left without them in a request.

    `[features]` does not say whose a number is. It is taken to be the item's or the user's if it
    mostly stays the same from one of their impressions to the next.
    """

    saved = ("_tables", "_repeats")

    def __init__(self, settings: FeatureSettings) -> None:
        fields, self._expiry = settings.layout.fields, settings.expiry
        self._columns = owned_columns(fields)
        self._first_number = FIELDS + len(fields.categorical)
        self._tables = [KeyedRows(values=(np.int64, len(each))) for each in self._columns]
        # By owner and column: how often a value was the one before, and how often both were given.
        self._repeats = np.zeros((2, self._first_number + len(fields.numeric), 2), np.int64)

    def note(self, shown: np.ndarray) -> None:
        """Take impressions in order of time. One that was noted before changes nothing."""
        for owner, (table, columns) in enumerate(zip(self._tables, self._columns, strict=True)):
            if len(columns) and len(shown):
                rows = table.rows(shown[:, _OWNERS[owner]])
                held = table["values"], table["seen"]
                _note(shown, rows, columns, *held, self._repeats[owner], self._expiry)

    def expire(self, clock: int) -> None:
        for table in self._tables:
            table.expire(clock, self._expiry)

    def fill(self, shown: np.ndarray, shards: Sequence["Precedents"]) -> None:
        """Complete a request of one of this shard's users. Any shard may have an item's latest."""
        lacking = shown == NO_KEY
        same, compared = np.sum([each._repeats for each in shards], axis=0).T
        steadiness = (same + 1) / (compared + 1)
        whose = np.where(steadiness.max(axis=1) > 0.5, steadiness.argmax(axis=1), -1)
        for owner, sources in enumerate((shards, [self])):
            columns = self._columns[owner]
            owned = (columns < self._first_number) | (whose[columns] == owner)
            wanted = np.ascontiguousarray(lacking[:, columns] & owned)
            since = shown[:, AT] - self._expiry - 1
            for table in (each._tables[owner] for each in sources if wanted.any()):
                rows = table.find(shown[:, _OWNERS[owner]])
                _recall(shown, rows, columns, table["values"], table["seen"], wanted, since)


@in_place_kernel
def _note(
    shown: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    seen: np.ndarray,
    repeats: np.ndarray,
    expiry: int,
) -> None:
    for i, row in enumerate(rows):
        prefetch(values, rows[min(i + AHEAD, len(rows) - 1)])
        prefetch(seen, rows[min(i + AHEAD, len(rows) - 1)])
        if row == NO_ROW or shown[i, AT] <= seen[row]:
            continue
        for j, column in enumerate(columns):
            given = shown[i, column]
            if given != NO_KEY and values[row, j] != NO_KEY and seen[row] >= shown[i, AT] - expiry:
                repeats[column, 0] += given == values[row, j]
                repeats[column, 1] += 1
            values[row, j] = given
        seen[row] = shown[i, AT]


@in_place_kernel
def _recall(
    shown: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    seen: np.ndarray,
    wanted: np.ndarray,
    since: np.ndarray,
) -> None:
    for i, row in enumerate(rows):
        if row != NO_ROW and seen[row] > since[i]:
            since[i] = seen[row]
            for j, column in enumerate(columns):
                if wanted[i, j]:
                    shown[i, column] = values[row, j]
