"""What the running rates alone say of an impression, which a network takes long to find."""

import torch
from torch import Tensor, nn

from stream.events import EventLayout

# In the user's odds and the item's. An item's rate also reflects its slots, so it must earn trust.
_FIRST_TRUST = (0.6, 0.0)


class RatePrior(nn.Module):
    """`logit(population's rate) + bias + a * user's log odds + b * item's`, given the parent."""

    given_parent: Tensor

    def __init__(self, layout: EventLayout) -> None:
        super().__init__()
        tasks = len(layout.tasks)
        self.bias = nn.Parameter(torch.zeros(tasks))
        self.trust = nn.Parameter(torch.tensor(_FIRST_TRUST)[:, None].repeat(1, tasks))
        # The odds are given the impression. Less the parent's, they are nearly given the parent.
        given_parent = torch.eye(tasks)
        for task, parent in enumerate(layout.parents):
            if parent >= 0:
                given_parent[parent, task] = -1
        self.register_buffer("given_parent", given_parent, persistent=False)

    def forward(self, base_rate: Tensor, odds: Tensor) -> Tensor:
        """`[B, T], [B, 2, T] -> [B, T]`"""
        return base_rate.logit() + self.bias + (odds @ self.given_parent * self.trust).sum(1)
