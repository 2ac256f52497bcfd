"""The settings of `[releases]`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReleaseSettings:
    gate: bool = True
