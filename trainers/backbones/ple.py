"""Progressive layered extraction (Tang et al., RecSys 2020)."""

import torch
from torch import Tensor, nn

from trainers.layers import StackedLinear
from trainers.settings import ModelSettings


class PLE(nn.Module):
    """`[B, in] -> [T, B, width]`. With one layer it is CGC.

    >>> PLE(10, 3, ModelSettings())(torch.zeros(5, 10)).shape
    torch.Size([3, 5, 64])
    """

    def __init__(self, inputs: int, tasks: int, settings: ModelSettings) -> None:
        super().__init__()
        sizes = (inputs, *settings.expert_layers)
        self.width = sizes[-1]
        self.layers = nn.ModuleList(
            Extraction(sizes[i - 1], sizes[i], tasks, settings, last=i == len(sizes) - 1)
            for i in range(1, len(sizes))
        )

    def forward(self, x: Tensor) -> Tensor:
        own = shared = x
        for layer in self.layers:
            own, shared = layer(own, shared)
        return own


class Extraction(nn.Module):
    """One layer. A task's gate mixes its own and the shared experts; the shared gate mixes all.

    Each expert and gate reads its own branch: `own` is `[T, B, in]` and `shared` is `[B, in]`.
    """

    def __init__(
        self, inputs: int, size: int, tasks: int, settings: ModelSettings, last: bool
    ) -> None:
        super().__init__()
        self.size, self.own, self.shared = size, settings.task_experts, settings.shared_experts
        self.own_experts = StackedLinear(tasks, inputs, self.own * size)
        self.own_gates = StackedLinear(tasks, inputs, self.own + self.shared, gain=0.1)
        self.shared_experts = StackedLinear(self.shared, inputs, size) if self.shared else None
        self.shared_gate = None
        if self.shared and not last:
            self.shared_gate = StackedLinear(1, inputs, tasks * self.own + self.shared, gain=0.1)

    def forward(self, own: Tensor, shared: Tensor) -> tuple[Tensor, Tensor]:
        mine = list(self.own_experts(own).relu_().split(self.size, dim=2))
        ours = list(self.shared_experts(shared).relu_()) if self.shared_experts else []
        if self.shared_gate:
            everyone = [expert for stack in mine for expert in stack] + ours
            shared = _mix(self.shared_gate(shared).squeeze(0), everyone)
        return _mix(self.own_gates(own), mine + ours), shared


def _mix(logits: Tensor, experts: list[Tensor]) -> Tensor:
    """The experts' sum, weighted by a softmax of `[..., experts]` logits."""
    # A softmax over a short last axis is several times slower than over a leading one.
    gates = logits.movedim(-1, 0).softmax(0).unsqueeze(-1).unbind(0)
    mixed = gates[0] * experts[0]
    for gate, expert in zip(gates[1:], experts[1:], strict=True):
        mixed = torch.addcmul(mixed, gate, expert)
    return mixed
