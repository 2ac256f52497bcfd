"""The settings of `[alerts.drift]`."""

from dataclasses import dataclass

from stream.errors import check_range


@dataclass(frozen=True)
class DriftSettings:
    detect: bool = True
    min_change: float = 0.2  # of a rate, as a share of the larger of the two
    min_shift: float = 0.04  # of a stage's share of the users
    noise: float = 5.5  # standard errors

    def __post_init__(self) -> None:
        check_range(self, min_change=(0.01, 0.95), min_shift=(0.001, 0.95), noise=(1, 100))
