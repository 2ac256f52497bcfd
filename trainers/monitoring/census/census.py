"""Counting the users at the end of each period."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from features.settings import FeatureSettings
from features.stages import StageRule
from stream.state import Stateful
from trainers.lake import Lake
from trainers.learner import Learner


class Census(Stateful):
    def __init__(
        self, features: FeatureSettings, learners: Mapping[str, Learner], lake: Lake
    ) -> None:
        self._features, self._learners, self._lake = features, learners, lake

    def take(
        self,
        summary: pa.RecordBatch,
        users: np.ndarray,
        stages: np.ndarray,
        rule: StageRule,
        complete: bool,
    ) -> None:
        """`users` are the summary's keys. A period that is not `complete` changes no state."""
