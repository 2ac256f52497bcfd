"""The settings of `[alerts.feeds]`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FeedSettings:
    detect: bool = True
