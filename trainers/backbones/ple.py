"""Progressive layered extraction (Tang et al., RecSys 2020)."""

import torch
from torch import Tensor, nn

from trainers.layers import StackedLinear
from trainers.settings import ModelSettings


class PLE(nn.Module):
    """`[in, B] -> [T, width, B]`. With one layer it is CGC.

    >>> PLE(10, 3, ModelSettings(expert_layers=(16, 8)))(torch.zeros(10, 5)).shape
    torch.Size([3, 8, 5])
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

    Each expert and gate reads its own branch: `own` is `[T, in, B]` and `shared` is `[in, B]`. A
    branch's experts and gate are rows of one linear layer, in that order.
    """

    def __init__(
        self, inputs: int, size: int, tasks: int, settings: ModelSettings, last: bool
    ) -> None:
        super().__init__()
        own, shared = settings.task_experts, settings.shared_experts
        # Nothing reads the last layer's shared branch, so it has no gate.
        self.own_rows = [size] * own + [own + shared]
        self.shared_rows = [size] * shared + [0 if last else tasks * own + shared]
        self.own = StackedLinear(tasks, inputs, sum(self.own_rows))
        self.shared = StackedLinear(1, inputs, sum(self.shared_rows)) if shared else None

    def forward(self, own: Tensor, shared: Tensor) -> tuple[Tensor, Tensor]:
        mine, gate = _experts_and_gate(self.own(own), self.own_rows)
        ours: list[Tensor] = []
        if self.shared:
            ours, shared_gate = _experts_and_gate(self.shared(shared).squeeze(0), self.shared_rows)
            if len(shared_gate):
                shared = _mix(shared_gate, [expert for stack in mine for expert in stack] + ours)
        return _mix(gate, mine + ours), shared


def _experts_and_gate(rows: Tensor, sizes: list[int]) -> tuple[list[Tensor], Tensor]:
    *experts, gate = rows.split(sizes, dim=-2)
    return [expert.relu() for expert in experts], gate


def _mix(gate: Tensor, experts: list[Tensor]) -> Tensor:
    """The sum of the experts, weighted by a softmax of `[..., experts, B]` logits."""
    shares = gate.softmax(-2).split(1, dim=-2)
    mixed = shares[0] * experts[0]
    for share, expert in zip(shares[1:], experts[1:], strict=True):
        mixed = torch.addcmul(mixed, share, expert)
    return mixed
