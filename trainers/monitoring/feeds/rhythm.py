"""How long something is silent when it is healthy."""

from stream.duration import DAY, HOUR, NEVER
from stream.state import Stateful

_EPOCH = 14 * DAY
# A night that is this silent may well be followed by a weekend that is.
_NIGHT, _WEEKEND = 4 * HOUR, 3 * DAY
# Two alarming silences that begin at the same time of day, to within this, are a habit.
_PUNCTUAL = 2 * HOUR


class Rhythm(Stateful):
    """Remembers this epoch and the one before. A silence also has a count of `witnesses`: events
    of other kinds that came during it, and that do not usually come alone.
    """

    saved = ("last", "witnesses", "watched", "_began", "_hours", "_longest", "_most", "_alarming")

    def __init__(self) -> None:
        self.last = self._began = NEVER
        self.witnesses = self.watched = 0
        self._hours, self._longest, self._most = [0, 0], [0, 0], [0, 0]
        self._alarming = [NEVER, 0]  # the start and the length of the last such silence

    @property
    def longest(self) -> int:
        return max(self._longest)

    @property
    def _margin(self) -> float:
        """The longest of a few silences says little of the next."""
        return 4 + 48 / max(sum(self._hours), 1)

    def limit(self, least: int) -> int:
        """The length from which a silence is alarming."""
        unseen = self.watched < (7 * DAY if self.longest >= _NIGHT else DAY)
        return max(least, int(self._margin * self.longest), _WEEKEND * unseen)

    def is_witnessed(self) -> bool:
        return self.witnesses >= max(20, self._margin * max(self._most))

    def hear(self, now: int, healthy: bool = True) -> None:
        """End the silence."""
        if now - self._began >= _EPOCH:
            self._began = now
            for each in (self._hours, self._longest, self._most):
                each[:] = 0, each[0]
        self._hours[0] += now // HOUR != self.last // HOUR
        length = 0 if self.last == NEVER else max(now - self.last, 0)
        if healthy:
            self.watched += length
            self._most[0] = max(self._most[0], self.witnesses)
        else:
            (began, before), self._alarming = self._alarming, [self.last, length]
            apart = (self.last - began + _PUNCTUAL) % DAY
            is_habit = self.last - began > DAY / 2 and apart <= 2 * _PUNCTUAL
            length = min(length, before) * is_habit
        self._longest[0] = max(self._longest[0], length)
        self.last, self.witnesses = now, 0

    def excuse(self, now: int) -> None:
        """The silence up to now has another cause, or was not watched."""
        if self.last > NEVER:
            self.last, self.witnesses = now, 0
