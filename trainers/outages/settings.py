"""The settings of `[outages]`."""

from dataclasses import dataclass, field

from stream.duration import DAY, Duration, parse_time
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
        return parse_time(self.start), parse_time(self.end)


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
