"""Lengths of time. Every time in the engine is a whole number of microseconds, UTC."""

import re
import time
from datetime import UTC, datetime, timedelta
from fractions import Fraction

from stream.errors import ConfigError

MILLISECOND = 1_000
SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

# Before any event, and far enough from the limits of int64 for sums of times not to wrap.
NEVER = -(2**61)

_UNITS = {"w": 7 * DAY, "d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND, "ms": MILLISECOND, "us": 1}
_PART = r"(\d+(?:\.\d+)?)\s*(ms|us|[wdhms])\s*"
_LONGEST = 36_500 * DAY


def from_datetime(moment: datetime) -> int:
    return (moment - to_datetime(0)) // timedelta(microseconds=1)


def parse_time(text: str) -> int:
    """An ISO 8601 time that a user gave, in UTC unless it names a zone."""
    try:
        moment = datetime.fromisoformat(text)
        moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise ConfigError(f'expected a time such as "2026-01-05T06:00:00Z", got {text!r}') from None
    return from_datetime(moment)


def wall_time() -> int:
    return int(time.time() * SECOND)


class Duration(int):
    """Microseconds that a config spells as text.

    >>> Duration.parse("1h30m") == 90 * MINUTE
    True
    >>> str(Duration(90 * MINUTE))
    '90m'
    """

    @classmethod
    def parse(cls, text: object) -> "Duration":
        if not isinstance(text, str) or not re.fullmatch(f"(?:{_PART})+", text.strip()):
            raise ValueError(f'expected a duration such as "30s", "10m" or "3d", got {text!r}')
        total = sum(Fraction(amount) * _UNITS[unit] for amount, unit in re.findall(_PART, text))
        if total > _LONGEST:
            raise ValueError(f"{text!r} is longer than the limit of 100 years")
        return cls(round(total))

    def __str__(self) -> str:
        if self == 0:
            return "0s"
        unit = next(unit for unit, size in _UNITS.items() if unit != "w" and self % size == 0)
        return f"{self // _UNITS[unit]}{unit}"


def to_datetime(ts: int) -> datetime:
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=ts)
