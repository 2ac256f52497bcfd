"""The rows that the gate gathers from steps."""

import numpy as np

from stream.state import State, Stateful

Columns = dict[str, np.ndarray]


class LastRows(Stateful):
    """Named columns that are cheap to add to, of which at most the last `most` rows are kept."""

    def __init__(self, most: int | None = None) -> None:
        self._kept = slice(most and -most, None)
        self._added: list[Columns] = []

    def add(self, rows: Columns) -> None:
        self._added += [rows] if rows else []

    def all(self) -> Columns:
        """Empty if there are no rows."""
        if not (added := self._added):
            return {}
        rows = {n: np.concatenate([each[n] for each in added])[self._kept] for n in added[0]}
        self._added = [rows]
        return rows

    def pop(self) -> Columns:
        rows, self._added = self.all(), []
        return rows

    def state_dict(self) -> State:
        return self.all()

    def load_state_dict(self, state: State) -> None:
        self._added = [state] if state else []
