"""Each user's stay in their stage: the moves between stages, and the time since the last."""

from typing import Any

import numpy as np

from features.keyed import NO_ROW, KeyedRows
from features.settings import STAGES
from stream.state import Stateful
from trainers.monitoring.census.tables import ARRIVING, EXPIRED

Columns = dict[str, Any]

_NOT_HELD = len(STAGES)
_FROM, _TO = np.array([*STAGES, ARRIVING]), np.array([*STAGES, EXPIRED])
# In periods: each whole number up to 8, and then four bins to each doubling.
_EDGES = np.unique(np.rint(2 ** np.arange(0, 62, 0.25)).astype(np.int64))


class Spells(Stateful):
    """The users of the last complete `period`. A row's `seen` is when it entered its stage."""

    saved = ("period", "_first", "_users")

    def __init__(self, length: int) -> None:
        self._length = length
        self.period: int | None = None
        self._first = 0  # the period since which some user has always been held
        self._users = KeyedRows(stage=(np.int8,))

    def lapse(self) -> Columns:
        """The moves into a period in which no user is held."""
        return _moves(self._users["stage"], np.zeros(0, np.int8), np.zeros(0, np.int8))

    def follow(
        self, period: int, users: np.ndarray, stages: np.ndarray, keep: bool
    ) -> tuple[Columns, Columns]:
        """The moves into a period, and the time in stage at its end. `keep` makes it the last."""
        table, goes_on = self._users, self.period == period - self._length
        rows = table.find(users) if goes_on else np.full(len(users), NO_ROW)
        held = rows != NO_ROW
        rows, gone = rows[held], np.ones(len(table), np.bool_)
        gone[rows] = False
        before, since = np.full(len(users), _NOT_HELD, np.int8), np.empty(len(users), np.int64)
        before[held], since[held] = table["stage"][rows], table["seen"][rows]
        since[before != stages] = period
        first = self._first if goes_on else period
        moves = _moves(table["stage"][gone & goes_on], before, stages)
        if keep:
            table.load_state_dict({"key": users, "seen": since, "stage": stages})
            self.period, self._first = period, first
        return moves, _time_in_stage(stages, (period - since) // self._length + 1, since == first)


def _moves(expired: np.ndarray, before: np.ndarray, after: np.ndarray) -> Columns:
    size = _NOT_HELD + 1
    cells = np.concatenate([before * size + after, expired * size + _NOT_HELD])
    counts = np.bincount(cells, minlength=size * size).reshape(size, size)
    source, target = np.nonzero(counts)
    return {"from_stage": _FROM[source], "to_stage": _TO[target], "users": counts[source, target]}


def _time_in_stage(stages: np.ndarray, periods: np.ndarray, censored: np.ndarray) -> Columns:
    cells = stages.astype(np.int64) * len(_EDGES) + np.searchsorted(_EDGES, periods, "right") - 1
    counts = np.bincount(cells)
    used = np.flatnonzero(counts)
    stage, place = np.divmod(used, len(_EDGES))
    return {
        "stage": _TO[stage],
        "low": _EDGES[place],
        "high": _EDGES[place + 1],
        "users": counts[used],
        "censored": np.bincount(cells[censored], minlength=len(counts))[used],
    }
