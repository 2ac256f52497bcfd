"""The feeds are judged a tick of event time at a time, once all of it is known."""

from stream.duration import DAY, HOUR, MINUTE, SECOND

TICK = 5 * MINUTE


def kept(ticks: int) -> float:
    """The share of the usual levels that is remembered after so many ticks."""
    return 0.5 ** (ticks * TICK / (7 * DAY))


def how_long(length: int) -> str:
    """A length of time as an alert's sentence gives it."""
    units = (("days", DAY), ("hours", HOUR), ("minutes", MINUTE))
    unit, size = next((each for each in units if length >= 2 * each[1]), ("seconds", SECOND))
    return f"{length / size:.0f} {unit}"
