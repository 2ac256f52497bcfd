"""Events as a matrix of integers, a row each, which is what the kernels work on."""

import numpy as np
import pyarrow as pa

from stream.columns import column, filled
from stream.duration import NEVER
from stream.events import IMPRESSION, EventLayout, field_column
from stream.hashing import NO_KEY, hash_text, mix
from stream.kernel import kernel
from stream.ordering import stable_order

# The columns. Events are handled in the order of the first `_SORT_KEYS`, so ties break by what
# the events hold and never by how they arrived.
AT = 0  # when the event is taken: its `ts`, or the clock if it came late
TS = 1
KIND = 2
PAIR = 3  # the key of the user and the item
CONTENT = 4  # a key of all the rest but `event_id`
LINK = 5  # an impression's identity; on a label, that of the impression it names, or NO_KEY
USER = 6
ITEM = 7
IDENTITY = 8  # what a label shares with its repeats
REACHES = 9  # whether a label's value reaches its task's `min_value`
SHOWN = 10  # the `AT` of the impression whose label this event set, else NEVER
CORRECTS = 11  # on a label: `OPEN` until it is resolved, then the impression it corrects, or 0
FIELDS = 12  # from here on: the key of each categorical field, then each number's `number_code`
_SORT_KEYS = 6

OPEN = -1
# An orphan would have set a label, had its parent label been set. Its `CORRECTS` is this less the
# age of its impression.
ORPHAN = -2

_NAN_BITS = np.float64(np.nan).view(np.int64)


def number_code(numbers: pa.Array) -> np.ndarray:
    """Floats as integers in which, as with keys, a missing value is 0."""
    return filled(numbers, np.nan).view(np.int64) ^ _NAN_BITS


def number_of(codes: np.ndarray) -> np.ndarray:
    return (codes ^ _NAN_BITS).view(np.float64)


def stamped(events: pa.RecordBatch, clock: int) -> pa.RecordBatch:
    """With `at`. A late event is taken at the clock."""
    return events.append_column("at", pa.array(np.maximum(column(events, "ts"), clock + 1)))


def encode(events: pa.RecordBatch, layout: EventLayout) -> tuple[np.ndarray, np.ndarray]:
    """The sorted matrix of events that have an `at` column, and each row's index in `events`."""
    fields = layout.fields
    value = number_code(events["value"])
    columns = np.stack(
        [
            column(events, "at"),
            column(events, "ts"),
            column(events, "kind"),
            *(hash_text(events[name]) for name in ("user_id", "item_id", "impression_id")),
            hash_text(events["event_id"]),
            filled(events["impression_ts"], NEVER),
            value,
            filled(events["position"], -1),
            number_code(events["propensity"]),
            hash_text(events["release"]),
            hash_text(events["variant"]),
            *(hash_text(events[field_column(name)]) for name in fields.categorical),
            *(number_code(events[field_column(name)]) for name in fields.numeric),
        ]
    )
    least = [np.nan if t.min_value is None else t.min_value for t in layout.tasks.values()]
    rows = _encode(columns, number_of(value), np.array(least, np.float64))
    order = stable_order(rows, _SORT_KEYS)
    return rows.take(order, axis=0), order


@kernel
def _encode(columns: np.ndarray, value: np.ndarray, min_value: np.ndarray) -> np.ndarray:
    first_detail, first_field = 8, 13
    rows = np.empty((columns.shape[1], FIELDS + len(columns) - first_field), np.int64)
    for i in range(len(rows)):
        at, ts, kind = columns[0, i], columns[1, i], columns[2, i]
        user, item, impression_id = columns[3, i], columns[4, i], columns[5, i]
        event_id, impression_ts = columns[6, i], columns[7, i]
        pair = mix(user, item)
        if impression_id != NO_KEY:
            link = mix(pair, impression_id)
        elif kind == IMPRESSION or impression_ts != NEVER:
            link = mix(mix(pair, ts if kind == IMPRESSION else impression_ts), event_id)
        else:
            link = np.int64(NO_KEY)
        content = impression_id
        for j in range(first_detail, len(columns)):
            content = content * 0x5851F42D4C957F2D + columns[j, i]
        rows[i, AT], rows[i, TS], rows[i, KIND], rows[i, PAIR] = at, ts, kind, pair
        rows[i, CONTENT], rows[i, LINK], rows[i, USER], rows[i, ITEM] = content, link, user, item
        rows[i, IDENTITY], rows[i, REACHES], rows[i, SHOWN] = NO_KEY, 0, NEVER
        rows[i, CORRECTS] = OPEN if kind >= 0 else 0
        if kind >= 0:
            what = mix(mix(mix(kind, ts), columns[first_detail, i]), event_id)
            rows[i, IDENTITY] = mix(mix(pair, link), what)
            rows[i, REACHES] = np.isnan(min_value[kind]) or value[i] >= min_value[kind]
        for j in range(first_field, len(columns)):
            rows[i, FIELDS + j - first_field] = columns[j, i]
    return rows
