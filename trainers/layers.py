"""Layers that several parts of a model are built from.

Their tensors have the batch last. Experts and gates are then whole rows of one product, and a
softmax over a few gates runs along the batch, which on a CPU is several times faster.
"""

import torch
from torch import Tensor, nn


class StackedLinear(nn.Module):
    """`count` independent linear layers: `[count, in, B] -> [count, out, B]`."""

    def __init__(self, count: int, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(count, outputs, inputs) * gain * inputs**-0.5)
        self.bias = nn.Parameter(torch.zeros(count, outputs, 1))

    def forward(self, x: Tensor) -> Tensor:
        """An `x` of `[in, B]` goes to every layer."""
        if x.dim() == 3:
            return torch.baddbmm(self.bias, self.weight, x)
        out = torch.addmm(self.bias.flatten(0, 1), self.weight.flatten(0, 1), x)
        return out.view(*self.weight.shape[:2], x.shape[1])


class Towers(nn.Module):
    """A small network for each task, whose output starts near zero: `[T, in, B] -> [B, T]`."""

    def __init__(self, tasks: int, inputs: int, hidden: int) -> None:
        super().__init__()
        self.hidden = StackedLinear(tasks, inputs, hidden)
        self.output = StackedLinear(tasks, hidden, 1, gain=0.3)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(self.hidden(x).relu_()).squeeze(1).T
