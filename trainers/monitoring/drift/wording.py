"""A change as a sentence: what moved, by how much, since when, and who holds most of it."""

import numpy as np

from features.settings import STAGES
from features.stages import DORMANT
from stream.events import EventLayout
from trainers.monitoring.alerts import when
from trainers.monitoring.drift.comparison import TRIALS, Comparison
from trainers.monitoring.drift.groups import EVERYONE, Groups
from trainers.monitoring.drift.reading import MOST, Onset, Reading, mix_cause
from trainers.monitoring.drift.shares import MEASURES, TURNOUT

_MOST_NAMED, _LONGEST_VALUE = 4, 60


def subject(groups: Groups, rows: np.ndarray) -> str:
    if rows[0] == EVERYONE:
        return "everyone"
    values = groups.names(rows)["value"].to_pylist()
    named = [v if len(v) <= _LONGEST_VALUE else f"{v[:_LONGEST_VALUE]}..." for v in values]
    more = f" and {len(rows) - _MOST_NAMED} more" * (len(rows) > _MOST_NAMED)
    return f"{groups.field_name(rows[0])}={', '.join(named[:_MOST_NAMED])}{more}"


def sentence(
    reading: Reading,
    measure: int,
    causes: list[np.ndarray],
    onset: Onset,
    groups: Groups,
    layout: EventLayout,
) -> str:
    """`causes` are the values of each field that explain it, or else only everyone."""
    (since, each, daily), rows = onset, causes[0]
    trials, labels, expected = _sums(each, rows, measure)
    who = "all users" if rows[0] == EVERYONE else subject(groups, rows)
    moved = f"from {_share(expected / trials)} to {_share(labels / trials)}"
    verb, more = ("fell", "fewer") if labels < expected else ("rose", "more")
    name, unit = reading.measures[measure], "users"
    if reading.measures is not MEASURES:
        parent = layout.tasks[name].after
        unit = f"{parent} labels" if parent else "impressions"
        cost = abs(labels - expected) / trials * daily
        what = f"the {name} rate{f' given {parent}' * bool(parent)} {verb} {moved}"
        what += f" ({labels / expected - 1:+.0%}), about {_rounded(cost)} {more} a day"
    elif measure == TURNOUT:
        what = f"the share of active users who come in a period {verb} {moved}"
    else:
        stages = [measure] if measure == DORMANT else _most_moved(each, rows, measure)
        what = " and ".join(_stage_move(each, rows, stage) for stage in stages)
        what += f", about {_rounded(abs(labels - expected))} users"
    told = f"Among {who}, {what}, since {when(since)}."
    if rows[0] == EVERYONE:
        return f"{told} {_no_cause(each, measure, groups, unit)}"
    parts = [f"They are {_part(each, rows, measure, unit)}"]
    parts += [f"{subject(groups, o)} is {_part(each, o, measure, unit)}" for o in causes[1:3]]
    return f"{told} {'; '.join(parts)}."


def _part(each: Comparison, rows: np.ndarray, measure: int, unit: str) -> str:
    trials, labels, expected = _sums(each, rows, measure)
    all_trials, all_labels, all_expected = _sums(each, np.array([EVERYONE]), measure)
    own, rest = labels - expected, all_labels - all_expected - labels + expected
    size = f"{_share(trials / all_trials)} of the {unit}"
    if own * rest <= 0:
        return f"{size} and all of the change"
    if (held := own / (own + rest)) >= MOST:
        return f"{size} and {held:.0%} of the change"
    return f"{size}, and the rest moved by {rest / max(all_expected - expected, 1):+.0%}"


def _no_cause(each: Comparison, measure: int, groups: Groups, unit: str) -> str:
    if (row := mix_cause(each, measure, groups)) is not None:
        before, now = (
            counts[row, measure, TRIALS] / counts[EVERYONE, measure, TRIALS]
            for counts in (each.reference, each.now)
        )
        went = f"went from {_share(before)} to {_share(now)} of the {unit}"
        return f"Most of it is because {subject(groups, np.array([row]))} {went}."
    if (groups["field"] >= 0).any():
        return "No value of a field explains most of it."
    return "To learn who moved, name user or context fields in [features]."


def _most_moved(each: Comparison, rows: np.ndarray, stage: int) -> list[int]:
    """The stage that lost most and the one that gained most, one of which is this one."""
    moves = (each.labels - each.expected)[rows, :DORMANT].sum(axis=0)
    return [stage, int(moves.argmax())] if moves[stage] < 0 else [int(moves.argmin()), stage]


def _stage_move(each: Comparison, rows: np.ndarray, stage: int) -> str:
    trials, labels, expected = _sums(each, rows, stage)
    moved = f"from {_share(expected / trials)} to {_share(labels / trials)}"
    return f"the {STAGES[stage]} stage {'fell' if labels < expected else 'rose'} {moved}"


def _sums(each: Comparison, rows: np.ndarray, measure: int) -> tuple[float, float, float]:
    trials, labels, expected = (
        float(counts[rows, measure].sum()) for counts in (each.trials, each.labels, each.expected)
    )
    return max(trials, 1), labels, max(expected, 1e-9)


def _share(share: float) -> str:
    return f"{share:.0%}" if share >= 0.095 or not share else f"{100 * share:#.2g}%"


def _rounded(count: float) -> str:
    return f"{max(float(f'{count:.2g}'), 1):,.0f}"
