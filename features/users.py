"""What is known of each user: activity, recent history and counts over the lifecycle window."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from features.encoding import AT, ITEM, KIND, SHOWN, USER
from features.keyed import NO_ROW, KeyedRows, NamedRows
from features.settings import FeatureSettings
from stream.columns import to_batch
from stream.duration import DAY, NEVER, SECOND
from stream.events import IMPRESSION
from stream.kernel import AHEAD, in_place_kernel, inline, prefetch
from stream.state import Stateful

# The columns of `window`: periods with any event, impressions, then each task's labels.
ACTIVE_PERIODS = 0
IMPRESSIONS = 1
LABELS = 2

# The columns of `activity`, all NaN for a user with no state.
RECENCY = 0  # seconds since the last event
TENURE = 1  # seconds since the first
ACTIVE_DAYS = 2  # UTC days with an event
ACTIVITY = 3

# The columns of a user's `facts`.
_DAYS = 0  # active days; 0 until the first event is known
_FIRST = 1
_LAST = 2
_REMEMBERED = 3  # how many entries the history has ever had


class UserState(Stateful):
    """The window is the current period and those before it, a bucket each. A label counts in its
    impression's bucket, so that a rate is the mean of the labels of the window's impressions.
    """

    saved = ("table",)

    def __init__(self, settings: FeatureSettings, table: Callable[..., KeyedRows]) -> None:
        self._settings = settings
        self._period = int(settings.lifecycle.period)
        width = LABELS + len(settings.layout.tasks)
        self.table = table(
            facts=(np.int64, 4),
            history=(np.int64, settings.features.history, 2),
            buckets=(np.int32, settings.lifecycle.periods, width),
            window=(np.int32, width),
        )

    def __len__(self) -> int:
        return len(self.table)

    def meet(self, rows: np.ndarray, ids: tuple[pa.Array, np.ndarray] | None = None) -> None:
        """Make room for each event's user. Summaries need `ids` too, as in `NamedRows.name`."""
        table, keys = self.table, rows[:, USER]
        users = table.name(keys, *ids) if isinstance(table, NamedRows) and ids else table.rows(keys)
        known = users != NO_ROW
        self.table["seen"][users[known]] = rows[known, AT]

    def run(
        self, events: np.ndarray, steps: np.ndarray, is_read: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Go through a timeline of rows of `events`, and return the features of each read."""
        table, count = self.table, int(np.count_nonzero(is_read))
        length = table["history"].shape[1]
        out: dict[str, np.ndarray] = {
            "activity": np.full((count, ACTIVITY), np.nan, np.float32),
            "window": np.zeros((count, table["window"].shape[1]), np.int32),
            "history": np.zeros((count, length), np.int64),
            "history_age": np.zeros((count, length), np.float32),
        }
        _run(
            events,
            steps,
            is_read,
            table.find(events[:, USER]),
            (table["facts"], table["history"], table["buckets"], table["window"]),
            (self._period, self._settings.expiry),
            bool(self._settings.features.history_of_impressions),
            (out["activity"], out["window"], out["history"], out["history_age"]),
        )
        return out

    def summary(self, end: int, known: int) -> pa.RecordBatch:
        """Every user's window for the period that ends at `end`, in the order of their keys."""
        table, facts = self.table, self.table["facts"]
        assert isinstance(table, NamedRows)
        live = (facts[:, _DAYS] > 0) & (end - facts[:, _LAST] <= self._settings.expiry)
        rows = np.flatnonzero(live)
        # The table's own order depends on when memory was freed.
        rows = rows[np.argsort(table["key"][rows])]
        window = np.empty((len(rows), table["window"].shape[1]), np.int32)
        _summarise(rows, facts, table["buckets"], table["window"], end - 1, self._period, window)
        return to_batch(
            {
                "known": np.full(len(rows), known),
                "period": np.full(len(rows), end - self._period),
                "user_id": table.text(rows),
                "first_seen": facts[rows, _FIRST],
                "last_seen": facts[rows, _LAST],
                "window": window,
            }
        )


@in_place_kernel
def _run(
    events: np.ndarray,
    steps: np.ndarray,
    is_read: np.ndarray,
    users: np.ndarray,
    state: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    times: tuple[int, int],
    history_of_impressions: bool,
    out: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
) -> None:
    facts, history, buckets, window = state
    out_activity, out_window, out_history, out_age = out
    period, expiry = times
    read = -1
    for i, event in enumerate(steps):
        ahead = users[steps[min(i + AHEAD, len(steps) - 1)]]
        prefetch(facts, ahead)
        prefetch(history, ahead)
        prefetch(buckets, ahead)
        prefetch(window, ahead)
        user, at = users[event], events[event, AT]
        read += is_read[i]
        if user == NO_ROW:
            continue
        live = facts[user, _DAYS] > 0 and at - facts[user, _LAST] <= expiry
        last = facts[user, _LAST] if live else NEVER
        if not is_read[i]:
            if not live:
                facts[user, _DAYS], facts[user, _FIRST], facts[user, _REMEMBERED] = 0, at, 0
            facts[user, _DAYS] += at // DAY != last // DAY
            facts[user, _LAST] = at
            _count(events, event, buckets, window, user, last // period, period)
            if events[event, KIND] != IMPRESSION or history_of_impressions:
                _remember(facts, history, user, events[event, ITEM], at)
        elif live:
            out_activity[read, RECENCY] = (at - last) / SECOND
            out_activity[read, TENURE] = (at - facts[user, _FIRST]) / SECOND
            out_activity[read, ACTIVE_DAYS] = facts[user, _DAYS]
            _window_at(buckets, window, user, last // period, at // period, out_window, read)
            place = facts[user, _REMEMBERED] % history.shape[1]
            for k in range(min(facts[user, _REMEMBERED], history.shape[1])):
                place = (place if place else history.shape[1]) - 1
                out_history[read, k] = history[user, place, 0]
                out_age[read, k] = (at - history[user, place, 1]) * (1 / SECOND)


@inline
def _remember(facts: np.ndarray, history: np.ndarray, user: int, item: int, at: int) -> None:
    """Add to the ring. Events in a row on one item, such as a click and its purchase, are one."""
    length, count = history.shape[1], facts[user, _REMEMBERED]
    if count == 0 or history[user, (count - 1) % length, 0] != item:
        count += 1
    facts[user, _REMEMBERED] = count
    history[user, (count - 1) % length, 0], history[user, (count - 1) % length, 1] = item, at


@inline
def _count(
    events: np.ndarray,
    i: int,
    buckets: np.ndarray,
    window: np.ndarray,
    user: int,
    last: int,
    period: int,
) -> None:
    size, now = buckets.shape[1], events[i, AT] // period
    if now > last:
        for passed in range(max(last + 1, now - size + 1), now + 1):
            for c in range(buckets.shape[2]):
                window[user, c] -= buckets[user, passed % size, c]
                buckets[user, passed % size, c] = 0
        buckets[user, now % size, ACTIVE_PERIODS] = 1
        window[user, ACTIVE_PERIODS] += 1
    if events[i, KIND] == IMPRESSION:
        bucket, counted = now, IMPRESSIONS
    else:
        bucket, counted = min(events[i, SHOWN] // period, now), LABELS + events[i, KIND]
    if bucket > now - size:
        buckets[user, bucket % size, counted] += 1
        window[user, counted] += 1


@inline
def _window_at(
    buckets: np.ndarray,
    window: np.ndarray,
    user: int,
    last: int,
    now: int,
    out: np.ndarray,
    row: int,
) -> None:
    """The window as of period `last`, less the buckets that have left it by period `now`."""
    for c in range(window.shape[1]):
        out[row, c] = window[user, c]
    for passed in range(last + 1, min(now, last + buckets.shape[1]) + 1):
        for c in range(window.shape[1]):
            out[row, c] -= buckets[user, passed % buckets.shape[1], c]


@in_place_kernel
def _summarise(
    users: np.ndarray,
    facts: np.ndarray,
    buckets: np.ndarray,
    window: np.ndarray,
    at: int,
    period: int,
    out: np.ndarray,
) -> None:
    for i, user in enumerate(users):
        _window_at(buckets, window, user, facts[user, _LAST] // period, at // period, out, i)
