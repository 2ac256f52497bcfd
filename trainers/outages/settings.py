"""The settings of `[outages]`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class OutageSettings:
    detect: bool = True
