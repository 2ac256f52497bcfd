"""Every task of every sample counts the same."""

from typing import NamedTuple

import numpy as np
from torch import Tensor, nn

from stream.state import Stateful


class Users(NamedTuple):
    """What a weighting may know of the users of a step's rows."""

    fields: Tensor  # [B, F, D]: the embeddings of the user's id and attributes
    activity: Tensor  # [B, A], scaled
    population_rate: Tensor  # [B, T], given the impression
    pseudo_label: Tensor  # [B, T], NaN with no history, and in a row that is no sample


class FixedWeighting(nn.Module):
    """Also the interface of the axis. `memory` is whatever state is not in tensors."""

    def __init__(self) -> None:
        super().__init__()
        self.memory = Stateful()

    def weights(self, users: np.ndarray, rate: np.ndarray, now: int) -> np.ndarray:
        """Before a step: `[S, T]` weights, from its samples' users and the population's rates."""
        return np.ones_like(rate)

    def forward(self, users: Users) -> tuple[Tensor | float, Tensor]:
        """In the step: a loss of the weighting's own, summed, and `[B, ...]` notes."""
        return 0.0, users.population_rate

    def remember(self, users: np.ndarray, notes: np.ndarray, now: int) -> None:
        """After a step that was finite."""
