"""Slates that explore, and the exact probability of each item in each slot.

A wheel has an arc for each arm, as long as its bandit's share of slots times the policy's chance of
it. Each of the first slots has a pointer at a fixed angle, and one spin decides them all. A slot
whose pointer is on an arm takes that arm's best item, and any other slot the best item left.

The slate changes only where a pointer crosses the end of an arc. So there are at most arms x slots
of them, and adding up their lengths on the wheel gives the propensities.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream.kernel import in_place_kernel, inline

_TICKS = 2**52  # around the wheel: whole numbers add up exactly, and fit a float
# Pointers a golden angle apart spread each bandit's slots evenly over any number of slots.
_ANGLE = round(_TICKS * (5**0.5 - 1) / 2)


class Bandit(NamedTuple):
    share: float  # of slots
    chances: np.ndarray  # [arms], which add up to 1
    arm: np.ndarray  # [candidates]: each one's arm, or -1


class Slate(NamedTuple):
    order: np.ndarray  # the candidates' indices, by slot
    propensities: np.ndarray  # by slot: the probability that this candidate is put in this slot


class Slates:
    """All the slates that one request may get. Tied scores keep the candidates' order."""

    def __init__(self, scores: np.ndarray, bandits: Sequence[Bandit] = (), depth: int = 0) -> None:
        self._by_score = np.argsort(-scores, kind="stable")
        count = len(scores)
        self._depth = depth = min(depth, count) if bandits else 0
        if not depth:
            return
        self._wheel = _wheel(bandits, self._by_score)
        ends = self._wheel[0]
        crossings = (ends[:, None] - _ANGLE * np.arange(depth)) % _TICKS
        spins = np.sort(np.append(crossings, (0, _TICKS)))
        # By rank in score: the ticks for which an item has each of the first slots, and for which
        # it lies beyond them, pushed down by each number of slots.
        self._in_slot = np.zeros((depth, count), np.int64)
        self._pushed = np.zeros((depth + 1, count + 1), np.int64)
        _tally(self._wheel, spins, self._in_slot, self._pushed, *self._scratch())

    def draw(self, random: np.random.Generator, slots: int | None = None) -> Slate:
        """A slate of all the candidates, or only its first `slots`."""
        count = len(self._by_score[:slots])
        if not self._depth:
            return Slate(self._by_score[:count], np.ones(count))
        head, arcs, placed = self._scratch()
        spin, ticks = int(random.integers(_TICKS)), np.empty(count)
        order = np.empty(count, np.int64)
        _deal(self._wheel, spin, self._in_slot, self._pushed, head, arcs, placed, order, ticks)
        return Slate(self._by_score[order], ticks / _TICKS)

    def _scratch(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        head, arcs = np.zeros((2, self._depth), np.int64)
        return head, arcs, np.zeros(len(self._by_score), np.bool_)


# Where each arc ends; the ranks of items, best first, in lists; and for each arc the bounds in
# those of its arm's list and of its bandit's. The last arc, for slots by score, has empty lists.
Wheel = tuple[np.ndarray, np.ndarray, np.ndarray]


def _wheel(bandits: Sequence[Bandit], by_score: np.ndarray) -> Wheel:
    lengths, lists, bounds, start = [], [], [], 0
    for share, chances, arm in bandits:
        ranks = np.flatnonzero(arm[by_score] >= 0)
        arms = arm[by_score[ranks]]
        sizes = np.bincount(arms, minlength=len(chances))
        spans = np.empty((len(chances), 4), np.int64)
        spans[:, 1] = start + sizes.cumsum()
        spans[:, 0] = spans[:, 1] - sizes
        spans[:, 2:] = start + len(ranks), start + 2 * len(ranks)
        lengths.append(share * chances[chances > 0])
        bounds.append(spans[chances > 0])
        lists += [ranks[np.argsort(arms, kind="stable")], ranks]
        start += 2 * len(ranks)
    ends = np.minimum(np.concatenate([*lengths, [1.0]]).cumsum(), 1)
    bounds.append(np.zeros((1, 4), np.int64))
    return (ends * _TICKS).astype(np.int64), np.concatenate(lists), np.concatenate(bounds)


@inline
def _fill(wheel: Wheel, spin: int, head: np.ndarray, arcs: np.ndarray, placed: np.ndarray) -> None:
    """Fill the first slots for one spin. `arcs` has each pointer's arc at the spin before."""
    ends, lists, bounds = wheel
    best = 0
    for slot in range(len(head)):
        pointer, arc = (spin + slot * _ANGLE) & (_TICKS - 1), arcs[slot]
        if arc and pointer < ends[arc - 1]:
            arc = 0
        while pointer >= ends[arc]:
            arc += 1
        arcs[slot] = arc
        rank = -1
        # An arm with no item left passes the slot to its bandit's best item.
        for side in (0, 2):
            at = bounds[arc, side]
            while rank < 0 and at < bounds[arc, side + 1]:
                rank = -1 if placed[lists[at]] else lists[at]
                at += 1
        while rank < 0:
            rank = -1 if placed[best] else best
            best += 1
        head[slot], placed[rank] = rank, True


@in_place_kernel
def _tally(
    wheel: Wheel,
    spins: np.ndarray,
    in_slot: np.ndarray,
    pushed: np.ndarray,
    head: np.ndarray,
    arcs: np.ndarray,
    placed: np.ndarray,
) -> None:
    depth = len(head)
    for piece in range(len(spins) - 1):
        ticks = spins[piece + 1] - spins[piece]
        _fill(wheel, spins[piece], head, arcs, placed)
        for slot in range(depth):
            rank = head[slot]
            in_slot[slot, rank] += ticks
            placed[rank] = False
            while slot and head[slot - 1] > rank:
                head[slot], slot = head[slot - 1], slot - 1
            head[slot] = rank
        # An item goes down a slot for each worse one in the head. These are the ends of such runs.
        start = 0
        for above in range(depth):
            if start < head[above]:
                pushed[depth - above, start] += ticks
                pushed[depth - above, head[above]] -= ticks
            start = head[above] + 1
        pushed[0, start] += ticks
    for down in range(depth + 1):
        for rank in range(len(placed)):
            pushed[down, rank + 1] += pushed[down, rank]


@in_place_kernel
def _deal(
    wheel: Wheel,
    spin: int,
    in_slot: np.ndarray,
    pushed: np.ndarray,
    head: np.ndarray,
    arcs: np.ndarray,
    placed: np.ndarray,
    order: np.ndarray,
    ticks: np.ndarray,
) -> None:
    _fill(wheel, spin, head, arcs, placed)
    rank = 0
    for slot in range(len(order)):
        if slot < len(head):
            order[slot], ticks[slot] = head[slot], in_slot[slot, head[slot]]
        else:
            while placed[rank]:
                rank += 1
            order[slot], ticks[slot] = rank, pushed[slot - rank, rank]
            rank += 1
