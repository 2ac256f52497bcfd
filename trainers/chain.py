"""The chance of getting through a chain of tasks, in log space."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid


class Chains(nn.Module):
    """A task's chance is the product of the sigmoids of its own logit and of those `before` it."""

    members: Tensor

    def __init__(self, before: Sequence[Sequence[int]]) -> None:
        super().__init__()
        members = torch.eye(len(before))
        for task, earlier in enumerate(before):
            members[list(earlier), task] = 1
        self.register_buffer("members", members, persistent=False)

    def forward(self, logits: Tensor) -> Tensor:
        """`log(p)`: `[..., T] -> [..., T]`"""
        return logsigmoid(logits) @ self.members

    def both(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """`log(p)` and `log(1 - p)`, each `[B, T]`."""
        log_p = self(logits)
        # 1 - p is the sum of the chances of stopping at each task of the chain. Unlike a
        # subtraction, that keeps its gradient where p rounds to 1.
        return log_p, ((log_p - logits)[:, :, None] + self.members.log()).logsumexp(1)
