"""The label join: which impression each event labels. docs/events.md gives the rules."""

import numpy as np
import pyarrow as pa

from features.encoding import (
    AT,
    CORRECTS,
    FIELDS,
    IDENTITY,
    KIND,
    LINK,
    ORPHAN,
    PAIR,
    REACHES,
    SHOWN,
    TS,
    USER,
)
from features.keyed import NO_ROW, KeyedRows
from features.settings import FeatureSettings
from stream.columns import to_batch
from stream.duration import NEVER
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
_NAMESAKE = 4  # the number of the last impression before it with the same identity
_ORPHANS = 5  # a bit for each task that has had an orphan
# An event with no id finds its impression along a chain of its user and item, latest first. One
# chain has all impressions, and for each parent task, one has those with its label. From here, a
# column for each chain has the next impression's number. Categorical fields come last.
_CHAINS = 6
# An orphan with no id has no parent's chain to go by, and the chain of all impressions is dear to
# keep. So there is a plain hash table too, which is never saved: for each bucket the last number
# whose pair falls in it, and for each place in the ring, the one before it in its bucket.
_LAST, _BEFORE = range(2)


class LabelJoin(Stateful):
    """Holds impressions for the longest window and sets their labels.

    A label is resolved when the clock passes its time, unless it names an impression that is not
    held. Then it stays open until that comes, for up to `lateness`. So an open label sets nothing
    that is here, and a sample is complete when the clock passes `at + wait`.
    """

    saved = ("_first", "_next", "_unsampled", "_unchained", "_identities", "_heads", "_labels_seen")

    def __init__(self, settings: FeatureSettings) -> None:
        self._settings = settings
        layout = settings.layout
        chains = sorted({-1, *layout.parents})
        # For each task: its window, its parent's bit, the chain it searches, its own or 0, and the
        # bit of its parent's parent.
        self._tasks = np.array(
            [
                (
                    task.window,
                    1 << parent if parent >= 0 else 0,
                    _CHAINS + chains.index(parent),
                    _CHAINS + chains.index(index) if index in chains else 0,
                    sum(1 << each for each in layout.ancestors(index)[1:2]),
                )
                for index, (task, parent) in enumerate(
                    zip(layout.tasks.values(), layout.parents, strict=True)
                )
            ]
        )
        self._fields = FIELDS + np.arange(len(layout.fields.categorical))
        self._held = np.zeros((1, _CHAINS + len(chains) + len(self._fields)), np.int64)
        self._first = self._next = self._unsampled = self._unchained = 1
        self._identities = KeyedRows(number=(np.int64,))
        self._heads = KeyedRows(number=(np.int64,))
        self._labels_seen = KeyedRows()
        self._buckets, self._unbucketed = np.zeros((2, 1), np.int64), 1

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

    def join(
        self, impressions: np.ndarray, events: np.ndarray, labels: np.ndarray, clock: int
    ) -> None:
        """Take `impressions`, and resolve what can be of `labels`, the open rows of `events`.

        A label that is set gets its impression's time and fields, in place, and so does an orphan.
        """
        settings, start = self._settings, self._next
        self._reserve(len(impressions))
        _hold(impressions, self._fields, self._held, start)
        self._next += len(impressions)
        searches = (events[labels, LINK] == NO_KEY) & (events[labels, USER] != NO_KEY)
        _, _, searched, own, _ = self._tasks[events[labels, KIND]].T
        unbucketed = max(self._unbucketed, self._first)
        self._unbucketed = self._next if (searches & (searched > _CHAINS)).any() else unbucketed
        # Where clicks carry ids, the chain of all impressions is never searched, nor ever built.
        unchained = max(self._unchained, self._first)
        self._unchained = self._next if (searches & (searched == _CHAINS)).any() else unchained
        heads = [
            self._heads.rows(pair_keys(pairs, chain))
            for pairs, chain in (
                (self._held[self._ring(unchained, self._unchained), _PAIR], _CHAINS),
                (events[labels, PAIR], searched * searches),
                (events[labels, PAIR], own),
            )
        ]
        links = self._identities.find(np.concatenate([impressions[:, LINK], events[labels, LINK]]))
        _join(
            events,
            labels,
            self._held,
            (self._first, start, unchained, self._unsampled),
            (links, self._identities["number"]),
            (heads[0], heads[1], heads[2], self._heads["number"], self._heads["seen"]),
            (self._buckets, unbucketed, self._unbucketed),
            (self._tasks, self._fields, settings.wait, settings.hold, settings.lateness),
            clock,
        )

    def corrections(self, due: np.ndarray) -> pa.RecordBatch:
        late = due[due[:, CORRECTS] > 0]
        return to_batch(
            {
                "known": late[:, AT] + self._settings.lateness,
                "number": late[:, CORRECTS].copy(),
                "labels": 1 << late[:, KIND],
            }
        )

    def responses(self, due: np.ndarray) -> pa.RecordBatch:
        at, age = due[:, AT], ORPHAN - due[:, CORRECTS]
        shown = np.where(age >= 0, at - age, due[:, SHOWN])
        return to_batch(
            {
                "known": at + self._settings.lateness,
                "task": due[:, KIND].astype(np.int8),
                "user": due[:, USER].copy(),
                "orphan": (age >= 0).astype(np.int8),
                "shown": shown,
                "fields": due.take(self._fields, axis=1) * (shown != NEVER)[:, None],
            }
        )

    def samples(self, clock: int, early: bool = False, close: bool = False) -> pa.RecordBatch:
        """The samples known by `clock`, those complete by then if `early`, or all on `close`."""
        start, delay = self._unsampled, self._settings.wait + self._settings.lateness
        last = clock - (self._settings.wait if early else delay)
        end = self._next if close else _first_after(self._held, start, self._next, last)
        self._unsampled, rows = end, self._ring(start, end)
        at = self._held[rows, _AT]
        return to_batch(
            {
                "at": at,
                "known": np.minimum(at + delay, clock) if close else at + delay,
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
        self._empty_buckets()

    def _empty_buckets(self) -> None:
        self._buckets, self._unbucketed = np.zeros((2, len(self._held)), np.int64), self._first

    def _ring(self, start: int, end: int) -> np.ndarray:
        return np.arange(start, end) & (len(self._held) - 1)

    def _reserve(self, count: int) -> None:
        while self._next - self._first + count > len(self._held):
            # In a ring twice as long, each number's row is in one copy or the other.
            self._held = np.concatenate([self._held, self._held])
            self._empty_buckets()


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
        held[row, _PAIR], held[row, _LABELS], held[row, _ORPHANS] = impressions[i, PAIR], 0, 0
        for j, field in enumerate(fields):
            held[row, j - len(fields)] = impressions[i, field]


@in_place_kernel
def _join(
    events: np.ndarray,
    labels: np.ndarray,
    held: np.ndarray,
    numbers: tuple[int, int, int, int],
    identities: tuple[np.ndarray, np.ndarray],
    chains: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    index: tuple[np.ndarray, int, int],
    rules: tuple[np.ndarray, np.ndarray, int, int, int],
    clock: int,
) -> None:
    first, start, unchained, unsampled = numbers
    links, number_of = identities
    to_chain, searched, own, heads, seen = chains
    buckets, bucketed, end = index
    tasks, fields, wait, hold, lateness = rules
    mask, taken = len(held) - 1, len(links) - len(labels)
    named = chained = 0
    for j in range(len(labels) + 1):
        # 1. Let the label find the impressions up to its time, and by name, a lateness beyond.
        now = events[labels[j], AT] if j < len(labels) else np.iinfo(np.int64).max - lateness
        while named < taken and held[(start + named) & mask, _AT] <= now + lateness:
            held[(start + named) & mask, _NAMESAKE] = number_of[links[named]]
            number_of[links[named]] = start + named
            named += 1
        while chained < len(to_chain) and held[(unchained + chained) & mask, _AT] <= now:
            prefetch(heads, to_chain[min(chained + AHEAD, len(to_chain) - 1)])
            _link(held, first, _CHAINS, heads, seen, to_chain[chained], unchained + chained)
            chained += 1
        while bucketed < end and held[bucketed & mask, _AT] <= now:
            prefetch(buckets[_LAST], held[(bucketed + AHEAD) & mask, _PAIR] & mask)
            bucket = held[bucketed & mask, _PAIR] & mask
            buckets[_BEFORE, bucketed & mask] = buckets[_LAST, bucket]
            buckets[_LAST, bucket] = bucketed
            bucketed += 1
        if j == len(labels):
            break

        # 2. Find its impression.
        event, task = labels[j], events[labels[j], KIND]
        window, needs, ts = tasks[task, 0], tasks[task, 1], events[event, TS]
        number = number_of[links[taken + j]] if links[taken + j] != NO_ROW else 0
        number = _first_since(held, first, number, now - hold)
        if not number and events[event, LINK] != NO_KEY and now + lateness > clock:
            continue
        if searched[j] != NO_ROW:
            _, number = _walk(held, first, tasks[task, 2], heads[searched[j]], ts, start + taken)
            number = _taken_by(held, first, tasks[task, 2], number, now)
            row = number & mask
            if needs and (
                number < first or ts - held[row, _TS] > window or now - held[row, _AT] > hold
            ):
                number = _parentless(held, first, buckets, events[event], needs, tasks[task, 4])
        row = number & mask
        events[event, CORRECTS] = 0
        if (
            number < first
            or not events[event, REACHES]
            or not -lateness <= ts - held[row, _TS] <= window
            or events[event, AT] - held[row, _AT] > hold
            or held[row, _LABELS] & (tasks[task, 4] | 1 << task) != tasks[task, 4]
        ):
            continue
        for k, field in enumerate(fields):
            events[event, field] = held[row, k - len(fields)]

        # 3. Note an orphan, once for each label that is missed.
        if held[row, _LABELS] & needs != needs:
            if not held[row, _ORPHANS] >> task & 1:
                events[event, CORRECTS] = ORPHAN - max(events[event, AT] - held[row, _AT], 0)
            held[row, _ORPHANS] |= 1 << task
            continue

        # 4. Set the label, in the sample or as a correction.
        in_time = number >= unsampled and events[event, AT] <= held[row, _AT] + wait
        held[row, _LABELS] |= (1 + (in_time << _SAMPLED)) << task
        events[event, CORRECTS] = 0 if in_time else number
        if own[j] != NO_ROW:
            _link(held, first, tasks[task, 3], heads, seen, own[j], number)
        events[event, SHOWN] = held[row, _AT]


@in_place_kernel
def _parentless(
    held: np.ndarray, first: int, buckets: np.ndarray, event: np.ndarray, lacks: int, has: int
) -> int:
    """The last impression of the event's user and item before it, with and without these bits."""
    mask = len(held) - 1
    number = buckets[_LAST, event[PAIR] & mask]
    while number >= first:
        row = number & mask
        before = held[row, _TS] <= event[TS] and held[row, _AT] <= event[AT]
        if before and held[row, _PAIR] == event[PAIR] and held[row, _LABELS] & (has | lacks) == has:
            return number
        number = buckets[_BEFORE, row]
    return 0


@inline
def _walk(
    held: np.ndarray, first: int, chain: int, number: int, ts: int, limit: int
) -> tuple[int, int]:
    """From `number`, the last impression after `(ts, limit)`, or 0, and the first that is not."""
    later, mask = 0, len(held) - 1
    while number >= first and (held[number & mask, _TS], number) > (ts, limit):
        later, number = number, held[number & mask, chain]
    return later, number


@in_place_kernel
def _first_since(held: np.ndarray, first: int, number: int, time: int) -> int:
    """Of the impression and its namesakes, the first that was taken at `time` or later, or 0."""
    found = 0
    while number >= first and held[number & (len(held) - 1), _AT] >= time:
        found, number = number, held[number & (len(held) - 1), _NAMESAKE]
    return found


@in_place_kernel
def _taken_by(held: np.ndarray, first: int, chain: int, number: int, time: int) -> int:
    """From `number`, the first impression that was not taken later, however early its own time."""
    while number >= first and held[number & (len(held) - 1), _AT] > time:
        number = held[number & (len(held) - 1), chain]
    return number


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
