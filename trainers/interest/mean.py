"""The mean of the history's embeddings."""

import torch
from torch import Tensor, nn


class MeanInterest(nn.Module):
    """The mean, and its product with the candidate, which a network is slow to find by itself."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.width = 2 * size

    def forward(self, history: Tensor, present: Tensor, candidate: Tensor) -> Tensor:
        """`[B, H, D]` with zeros as padding, `[B, H]`, `[B, D] -> [B, 2D]`"""
        mean = history.sum(1) / present.sum(1, keepdim=True).clamp(min=1)
        return torch.cat([mean, mean * candidate], 1)
