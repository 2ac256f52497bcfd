"""The label join: which impression each event labels. docs/events.md gives the rules."""

import numpy as np
import pyarrow as pa

from features.encoding import AT, FIELDS, IDENTITY, KIND, LINK, PAIR, REACHES, SHOWN, TS, USER
from features.keyed import NO_ROW, KeyedRows
from features.settings import FeatureSettings
from stream.columns import to_batch
from stream.events import IMPRESSION
from stream.hashing import NO_KEY, pair_keys
from stream.kernel import AHEAD, in_place_kernel, inline, prefetch
from stream.state import State, Stateful

# The columns of a held impression. Impressions are numbered from 1 in the order they are taken,
# and held in a ring at their number modulo its length.
_AT = 0
_TS = 1
_PAIR = 2
_LABELS = 3  # a bit for each task that is set, and above `_SAMPLED`, those set within the wait
_SAMPLED = 32
# An event with no id finds its impression along a chain of its user and item, latest first. One
# chain has all impressions, and for each parent task, one has those with its label. From here, a
# column for each chain has the next impression's number. Item and context fields come last.
_CHAINS = 4


class LabelJoin(Stateful):
    """Holds impressions for the longest window and sets their labels.

    A label is resolved `lateness` after its time, when every impression that it may belong to has
    come. So a sample is complete at `at + wait + lateness`.
    """

    saved = ("_first", "_next", "_unsampled", "_unchained", "_identities", "_heads", "_labels_seen")

    def __init__(self, settings: FeatureSettings) -> None:
        self._settings = settings
        layout = settings.layout
        chains = sorted({-1, *layout.parents})
        # For each task: its window, its parent's bit, the chain it searches, and its own or 0.
        self._tasks = np.array(
            [
                (
                    task.window,
                    1 << parent if parent >= 0 else 0,
                    _CHAINS + chains.index(parent),
                    _CHAINS + chains.index(index) if index in chains else 0,
                )
                for index, (task, parent) in enumerate(
                    zip(layout.tasks.values(), layout.parents, strict=True)
                )
            ]
        )
        self._fields = FIELDS + np.arange(len(layout.fields.user), len(layout.fields.categorical))
        self._held = np.zeros((1, _CHAINS + len(chains) + len(self._fields)), np.int64)
        self._first = self._next = self._unsampled = self._unchained = 1
        self._identities = KeyedRows(number=(np.int64,))
        self._heads = KeyedRows(number=(np.int64,))
        self._labels_seen = KeyedRows()

    @property
    def taken(self) -> int:
        return self._next - 1

    def first_of_kind(self, rows: np.ndarray) -> np.ndarray:
        """Which rows are impressions or labels that repeat no earlier one."""
        fresh, kind = np.zeros(len(rows), np.bool_), rows[:, KIND].copy()
        for table, key, chosen in (
            (self._identities, LINK, np.flatnonzero(kind == IMPRESSION)),
            (self._labels_seen, IDENTITY, np.flatnonzero(kind > IMPRESSION)),
        ):
            slots = table.rows(rows[chosen, key])
            _first_seen(rows, chosen, slots, table["seen"], self._settings.hold, fresh)
        return fresh

    def join(self, impressions: np.ndarray, due: np.ndarray) -> pa.RecordBatch:
        """Take `impressions`, resolve the labels among `due`, and return the corrections.

        A label that is set gets its impression's time and fields, in place.
        """
        settings, start = self._settings, self._next
        self._reserve(len(impressions))
        _hold(impressions, self._fields, self._held, start)
        self._next += len(impressions)
        labels = np.flatnonzero(due[:, KIND] > IMPRESSION)
        searches = (due[labels, LINK] == NO_KEY) & (due[labels, USER] != NO_KEY)
        _, _, searched, own = self._tasks[due[labels, KIND]].T
        # Where clicks carry ids, the chain of all impressions is never searched, nor ever built.
        unchained = max(self._unchained, self._first)
        self._unchained = self._next if (searches & (searched == _CHAINS)).any() else unchained
        heads = [
            self._heads.rows(pair_keys(pairs, chain))
            for pairs, chain in (
                (self._held[self._ring(unchained, self._unchained), _PAIR], _CHAINS),
                (due[labels, PAIR], searched * searches),
                (due[labels, PAIR], own),
            )
        ]
        links = self._identities.find(np.concatenate([impressions[:, LINK], due[labels, LINK]]))
        corrected = np.zeros(len(labels), np.int64)
        _join(
            due,
            labels,
            self._held,
            (self._first, start, unchained, self._unsampled),
            (links, self._identities["number"]),
            (heads[0], heads[1], heads[2], self._heads["number"], self._heads["seen"]),
            (self._tasks, self._fields, settings.wait, settings.hold, settings.lateness),
            corrected,
        )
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
        start, delay = self._unsampled, self._settings.wait + self._settings.lateness
        end = self._next if close else _first_after(self._held, start, self._next, clock - delay)
        self._unsampled, rows = end, self._ring(start, end)
        at = self._held[rows, _AT]
        return to_batch(
            {
                "at": at,
                "known": np.minimum(at + delay, clock),
                "number": np.arange(start, end),
                "labels": self._held[rows, _LABELS] >> _SAMPLED,
            }
        )

    def expire(self, clock: int) -> None:
        lifetime = self._settings.hold + self._settings.lateness
        self._first = _first_after(self._held, self._first, self._next, clock - lifetime - 1)
        self._heads.expire(clock, lifetime)
        # An overlap reaches back a hold, to a repeat whose original is a hold older still.
        for table in (self._identities, self._labels_seen):
            table.expire(clock, lifetime + self._settings.hold)

    def state_dict(self) -> State:
        return super().state_dict() | {"held": self._held[self._ring(self._first, self._next)]}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._reserve(0)
        self._held[self._ring(self._first, self._next)] = state["held"]

    def _ring(self, start: int, end: int) -> np.ndarray:
        return np.arange(start, end) & (len(self._held) - 1)

    def _reserve(self, count: int) -> None:
        while self._next - self._first + count > len(self._held):
            # In a ring twice as long, each number's row is in one copy or the other.
            self._held = np.concatenate([self._held, self._held])


