"""One table of embeddings for all fields, with a row for each id that has earned one."""

import numpy as np
import torch
from torch import Tensor

from features.keyed import NO_ROW, KeyedRows
from stream.duration import NEVER
from stream.hashing import NO_KEY
from stream.kernel import AHEAD, in_place_kernel, inline, kernel, prefetch, unsigned
from stream.state import State, Stateful
from trainers.settings import ModelSettings

# What the host spends on each row: its id and one id awaiting admission, with their slots.
_INDEX_BYTES = 192
_FIRST_ROWS = 2**16
_FIRST_SQUARES = 1e-3
# Plain Adagrad would freeze common ids on an endless stream.
_SQUARES_KEPT = 0.999


class EmbeddingTable(Stateful):
    """Row 0 is always zero, and stands for padding and for ids with no row.

    An id is admitted at its `admit_after`th sample and starts from zero, so admission changes no
    prediction. It leaves when unused for `expiry`, or, least recently used first, when the table
    is full. All of that happens in `learn` and `tidy`, so scoring changes nothing.

    Ids are on the host and rows on the device. Methods that take tensors never wait for it.
    """

    saved = ("_ids", "_free", "_used", "_steps", "_tidied")

    def __init__(self, settings: ModelSettings, expiry: int, device: torch.device) -> None:
        self._settings, self._expiry = settings, expiry
        size = settings.embedding_size
        self.capacity = int(settings.embedding_memory_mb * 2**20 / (4 * (size + 1) + _INDEX_BYTES))
        self._ids = KeyedRows(row=(np.int64,), count=(np.int64,), step=(np.int64,))
        self._free = np.zeros(0, np.int64)
        self._used = 1
        self._steps = 0
        self._tidied = NEVER
        self._weights = torch.zeros(1, size, device=device)
        self._squares = torch.zeros(1, device=device)
        self.moves = 0  # how often the tensors have been replaced
        # The step of the last release, if any, and the keys that have changed or left since.
        self._released: int | None = None
        self._changed: list[np.ndarray] = []
        self._gone: list[np.ndarray] = []

    def __len__(self) -> int:
        return self._used - 1 - len(self._free)

    def find(self, keys: np.ndarray) -> np.ndarray:
        """Each key's row."""
        ids = self._ids.find(keys)
        return self._ids["row"][ids] * (ids != NO_ROW) if len(self._ids) else np.zeros_like(ids)

    def look_up(self, rows: Tensor) -> Tensor:
        """`[...] -> [..., size]`"""
        return torch.embedding(self._weights, rows)

    def learn(
        self, keys: np.ndarray, counted: tuple[int, int], now: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows that a step on `[B, K]` keys uses, and each key's place among them.

        The keys in the first `counted` rows and columns count towards admission.
        """
        self._steps += 1
        distinct, counts, places = _distinct(keys, *counted)
        ids = self._ids.find(distinct)
        unknown = np.flatnonzero((ids == NO_ROW) & (counts > 0))
        ids[unknown] = self._ids.rows(distinct[unknown])
        rows, steps = np.zeros((2, len(ids)), np.int64)
        table = (self._ids["row"], self._ids["count"], self._ids["seen"], self._ids["step"])
        _use(ids, counts, table, now, self._steps, rows, steps)
        earned = np.flatnonzero((rows == 0) & (counts >= self._settings.admit_after))
        earned = earned[: max(self.capacity - len(self), 0)]
        rows[earned] = self._admit(ids[earned])
        if self._released is not None:
            self._changed.append(distinct[steps <= self._released])
        return rows, places

    @torch.no_grad()
    def update(self, gathered: "Gathered", gradient: Tensor, wanted: Tensor) -> None:
        """Row-wise Adagrad on the gathered rows alone, if it is `wanted`."""
        rows = gathered.rows
        moves, before = (rows > 0) & wanted, self._squares[rows]
        squares = before * _SQUARES_KEPT + gradient.square().mean(1)
        self._squares[rows] = torch.where(moves, squares, before)
        rate = self._settings.embedding_learning_rate * (squares + _FIRST_SQUARES).rsqrt()
        moved = torch.addcmul(gathered.weights, rate[:, None], gradient, value=-1)
        self._weights[rows] = torch.where(moves[:, None], moved, gathered.weights)

    def tidy(self, now: int) -> None:
        """Drop the ids that have expired, and the least recently used beyond the memory cap."""
        ids = self._ids
        if now - self._tidied > self._expiry // 8:
            self._tidied = now
            self._drop(np.flatnonzero(ids["seen"] < now - self._expiry))
        if len(self) >= self.capacity:
            self._drop_oldest(ids["row"] > 0, int(0.9 * self.capacity))
        if len(ids) - len(self) > self.capacity:
            self._drop_oldest(ids["row"] == 0, self.capacity // 2)

    def export(self, full: bool) -> State:
        """Copies of all rows, or of those that changed since `mark_released` and the keys gone."""
        none = np.zeros(0, np.int64)
        if full := full or self._released is None:
            keys, rows, gone = self._ids["key"], self._ids["row"], none
        else:
            keys, gone = (
                np.unique(np.concatenate([none, *k])) for k in (self._changed, self._gone)
            )
            rows = self.find(keys)
        values = self.look_up(self._on_device(rows[rows > 0])).cpu().numpy()
        return {"full": full, "keys": keys[rows > 0], "rows": values, "gone": gone}

    def mark_released(self) -> None:
        self._released, self._changed, self._gone = self._steps, [], []

    def apply(self, exported: State) -> None:
        ids, self._released = self._ids, None
        if exported["full"]:
            self._drop(np.setdiff1d(np.arange(len(ids)), ids.find(exported["keys"])))
        else:
            gone = ids.find(exported["gone"])
            self._drop(gone[gone != NO_ROW])
        given = ids.rows(exported["keys"])
        ids["seen"][given] = np.maximum(ids["seen"][given], self._tidied)
        self._admit(given[ids["row"][given] == 0])
        values = torch.tensor(exported["rows"], device=self._weights.device)
        self._weights[self._on_device(ids["row"][given])] = values

    def state_dict(self) -> State:
        tensors = {"weights": self._weights, "squares": self._squares}
        used = {name: tensor[: self._used].cpu().numpy() for name, tensor in tensors.items()}
        return super().state_dict() | used

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._weights = torch.tensor(state["weights"], device=self._weights.device)
        self._squares = torch.tensor(state["squares"], device=self._weights.device)
        self._released, self.moves = None, self.moves + 1

    def _on_device(self, indices: np.ndarray) -> Tensor:
        return torch.from_numpy(indices).to(self._weights.device)

    def _admit(self, ids: np.ndarray) -> np.ndarray:
        reused, self._free = self._free[: len(ids)], self._free[len(ids) :]
        fresh = np.arange(self._used, self._used + len(ids) - len(reused))
        self._used += len(fresh)
        rows = self._ids["row"][ids] = np.concatenate([reused, fresh])
        if self._used > len(self._weights):
            room = min(max(2 * self._used, _FIRST_ROWS), self.capacity + 1)
            more = max(room, self._used) - len(self._weights)
            self._weights = torch.nn.functional.pad(self._weights, (0, 0, 0, more))
            self._squares = torch.nn.functional.pad(self._squares, (0, more))
            self.moves += 1
        return rows

    def _drop_oldest(self, among: np.ndarray, keep: int) -> None:
        ids = np.flatnonzero(among)
        self._drop(ids[np.argsort(self._ids["step"][ids], kind="stable")[: len(ids) - keep]])

    def _drop(self, ids: np.ndarray) -> None:
        if not len(ids):
            return
        rows = self._ids["row"][ids]
        if self._released is not None:
            self._gone.append(self._ids["key"][ids[rows > 0]])
        self._free = np.concatenate([self._free, rows[rows > 0]])
        self._weights[self._on_device(rows)] = 0
        self._squares[self._on_device(rows)] = 0
        wanted = np.ones(len(self._ids), np.bool_)
        wanted[ids] = False
        self._ids.keep(wanted)


class Gathered:
    """A copy of the rows that one step uses, so that its gradient is as small as the batch."""

    def __init__(self, table: EmbeddingTable, rows: Tensor, places: Tensor) -> None:
        self.rows, self.weights, self._places = rows, table.look_up(rows), places.flatten()
        self.embeddings = torch.embedding(self.weights, places).requires_grad_()

    def by_row(self, gradient: Tensor) -> Tensor:
        """The gradient of `weights`, from that of `embeddings`."""
        terms = gradient.flatten(0, 1)
        if terms.is_cpu:
            return torch.zeros_like(self.weights).index_add_(0, self._places, terms)
        # A GPU adds in any order, and only whole numbers then give the same sum each time.
        unit = terms.norm(torch.inf).clamp(min=1e-15) * (len(terms) / 2**62)
        sums = torch.zeros_like(self.weights, dtype=torch.int64)
        return sums.index_add_(0, self._places, (terms / unit).long()) * unit


@kernel
def _distinct(
    keys: np.ndarray, counted_rows: int, counted_columns: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`NO_KEY` and then the other distinct keys, each one's count, and each key's place."""
    bits = int(np.log2(1.25 * keys.size + 1)) + 1
    slots, mask = np.zeros(1 << bits, np.int32), unsigned((1 << bits) - 1)
    distinct, counts = np.empty(keys.size + 1, np.int64), np.empty(keys.size + 1, np.int64)
    places = np.empty(keys.shape, np.int32)
    # Padding is a key like any other, since a branch on it could not be predicted. A slot holds a
    # place plus 1.
    distinct[0], counts[0], slots[_home(NO_KEY, bits)], size = NO_KEY, 0, 1, 1
    for i in range(keys.shape[0]):
        for j in range(keys.shape[1]):
            prefetch(slots, _home(keys[min(i + 1, len(keys) - 1), j], bits))
            key, slot = keys[i, j], _home(keys[i, j], bits)
            while slots[slot] and distinct[unsigned(slots[slot] - 1)] != key:
                slot = (slot + unsigned(1)) & mask
            if not slots[slot]:
                slots[slot], distinct[size], counts[size] = size + 1, key, 0
                size += 1
            place = places[i, j] = slots[slot] - 1
            counts[unsigned(place)] += (i < counted_rows) & (j < counted_columns)
    counts[0] = 0
    return distinct[:size], counts[:size], places


@inline
def _home(key: int, bits: int) -> int:
    return unsigned(key) * unsigned(0x9E3779B97F4A7C15) >> unsigned(64 - bits)


@in_place_kernel
def _use(
    ids: np.ndarray,
    counts: np.ndarray,
    table: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    now: int,
    step: int,
    rows: np.ndarray,
    last_steps: np.ndarray,
) -> None:
    """Stamp the ids. Gives their rows and last steps, and the totals of the counted `counts`."""
    row_of, count_of, seen, step_of = table
    for i, each in enumerate(ids):
        ahead = ids[min(i + AHEAD, len(ids) - 1)]
        prefetch(row_of, ahead)
        prefetch(seen, ahead)
        prefetch(step_of, ahead)
        last_steps[i] = step
        if each != NO_ROW:
            rows[i], last_steps[i] = row_of[each], step_of[each]
            seen[each], step_of[each] = now, step
            if counts[i] and not rows[i]:
                count_of[each] += counts[i]
                counts[i] = count_of[each]
