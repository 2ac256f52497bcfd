"""One period's census beside that of its reference."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from datetime import datetime, timedelta
from typing import Any

import numpy as np

from features.settings import STAGES, Lifecycle
from nearline.distances import deciles, psi, share_noise
from trainers.monitoring.census.tables import ARRIVING, EXPIRED

Row = dict[str, Any]
Rows = list[Row]
Query = Callable[..., Rows]  # of SQL and its parameters

ACTIVE = STAGES[:-1]
# A move goes down if it goes left in this order.
_RANKS = (EXPIRED, STAGES[-1], *ACTIVE)
_SEGMENTS = 10
_SETTLED = 3  # periods


class Measures:
    """`counted` is any row of `stage_counts` for the period."""

    def __init__(self, query: Query, counted: Row, lifecycle: Lifecycle) -> None:
        self._query, self._lifecycle = query, lifecycle
        self._period: datetime = counted["period"]
        self._reference: datetime | None = counted["reference"]
        if self._reference == self._period:
            self._reference = None
        self._counts = self._both("stage_counts", self._reference)
        self._moves = self._both("stage_moves", self._after_reference(1))
        self._times = self._both("time_in_stage", self._after_reference(_SETTLED - 1))

    def stages(self) -> Rows:
        """Shares of the active are compared, since nobody can be dormant in the first window."""
        now, then = ({row["stage"]: row for row in side} for side in self._counts)
        sizes = _active(self._counts[0]), _active(self._counts[1])
        rows = []
        for stage in STAGES:
            row = now[stage] | _median([r for r in self.time_in_stage() if r["stage"] == stage])
            row |= dict.fromkeys(("reference_share", "change", "noise"))
            if stage in ACTIVE and all(sizes):
                row["reference_share"] = share = then[stage]["active_share"]
                row["change"] = row["active_share"] - share
                row["noise"] = share_noise((row["users"], then[stage]["users"]), sizes)
            rows.append(row)
        return rows

    def evidence(self) -> Row:
        stages = self.stages()
        new, active = stages[0], _active(stages)
        thin, median = sum(row["thin"] for row in stages), new["active_median_impressions"]
        sentence = "No user has an event in the window."
        if active and not thin:
            sentence = (
                f"No active user's evidence is thin. The median user has {median:g} impressions "
                f"in the {self._lifecycle.window} window."
            )
        elif active:
            sentence = (
                f"The evidence is thin for {thin:,} of {active:,} active users "
                f"({thin / active:.0%}): with fewer than {self._lifecycle.prior_strength:g} "
                f"impressions in the {self._lifecycle.window} window, their stages rest more on "
                f"the population's rates than on their own. The median user has {median:g}."
            )
        return {
            "users": sum(row["users"] for row in stages),
            "active": active,
            "first_seen": sum(row["first_seen"] for row in stages),
            "thin": thin,
            "thin_share": thin / active if active else None,
            "median_impressions": median,
            "new": {
                "first_seen": new["first_seen"],
                "low_click_rate": new["established"],
                "too_little_evidence": new["users"] - new["first_seen"] - new["established"],
            },
            "sentence": sentence,
        }

    def moves(self) -> Rows:
        order = (*STAGES, ARRIVING, EXPIRED).index
        return sorted(self._moves[0], key=lambda r: (order(r["from_stage"]), order(r["to_stage"])))

    def time_in_stage(self) -> Rows:
        return sorted(self._times[0], key=lambda row: (STAGES.index(row["stage"]), row["low"]))

    def compared(self) -> Rows:
        """For each measure, one telling figure and the distance between the whole distributions."""
        rows = [_shares(self._counts), self._moved(), self._settled(), *self._rates()]
        return [row for row in rows if row["users"]]

    def segments(self) -> Rows:
        """The values of user fields whose stage shares are furthest beyond their noise."""
        sides = self._both("segment_stages", self._reference)
        rows = [
            {"field": field, "segment": value} | _shares(each)
            for (field, value), each in _grouped(sides, "field", "value").items()
        ]
        rows = [row for row in rows if row["noise"]]
        rows.sort(key=lambda row: (-row["psi"] / row["noise"], row["field"], row["segment"] or ""))
        return rows[:_SEGMENTS]

    def _moved(self) -> Row:
        """Only moves from an active stage: a run's age decides who is dormant and who arrives."""
        cells, counts = _aligned(
            self._moves,
            lambda row: (
                (row["from_stage"], row["to_stage"]) if row["from_stage"] in ACTIVE else None
            ),
        )
        down = [_RANKS.index(after) < _RANKS.index(before) for before, after in cells]
        return _comparison("stage_moves", "share that moved down", counts, counts @ down)

    def _settled(self) -> Row:
        """Longer times count as one, since they grow with the run's age."""
        lows, counts = _aligned(
            self._times, lambda row: min(row["low"], _SETTLED) if row["stage"] in ACTIVE else None
        )
        what = f"share in stage {_SETTLED}+ periods"
        return _comparison("time_in_stage", what, counts, counts @ (np.array(lows) == _SETTLED))

    def _rates(self) -> Iterator[Row]:
        sides = self._both("distributions", self._reference)
        for (measure, model, task), each in _grouped(sides, "measure", "model", "task").items():
            counts = deciles(_aligned(each, lambda row: row["low"])[1])
            totals = np.array([sum(row["total"] for row in side) for side in each])
            yield _comparison(measure, "mean", counts, totals) | {"model": model, "task": task}

    def _after_reference(self, periods: int) -> datetime | None:
        """What looks back some periods is compared with the first that sees no provisional stage.

        Before the reference, users also move because thresholds do and windows fill up.
        """
        if self._reference is None:
            return None
        first = self._reference + timedelta(microseconds=periods * self._lifecycle.period)
        return first if first < self._period else None

    def _both(self, table: str, other: datetime | None) -> tuple[Rows, Rows]:
        rows = self._query(f"FROM {table} WHERE period IN (?, ?)", self._period, other)
        now = [row for row in rows if row["period"] == self._period]
        return now, [row for row in rows if row["period"] == other]


