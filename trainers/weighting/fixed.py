"""Every task of every sample counts the same."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from stream.state import Stateful


class Users(NamedTuple):
    """What a weighting may know of the users of a step's samples."""

    keys: np.ndarray  # [B]
    fields: Tensor  # [B, F, D]: the embeddings of the user's id and attributes
    activity: Tensor  # [B, A], scaled
    population_rate: Tensor  # [B, T], given the impression
    pseudo_label: Tensor  # [B, T], NaN with no history


class FixedWeighting(nn.Module):
    """Also the interface of the axis. `memory` is whatever state is not in tensors."""

    def __init__(self) -> None:
        super().__init__()
        self.memory = Stateful()

    def forward(self, users: Users, now: int) -> tuple[Tensor, Tensor | float]:
        """`[B, T]` weights with no gradient, and a loss of the weighting's own, summed."""
        return torch.ones_like(users.population_rate), 0.0
