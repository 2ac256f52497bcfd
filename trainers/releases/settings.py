"""The settings of `[releases]`."""

from dataclasses import dataclass

from stream.duration import DAY, MINUTE, Duration
from stream.errors import check_range


@dataclass(frozen=True)
class ReleaseSettings:
    gate: bool = True
    rate_factor: float = 2.0
    calibration_factor: float = 1.5
    loss_factor: float = 1.15
    reopen_after: Duration = Duration(2 * DAY)

    full_every: Duration = Duration(5 * MINUTE)
    keep: int = 5
    keep_for: Duration = Duration(14 * DAY)

    def __post_init__(self) -> None:
        factor = (1.01, 1000)
        # With one kept, a server could not start while the newest is damaged.
        check_range(
            self, rate_factor=factor, calibration_factor=factor, loss_factor=factor, keep=(2, 10**6)
        )
