"""Telling when a task's labels stop while impressions go on, and when they are back.

Two CUSUMs (Page, 1954) add up the labels that are missing: one against what the traffic should
bring, and one against what the passing time should. A night fails only the second, and a flood of
crawlers only the first, so an outage needs both.
"""

from typing import NamedTuple

import numpy as np

from features.settings import FeatureSettings
from stream.duration import HOUR, MINUTE, NEVER, SECOND
from stream.hashing import NO_KEY
from stream.kernel import inline, kernel
from stream.state import Stateful
from trainers.delays import can_get, slow_tasks
from trainers.outcomes import KIND, KNOWN, LABELS, SAMPLE

STOPPED, RETURNED, ACCEPTED = range(3)

# Outcomes are judged a slot at a time, so their order at equal times does not matter. A *moment*
# is a slot with a label: a thousand labels that all bear one date are a single piece of evidence.
_SLOT = 10 * SECOND
_FEWEST_MOMENTS = 20
_KEPT = 0.5 ** (1 / 500)  # of the usual rates, at each moment
# The rate that is expected takes this long to double, or traffic would seem broken after a burst
# of false labels.
_DOUBLING = 12 * HOUR
# Time in which no impression is shown hardly counts.
_LONGEST_GAP = 10 * MINUTE
# Labels are missing under the first share of the expected, and back over the second.
_BROKEN, _MENDED = 0.2, 0.4
# An outage needs this many missing, and this multiple of the most that healthy traffic has missed.
_MISSING, _MARGIN = 20.0, 3.0
# It ends with this many to spare, of which a slot gives at most the second number. A trickle may
# give that much, so the range ends only where the surplus passes it.
_SPARE, _SPARE_AT_ONCE = 8.0, 2.0
# A user is expected to give at most this many labels in a row that do not come: it may be a bot.
_PATIENCE = 2.0
# Nor do more than this many in a row from one user say what to expect of the others.
_IN_A_ROW = 3
_USER_BUCKETS = 4096
_LAGS = 48

# Of a task's `counts`, for the slot and as usual. A chance is a sample that could get the label,
# and it is `_TRUSTED` within its user's patience. `_LABELS` are those that may raise the usual
# rate, which corrections that an outage may have held up do not.
_SAMPLES, _CHANCES, _TRUSTED, _TIME, _IN_TIME, _LABELS, _ALL_LABELS, _MOMENTS = range(8)
_NOW, _USUAL = range(2)
# Of its `evidence`. `_RATE` is the labels expected of a trusted chance. The next four are in
# chances: `_DIP` is the shortfall against `_MENDED`, which dates an outage better where a trickle
# survives. `_TRICKLE` counts the moments of an outage.
_RATE, _BY_TRAFFIC, _DIP, _PEAK, _HEALTHY_PEAK, _BY_TIME, _SURPLUS, _TRICKLE = range(8)
_VOID = -1.0  # a peak that an ancestor's outage has had a part in
# Of its `times`: the last with no shortfall, when its outage was found, and where that ends.
_WELL, _PAUSED, _END = range(3)
# Of its `lags`: chances by their impression's time, in a ring; then by age, the chances' time
# spent at that age and the corrections that came in it.
_RECENT, _EXPOSED, _CAME = range(3)


class Verdict(NamedTuple):
    task: int
    kind: int
    known: int  # when it was reached
    since: int  # the time of the labels that stopped or came back


