"""The settings of the feature job: `[time]`, `[features]` and `[lifecycle]`."""

from dataclasses import dataclass, field

from stream.duration import DAY, HOUR, SECOND, Duration
from stream.errors import ConfigError, check_range
from stream.events import EventLayout, Fields

MAX_PERIODS = 400

STAGES = ("new", "wander", "stick", "loyal", "dormant")

# The task that plays each role, unless `[lifecycle]` names another.
ROLES = {"click": "click", "stay": "stay", "conversion": "purchase"}


@dataclass(frozen=True)
class Timing:
    lateness: Duration = Duration(5 * SECOND)
    idle: Duration = Duration(10 * SECOND)
    wait: Duration | None = None


@dataclass(frozen=True)
class Features(Fields):
    scenario: str | None = None
    half_lives: tuple[Duration, ...] = (Duration(HOUR), Duration(30 * DAY))
    history: int = 20
    history_of_impressions: bool | None = None
    expiry: Duration = Duration(30 * DAY)

    def __post_init__(self) -> None:
        check_range(self, history=(1, 1000))
        if not self.half_lives or min(self.half_lives) <= 0:
            raise ConfigError("half_lives needs at least one duration, each longer than 0s")
        if self.scenario not in (None, "stage", *self.categorical):
            raise ConfigError(f'scenario must be "stage" or a listed field, not {self.scenario!r}')


@dataclass(frozen=True)
class Lifecycle:
    window: Duration = Duration(7 * DAY)
    period: Duration = Duration(DAY)
    click: str | None = None
    stay: str | None = None
    conversion: str | None = None
    prior_strength: float = 10.0

    def __post_init__(self) -> None:
        check_range(self, prior_strength=(1e-6, 1e9))
        if not self.period or self.window % self.period or not 0 < self.periods <= MAX_PERIODS:
            raise ConfigError(f"window must be a whole number of periods, from 1 to {MAX_PERIODS}")

    @property
    def periods(self) -> int:
        return self.window // self.period

    @property
    def roles(self) -> dict[str, str]:
        """The name of each role's task, which the run may not have."""
        return {role: getattr(self, role) or task for role, task in ROLES.items()}


@dataclass(frozen=True)
class FeatureSettings:
    """All that the feature job needs to know, with the defaults that depend on other settings."""

    layout: EventLayout
    time: Timing = field(default_factory=Timing)
    features: Features = field(default_factory=Features)
    lifecycle: Lifecycle = field(default_factory=Lifecycle)

    @property
    def lateness(self) -> int:
        return int(self.time.lateness)

    @property
    def wait(self) -> int:
        """How long an impression waits before it is learned from."""
        if self.time.wait is not None:
            return int(self.time.wait)
        return max(int(task.window) for task in self.layout.tasks.values() if not task.after)

    @property
    def hold(self) -> int:
        """How long an impression is held, for its labels and to tell its repeats."""
        return max(self.wait, *(int(task.window) for task in self.layout.tasks.values()))

    @property
    def expiry(self) -> int:
        """How long state outlives its last event: at least long enough to be seen dormant."""
        return max(int(self.features.expiry), 2 * self.lifecycle.window)
