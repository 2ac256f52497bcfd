"""Event time: how far a log or each live source has come, and when one stops holding the clock."""

from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stream.columns import column
from stream.duration import NEVER, SECOND
from stream.events import IMPRESSION
from stream.state import Stateful

# A longer wait for the broker's answer is an outage or a pause, which says nothing of the sources.
_LONGEST_WITNESSED = 2 * SECOND


def moves_clock(events: pa.RecordBatch) -> np.ndarray:
    """Attributes do not, and nor does a label that came in its impression's row: the next records
    may well be from before its time.
    """
    own_record = events["impression_ts"].is_null().to_numpy(zero_copy_only=False)
    return own_record & (column(events, "kind") >= IMPRESSION)


def latest_event(events: pa.RecordBatch, clock: int) -> int:
    """When the last impression or label is taken, by a job that is at `clock`."""
    times = column(events, "ts")[column(events, "kind") >= IMPRESSION]
    return max(int(times.max()), clock + 1) if len(times) else NEVER


class LogClock(Stateful):
    """How far sorted logs take the clock. It stops short of records that are ahead of the wall, or
    far ahead of the rest, which would make the next log late. They wait for their time.
    """

    saved = ("_last",)
    _REMEMBERED = 10_000

    def __init__(self) -> None:
        self._last = np.zeros(0, np.int64)

    def read(self, times: np.ndarray, wall: int) -> int:
        """The clock, after more events that move it."""
        times = np.append(self._last, times[times <= wall][-self._REMEMBERED :])
        last = self._last = np.sort(times, kind="stable")[-self._REMEMBERED :]
        if not len(last):
            return NEVER
        # The last hundredth of them may take ten times their share of the time.
        bulk = last[-1 - len(last) // 100]
        # The next log may start at this one's last time.
        return int(last[last <= bulk + (bulk - last[0]) // 10][-1]) - 1


class Silence(NamedTuple):
    """A mark that was read at least `idle` ago, and how long ago. A later one compares higher."""

    mark: int = NEVER
    drained: bool = False
    length: int = 0


class _Sight(NamedTuple):
    """Where a source ended at some time, and an idle source's mark at that time."""

    end: int
    when: int
    mark: int


@dataclass
class Progress:
    """What the journal has acknowledged. Everything in it only rises, so that any two workers'
    copies merge, however stale.
    """

    offsets: dict[str, int] = field(default_factory=dict)
    marks: dict[str, int] = field(default_factory=dict)
    idle_at: dict[str, int] = field(default_factory=dict)  # the offset at which it fell idle
    floor: int = NEVER  # the run's clock, which a new source does not put back
    closed: int = NEVER  # the clock at which all waits were last ended
    newest: int = NEVER  # the highest mark that events have given
    latest: int = NEVER  # see `latest_event`
    silence: Silence = field(default_factory=Silence)

    def merge(self, other: "Progress") -> None:
        for name, theirs in vars(other).items():
            ours = getattr(self, name)
            if isinstance(ours, dict):
                ours.update({key: max(ours.get(key, at), at) for key, at in theirs.items()})
            else:
                setattr(self, name, max(ours, theirs))

    def mark(self, source: str) -> int:
        return max(self.marks.get(source, NEVER), self.floor)

    def lowest(self, sources: Iterable[str]) -> int:
        return min(map(self.mark, sources), default=-NEVER)

    def is_idle(self, source: str) -> bool:
        return self.idle_at.get(source) == self.offsets.get(source, 0)


class SourceClock:
    """Sets the marks of one worker's sources. A shard's clock is the lowest mark of all.

    An idle source's mark follows the newest one of `idle` ago, moved on at the wall's rate. So it
    holds back no live traffic, and when all are idle the clock runs on. But when an old log
    arrives flat out, the source has `idle` in which to show that it has a share of it.
    """

    def __init__(self, progress: Progress, lateness: int, idle: int, draining: bool) -> None:
        self._progress, self._lateness = progress, lateness
        self._idle, self._draining = idle, draining
        self._now = 0  # witnessed time: it passes only while the broker answers
        self._last_look: int | None = None
        self._quiet_since: dict[str, int] = {}
        self._sights: dict[str, _Sight] = {}  # that the sources have yet to be read up to
        self._marks: dict[str, int] = {}  # as the last look left them
        self._rises: deque[tuple[int, int]] = deque()

    def read(self, source: str, times: np.ndarray, wall: int, backlog: bool) -> None:
        """The source gave events that move the clock, and has more if there is a `backlog`."""
        progress = self._progress
        # A device whose clock is fast must not make all the others late. Live, the wall bounds its
        # events. In a backlog the wall is far ahead, so the mark goes by the middle event.
        marks = np.minimum(times, wall) - self._lateness - 1
        mark = int(np.quantile(marks, 0.5, method="lower") if backlog else marks.max())
        progress.marks[source] = max(progress.marks.get(source, NEVER), mark)
        progress.newest = max(progress.newest, int(marks.max()))
        # A late event is taken at the clock, so the next silence runs on from there.
        since, drained, length = progress.silence
        if not self._draining and (drained or since + length >= progress.floor > NEVER):
            progress.newest = max(progress.newest, progress.floor + 1)
        self._quiet_since.pop(source, None)
        self._sights.pop(source, None)

    def look(self, monotonic: int, offsets: Mapping[str, int], ends: Mapping[str, int]) -> None:
        """How far the worker's sources are read, and where the broker just said that all end.

        A source was quiet at a look once it has been read up to that look's end without moving the
        clock. So an open transaction holds the clock, but a steady flow of attributes does not.
        """
        progress = self._progress
        passed = min(monotonic - (self._last_look or monotonic), _LONGEST_WITNESSED)
        self._now, self._last_look = self._now + passed, monotonic
        self._lengthen_silence(passed)
        mark, drained, length = progress.silence
        mark += 0 if drained or mark == NEVER else length
        # Another worker may have read a source, while this one was frozen.
        same = {s for s in offsets if progress.marks.get(s) == self._marks.get(s)}
        self._quiet_since = {s: since for s, since in self._quiet_since.items() if s in same}
        earlier, self._sights = {s: each for s, each in self._sights.items() if s in same}, {}
        for source, offset in offsets.items():
            sight = earlier.get(source) or _Sight(ends.get(source, 0), self._now, mark)
            if offset < sight.end:
                self._sights[source] = sight
                continue
            quiet = sight.when - self._quiet_since.setdefault(source, sight.when)
            if self._draining or quiet >= self._idle:
                progress.marks[source] = max(progress.marks.get(source, NEVER), sight.mark)
                progress.idle_at[source] = progress.offsets.get(source, 0)
        self._marks, progress.floor = dict(progress.marks), progress.lowest(ends)

    def stuck(self, longer_than: int) -> list[str]:
        """The sources that hold the clock back with records that they do not give."""
        progress = self._progress
        return [
            source
            for source, sight in self._sights.items()
            if self._now - sight.when > longer_than and progress.mark(source) == progress.floor
        ]

    def _lengthen_silence(self, passed: int) -> None:
        progress = self._progress
        silence = progress.silence._replace(length=progress.silence.length + passed)
        if self._draining:
            silence = Silence(progress.newest, drained=True)
        if progress.newest > (self._rises[-1][1] if self._rises else silence.mark):
            self._rises.append((self._now, progress.newest))
        while self._rises and self._now - self._rises[0][0] >= self._idle:
            when, mark = self._rises.popleft()
            silence = max(silence, Silence(mark, length=self._now - when))
        progress.silence = silence
