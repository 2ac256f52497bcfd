"""One table of embeddings for all fields, with a row for each id that has earned one."""

import numpy as np
import torch
from torch import Tensor

from features.keyed import NO_ROW, KeyedRows
from stream.duration import NEVER
from stream.kernel import kernel
from stream.state import State, Stateful
from trainers.settings import ModelSettings

# What the host spends on each row: its id and one id awaiting admission, with their slots.
_INDEX_BYTES = 192
_FIRST_SQUARES = 1e-3
# Plain Adagrad would freeze common ids on an endless stream.
_SQUARES_KEPT = 0.999


class EmbeddingTable(Stateful):
    """Row 0 is always zero, and stands for padding and for ids with no row.

    An id is admitted at its `admit_after`th sample and starts from zero, so admission changes no
    prediction. It leaves when unused for `expiry`, or, least recently used first, when the table
    is full. All of that happens in `learn` and `tidy`, so scoring changes nothing.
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

    def __len__(self) -> int:
        return self._used - 1 - len(self._free)

    def look_up(self, keys: np.ndarray) -> Tensor:
        """`[..., size]` embeddings for `[...]` keys."""
        rows = self._on_device(self._rows_of(self._ids.find(keys)))
        return torch.embedding(self._weights, rows)

    def learn(self, keys: np.ndarray, counted: np.ndarray, now: int) -> "Gathered":
        """Count the `counted` keys towards admission, and gather all of `keys` for a step."""
        self._steps += 1
        ids = self._ids.rows(counted[counted != 0])
        np.add.at(self._ids["count"], ids, 1)
        earned = self._ids["count"][ids] >= self._settings.admit_after
        self._admit(np.unique(ids[earned & (self._ids["row"][ids] == 0)]))
        distinct, inverse = _distinct(self._ids.find(keys).reshape(-1))
        self._ids["seen"][distinct[1:]], self._ids["step"][distinct[1:]] = now, self._steps
        rows = self._on_device(self._rows_of(distinct))
        return Gathered(rows, self._weights[rows], self._on_device(inverse.reshape(keys.shape)))

    @torch.no_grad()
    def update(self, gathered: "Gathered", gradient: Tensor) -> None:
        """Row-wise Adagrad on the gathered rows alone."""
        rows = gathered.rows
        squares = self._squares[rows] * _SQUARES_KEPT + gradient.square().mean(1)
        self._squares[rows] = squares
        rate = self._settings.embedding_learning_rate * (squares + _FIRST_SQUARES).rsqrt()
        self._weights[rows] = gathered.weights - (rate * (rows > 0))[:, None] * gradient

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

    def state_dict(self) -> State:
        tensors = {"weights": self._weights, "squares": self._squares}
        used = {name: tensor[: self._used].cpu().numpy() for name, tensor in tensors.items()}
        return super().state_dict() | used

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._weights = torch.tensor(state["weights"], device=self._weights.device)
        self._squares = torch.tensor(state["squares"], device=self._weights.device)

    def _on_device(self, indices: np.ndarray) -> Tensor:
        return torch.from_numpy(indices).to(self._weights.device)

    def _rows_of(self, ids: np.ndarray) -> np.ndarray:
        if not len(self._ids):
            return np.zeros_like(ids)
        return self._ids["row"][ids] * (ids != NO_ROW)

    def _admit(self, ids: np.ndarray) -> None:
        ids = ids[: max(self.capacity - len(self), 0)]
        reused, self._free = self._free[: len(ids)], self._free[len(ids) :]
        fresh = np.arange(self._used, self._used + len(ids) - len(reused))
        self._used += len(fresh)
        self._ids["row"][ids] = np.concatenate([reused, fresh])
        if self._used > len(self._weights):
            more = min(2 * self._used, self.capacity + 1) - len(self._weights)
            self._weights = torch.nn.functional.pad(self._weights, (0, 0, 0, more))
            self._squares = torch.nn.functional.pad(self._squares, (0, more))

    def _drop_oldest(self, among: np.ndarray, keep: int) -> None:
        ids = np.flatnonzero(among)
        self._drop(ids[np.argsort(self._ids["step"][ids], kind="stable")[: len(ids) - keep]])

    def _drop(self, ids: np.ndarray) -> None:
        rows = self._ids["row"][ids]
        self._free = np.concatenate([self._free, rows[rows > 0]])
        self._weights[self._on_device(rows)] = 0
        self._squares[self._on_device(rows)] = 0
        wanted = np.ones(len(self._ids), np.bool_)
        wanted[ids] = False
        self._ids.keep(wanted)


class Gathered:
    """A copy of the rows that one step uses, so that its gradient is as small as the batch."""

    def __init__(self, rows: Tensor, weights: Tensor, inverse: Tensor) -> None:
        self.rows, self.weights = rows, weights.requires_grad_()
        self.embeddings = weights.index_select(0, inverse.flatten()).view(*inverse.shape, -1)


@kernel
def _distinct(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`NO_ROW` and then the other distinct ids, and each id's place among them."""
    mask = (1 << int(np.log2(len(ids) + 1) + 2)) - 1
    places = np.zeros(mask + 1, np.int32)
    distinct, inverse = np.full(len(ids) + 1, NO_ROW), np.zeros(len(ids), np.int64)
    count = 1
    for i, each in enumerate(ids):
        if each != NO_ROW:
            slot = (each * 0x9E3779B1 >> 12) & mask
            while places[slot] and distinct[places[slot]] != each:
                slot = (slot + 1) & mask
            if not places[slot]:
                places[slot], distinct[count] = count, each
                count += 1
            inverse[i] = places[slot]
    return distinct[:count], inverse
