"""Layers that several parts of a model are built from."""

import torch
from torch import Tensor, nn


class StackedLinear(nn.Module):
    """`count` independent linear layers in one product: `[count, B, in] -> [count, B, out]`."""

    def __init__(self, count: int, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(count, inputs, outputs) * gain * inputs**-0.5)
        self.bias = nn.Parameter(torch.zeros(count, 1, outputs))

    def forward(self, x: Tensor) -> Tensor:
        """An `x` of `[B, in]` goes to every layer."""
        return torch.baddbmm(self.bias, x.expand(len(self.weight), -1, -1), self.weight)


class Towers(nn.Module):
    """A small network for each task, whose output starts near zero: `[T, B, in] -> [B, T]`."""

    def __init__(self, tasks: int, inputs: int, hidden: int) -> None:
        super().__init__()
        self.hidden = StackedLinear(tasks, inputs, hidden)
        self.output = StackedLinear(tasks, hidden, 1, gain=0.3)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(self.hidden(x).relu()).squeeze(2).T