class Detector(Stateful):
    """A function of the outcomes in the order they are known, however they are cut."""

    saved = ("_slot", "_counts", "_evidence", "_times", "_lags", "_streaks", "_runs")

    def __init__(self, features: FeatureSettings, accept_after: int) -> None:
        layout, self._features = features.layout, features
        tasks = len(layout.tasks)
        self._slot = np.full(2, NEVER // _SLOT)  # the open one, and the one before it
        self._counts = np.zeros((tasks, 2, _MOMENTS + 1))
        self._evidence = np.zeros((tasks, _TRICKLE + 1))
        self._times = np.full((tasks, _END + 1), NEVER)
        self._lags = np.zeros((tasks, _CAME + 1, _LAGS))
        self._streaks = np.zeros((tasks, _USER_BUCKETS), np.int32)
        self._runs = np.zeros((tasks, 2), np.int64)  # who gave the last labels, and how many
        windows = np.array([task.window for task in layout.tasks.values()])
        # The slots in one of each task's lags, or 0 if the wait settles the task.
        widths = (windows // (_SLOT * (_LAGS - 2)) + 1) * slow_tasks(features)
        ancestors = np.array([sum(1 << a for a in layout.ancestors(k)) for k in range(tasks)])
        self._rules = (widths, ancestors, features.wait, features.lateness, int(accept_after))

    def observe(self, outcomes: np.ndarray, at: np.ndarray, users: np.ndarray) -> list[Verdict]:
        """`at` and `users` are of each outcome's impression."""
        chances = can_get(outcomes[:, LABELS], self._features)
        state = (self._counts, self._evidence, self._times, self._lags, self._streaks, self._runs)
        found = _observe(outcomes, at, users, chances, self._slot, state, self._rules)
        return [Verdict(*each) for each in found]

    def forget(self, task: int) -> None:
        """Take whatever comes next as usual."""
        self._counts[task] = self._evidence[task] = self._lags[task] = self._streaks[task] = 0
        self._times[task] = NEVER


_State = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]
_Rules = tuple[np.ndarray, np.ndarray, int, int, int]
_Verdicts = list[tuple[int, int, int, int]]


@kernel
def _observe(
    outcomes: np.ndarray,
    at: np.ndarray,
    users: np.ndarray,
    chances: np.ndarray,
    slot: np.ndarray,
    state: _State,
    rules: _Rules,
) -> _Verdicts:
    counts, evidence, times, lags, streaks, runs = state
    widths, _, wait, lateness, _ = rules
    verdicts = [(0, 0, 0, 0)][:0]
    for i in range(len(outcomes)):
        known, is_sample = outcomes[i, KNOWN], outcomes[i, KIND] == SAMPLE
        if is_sample and known < at[i] + wait + lateness:
            continue  # its wait was cut short
        if known // _SLOT > slot[0]:
            _judge(slot, known, state, rules, verdicts)
        user, bucket = users[i], users[i] % _USER_BUCKETS
        for k in range(len(counts)):
            labelled = outcomes[i, LABELS] >> k & 1 and (is_sample or widths[k] > 0)
            if labelled:
                in_a_row = runs[k, 1] + 1 if user == runs[k, 0] and user != NO_KEY else 1
                runs[k, 0], runs[k, 1], streaks[k, bucket] = user, in_a_row, 0
                held_up = not is_sample and (at[i] < times[k, _END] or times[k, _PAUSED] != NEVER)
                counts[k, _NOW, _ALL_LABELS] += 1
                if in_a_row <= _IN_A_ROW and not held_up:
                    counts[k, _NOW, _LABELS] += 1
                    counts[k, _NOW, _IN_TIME] += is_sample
                    if not is_sample:
                        sampled = (at[i] + wait + lateness) // _SLOT // widths[k]
                        lags[k, _CAME, (slot[0] // widths[k] - sampled) % _LAGS] += 1
            counts[k, _NOW, _SAMPLES] += is_sample
            if is_sample and chances[i, k]:
                counts[k, _NOW, _CHANCES] += 1
                if streaks[k, bucket] * evidence[k, _RATE] <= _PATIENCE or user == NO_KEY:
                    counts[k, _NOW, _TRUSTED] += 1
                    streaks[k, bucket] += not labelled and user != NO_KEY
    return verdicts


@kernel
def _judge(slot: np.ndarray, known: int, state: _State, rules: _Rules, verdicts: _Verdicts) -> None:
    """Close the open slot, as an outcome of a later one is `known`."""
    counts, evidence, times, lags, streaks, _ = state
    widths, ancestors, wait, lateness, accept_after = rules
    began, paused, paused_slow = slot[0] * _SLOT - lateness, 0, 0
    for k in range(len(counts)):
        now, usual, own = counts[k, _NOW], counts[k, _USUAL], evidence[k]
        now[_TIME] = min(slot[0] - slot[1], _LONGEST_GAP // _SLOT)
        now[_MOMENTS] = now[_LABELS] > 0
        cut_off = paused & ancestors[k] != 0
        healthy = times[k, _PAUSED] == NEVER and not cut_off
        by_time = _due(lags[k], now, slot, widths[k], healthy) if widths[k] else 0.0
        if cut_off:
            own[_PEAK] = _VOID
            # Corrections should still come for the chances there were, at the traffic's pace.
            for kind in (_CHANCES, _TRUSTED):
                now[kind] = now[_SAMPLES] * usual[kind] / max(usual[_SAMPLES], 1)
        else:
            by_time += now[_TIME] * usual[_IN_TIME] / max(usual[_TIME], 1)
        by_time = min(by_time, now[_TIME] * usual[_LABELS] / max(usual[_TIME], 1))

        if times[k, _PAUSED] != NEVER:
            if own[_SURPLUS] < _SPARE_AT_ONCE:
                times[k, _END] = began + _SLOT
            if _has_returned(now, usual, own):
                verdicts.append((k, RETURNED, known, min(times[k, _END], known - lateness)))
                times[k, _PAUSED], times[k, _WELL], own[_SURPLUS] = NEVER, began, 0
                streaks[k] = 0
            elif known - times[k, _PAUSED] >= accept_after and own[_TRICKLE] >= _FEWEST_MOMENTS:
                verdicts.append((k, ACCEPTED, known, known - lateness))
                times[k, _PAUSED], times[k, _WELL], times[k, _END] = NEVER, began, NEVER
                usual[:], own[:], lags[k], streaks[k] = 0, 0, 0, 0
        elif not cut_off or (widths[k] and not paused_slow & ancestors[k]):
            if _has_stopped(now, usual, own, by_time):
                verdicts.append((k, STOPPED, known, times[k, _WELL] - wait))
                times[k, _PAUSED] = known
                own[_BY_TRAFFIC] = own[_DIP] = own[_PEAK] = own[_BY_TIME] = own[_TRICKLE] = 0
            elif now[_ALL_LABELS] and own[_DIP] == 0:
                times[k, _WELL] = began
        if times[k, _PAUSED] != NEVER:
            paused, paused_slow = paused | 1 << k, paused_slow | (widths[k] > 0) << k
        elif healthy:
            _remember(now, usual, own, lags[k])
        now[:] = 0
        # The ring's places for the lags that have begun since hold chances too old to matter.
        if widths[k]:
            first, last = slot[0] // widths[k] + 1, known // _SLOT // widths[k]
            for lag in range(max(first, last - _LAGS + 1), last + 1):
                lags[k, _RECENT, lag % _LAGS] = 0
    slot[0], slot[1] = known // _SLOT, slot[0]


@inline
def _due(lags: np.ndarray, now: np.ndarray, slot: np.ndarray, width: int, healthy: bool) -> float:
    """The corrections that the slot should bring, from the chances of every age."""
    due, current = 0.0, slot[0] // width
    lags[_RECENT, current % _LAGS] += now[_TRUSTED]
    for age in range(_LAGS):
        exposed = lags[_RECENT, (current - age) % _LAGS] * now[_TIME]
        lags[_EXPOSED, age] += exposed * healthy
        due += exposed * lags[_CAME, age] / max(lags[_EXPOSED, age], 1)
    return due


@inline
def _has_stopped(now: np.ndarray, usual: np.ndarray, own: np.ndarray, by_time: float) -> bool:
    labels, rate, enough = now[_ALL_LABELS], max(own[_RATE], 1e-12), np.inf
    if usual[_MOMENTS] >= _FEWEST_MOMENTS:
        enough = max(_MISSING / rate, _MARGIN * own[_HEALTHY_PEAK])
    if own[_PEAK] != _VOID:
        own[_PEAK] = max(own[_PEAK], min(own[_BY_TRAFFIC] + now[_TRUSTED], enough))
    for kind, share in ((_BY_TRAFFIC, _BROKEN), (_DIP, _MENDED)):
        own[kind] = min(max(own[kind] + now[_TRUSTED] - labels / (share * rate), 0), enough)
    if own[_BY_TRAFFIC] == 0:
        own[_HEALTHY_PEAK], own[_PEAK] = max(own[_HEALTHY_PEAK], own[_PEAK]), 0
    own[_BY_TIME] = min(max(own[_BY_TIME] + by_time - labels / _BROKEN, 0), _MISSING)
    return own[_BY_TRAFFIC] == enough and own[_BY_TIME] == _MISSING


@inline
def _has_returned(now: np.ndarray, usual: np.ndarray, own: np.ndarray) -> bool:
    expected = now[_CHANCES] * own[_RATE] * usual[_TRUSTED] / max(usual[_CHANCES], 1)
    gain = min(now[_ALL_LABELS] - _MENDED * expected, _SPARE_AT_ONCE)
    own[_SURPLUS] = max(own[_SURPLUS] + gain, 0)
    own[_TRICKLE] += now[_ALL_LABELS] > 0
    return own[_SURPLUS] >= _SPARE


@inline
def _remember(now: np.ndarray, usual: np.ndarray, own: np.ndarray, lags: np.ndarray) -> None:
    kept = _KEPT if now[_MOMENTS] else 1.0
    for kind in range(len(now)):
        usual[kind] = usual[kind] * kept + now[kind]
    own[_HEALTHY_PEAK] *= kept
    most = own[_RATE] * 2 ** (now[_TIME] * _SLOT / _DOUBLING)
    own[_RATE] = usual[_LABELS] / max(usual[_TRUSTED], 1)
    if usual[_MOMENTS] > _FEWEST_MOMENTS and most > 0:
        own[_RATE] = min(own[_RATE], most)
    for age in range(_LAGS if now[_MOMENTS] else 0):
        lags[_EXPOSED, age] *= kept
        lags[_CAME, age] *= kept
