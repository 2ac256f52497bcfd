"""Whether the input still arrives whole."""

from typing import Any

import numpy as np

from features.settings import FeatureSettings
from stream.duration import NEVER
from stream.state import Stateful
from trainers.lake import Lake
from trainers.monitoring.alerts import Alerts
from trainers.monitoring.feeds.settings import FeedSettings
from trainers.outages.pauses import Pauses


class FeedWatch(Stateful):
    def __init__(
        self,
        settings: FeedSettings,
        features: FeatureSettings,
        pauses: Pauses,
        alerts: Alerts,
        lake: Lake,
    ) -> None:
        self._features, self._pauses = features, pauses

    def observe(self, through: int, at: np.ndarray, outcomes: np.ndarray) -> None:
        """All that became known since the last call: the exposures' times, and the outcomes."""

    def whole_since(self, now: int) -> np.ndarray:
        """`[T]`: as far as was known `now`, the time since which all the task's labels came."""
        return np.maximum(self._pauses.whole_since(now), NEVER)

    def doubted(self, now: int) -> np.ndarray:
        """`[T]`: whether `now` orphans hinted at a loss of the task's labels, short of an alert."""
        return np.zeros(len(self._features.layout.tasks), np.bool_)

    def status(self) -> dict[str, Any]:
        return {}
