"""The settings of `[alerts.decay]`."""

from dataclasses import dataclass

from stream.duration import DAY, Duration
from stream.errors import check_range


@dataclass(frozen=True)
class DecaySettings:
    detect: bool = True
    calibration_factor: float = 1.25
    auc_drop: float = 0.03
    accept_after: Duration = Duration(7 * DAY)

    def __post_init__(self) -> None:
        check_range(self, calibration_factor=(1.01, 1000), auc_drop=(0.001, 1))
