"""A row of state for each key: the hash table under every counter, join and embedding."""

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from stream.duration import NEVER
from stream.hashing import NO_KEY
from stream.kernel import AHEAD, kernel, prefetch
from stream.state import State, Stateful

NO_ROW = -1

Column = tuple[DTypeLike, *tuple[int, ...]]

_LOAD = 0.7  # the greatest share of slots in use
_LIVE = 0.6  # rows are moved up only once less than this share of them is live


class KeyedRows(Stateful):
    """Columns, each given as `(dtype, *row shape)`, with a row per key that starts as zeros.

    Every table also has `key`, and `seen`, an event time that its owner sets and that `expire`
    goes by. Row numbers and column views hold until the next call that adds or drops rows.
    """

    def __init__(self, **columns: Column) -> None:
        shapes = {"key": (np.int64,), "seen": (np.int64,)} | columns
        self._columns = {name: np.zeros((0, *s[1:]), s[0]) for name, s in shapes.items()}
        self._size = 0
        self._swept = NEVER
        self._index(0)

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, name: str) -> np.ndarray:
        return self._columns[name][: self._size]

    def find(self, keys: np.ndarray) -> np.ndarray:
        """Each key's row, or `NO_ROW`."""
        return self._look_up(keys, add=False)

    def rows(self, keys: np.ndarray) -> np.ndarray:
        """Each key's row, added if it is new. `NO_KEY` has `NO_ROW`."""
        return self._look_up(keys, add=True)

    def keep(self, wanted: np.ndarray) -> None:
        """Drop the rows where `wanted` is false."""
        rows = np.flatnonzero(wanted)
        if len(rows) < self._size:
            self._columns = {name: self[name].take(rows, axis=0) for name in self._columns}
            self._size = len(rows)
            self._index(self._size)

    def expire(self, now: int, lifetime: int) -> None:
        """Now and then, free the rows that were not seen within `lifetime`.

        When that happens depends on how batches are cut, so an owner must already treat such rows
        as empty.
        """
        if now - self._swept > lifetime // 8:
            self._swept = now
            live = self["seen"] >= now - lifetime
            if np.count_nonzero(live) < _LIVE * len(live):
                self.keep(live)

    def state_dict(self) -> State:
        return {name: self[name] for name in self._columns}

    def load_state_dict(self, state: State) -> None:
        self._columns = {name: np.require(state[name], requirements="W") for name in self._columns}
        self._size = len(state["key"])
        self._index(self._size)

    def _look_up(self, keys: np.ndarray, add: bool) -> np.ndarray:
        flat = np.require(keys, np.int64, ["C", "W"]).reshape(-1)
        rows = np.empty(len(flat), np.int64)
        done = 0
        while True:
            before, stored = self._size, self._columns["key"]
            done, self._size = _probe(self._slots, stored, before, flat, rows, done, add)
            self._columns["seen"][before : self._size] = NEVER
            if done == len(flat):
                return rows.reshape(keys.shape)
            self._grow()

    def _grow(self) -> None:
        capacity = max(2 * self._size, 1024)
        for name, old in self._columns.items():
            # Untouched zeros cost no memory, so room to grow is free until it is used.
            self._columns[name] = np.zeros((capacity, *old.shape[1:]), old.dtype)
            self._columns[name][: self._size] = old[: self._size]
        if capacity > _LOAD * len(self._slots):
            self._index(capacity)

    def _index(self, capacity: int) -> None:
        self._slots = np.zeros((1 << int(capacity / _LOAD).bit_length(), 2), np.int64)
        keys = self["key"]
        _probe(self._slots, keys, 0, keys, np.empty(len(keys), np.int64), 0, True)


@kernel
def _probe(
    slots: np.ndarray,
    stored: np.ndarray,
    size: int,
    keys: np.ndarray,
    rows: np.ndarray,
    start: int,
    add: bool,
) -> tuple[int, int]:
    """Linear probing over (key, row) slots. Stops early when `stored` is full."""
    mask = len(slots) - 1
    for i in range(start, len(keys)):
        prefetch(slots, keys[min(i + 2 * AHEAD, len(keys) - 1)] & mask)
        key = keys[i]
        slot = key & mask
        while slots[slot, 0] != key and slots[slot, 0] != NO_KEY:
            slot = (slot + 1) & mask
        if slots[slot, 0] != NO_KEY:
            rows[i] = slots[slot, 1]
        elif key == NO_KEY or not add:
            rows[i] = NO_ROW
        elif size == len(stored):
            return i, size
        else:
            slots[slot, 0] = stored[size] = key
            slots[slot, 1] = rows[i] = size
            size += 1
    return len(keys), size


class NamedRows(KeyedRows):
    """A table that also keeps the text that each key is the hash of. Add rows by `name`."""

    def __init__(self, text: pa.DataType | None = None, /, **columns: Column) -> None:
        super().__init__(**columns)
        self._texts = [pa.array([], text or pa.string())]

    def name(self, keys: np.ndarray, text: pa.Array, at: np.ndarray | None = None) -> np.ndarray:
        """As `rows`. The text of `keys[i]` is `text[i]`, or `text[at[i]]`."""
        before = len(self)
        rows = self.rows(keys)
        if len(self) > before:
            fresh = np.flatnonzero(rows >= before)
            source = np.empty(len(self) - before, np.int64)
            source[rows[fresh] - before] = fresh if at is None else at[fresh]
            self._texts.append(text.take(source))
        return rows

    def text(self, rows: np.ndarray) -> pa.Array:
        """The text of each row, and null for `NO_ROW`."""
        if len(self._texts) > 1:
            self._texts = [pa.concat_arrays(self._texts)]
        return self._texts[0].take(pa.array(rows, mask=rows == NO_ROW))

    def keep(self, wanted: np.ndarray) -> None:
        self._texts = [self.text(np.flatnonzero(wanted))]
        super().keep(wanted)

    def state_dict(self) -> State:
        return super().state_dict() | {"text": pa.table({"text": pa.concat_arrays(self._texts)})}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._texts = [state["text"]["text"].combine_chunks()]
