"""What there is to learn, queued by when it can be known."""

import numpy as np

from stream.kernel import inline, kernel
from stream.ordering import before
from stream.state import State, Stateful

# The columns of an outcome, which are also the order in which outcomes are learned.
KNOWN, KIND, SERIAL, LABELS = range(4)
WIDTH = 4

# The kinds. `LABELS` has a bit for each task that is set, or for a revisit, the task it is for.
SAMPLE, CORRECTION, REVISIT = range(3)


def make_outcomes(
    known: np.ndarray, kind: int, serial: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    return np.column_stack([known, np.full(len(known), kind), serial, labels])


def task_flags(labels: np.ndarray, tasks: int) -> np.ndarray:
    """`[B]` bits as `[B, T]` booleans."""
    return labels[:, None] >> np.arange(tasks) & 1 == 1


def task_bits(flags: np.ndarray) -> np.ndarray:
    """`[B, T]` booleans as `[B]` bits."""
    return flags @ (1 << np.arange(flags.shape[1]))


class OutcomeQueue(Stateful):
    """A binary heap, since revisits are queued out of order."""

    def __init__(self) -> None:
        self._heap = np.zeros((0, WIDTH), np.int64)
        self._size = 0

    def first_known(self, default: int) -> int:
        return int(self._heap[0, KNOWN]) if self._size else default

    def push(self, rows: np.ndarray) -> None:
        size = self._size + len(rows)
        if size > len(self._heap):
            self._heap = np.concatenate([self._heap, np.empty((size, WIDTH), np.int64)])
        self._heap[self._size : size] = rows
        _sift_up(self._heap, self._size, size)
        self._size = size

    def pop(self, through: int, most: int) -> np.ndarray:
        """In order, the first rows known by `through`."""
        rows = _pop(self._heap, self._size, through, most)
        self._size -= len(rows)
        return rows

    def state_dict(self) -> State:
        return {"heap": self._heap[: self._size]}

    def load_state_dict(self, state: State) -> None:
        self._heap, self._size = state["heap"].copy(), len(state["heap"])


@kernel
def _sift_up(heap: np.ndarray, start: int, end: int) -> None:
    for place in range(start, end):
        while place and before(heap, place, (place - 1) // 2, WIDTH):
            _swap(heap, place, (place - 1) // 2)
            place = (place - 1) // 2


@kernel
def _pop(heap: np.ndarray, size: int, through: int, most: int) -> np.ndarray:
    end = size
    while size and end - size < most and heap[0, KNOWN] <= through:
        size -= 1
        _swap(heap, 0, size)
        place, child = 0, 1
        while child < size:
            child += child + 1 < size and before(heap, child + 1, child, WIDTH)
            if not before(heap, child, place, WIDTH):
                break
            _swap(heap, place, child)
            place, child = child, 2 * child + 1
    return heap[size:end][::-1].copy()


@inline
def _swap(heap: np.ndarray, first: int, second: int) -> None:
    for c in range(WIDTH):
        heap[first, c], heap[second, c] = heap[second, c], heap[first, c]
