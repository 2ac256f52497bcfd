"""Scaling numbers by statistics that are learned on the fly."""

import torch
from torch import Tensor, nn

_MEMORY = 100_000  # samples
_LIMIT = 5.0


class RunningScaler(nn.Module):
    """`(x - mean) / sqrt(variance + floor)`, clipped, with NaN as the mean: `[B, N] -> [B, N]`."""

    count: Tensor
    mean: Tensor
    variance: Tensor
    floor: Tensor

    def __init__(self, floor: Tensor) -> None:
        super().__init__()
        for name in ("count", "mean", "variance"):
            self.register_buffer(name, torch.zeros_like(floor))
        self.register_buffer("floor", floor, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        scale = (self.variance + self.floor).rsqrt() * (self.count > 0)
        return ((x - self.mean) * scale).clamp_(-_LIMIT, _LIMIT).nan_to_num_(0.0)

    def observe(self, x: Tensor, counted: Tensor) -> None:
        present = x.isfinite() & counted[:, None]
        added = present.sum(0)
        total = (self.count + added).clamp(min=1)
        # Squares taken about zero would lose a small spread on a high level to rounding.
        first = torch.where(present, x, 0.0).sum(0) / total
        self.mean.copy_(torch.where(self.count > 0, self.mean, first))
        centred = torch.where(present, x - self.mean, 0.0)
        shift = centred.sum(0) / total
        change = (centred.square().sum(0) - self.variance * added) / total - shift.square()
        self.mean += shift
        self.variance.add_(change).clamp_(min=0)
        self.count.add_(added).clamp_(max=_MEMORY)
