"""The chance of getting through a chain of tasks, in log space."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid


def members(before: Sequence[Sequence[int]]) -> np.ndarray:
    """`[T, T]`: a column for each task, with ones for itself and those `before` it."""
    matrix = np.eye(len(before), dtype=np.float32)
    for task, earlier in enumerate(before):
        matrix[list(earlier), task] = 1
    return matrix


class Chains(nn.Module):
    """A task's chance is the product of the sigmoids of its own logit and of those `before` it."""

    members: Tensor

    def __init__(self, before: Sequence[Sequence[int]]) -> None:
        super().__init__()
        self.register_buffer("members", torch.from_numpy(members(before)), persistent=False)

    def forward(self, logits: Tensor) -> Tensor:
        """`log(p)`: `[..., T] -> [..., T]`"""
        return logsigmoid(logits) @ self.members

    def both(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """`log(p)` and `log(1 - p)`, each `[B, T]`."""
        log_p = self(logits)
        # 1 - p is the sum of the chances of stopping at each task of the chain. Unlike a
        # subtraction, that keeps its gradient where p rounds to 1.
        return log_p, ((log_p - logits)[:, :, None] + self.members.log()).logsumexp(1)
