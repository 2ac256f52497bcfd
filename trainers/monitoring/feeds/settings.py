"""The settings of `[alerts.feeds]`."""

from dataclasses import dataclass

from stream.duration import DAY, MINUTE, Duration
from stream.errors import ConfigError, check_range


@dataclass(frozen=True)
class FeedSettings:
    detect: bool = True
    least_loss: float = 0.05
    least_silence: Duration = Duration(30 * MINUTE)
    topic_silence: Duration | None = None
    lag: Duration = Duration(5 * MINUTE)
    accept_after: Duration = Duration(14 * DAY)

    def __post_init__(self) -> None:
        check_range(self, least_loss=(0.01, 0.8))
        for name in ("least_silence", "topic_silence", "lag", "accept_after"):
            if getattr(self, name) == 0:
                raise ConfigError(f"{name} must be longer than 0s")
