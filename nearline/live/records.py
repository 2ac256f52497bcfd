"""Fetched records as the rows of a journal entry."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearline.live.plan import Plan
from stream.clock import moves_clock
from stream.columns import column, filled, take
from stream.duration import HOUR, NEVER
from stream.journal import LEARNED, RECORDS, placed, record_names
from stream.kafka.cluster import Partition
from stream.kafka.reader import Stretch
from stream.logs.messages import MessageDecoder
from stream.logs.records import OTHER_UNIT, TOO_OLD


@dataclass(frozen=True)
class Records:
    """As in `Entry`, with a span for each stretch. Records are routed by `users` and `items`."""

    events: pa.RecordBatch
    records: pa.RecordBatch
    users: pa.Array
    items: pa.Array


class RecordReader:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._config = plan, plan.config
        config = plan.config
        self._decoder = MessageDecoder(config.input, config.layout, config.kafka.decoder)
        self._types = {
            topic: config.kafka.implied_type(topic, config.layout, config.input.exposure)
            for topic in config.kafka.topics
        }

    def read(
        self, fetch: Mapping[Partition, Stretch], clock: int, wall: int, marks: Sequence[int]
    ) -> Records:
        """`marks` says how far each partition had come before its stretch."""
        counts = [len(stretch.offsets) for stretch in fetch.values()]
        span = np.repeat(np.arange(len(fetch)), counts)
        offsets = np.fromiter(
            chain(*(each.offsets for each in fetch.values())), np.int64, len(span)
        )
        topics = pa.array([where.topic for where in fetch], pa.string()).take(span)
        partitions = pa.array([where.partition for where in fetch], pa.int32()).take(span)

        earliest = max(clock + 1 - self._config.feature_settings.hold, NEVER)
        if self._config.input.keep_repeats:
            # Nothing tells a record of the history from a second one like it, but its time.
            earliest = max(earliest, self._plan.end + 1)
        decoded = self._decoder.decode(
            list(chain(*(each.values for each in fetch.values()))),
            [(w.topic, self._types[w.topic], n) for w, n in zip(fetch, counts, strict=True)],
            earliest,
            wall + HOUR,
            lambda: record_names(topics, partitions, pa.array(offsets)),
        )
        order = np.argsort(column(decoded.events, "ts"), kind="stable")
        events, record = take(decoded.events, order), decoded.record[order]

        reasons = decoded.records["reason"]
        if self._plan.clock > NEVER and reasons.null_count < len(reasons):
            # Until a partition passes the history's end, what is too old was in the history.
            passed = np.where(np.array(marks) > self._plan.clock, 0, len(span))
            beyond = record[moves_clock(events) & (column(events, "ts") > self._plan.end)]
            np.minimum.at(passed, span[beyond], beyond)
            covered = pc.and_(pc.equal(reasons, TOO_OLD), np.arange(len(span)) < passed[span])
            reasons = pc.if_else(covered, LEARNED, reasons)

        described = [topics, partitions, offsets, decoded.records["type"], decoded.records["raw"]]
        at = _times_of_rejects(decoded.times, reasons, span, marks, (earliest, wall + HOUR))
        return Records(
            placed(events, span[record], offsets[record]),
            placed(pa.record_batch([*described, reasons, at], schema=RECORDS), span, offsets),
            decoded.records["user_id"],
            decoded.records["item_id"],
        )


def _times_of_rejects(
    times: pa.Array,
    reasons: pa.Array,
    span: np.ndarray,
    marks: Sequence[int],
    limits: tuple[int, int],
) -> pa.Array:
    """A reject's own time if that is credible, or else that of the sound record before it."""
    if reasons.null_count == len(reasons):
        return pa.nulls(len(reasons), pa.int64())
    own, sound = filled(times, NEVER), reasons.is_null().to_numpy(zero_copy_only=False)
    before = np.maximum.accumulate(np.where(sound, np.arange(len(span)), -1))
    near = np.where((before >= 0) & (span[before] == span), own[before], np.array(marks)[span])
    misread = pc.equal(reasons, OTHER_UNIT).fill_null(False).to_numpy(zero_copy_only=False)
    credible = (limits[0] <= own) & (own <= limits[1]) & (own != NEVER) & ~misread
    return pa.array(np.where(credible, own, near), mask=sound)
