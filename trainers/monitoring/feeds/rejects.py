"""Telling when the share of rejected records jumps.

A CUSUM (Page, 1954) adds up the rejects beyond twice the usual and a hundredth of the events. The
usual is by the traffic or by the passing time, whichever is more: a broken producer that writes as
much at night as by day is steady too.
"""

import pyarrow as pa

from stream.columns import BatchQueue, column, concatenate
from stream.duration import HOUR, NEVER
from stream.state import Stateful
from trainers.monitoring.alerts import Alerts, when
from trainers.monitoring.feeds.counts import sum_rejects
from trainers.monitoring.feeds.ticks import TICK, how_long, kept

KIND = "rejects_jump"

_FEWEST_EVENTS = 200  # before there is a usual level
_TIMES, _SHARE = 2, 0.01
# A jump needs this many beyond that, and this multiple of the most that healthy input has had.
_EXCESS, _MARGIN = 30, 3
# It ends with a stretch of this length and this many events that is half way back, or more.
_CALM, _CALM_EVENTS = HOUR, 300


class RejectJumps(Stateful):
    saved = ("_end", "_usual", "_excess", "_peaks", "_stretch", "_began", "_opened", "_reasons")

    def __init__(self, accept_after: int, lateness: int, alerts: Alerts) -> None:
        self._accept_after, self._lateness, self._alerts = accept_after, lateness, alerts
        self._end = self._began = self._opened = NEVER
        # Each of these has rejects, events and time. The stretch is that of the excess, or once
        # the alert is open, the one that may end it.
        self._usual, self._stretch = [0.0] * 3, [0.0] * 3
        self._excess, self._peaks = 0.0, [0.0, 0.0]  # of this excess, and of the healthy ones
        self._reasons = BatchQueue()  # of the excess

    def take(self, end: int, events: int, rejects: int, reasons: pa.RecordBatch | None) -> None:
        """The tick up to `end`. `reasons` are rows of `sum_rejects`."""
        passed, self._end = min(end - self._end, HOUR), end
        now = [rejects, events, passed]
        self._stretch = [a + b for a, b in zip(self._stretch, now, strict=True)]
        if self._opened > NEVER:
            self._judge_return(end)
            return
        if not self._excess:
            self._began = end - TICK
        if self._usual[1] >= _FEWEST_EVENTS:
            excess = self._excess + rejects - _TIMES * self._expected(now) - _SHARE * events
            self._excess = max(excess, 0.0)
        if self._excess:
            self._peaks[0] = max(self._peaks[0], self._excess)
            if reasons:
                held = [self._reasons.pop(len(self._reasons))] if len(self._reasons) else []
                self._reasons.push(sum_rejects(concatenate([*held, reasons]), -NEVER))
            if self._excess >= max(_EXCESS, _MARGIN * self._peaks[1]):
                self._open(end)
                return
        else:
            self._peaks = [0.0, max(self._peaks)]
            self._start_over()
        share = kept(passed // TICK)
        self._usual = [a * share + b for a, b in zip(self._usual, now, strict=True)]
        self._peaks[1] *= share

    def _expected(self, stretch: list) -> float:
        rejects, events, time = self._usual
        return rejects * max(stretch[1] / events, stretch[2] / time)

    def _open(self, end: int) -> None:
        rows = self._reasons.pop(len(self._reasons))
        main = rows.slice(column(rows, "records").argmax(), 1).to_pylist()[0]
        told = (
            f"{self._stretch[0]:,.0f} records were rejected since {when(self._began)}: "
            f"{_share(self._stretch)} of the input, where {_share(self._usual)} is usual. "
            f'The main reason, of {main["records"]:,}, is "{main["reason"]}", '
            f"as at {main['example']}."
        )
        self._alerts.open(end + self._lateness, KIND, told, since=self._began)
        self._opened, self._excess, self._peaks[0] = end, 0.0, 0.0
        self._start_over()

    def _judge_return(self, end: int) -> None:
        rejects, events, time = self._stretch
        if time < _CALM or events + rejects < _CALM_EVENTS:
            return
        allowed = (1 + _TIMES) / 2 * self._expected(self._stretch) + _SHARE / 2 * events
        if rejects <= allowed:
            self._resolve(end, f"Rejects are back at {_share(self._stretch)} of the input.")
        elif end - self._opened >= self._accept_after and events:
            self._usual = self._stretch
            told = f"Rejects have stayed high for {how_long(end - self._opened)}"
            self._resolve(end, f"{told}, and {_share(self._usual)} is now taken as usual.")
        self._start_over()

    def _resolve(self, end: int, told: str) -> None:
        self._alerts.resolve(end + self._lateness, KIND, told)
        self._opened = NEVER

    def _start_over(self) -> None:
        self._stretch, self._reasons = [0.0] * 3, BatchQueue()


def _share(stretch: list) -> str:
    return f"{stretch[0] / (stretch[0] + stretch[1]):.1%}"
