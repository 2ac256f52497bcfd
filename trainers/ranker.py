"""The dense part of a model: one value of each axis, put together."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from features.inputs import InputBuilder
from features.settings import FeatureSettings
from trainers.backbones.ple import PLE
from trainers.delays import LateLoss
from trainers.funnels.esmm import ESMM
from trainers.interest.mean import MeanInterest
from trainers.layers import Towers
from trainers.position import PositionBias
from trainers.prior import RatePrior
from trainers.scaler import RunningScaler
from trainers.settings import ModelSettings
from trainers.weighting.fixed import FixedWeighting
from trainers.weighting.stan import STAN

BACKBONES = {"ple": PLE}
FUNNELS = {"esmm": ESMM}
INTERESTS = {"none": None, "mean": MeanInterest}

# Our own features are logarithms, where a spread this small is noise. A user's numeric field may
# have any scale.
_OWN_FLOOR, _NUMERIC_FLOOR = 0.05, 1e-30


class Batch(NamedTuple):
    fields: Tensor  # [B, F, D]: the embeddings of the user, the item, then each categorical field
    history: Tensor  # [B, H, D]
    present: Tensor  # [B, H]: which entries of the history are not padding
    dense: Tensor  # [B, N], scaled
    odds: Tensor  # [B, 2, T]: the user's and the item's log odds against the population's
    base_rate: Tensor  # [B, T]: the population's rate given each task's parent


class Ranker(nn.Module):
    """A task's logit, given its parent, is the sum of what running rates say, a linear function of
    the dense inputs, and the task's tower. The first two carry a log too short for the tower.
    """

    odds_columns: Tensor
    user_fields: Tensor

    def __init__(self, settings: ModelSettings, features: FeatureSettings, seed: int) -> None:
        super().__init__()
        layout, inputs = features.layout, InputBuilder(features)
        tasks, size = len(layout.tasks), settings.embedding_size
        dense = inputs.dense
        floor = [_OWN_FLOOR] * (dense - inputs.numeric) + [_NUMERIC_FLOOR] * inputs.numeric
        self.scaler = RunningScaler(torch.tensor(floor))
        interest = INTERESTS[settings.interest]
        self.interest = interest(size) if interest else None
        width = (2 + len(layout.fields.categorical)) * size + dense
        width += self.interest.width if self.interest else 0
        self.backbone = BACKBONES[settings.backbone](width, tasks, settings)
        self.towers = Towers(tasks, self.backbone.width, settings.tower)
        self.linear = nn.Parameter(torch.zeros(dense, tasks))
        self.prior = RatePrior(layout)
        self.register_buffer("odds_columns", torch.tensor(inputs.odds), persistent=False)
        self.position = PositionBias(tasks)
        self.funnel = FUNNELS[settings.funnel](layout)
        self.late_loss = LateLoss(features)
        user_fields = torch.tensor([0, *range(2, 2 + len(layout.fields.user))])
        self.register_buffer("user_fields", user_fields, persistent=False)
        self.weighting = FixedWeighting()
        if settings.weighting == "stan":
            self.weighting = STAN(len(self.user_fields), size, tasks, features.expiry, seed)

    def forward(self, batch: Batch) -> Tensor:
        """`[B, T]` logits, before the effect of position."""
        parts = [batch.fields.flatten(1), batch.dense]
        if self.interest:
            parts.append(self.interest(batch.history, batch.present, batch.fields[:, 1]))
        towers = self.towers(self.backbone(torch.cat(parts, 1).T))
        return (
            torch.addmm(self.prior(batch.base_rate, batch.odds), batch.dense, self.linear) + towers
        )

    def probabilities(self, batch: Batch) -> Tensor:
        """`[B, T]`, given the impression. Every row gets the traffic's mix of positions."""
        terms, shares = self.position.in_use()
        each = self.funnel.log_probability(self(batch) + terms[:, None]).exp()
        return (each * shares[:, None, None]).sum(0).clamp(max=1)
