"""The evidence that one task's labels are being lost: the orphans of its children.

Evidence is filed under the tick of its impression, however late it comes. So purchases from before
a loss do not hide it, and those from within it do not prolong it. A child's usual share of orphans
depends on its delay, and is predicted from all that came before. Each child event then adds to the
log-likelihood ratio of a few sizes of loss, as in a CUSUM (Page, 1954).
"""

from typing import NamedTuple

import numpy as np

from stream.duration import DAY, HOUR, MINUTE, NEVER
from stream.hashing import NO_KEY
from stream.kernel import in_place_kernel
from stream.state import Stateful
from trainers.monitoring.feeds.ticks import TICK, kept

# The columns of a response, as a matrix. Its fields come last.
AT, TASK, USER, ORPHAN, SHOWN, FIELDS = range(6)

_RING = 1024  # ticks, which is three and a half days
_SIZES = np.array([0.1, 0.25, 0.5])
_DELAYS = np.array([0, 10 * MINUTE, HOUR, 6 * HOUR, DAY, 3 * DAY])  # the last class is open
# Healthy odds of an orphan may be this multiple of the usual, and their share this much more.
_SLACK, _FLOOR = 1.5, 0.002
_PRIOR = 0.2  # orphans, and as many other children: most shares are near 0 or near 1
# One user's events say little more than one does: its tracker may be blocked. So only a *witness*
# is evidence, which is a user's first child event in a visit, and in a day after an orphan.
_VISIT, _MUTED, _USER_BUCKETS = 30 * MINUTE, DAY, 4096
_KEPT_WITNESSES = 1024

# The columns of a tick. Children and witnesses each have events, orphans and expected orphans.
_IMPRESSIONS, _LABELS, _CHILDREN, _WITNESSES, _RATIOS = 0, 1, 2, 5, 8


class Span(NamedTuple):
    """The impressions of the ticks from `first` up to `end`."""

    first: int
    end: int
    evidence: float


class Orphans(Stateful):
    saved = ("_tick", "_ticks", "_usual", "_traffic", "_users", "_witnesses", "_count")

    def __init__(self, task: int, is_child: np.ndarray, fields: int) -> None:
        self._task, self._is_child = task, is_child
        self._tick = NEVER // TICK
        self._ticks = np.zeros((_RING, _RATIOS + len(_SIZES)))
        # By task and delay, for all children and for witnesses: events and orphans.
        self._usual = np.zeros((len(is_child), len(_DELAYS) - 1, 2, 2))
        self._traffic = np.zeros(2)  # as usual: impressions, and the task's labels
        self._users = np.zeros((_USER_BUCKETS, 2), np.int64)  # who is no witness, and until when
        self._witnesses, self._count = np.zeros((_KEPT_WITNESSES, FIELDS + fields), np.int64), 0

    def add(self, tick: int, impressions: int, rows: np.ndarray, floor: int, usual: bool) -> bool:
        """Whether any child came. Impressions before `floor` say nothing of what is `usual`."""
        state = (self._ticks, self._usual, self._traffic, self._users, self._witnesses)
        rules = (self._task, self._is_child, floor if usual else -NEVER, kept(tick - self._tick))
        self._count, came = _add(self._tick, tick, impressions, rows, self._count, state, rules)
        self._tick = tick
        return came

    def forget(self) -> None:
        self._usual[:] = self._traffic[:] = 0

    def suspects(self, first: int) -> tuple[Span, Span]:
        """From the tick `first` on, the likeliest loss that goes on, and the likeliest of all."""
        found = _scan(self._ticks, max(first, self._tick - _RING + 1), self._tick + 1)
        return Span(found[0], self._tick + 1, found[1]), Span(*found[2:])

    def share(self, first: int, end: int) -> float:
        """Of the labels, as lost. The orphan that a span is made to begin with does not count."""
        children, orphans, expected = self.children(first, end)
        return max(orphans - expected - 1, 0) / max(children - expected, 1)

    def children(self, first: int, end: int) -> list[float]:
        """Their events, their orphans, and the orphans that are usual."""
        return self._rows(first, end)[:, _CHILDREN:_WITNESSES].sum(axis=0).tolist()

    def labels(self, first: int, end: int) -> tuple[float, float]:
        """The task's own, and as many as are usual."""
        impressions, labels = self._rows(first, end)[:, :_CHILDREN].sum(axis=0)
        return labels, impressions * self._traffic[1] / max(self._traffic[0], 1)

    def confirmed(self, span: Span) -> float:
        """As much of the span's evidence as two other explanations leave."""
        # Where orphans are common, a rush of them with all the labels still there is no loss.
        _, orphans, expected = self.children(span.first, span.end)
        labels, usual = self.labels(span.first, span.end)
        if orphans < 4 * expected and labels > usual * (1 - self.share(span.first, span.end) / 2):
            return 0.0
        # Users who click less raise the share of orphans, but not their number.
        rows = self._rows(span.first, span.end)
        impressions, orphans = rows[:, _IMPRESSIONS], rows[:, _WITNESSES + 1].sum()
        by_delay = np.append(0, self._usual[:, :, 1, 1].sum(axis=0).cumsum())
        ages = (self._tick + 1 - span.end + np.arange(len(rows), 0, -1)) * TICK
        due = impressions @ np.interp(ages, _DELAYS, by_delay) / max(self._traffic[0], 1)
        due = _SLACK * due + 0.05
        return min(span.evidence, 3 * float(deviance(orphans, due))) if orphans > due else 0.0

    def recovery(self, first: int, least: float) -> Span:
        """The likeliest span up to now that has under half of the loss which began at `first`."""
        rows = self._rows(first, self._tick + 1)
        after = rows[::-1, _CHILDREN:_RATIOS].cumsum(axis=0)[::-1].T
        children, orphans, expected = after[:3, :1] - after[:3]
        share = np.maximum((orphans - expected) / (children - expected + 10), least)
        children, orphans, expected, witnesses, stranded, usual = after
        half = usual + share / 2 * (witnesses - usual)
        is_over = (stranded < half) & (orphans - expected < least / 2 * (children - expected))
        evidence = np.where(is_over, deviance(stranded, half), 0)
        best = int(evidence.argmax())
        return Span(self._tick + 1 - len(rows) + best, self._tick + 1, float(evidence[best]))

    def place(self, first: int, end: int) -> tuple[int, int, float, float]:
        """The field and the value's key that best tell a span's orphans from the other children, of
        those that hold most of them. Then the share that it holds, and the evidence.
        """
        rows = self._witnesses[: self._count]
        rows = rows[(first * TICK <= rows[:, SHOWN]) & (rows[:, SHOWN] < end * TICK)]
        is_orphan, best = rows[:, ORPHAN] > 0, (0, NO_KEY, 0.0, 0.0)
        for field, keys in enumerate(rows[:, FIELDS:].T if is_orphan.any() else ()):
            values, counts = np.unique(keys[is_orphan], return_counts=True)
            has = keys == (key := int(values[counts.argmax()]))
            table = np.bincount(2 * has + is_orphan, minlength=4).reshape(2, 2)
            by_chance = np.outer(table.sum(axis=1), table.sum(axis=0)) / len(rows)
            held, evidence = counts.max() / counts.sum(), float(deviance(table, by_chance).sum())
            if held > max(0.5, has.mean()) and evidence > best[3]:
                best = (field, key, held, evidence)
        return best

    def _rows(self, first: int, end: int) -> np.ndarray:
        return self._ticks[np.arange(max(first, self._tick - _RING + 1), end) % _RING]


