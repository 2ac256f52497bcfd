"""A release in memory: the models, and what their inputs and the bandits need of the trainer."""

from copy import deepcopy

import torch

from features.items import ItemStatistics
from features.settings import FeatureSettings
from features.stages import StageRule
from stream.state import State, Stateful
from trainers.bandits import Posteriors
from trainers.scorer import Scorer
from trainers.settings import BanditSettings, ModelSettings
from trainers.trainer import Trainer

_SHARED = ("items", "stages", "posteriors")


class Release(Stateful):
    saved = _SHARED

    def __init__(
        self,
        features: FeatureSettings,
        models: dict[str, ModelSettings],
        bandits: BanditSettings,
        seed: int,
    ) -> None:
        self.models = {
            name: Scorer(model, features, seed, torch.device("cpu"))
            for name, model in models.items()
        }
        self.items = ItemStatistics(features)
        self.stages = StageRule(features)
        self.posteriors = Posteriors(bandits, features)

    def state_dict(self) -> State:
        weights = {name: model.weights(full=True) for name, model in self.models.items()}
        return super().state_dict() | {"models": weights}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._load_models(state)

    def apply_changes(self, changes: State) -> None:
        super().apply_changes(changes)
        self._load_models(changes)

    def _load_models(self, state: State) -> None:
        for name, weights in state["models"].items():
            self.models[name].load_weights(weights)


def take_from(trainer: Trainer, weights: dict[str, State], full: bool) -> State:
    """A release of the trainer with these models' `weights`: all of it, or what has changed since
    the last call.
    """
    state: State = {"models": weights}
    for name in _SHARED:
        part = getattr(trainer, name)
        state[name] = deepcopy(part.state_dict()) if full else part.changes()
        part.track_changes()
    for name in weights:
        trainer.learners[name].mark_released()
    return state