@in_place_kernel
def _first_after(held: np.ndarray, number: int, end: int, time: int) -> int:
    while number < end and held[number & (len(held) - 1), _AT] <= time:
        number += 1
    return number


@in_place_kernel
def _first_seen(
    rows: np.ndarray,
    chosen: np.ndarray,
    slots: np.ndarray,
    seen: np.ndarray,
    hold: int,
    fresh: np.ndarray,
) -> None:
    for i, row in enumerate(chosen):
        # Judged by own times, but no further back than an overlap may reach.
        fresh[row] = max(rows[row, TS], rows[row, AT] - 1 - hold) - seen[slots[i]] > hold
        if fresh[row]:
            seen[slots[i]] = rows[row, AT]


@in_place_kernel
def _hold(impressions: np.ndarray, fields: np.ndarray, held: np.ndarray, start: int) -> None:
    for i in range(len(impressions)):
        row = (start + i) & (len(held) - 1)
        held[row, _AT], held[row, _TS] = impressions[i, AT], impressions[i, TS]
        held[row, _PAIR], held[row, _LABELS] = impressions[i, PAIR], 0
        for j, field in enumerate(fields):
            held[row, j - len(fields)] = impressions[i, field]


@in_place_kernel
def _join(
    due: np.ndarray,
    labels: np.ndarray,
    held: np.ndarray,
    numbers: tuple[int, int, int, int],
    identities: tuple[np.ndarray, np.ndarray],
    chains: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    rules: tuple[np.ndarray, np.ndarray, int, int, int],
    corrected: np.ndarray,
) -> None:
    """Gives each label that comes after its sample its impression's number in `corrected`."""
    first, start, unchained, unsampled = numbers
    links, number_of = identities
    to_chain, searched, own, heads, seen = chains
    tasks, fields, wait, hold, lateness = rules
    mask, taken = len(held) - 1, len(links) - len(labels)
    named = chained = 0
    for j in range(len(labels) + 1):
        # 1. Let the label find the impressions that have come by the time it is resolved.
        now = due[labels[j], AT] + lateness if j < len(labels) else np.iinfo(np.int64).max
        while named < taken and held[(start + named) & mask, _AT] <= now:
            number_of[links[named]] = start + named
            named += 1
        while chained < len(to_chain) and held[(unchained + chained) & mask, _AT] <= now:
            prefetch(heads, to_chain[min(chained + AHEAD, len(to_chain) - 1)])
            _link(held, first, _CHAINS, heads, seen, to_chain[chained], unchained + chained)
            chained += 1
        if j == len(labels):
            break

        # 2. Find its impression.
        event, task = labels[j], due[labels[j], KIND]
        window, needs, ts = tasks[task, 0], tasks[task, 1], due[event, TS]
        number = number_of[links[taken + j]] if links[taken + j] != NO_ROW else 0
        if searched[j] != NO_ROW:
            _, number = _walk(held, first, tasks[task, 2], heads[searched[j]], ts, start + taken)
        row = number & mask
        if (
            number < first
            or not due[event, REACHES]
            or not -lateness <= ts - held[row, _TS] <= window
            or due[event, AT] - held[row, _AT] > hold
            or held[row, _LABELS] & (needs | 1 << task) != needs
        ):
            continue

        # 3. Set the label, in the sample or as a correction.
        in_time = number >= unsampled and due[event, AT] <= held[row, _AT] + wait
        held[row, _LABELS] |= (1 + (in_time << _SAMPLED)) << task
        corrected[j] = 0 if in_time else number
        if own[j] != NO_ROW:
            _link(held, first, tasks[task, 3], heads, seen, own[j], number)
        due[event, SHOWN] = held[row, _AT]
        for k, field in enumerate(fields):
            due[event, field] = held[row, k - len(fields)]


@inline
def _walk(
    held: np.ndarray, first: int, chain: int, number: int, ts: int, limit: int
) -> tuple[int, int]:
    """From `number`, the last impression after `(ts, limit)`, or 0, and the first that is not."""
    later, mask = 0, len(held) - 1
    while number >= first and (held[number & mask, _TS], number) > (ts, limit):
        later, number = number, held[number & mask, chain]
    return later, number


@inline
def _link(
    held: np.ndarray,
    first: int,
    chain: int,
    heads: np.ndarray,
    seen: np.ndarray,
    head: int,
    number: int,
) -> None:
    """Put an impression in a chain, behind any later ones."""
    row = number & (len(held) - 1)
    later, held[row, chain] = _walk(held, first, chain, heads[head], held[row, _TS], number)
    if later:
        held[later & (len(held) - 1), chain] = number
    else:
        heads[head] = number
    seen[head] = max(seen[head], held[row, _AT])
