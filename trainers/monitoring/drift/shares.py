"""Each group's users by stage, period by period, against its shares in the reference."""

import numpy as np
import pyarrow as pa

from features.keyed import NO_ROW, Column, KeyedRows
from features.settings import STAGES, FeatureSettings
from features.stages import DORMANT
from stream.columns import column
from stream.state import Stateful
from trainers.monitoring.drift.comparison import (
    DISPERSION,
    LABELS,
    TRIALS,
    WIDTH,
    Comparison,
    in_proportion,
    reference_of,
)
from trainers.monitoring.drift.groups import EVERYONE, Groups
from trainers.monitoring.drift.reading import Onset, Reading
from trainers.monitoring.drift.settings import DriftSettings

# Each stage's share is of the active users. Dormant users pile up until they expire, so theirs is
# of the users seen within two windows. The turnout is the share of the last period's active users
# who have come again in this one.
MEASURES = [*STAGES, "turnout"]
TURNOUT = len(STAGES)
_MOST_PERIODS = 14
# The turnout is still settling during the first window.
_TURNOUT_CHANGE = 0.5
# Those whom a value's other users leave behind, as on an old version of an app, are unlike them.
_MOST_MOVERS = 0.1
# When a rate moves for all users alike, a stage's share moves by about this many times as much.
_LEVERAGE = 1.5


def columns(features: FeatureSettings) -> dict[str, Column]:
    kept = min(features.lifecycle.periods, _MOST_PERIODS)
    return {
        "periods": (np.int64, kept, len(MEASURES), 2),
        "shares": (np.float64, len(MEASURES), WIDTH),
        "movers": (np.float64,),  # the share of its users who lately changed group
        "mixed": (np.int64,),  # when that was last too many
    }


