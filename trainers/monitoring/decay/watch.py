"""Whether the models predict as well as they did."""

from typing import Any

import numpy as np

from features.settings import FeatureSettings
from stream.state import Stateful
from trainers.held import HeldInputs
from trainers.lake import Lake
from trainers.monitoring.alerts import Alerts
from trainers.monitoring.decay.counts import ScoreCounts
from trainers.monitoring.decay.judge import Judge
from trainers.monitoring.decay.served import Unscored
from trainers.monitoring.decay.settings import DecaySettings
from trainers.monitoring.feeds.watch import FeedWatch


class DecayWatch(Stateful):
    """Runs behind the trainer's clock by up to a step, since it asks for no score early. Its
    results go by the times at which outcomes were known, and so do not show that.
    """

    saved = ("_unscored", "counts", "_judge")

    def __init__(
        self,
        settings: DecaySettings,
        features: FeatureSettings,
        models: list[str],
        feeds: FeedWatch,
        alerts: Alerts,
        lake: Lake,
    ) -> None:
        self._unscored = Unscored(features)
        self.counts = ScoreCounts(features, models, lake)
        self._judge = Judge(settings, features, models, feeds, alerts)

    def observe(self, outcomes: np.ndarray, at: np.ndarray) -> None:
        """Samples and corrections, and the time of each one's impression."""
        self._unscored.push(outcomes, at)

    def advance(self, through: int, held: HeldInputs) -> None:
        """Count what was known by then. `held` has the scores of all impressions up to then."""
        if served := self._unscored.pop(through, held):
            self.counts.add(served)
            self._judge.add(served)
        self.counts.write_due(through)
        self._judge.judge(through)

    def reset(self, now: int) -> None:
        """Resolve the open alerts, forget the models' past, and warm up again."""
        self._judge.reset(now)

    def status(self) -> dict[str, Any]:
        return self._judge.status()
