"""Whether the models predict as well as they did."""

from typing import Any

from features.settings import FeatureSettings
from stream.state import Stateful
from trainers.lake import Lake
from trainers.monitoring.alerts import Alerts
from trainers.monitoring.decay.settings import DecaySettings
from trainers.monitoring.feeds.watch import FeedWatch


class DecayWatch(Stateful):
    def __init__(
        self,
        settings: DecaySettings,
        features: FeatureSettings,
        models: list[str],
        feeds: FeedWatch,
        alerts: Alerts,
        lake: Lake,
    ) -> None:
        self._features = features

    def status(self) -> dict[str, Any]:
        return {}
