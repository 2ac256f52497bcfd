"""The label join: which impression each event labels. docs/events.md gives the rules."""

import numpy as np
import pyarrow as pa

from features.encoding import AT, FIELDS, IDENTITY, KIND, LINK, PAIR, REACHES, SHOWN, TS, USER
from features.keyed import KeyedRows
from features.settings import FeatureSettings
from stream.columns import to_batch
from stream.events import IMPRESSION
from stream.hashing import NO_KEY
from stream.kernel import AHEAD, inline, kernel, prefetch
from stream.state import State, Stateful

# The columns of a held impression. Impressions are numbered from 1 in the order they are taken.
_AT = 0
_TS = 1
_PREVIOUS = 2  # the number of the impression of the same user and item before this one
_LABELS = 3  # a bit for each task that is set
_SAMPLED = 4  # the bits that were set within the wait
_FIELDS = 5


class LabelJoin(Stateful):
    """Holds impressions for the longest window and sets their labels.

    A label is resolved `lateness` after its time, when every impression that it may belong to has
    come. So a sample is complete at `at + wait + lateness`.
    """

    saved = ("_first", "_next", "_unsampled", "_by_identity", "_by_pair", "_labels_seen")

    def __init__(self, settings: FeatureSettings) -> None:
        self._settings = settings
        layout = settings.layout
        self._windows = np.array([task.window for task in layout.tasks.values()], np.int64)
        self._parents = np.array(layout.parents, np.int64)
        self._held = np.zeros((0, _FIELDS + len(layout.fields.categorical)), np.int64)
        self._base = 1  # the number of `_held[0]`
        self._first = self._next = self._unsampled = 1
        self._by_identity = KeyedRows(number=(np.int64,))
        # The pair's latest impression, then for each task the latest that has its label.
        self._by_pair = KeyedRows(latest=(np.int64, 1 + len(layout.tasks)))
        self._labels_seen = KeyedRows()

    @property
    def taken(self) -> int:
        return self._next - 1

    def first_of_kind(self, rows: np.ndarray) -> np.ndarray:
        """Which rows are impressions or labels that repeat no earlier one."""
        fresh, hold = np.zeros(len(rows), np.bool_), self._settings.hold
        for table, key, chosen in (
            (self._by_identity, LINK, np.flatnonzero(rows[:, KIND] == IMPRESSION)),
            (self._labels_seen, IDENTITY, np.flatnonzero(rows[:, KIND] > IMPRESSION)),
        ):
            slots = table.rows(rows[chosen, key])
            fresh[chosen] = _first_seen(
                rows[chosen, AT], rows[chosen, TS], slots, table["seen"], hold
            )
        return fresh

    def join(self, impressions: np.ndarray, due: np.ndarray) -> pa.RecordBatch:
        """Take `impressions`, resolve the labels among `due`, and return the corrections.

        A label that is set gets its impression's time and fields, in place.
        """
        settings = self._settings
        self._make_room(len(impressions))
        labels = np.flatnonzero(due[:, KIND] > IMPRESSION)
        pairs = self._by_pair.rows(np.concatenate([impressions[:, PAIR], due[labels, PAIR]]))
        links = self._by_identity.rows(np.concatenate([impressions[:, LINK], due[labels, LINK]]))
        corrected = _join(
            impressions,
            due,
            labels,
            (pairs, self._by_pair["latest"], self._by_pair["seen"]),
            (links, self._by_identity["number"]),
            self._held,
            (self._base, self._first, self._next, self._unsampled),
            (self._windows, self._parents, settings.wait, settings.lateness),
        )
        self._next += len(impressions)
        late = labels[corrected > 0]
        return to_batch(
            {
                "known": due[late, AT] + settings.lateness,
                "number": corrected[corrected > 0],
                "labels": 1 << due[late, KIND],
            }
        )

    def samples(self, clock: int, close: bool = False) -> pa.RecordBatch:
        """The impressions whose wait has ended by `clock`, or with `close`, all that wait."""
        waiting = self._span(self._unsampled)
        known = waiting[:, _AT] + (self._settings.wait + self._settings.lateness)
        count = len(known) if close else int(np.searchsorted(known, clock, "right"))
        self._unsampled += count
        return to_batch(
            {
                "at": waiting[:count, _AT].copy(),
                "known": np.minimum(known[:count], clock),
                "number": np.arange(self._unsampled - count, self._unsampled),
                "labels": waiting[:count, _SAMPLED].copy(),
            }
        )

    def expire(self, clock: int) -> None:
        lifetime = self._settings.hold + self._settings.lateness
        self._first += _count_before(self._span(self._first), clock - lifetime)
        self._by_pair.expire(clock, lifetime)
        # An overlap reaches back a hold, to a repeat whose original is a hold older still.
        for table in (self._by_identity, self._labels_seen):
            table.expire(clock, lifetime + self._settings.hold)

    def state_dict(self) -> State:
        return super().state_dict() | {"held": self._span(self._first)}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._held, self._base = np.require(state["held"], requirements="W"), self._first

    def _span(self, start: int) -> np.ndarray:
        return self._held[start - self._base : self._next - self._base]

    def _make_room(self, count: int) -> None:
        if self._next + count - self._base > len(self._held):
            live = self._span(self._first)
            self._held = np.empty((2 * (len(live) + count), live.shape[1]), np.int64)
            self._held[: len(live)] = live
            self._base = self._first


