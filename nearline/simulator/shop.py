"""The settings of a simulated shop, and its calendar."""

import math
from dataclasses import dataclass
from datetime import date, timedelta
from numbers import Integral, Real

from stream.errors import ConfigError

# The simulator counts in milliseconds, as its log does.
SECOND_MS = 1_000
HOUR_MS = 3_600 * SECOND_MS
DAY_MS = 24 * HOUR_MS


@dataclass(frozen=True)
class Shop:
    """What to simulate. Equal settings give equal files. Days count from 0."""

    users: int = 4000
    items: int = 2000
    days: int = 14
    seed: int = 0
    drift_day: int | None = None
    drift_size: float = 1.5
    click_cycle: float = 0.0
    visits_per_day: float = 0.5
    position_effect: float = 0.5
    purchase_delay_hours: float = 8.0
    organic_share: float = 0.15
    repeat_share: float = 0.005
    start: date = date(2026, 1, 1)

    def __post_init__(self) -> None:
        for name in ("users", "items", "days"):
            self._check(name, Integral, 1)
        self._check("seed", Integral, 0)
        if self.drift_day is not None:
            self._check("drift_day", Integral, 0, self.days - 1)
        self._check("drift_size", Real, -20, 20)
        self._check("click_cycle", Real, 0, 20)
        self._check("visits_per_day", Real, 0, 1000)
        self._check("position_effect", Real, 0, 20)
        self._check("purchase_delay_hours", Real, 0.001, 1000)
        self._check("organic_share", Real, 0, 1)
        self._check("repeat_share", Real, 0, 1)
        if type(self.start) is not date:
            raise ConfigError(f"start must be a date, got {self.start!r}")
        if self.days > (date.max - self.start).days:
            raise ConfigError(f"days must end before the year 10000, got {self.days}")

    def _check(self, name: str, kind: type, low: float, high: float = math.inf) -> None:
        value = getattr(self, name)
        if not (isinstance(value, kind) and low <= getattr(self, name) <= high):
            number = "a whole number" if kind is Integral else "a number"
            bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
            raise ConfigError(f"{name} must be {number} {bounds}, got {value!r}")

    def date_of(self, day: int) -> date:
        return self.start + timedelta(days=int(day))

    def midnight(self, day: int) -> int:
        """When `day` begins, in epoch milliseconds, UTC."""
        return (self.date_of(day) - date(1970, 1, 1)).days * DAY_MS