def _active(counts: Rows) -> int:
    return sum(row["users"] for row in counts if row["stage"] in ACTIVE)


def _median(times: Rows) -> Row:
    """It is `at_least` so long if its bin is wide, or has users who were there from the start."""
    if not times:
        return {"median_periods": None, "at_least": False}
    users = np.cumsum([row["users"] for row in times])
    middle = times[np.searchsorted(users, users[-1] / 2)]
    at_least = middle["censored"] > 0 or middle["high"] > middle["low"] + 1
    return {"median_periods": middle["low"], "at_least": at_least}


def _grouped(sides: tuple[Rows, Rows], *names: str) -> dict[tuple, tuple[Rows, Rows]]:
    groups: dict[tuple, tuple[Rows, Rows]] = defaultdict(lambda: ([], []))
    for index, side in enumerate(sides):
        for row in side:
            groups[tuple(row[name] for name in names)][index].append(row)
    return groups


def _aligned(
    sides: tuple[Rows, Rows], cell: Callable[[Row], Hashable | None]
) -> tuple[list, np.ndarray]:
    """The sorted cells, and each side's users in them. A row with no cell is left out."""
    tallies: list[Counter] = [Counter(), Counter()]
    for tally, side in zip(tallies, sides, strict=True):
        for row in side:
            tally[cell(row)] += row["users"]
    cells = sorted({each for tally in tallies for each in tally} - {None})
    return cells, np.array([[tally[each] for each in cells] for tally in tallies], np.float64)


def _shares(sides: tuple[Rows, Rows]) -> Row:
    """The figure is the share of the stage that changed most."""
    counts = np.array(
        [[sum(r["users"] for r in side if r["stage"] == s) for s in ACTIVE] for side in sides]
    )
    now, then = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    most = int(np.abs(now - then).argmax())
    row = _comparison("stage_shares", f"share of {ACTIVE[most]}", counts, counts[:, most])
    return row | {"stage": ACTIVE[most]}


def _comparison(measure: str, what: str, counts: np.ndarray, totals: np.ndarray) -> Row:
    """The figure is a side's total over its users. With no users on a side, nothing compares."""
    sizes = counts.sum(axis=1)
    value, before = (float(t / n) if n else None for t, n in zip(totals, sizes, strict=True))
    row: Row = {"measure": measure, "model": None, "task": None, "stage": None, "what": what}
    row |= {"users": int(sizes[0]), "value": value, "reference": before} | dict.fromkeys(
        ("change", "psi", "noise")
    )
    if value is not None and before is not None:
        row["change"], (row["psi"], row["noise"]) = value - before, psi(counts)
    return row