class Shares(Stateful):
    """A user belongs to the last value of each field that an impression of theirs had."""

    saved = ("_members",)

    def __init__(self, features: FeatureSettings, groups: Groups, settings: DriftSettings) -> None:
        self._groups, self._settings = groups, settings
        self._period, self._window = int(features.lifecycle.period), int(features.lifecycle.window)
        # `[measure, T]`: the tasks whose tests a user must have faced to be in each stage.
        roles, tasks = [*features.lifecycle.roles.values()], [*features.layout.tasks]
        faced = [roles[: k + 1] if k < DORMANT else [] for k in range(len(MEASURES))]
        self._rests_on = np.array([[task in each for task in tasks] for each in faced])
        # Groups' ids: now, and for an active user, as of the last period's end.
        fields = groups.variant + 1
        self._members = KeyedRows(now=(np.int32, fields), before=(np.int32, fields))

    def place(self, users: np.ndarray, rows: np.ndarray) -> None:
        for field in range(self._groups.variant + 1):
            known = np.flatnonzero(rows[:, field] != NO_ROW)
            members = self._members.rows(users[known])
            ids = self._groups["id"][rows[known, field]]
            self._members["now"][members[members != NO_ROW], field] = ids[members != NO_ROW]

    def count(self, summary: pa.RecordBatch, users: np.ndarray, stages: np.ndarray) -> np.ndarray:
        """Take in a period. Returns the users of each group and stage."""
        groups, table = self._groups, self._members
        period, last_seen = int(column(summary, "period")[0]), column(summary, "last_seen")
        members = table.find(users)
        known = np.flatnonzero(members != NO_ROW)
        members = members[known]

        def tally(ids: np.ndarray, kinds: np.ndarray, width: int) -> np.ndarray:
            rows = groups.rows_of(ids)
            cells = (rows * width + kinds[known, None])[rows != NO_ROW]
            counts = np.bincount(cells, minlength=len(groups) * width).reshape(-1, width)
            counts[EVERYONE] = np.bincount(kinds, minlength=width)
            return counts

        long_gone = last_seen < period + self._period - 2 * self._window
        by_stage = tally(table["now"][members], stages + long_gone, len(STAGES) + 1)
        # By the group that they were in, or all who move to another would seem to have left.
        turnout = tally(table["before"][members], (last_seen >= period).astype(np.int64), 2)
        was_active = table["before"][members].any(axis=1)
        turnout[EVERYONE] = np.bincount(last_seen[known][was_active] >= period, minlength=2)

        counts = groups["periods"][:, self._place(period)]
        counts[:, :TURNOUT, LABELS] = by_stage[:, :TURNOUT]
        counts[:, :TURNOUT, TRIALS] = by_stage[:, :DORMANT].sum(axis=1, keepdims=True)
        counts[:, DORMANT, TRIALS] += by_stage[:, DORMANT]
        counts[:, TURNOUT, LABELS], counts[:, TURNOUT, TRIALS] = turnout[:, 1], turnout.sum(axis=1)

        before, now = table["before"][members], table["now"][members]
        moved, same = (before != now) & (before != 0), np.zeros(len(users), np.int64)
        movers = tally(before * moved, same, 1) + tally(now * moved, same, 1)
        groups["movers"][:] *= 1 - self._period / self._window
        groups["movers"][:] += movers[:, 0] / counts[:, 0, TRIALS].clip(min=1)
        mixed = groups.of_users & (groups["movers"] > _MOST_MOVERS)
        groups["mixed"][mixed], groups["shares"][mixed] = period + self._period, 0

        table["before"][members] = now * (stages[known, None] != DORMANT)
        if len(members) < 0.75 * len(table):
            table.keep(np.bincount(members, minlength=len(table)) > 0)
        by_stage[:, DORMANT] += by_stage[:, -1]
        return by_stage[:, :-1]

    def take_reference(self, period: int, wanted: np.ndarray) -> None:
        lots, shares = self._groups["periods"], self._groups["shares"]
        taken = _counts(lots[:, self._place(period)])
        each = [_counts(lots[:, place]) for place in range(lots.shape[1])]
        taken[:, TURNOUT] = reference_of(_counts(lots.sum(axis=1)), each)[:, TURNOUT]
        # A stage that was empty may fill.
        taken[..., LABELS] += 0.5 * (taken[..., LABELS] == 0) * (taken[..., TRIALS] > 0)
        shares[EVERYONE, wanted[EVERYONE]] = taken[EVERYONE, wanted[EVERYONE]]
        shares[wanted] = in_proportion(taken, shares[EVERYONE])[wanted]

    def reading(self, period: int, of_items: np.ndarray) -> Reading:
        """`of_items` is the variance that the catalogue gives to each task's rate."""
        end, shift = period + self._period, self._settings.min_shift
        comparison = self._compared(period, _LEVERAGE**2 * (self._rests_on @ of_items))
        watched = comparison.referenced.copy()
        watched[EVERYONE, TURNOUT] = False
        watched[:, TURNOUT] &= comparison.change[:, TURNOUT] < 0
        watched[:, DORMANT] &= comparison.change[:, DORMANT] > 0
        reach = np.array([self._window] * DORMANT + [2 * self._window, self._period])
        return Reading(
            comparison,
            MEASURES,
            end - self._window,
            end,
            least=np.array([shift] * TURNOUT + [_TURNOUT_CHANGE]),
            in_points=np.arange(len(MEASURES)) < TURNOUT,
            rests_from=end - reach,
            watched=watched,
            onset=lambda rows, measure: Onset(self._onset(period, rows, measure), comparison),
        )

    def _onset(self, period: int, rows: np.ndarray, measure: int) -> int:
        """The first of the last periods that all show a part of the change."""
        moves = []
        for back in range(self._groups["periods"].shape[1]):
            each = self._compared(period - back * self._period)
            moves.append((each.labels - each.expected)[rows, measure].sum())
        share = 0.5 if measure == TURNOUT else 0.25
        moved = np.cumprod(np.array(moves) * moves[0] >= share * moves[0] ** 2).sum()
        return period - (int(moved) - 1) * self._period

    def _compared(self, period: int, of_items: np.ndarray | float = 0) -> Comparison:
        users = self._groups["periods"][:, self._place(period)]
        return Comparison(_counts(users), self._groups["shares"], of_items=of_items)

    def _place(self, period: int) -> int:
        return period // self._period % self._groups["periods"].shape[1]


def _counts(users: np.ndarray) -> np.ndarray:
    counts = np.zeros((*users.shape[:2], WIDTH))
    counts[..., :DISPERSION] = users
    share = users[..., LABELS] / users[..., TRIALS].clip(min=1)
    counts[..., DISPERSION] = 1 - share.clip(max=0.5)
    return counts
