"""The settings of `[outages]`."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from stream.duration import DAY, Duration, from_datetime
from stream.errors import ConfigError, check_known
from stream.events import EventLayout


@dataclass(frozen=True)
class Exclusion:
    """Labels from `start` up to `end` cannot be trusted. No `tasks` stands for all of them."""

    start: str
    end: str
    tasks: tuple[str, ...] = ()
    reason: str = ""

    def __post_init__(self) -> None:
        start, end = self.times
        if end <= start:
            raise ConfigError(f"the end, {self.end}, must be after the start, {self.start}")

    @property
    def times(self) -> tuple[int, int]:
        return _microseconds(self.start), _microseconds(self.end)


@dataclass(frozen=True)
class OutageSettings:
    detect: bool = True
    accept_after: Duration = Duration(3 * DAY)
    exclude: dict[str, Exclusion] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.accept_after <= 0:
            raise ConfigError("accept_after must be longer than 0s")

    def check(self, layout: EventLayout) -> None:
        for name, exclusion in self.exclude.items():
            check_known(f"outages.exclude.{name}.tasks", exclusion.tasks, layout.tasks)


def _microseconds(text: str) -> int:
    try:
        time = datetime.fromisoformat(text)
        time = time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise ConfigError(f'expected a time such as "2026-01-05T06:00:00Z", got {text!r}') from None
    return from_datetime(time)
