"""The settings of `[alerts.decay]`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DecaySettings:
    detect: bool = True
