"""The settings of `[alerts]`."""

from dataclasses import dataclass, field

from trainers.monitoring.decay.settings import DecaySettings
from trainers.monitoring.drift.settings import DriftSettings
from trainers.monitoring.feeds.settings import FeedSettings


@dataclass(frozen=True)
class AlertSettings:
    drift: DriftSettings = field(default_factory=DriftSettings)
    decay: DecaySettings = field(default_factory=DecaySettings)
    feeds: FeedSettings = field(default_factory=FeedSettings)