@kernel
def _count_before(held: np.ndarray, limit: int) -> int:
    count = 0
    while count < len(held) and held[count, _AT] < limit:
        count += 1
    return count


@kernel
def _first_seen(
    at: np.ndarray, ts: np.ndarray, slots: np.ndarray, seen: np.ndarray, hold: int
) -> np.ndarray:
    fresh = np.empty(len(at), np.bool_)
    for i in range(len(at)):
        # Judged by own times, but no further back than an overlap may reach.
        reach = max(ts[i], at[i] - 1 - hold)
        fresh[i] = reach - seen[slots[i]] > hold
        if fresh[i]:
            seen[slots[i]] = at[i]
    return fresh


@kernel
def _join(
    impressions: np.ndarray,
    due: np.ndarray,
    labels: np.ndarray,
    by_pair: tuple[np.ndarray, np.ndarray, np.ndarray],
    by_identity: tuple[np.ndarray, np.ndarray],
    held: np.ndarray,
    numbers: tuple[int, int, int, int],
    rules: tuple[np.ndarray, np.ndarray, int, int],
) -> np.ndarray:
    """Returns, for each label, the number of the impression that it corrects, or 0."""
    pairs, latest, pair_seen = by_pair
    links, number_of = by_identity
    base, first, start, unsampled = numbers
    windows, parents, wait, lateness = rules
    corrected = np.zeros(len(labels), np.int64)
    i = 0
    for j in range(len(labels) + 1):
        while i < len(impressions) and (
            j == len(labels) or impressions[i, AT] <= due[labels[j], AT] + lateness
        ):
            prefetch(latest, pairs[min(i + AHEAD, len(pairs) - 1)])
            # A pair's chain is in `ts` order, so a late impression goes behind the later ones.
            later, previous = 0, latest[pairs[i], 0]
            while previous >= first and held[previous - base, _TS] > impressions[i, TS]:
                later, previous = previous, held[previous - base, _PREVIOUS]
            _hold(impressions, i, held, start + i - base, previous)
            if later:
                held[later - base, _PREVIOUS] = start + i
            else:
                latest[pairs[i], 0] = start + i
            number_of[links[i]] = start + i
            pair_seen[pairs[i]] = impressions[i, AT]
            i += 1
        if j == len(labels):
            break
        event, pair = labels[j], pairs[len(impressions) + j]
        task, ts = due[event, KIND], due[event, TS]
        needs = 1 << parents[task] if parents[task] >= 0 else 0
        if due[event, LINK] != NO_KEY:
            number = number_of[links[len(impressions) + j]]
        elif due[event, USER] != NO_KEY:
            number = _latest(held, base, first, latest[pair, 1 + parents[task]], ts, needs)
        else:
            continue
        row = number - base
        if (
            number < first
            or not due[event, REACHES]
            or not -lateness <= ts - held[row, _TS] <= windows[task]
            or due[event, AT] - held[row, _AT] > max(wait, windows.max())
            or held[row, _LABELS] & (needs | 1 << task) != needs
        ):
            continue
        held[row, _LABELS] |= 1 << task
        best = latest[pair, 1 + task]
        if best < first or (held[row, _TS], number) > (held[best - base, _TS], best):
            latest[pair, 1 + task] = number
        if number >= unsampled and due[event, AT] <= held[row, _AT] + wait:
            held[row, _SAMPLED] |= 1 << task
        else:
            corrected[j] = number
        due[event, SHOWN] = held[row, _AT]
        for field in range(held.shape[1] - _FIELDS):
            due[event, FIELDS + field] = held[row, _FIELDS + field]
    return corrected


@inline
def _hold(impressions: np.ndarray, i: int, held: np.ndarray, row: int, previous: int) -> None:
    held[row, _AT], held[row, _TS] = impressions[i, AT], impressions[i, TS]
    held[row, _PREVIOUS], held[row, _LABELS], held[row, _SAMPLED] = previous, 0, 0
    for field in range(held.shape[1] - _FIELDS):
        held[row, _FIELDS + field] = impressions[i, FIELDS + field]


@inline
def _latest(held: np.ndarray, base: int, first: int, number: int, ts: int, needs: int) -> int:
    """Walk a pair's impressions back to the latest at or before `ts` that has the needed label."""
    while number >= first and (
        held[number - base, _TS] > ts or held[number - base, _LABELS] & needs != needs
    ):
        number = held[number - base, _PREVIOUS]
    return number
