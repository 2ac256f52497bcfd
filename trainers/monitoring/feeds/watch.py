"""Whether the input still arrives whole. All of it is a function of event time."""

from copy import copy
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from features.settings import FeatureSettings
from stream.columns import BatchQueue, column, concatenate, count_through, to_batch
from stream.duration import HOUR, NEVER
from stream.events import field_column
from stream.hashing import NO_KEY, hash_text
from stream.state import Stateful
from trainers.lake import Lake
from trainers.monitoring.alerts import Alerts
from trainers.monitoring.feeds import losses, rejects, silences
from trainers.monitoring.feeds.counts import (
    EVENTS,
    ORGANIC,
    count_events,
    sum_rejects,
    traffic_rows,
)
from trainers.monitoring.feeds.settings import FeedSettings
from trainers.monitoring.feeds.silences import Silences
from trainers.monitoring.feeds.ticks import TICK
from trainers.outages.pauses import Pauses
from trainers.outages.ranges import OPEN

# A field's value is spelled from this many of the latest impressions.
_SPELLED_FROM = 1000
_NO_ROWS = pa.record_batch({"at": np.zeros(0, np.int64)})


class FeedWatch(Stateful):
    """Rows wait until their tick is complete, and ticks until their hour is."""

    saved = (
        "silences",
        "_losses",
        "_jumps",
        "_next",
        "_exposures",
        "_responses",
        "_rejects",
        "_latest",
        "_hour",
        "_hour_rejects",
    )

    def __init__(
        self,
        settings: FeedSettings,
        features: FeatureSettings,
        pauses: Pauses,
        alerts: Alerts,
        lake: Lake,
    ) -> None:
        self._settings, self._pauses, self._alerts, self._lake = settings, pauses, alerts, lake
        layout, self._lateness = features.layout, features.lateness
        self._types = [silences.IMPRESSIONS, *layout.tasks]
        self._fields = [*map(field_column, layout.fields.categorical)]
        self._features = features
        self._start_afresh()
        self._losses = [
            losses.Losses(task, settings, features, pauses, alerts)
            for task in sorted(set(layout.parents) - {-1})
        ]
        self.endless = False  # the input is live, so its silence is not the end of a log
        self._next = NEVER  # the start of the first tick that is not complete
        self._exposures, self._responses, self._rejects = BatchQueue(), BatchQueue(), BatchQueue()
        self._latest, self._hour_rejects = BatchQueue(), BatchQueue()
        self._hour = np.zeros((len(self._types), 3), np.int64)  # the counts of `_next`'s hour

    def reject(self, records: pa.RecordBatch) -> None:
        """Rows of `PLACED`, in any order, and however far ahead of the clock."""
        if records := records.filter(records["at"].is_valid()):
            at = column(records, "at").clip(min=self._next)
            rows = {"at": at, "reason": records["reason"], "records": np.ones_like(at)}
            self._rejects.push(sum_rejects(to_batch(rows | {"example": records["source"]}), TICK))

    def take(
        self, through: int, exposures: pa.RecordBatch | None, responses: pa.RecordBatch | None
    ) -> None:
        """All that became known since the last call."""
        if exposures:
            self._exposures.push(exposures.select(["at", *self._fields]))
        if responses:
            at = pa.array(column(responses, "known") - self._lateness)
            self._responses.push(responses.drop_columns("known").append_column("at", at))
        end = (through - self._lateness) // TICK * TICK
        if self._next == NEVER:
            self._start(end)
        if end > self._next > NEVER:
            self._close(end)
            if self.endless and self._settings.detect:
                self.silences.pass_time(end)

    def finish(self) -> None:
        """Judge the rest as if no event were to follow: a log may end in nothing but rejects."""
        self.endless = False
        if self._next == NEVER:
            self._start(OPEN)
        if self._next > NEVER:
            self._close(OPEN)

    def write_unfinished(self) -> None:
        """The rows of the hours that are not complete, for a checkpoint's tail."""
        shown, responses, refused = (
            _popped(copy(queue), OPEN)
            for queue in (self._exposures, self._responses, self._rejects)
        )
        starts, counts = self._count(shown, responses)
        self._write_traffic(np.append(self._next, starts), np.concatenate([[self._hour], counts]))
        parts = [_popped(copy(self._hour_rejects), OPEN), refused]
        self._write_rejects(concatenate(parts))

    def whole_since(self, now: int) -> np.ndarray:
        """`[T]`: as far as was known `now`, the time since which all the task's labels came."""
        since = np.maximum(self._pauses.whole_since(now), self.silences.whole_since(now))
        for each in self._losses:
            np.maximum(since, each.whole_since(now), out=since, where=each.touches)
        return since

    def doubted(self, now: int) -> np.ndarray:
        """`[T]`: whether orphans hinted `now` at a loss of the task's labels, short of an alert."""
        doubted = np.zeros(len(self._types) - 1, np.bool_)
        for each in self._losses:
            doubted |= each.touches & each.is_doubted(now)
        return doubted

    def status(self) -> dict[str, Any]:
        now = self._next + self._lateness
        return {
            "losses": [
                {"task": each.name, "start": loss["start"], "share": loss["share"]}
                | {"end": None if loss["end"] == OPEN else loss["end"]}
                for each in self._losses
                for loss in each.found
            ],
            "doubted": [each.name for each in self._losses if each.is_doubted(now)],
        }

    def _start_afresh(self) -> None:
        settings, alerts = self._settings, self._alerts
        self.silences = Silences(settings.least_silence, self._features, self._pauses, alerts)
        self._jumps = rejects.RejectJumps(settings.accept_after, self._lateness, alerts)

    def _start(self, end: int) -> None:
        """The first event's tick is the first, once no earlier event can come."""
        firsts = (queue.first("at") for queue in (self._exposures, self._responses))
        first = min((each for each in firsts if each is not None), default=OPEN)
        if first < end:
            self._next = first // TICK * TICK

    def _close(self, end: int) -> None:
        shown, responses, refused = (
            _popped(queue, end - 1) for queue in (self._exposures, self._responses, self._rejects)
        )
        if refused:
            at = pa.array(column(refused, "at").clip(min=self._next))
            refused = sum_rejects(refused.set_column(0, "at", at), TICK)
        starts, counts = self._count(shown, responses, refused)
        shown = concatenate([_popped(self._latest, OPEN), shown])
        if self._settings.detect:
            self._judge(starts, counts, shown, responses, refused)
        else:
            self._give_up()
        if shown:
            self._latest.push(pa.concat_batches([shown[-_SPELLED_FROM:]]))

        # The hours that are complete go to the lake.
        starts, counts = np.append(self._next, starts), np.concatenate([[self._hour], counts])
        self._next = end if end < OPEN else int(starts[-1]) + TICK
        hour = self._next // HOUR * HOUR
        self._write_traffic(starts[starts < hour], counts[starts < hour])
        self._hour = counts[starts >= hour].sum(axis=0)
        if refused:
            self._hour_rejects.push(refused)
        self._write_rejects(_popped(self._hour_rejects, hour - 1))

    def _count(
        self, shown: pa.RecordBatch, responses: pa.RecordBatch, *more: pa.RecordBatch
    ) -> tuple[np.ndarray, np.ndarray]:
        """The starts of the ticks that have any of these rows, and their `count_events`."""
        ticks = [column(rows, "at") // TICK for rows in (shown, responses, *more)]
        starts = (
            np.unique(np.concatenate([t[np.diff(t, prepend=NEVER) != 0] for t in ticks])) * TICK
        )
        return starts, count_events(starts, column(shown, "at"), responses, len(self._types) - 1)

    def _judge(
        self,
        starts: np.ndarray,
        counts: np.ndarray,
        shown: pa.RecordBatch,
        responses: pa.RecordBatch,
        refused: pa.RecordBatch,
    ) -> None:
        rows = np.zeros((0, 5 + len(self._fields)), np.int64)
        if responses:
            names = ("at", "task", "user", "orphan", "shown", "fields")
            rows = np.column_stack([column(responses, name) for name in names])
        bounds = np.append(starts, OPEN)
        cuts = np.searchsorted(rows[:, 0], bounds).tolist()
        firsts = np.searchsorted(column(refused, "at"), bounds).tolist()
        total = np.append(0, column(refused, "records").cumsum() if refused else []).tolist()
        events, organic = counts[:, :, EVENTS].tolist(), counts[:, :, ORGANIC].tolist()
        for n, start in enumerate(starts.tolist()):
            if self.endless:
                self.silences.pass_time(start)
            if taken := sum(events[n]):
                self.silences.take(start + TICK, events[n], organic[n])
                text = partial(self._text, shown, start + TICK)
                for each in self._losses:
                    each.take(start // TICK, events[n][0], rows[cuts[n] : cuts[n + 1]], text)
            first, last = firsts[n : n + 2]
            reasons = refused[first:last] if last > first else None
            self._jumps.take(start + TICK, taken, int(total[last] - total[first]), reasons)

    def _text(self, shown: pa.RecordBatch, end: int, field: int, key: int) -> str | None:
        texts = shown[: count_through(shown, "at", end - 1)][-_SPELLED_FROM:][self._fields[field]]
        found = np.flatnonzero(hash_text(texts) == key)
        return texts[found[0]].as_py() if len(found) and key != NO_KEY else None

    def _give_up(self) -> None:
        now, reason = self._next + self._lateness, "detection was switched off"
        for each in self._losses:
            each.close(now, now, reason)
        for kind in (silences.KIND, rejects.KIND):
            for subject in self._alerts.of_kind(kind):
                self._alerts.resolve(now, kind, f"{reason.capitalize()}.", subject)
        self._start_afresh()

    def _write_traffic(self, starts: np.ndarray, counts: np.ndarray) -> None:
        if counts.any():
            self._lake.write("traffic", traffic_rows(starts // HOUR * HOUR, counts, self._types))

    def _write_rejects(self, rows: pa.RecordBatch) -> None:
        if rows := rows.filter(column(rows, "at") > NEVER + TICK):
            self._lake.write("rejects", sum_rejects(rows, HOUR).rename_columns({"at": "hour"}))


def _popped(queue: BatchQueue, through: int) -> pa.RecordBatch:
    return concatenate(queue.pop_through("at", through) or [_NO_ROWS])
