"""The settings of `[alerts.drift]`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DriftSettings:
    detect: bool = True