def deviance(count: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """The log-likelihood ratio of a Poisson count's own rate against that mean."""
    return count * np.log(np.maximum(count, 1) / np.maximum(mean, 1e-9)) - count + mean


@in_place_kernel
def _add(
    before: int,
    tick: int,
    impressions: int,
    rows: np.ndarray,
    count: int,
    state: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    rules: tuple[int, np.ndarray, int, float],
) -> tuple[int, bool]:
    ticks, usual, traffic, users, witnesses = state
    task, is_child, floor, share = rules
    # 1. Move on to the tick.
    for each in range(max(before + 1, tick - _RING + 1), tick + 1):
        ticks[each % _RING] = 0
    ticks[tick % _RING, _IMPRESSIONS] = impressions
    if (tick + 1) * TICK > floor:
        for i in range(usual.size):
            usual.flat[i] *= share
        traffic[0], traffic[1] = traffic[0] * share + impressions, traffic[1] * share
    came = False
    for row in rows:
        own, orphan = ticks[row[SHOWN] // TICK % _RING], row[ORPHAN]
        is_held, is_usual = row[SHOWN] // TICK > tick - _RING, row[SHOWN] >= floor
        if row[TASK] == task and not orphan and row[SHOWN] != NEVER:
            own[_LABELS] += is_held
            traffic[1] += is_usual
        if not is_child[row[TASK]] or row[SHOWN] == NEVER:
            continue

        # 2. See whether the child is a witness.
        came, user, delay = True, users[row[USER] % _USER_BUCKETS], 0
        is_witness = row[USER] == NO_KEY or user[0] != row[USER] or user[1] <= row[AT]
        if is_witness:
            user[0], user[1] = row[USER], row[AT] + (_MUTED if orphan else _VISIT)
            for c in range(len(row)):
                witnesses[count % len(witnesses), c] = row[c]
            count += 1
        while delay + 2 < len(_DELAYS) and row[AT] - row[SHOWN] >= _DELAYS[delay + 1]:
            delay += 1

        # 3. Count it, against the share that was predicted for it.
        for level in range(1 + is_witness):
            seen, first = usual[row[TASK], delay, level], _WITNESSES if level else _CHILDREN
            predicted = (seen[1] + _PRIOR) / (seen[0] + 2 * _PRIOR)
            seen[0], seen[1] = seen[0] + is_usual, seen[1] + is_usual * orphan
            for c, amount in enumerate((1.0, float(orphan), predicted)):
                own[first + c] += amount * is_held
        if is_witness and is_held:
            healthy = _SLACK * predicted / (1 + (_SLACK - 1) * predicted)
            healthy += _FLOOR * (1 - healthy)
            for c, size in enumerate(_SIZES):
                own[_RATIOS + c] += np.log(1 + size * (1 / healthy - 1) if orphan else 1 - size)
    return count, came


@in_place_kernel
def _scan(ticks: np.ndarray, first: int, end: int) -> tuple[int, float, int, int, float]:
    """The start and sum of the best run of ticks to the end, then the bounds and sum of any."""
    open_start, open_sum, best_start, best_end, best_sum = end, 0.0, end, end, 0.0
    for c in range(_RATIOS, ticks.shape[1]):
        start, total = first, 0.0
        for tick in range(first, end):
            if total <= 0:
                start, total = tick, 0.0
            total += ticks[tick % _RING, c]
            if total > best_sum:
                best_start, best_end, best_sum = start, tick + 1, total
        if total > open_sum:
            open_start, open_sum = start, total
    return open_start, open_sum, best_start, best_end, best_sum
