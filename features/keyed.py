"""A row of state for each key: the hash table under every counter, join and embedding."""

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from stream.duration import NEVER
from stream.hashing import NO_KEY
from stream.kernel import AHEAD, inline, kernel, prefetch
from stream.state import State, Stateful

NO_ROW = -1

Column = tuple[DTypeLike, *tuple[int, ...]]

_LOAD = 0.7  # the greatest share of slots in use
_ROW_BITS = 2**32 - 1
_LIVE = 0.6  # rows are moved up only once less than this share of them is live


class KeyedRows(Stateful):
    """Columns, each given as `(dtype, *row shape)`, with a row per key that starts as zeros.

    Every table also has `key`, and `seen`, an event time that its owner sets and that `expire`
    goes by. Row numbers and column views hold until the next call that adds or drops rows.

    `changes` has the rows that were dropped or that `rows` gave out: write to no others.
    """

    _slots: np.ndarray
    _changed: "KeyedRows | None" = None

    def __init__(self, **columns: Column) -> None:
        shapes = {"key": (np.int64,), "seen": (np.int64,)} | columns
        self._columns = {name: np.zeros((0, *s[1:]), s[0]) for name, s in shapes.items()}
        self._size = 0
        self._swept = NEVER
        self._index()

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, name: str) -> np.ndarray:
        return self._columns[name][: self._size]

    def find(self, keys: np.ndarray) -> np.ndarray:
        """Each key's row, or `NO_ROW`."""
        return self._look_up(keys, add=False)

    def rows(self, keys: np.ndarray) -> np.ndarray:
        """Each key's row, added if it is new. `NO_KEY` has `NO_ROW`."""
        if self._changed is not None:
            self._changed.rows(keys)
        return self._look_up(keys, add=True)

    def keep(self, wanted: np.ndarray) -> None:
        """Drop the rows where `wanted` is false."""
        rows = np.flatnonzero(wanted)
        if len(rows) < self._size:
            if self._changed is not None:
                self._changed.rows(np.delete(self["key"], rows))
            self._move(rows)
            self._index()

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
        self._index()

    def track_changes(self) -> None:
        self._changed = KeyedRows()

    def changes(self) -> State:
        assert self._changed is not None, "changes are not tracked"
        keys = self._changed["key"]
        rows = self.find(keys)
        return {"rows": self._copy_of(rows[rows != NO_ROW]), "dropped": keys[rows == NO_ROW]}

    def apply_changes(self, changes: State) -> None:
        dropped = self.find(changes["dropped"])
        if (dropped != NO_ROW).any():
            wanted = np.ones(self._size, np.bool_)
            wanted[dropped[dropped != NO_ROW]] = False
            self.keep(wanted)
        rows = self._rows_for(changes["rows"])
        for name, values in self._columns.items():
            values[rows] = changes["rows"][name]

    def _copy_of(self, rows: np.ndarray) -> State:
        return {name: values.take(rows, axis=0) for name, values in self._columns.items()}

    def _rows_for(self, copy: State) -> np.ndarray:
        return self.rows(copy["key"])

    def _look_up(self, keys: np.ndarray, add: bool) -> np.ndarray:
        flat = np.require(keys, np.int64, ["C", "W"]).reshape(-1)
        rows = np.empty(len(flat), np.int64)
        done = 0
        while True:
            before, room = self._size, self._columns["key"][: int(_LOAD * len(self._slots))]
            done, self._size = _probe(self._slots, room, before, flat, rows, done, add)
            self._columns["seen"][before : self._size] = NEVER
            if done == len(flat):
                return rows.reshape(keys.shape)
            if self._size == len(self._columns["key"]):
                self._move(np.arange(self._size))
            else:
                self._slots = _doubled(self._slots)

    def _move(self, rows: np.ndarray) -> None:
        """Copy these rows to new columns. Untouched zeros take no memory, so room is cheap."""
        self._size = len(rows)
        capacity = self._size + max(self._size, min(3 * self._size, 2**22), 1024)
        for name, old in self._columns.items():
            new = self._columns[name] = np.zeros((capacity, *old.shape[1:]), old.dtype)
            old.take(rows, axis=0, out=new[: self._size], mode="clip")

    def _index(self) -> None:
        self._slots = np.zeros(1 << max(2 * self._size, 1024).bit_length(), np.int64)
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
    """Linear probing. A slot has the upper half of a key, and its row plus 1 in the lower half.

    Stops early when `stored` is full. Returns how many keys are done, and the new size.
    """
    mask, last = len(slots) - 1, len(keys) - 1
    for i in range(start, len(keys)):
        prefetch(slots, _home(keys[min(i + 3 * AHEAD, last)], slots))
        soon = keys[min(i + AHEAD, last)]
        likely = slots[_home(soon, slots)]
        prefetch(stored, (likely & _ROW_BITS) - 1 if (likely ^ soon) >> 32 == 0 else 0)
        key = keys[i]
        slot = _home(key, slots)
        while slots[slot] and (
            (slots[slot] ^ key) >> 32 or stored[(slots[slot] & _ROW_BITS) - 1] != key
        ):
            slot = (slot + 1) & mask
        if not slots[slot] and add and key != NO_KEY:
            if size == len(stored):
                return i, size
            stored[size] = key
            size += 1
            slots[slot] = key & ~_ROW_BITS | size
        rows[i] = (slots[slot] & _ROW_BITS) - 1
    return len(keys), size


@inline
def _home(key: int, slots: np.ndarray) -> int:
    """A key's first slot. It follows from the upper half alone, so it follows from a slot too."""
    return (key >> 32 & _ROW_BITS) * len(slots) >> 32


@kernel
def _doubled(slots: np.ndarray) -> np.ndarray:
    """Slots are nearly in the order of their homes, so this reads and writes memory in order."""
    doubled = np.zeros(2 * len(slots), np.int64)
    for entry in slots:
        slot = _home(entry, doubled)
        while entry and doubled[slot]:
            slot = (slot + 1) & (len(doubled) - 1)
        doubled[slot] |= entry
    return doubled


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
        old, *new = self._texts
        if new and 16 * (len(rows) + len(self) - len(old)) > len(self):
            old, new = pa.concat_arrays(self._texts), []
        if not new:
            self._texts = [old]
            return old.take(pa.array(rows, mask=rows == NO_ROW))
        # A few rows of a large table are read without copying all of its text.
        self._texts = [old, pa.concat_arrays(new)]
        is_new = rows >= len(old)
        of_old = old.take(pa.array(rows, mask=is_new | (rows == NO_ROW)))
        of_new = self._texts[1].take(pa.array(rows - len(old), mask=~is_new))
        return pa.concat_arrays([of_old, of_new]).take(np.arange(len(rows)) + is_new * len(rows))

    def keep(self, wanted: np.ndarray) -> None:
        self._texts = [self.text(np.flatnonzero(wanted))]
        super().keep(wanted)

    def state_dict(self) -> State:
        return super().state_dict() | {"text": pa.table({"text": pa.concat_arrays(self._texts)})}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._texts = [state["text"]["text"].combine_chunks()]

    def _copy_of(self, rows: np.ndarray) -> State:
        return super()._copy_of(rows) | {"text": pa.table({"text": self.text(rows)})}

    def _rows_for(self, copy: State) -> np.ndarray:
        return self.name(copy["key"], copy["text"]["text"].combine_chunks())
