"""Fused Adam, called directly, since `torch.optim.Adam` spends seconds importing a compiler."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adam import adam

from stream.state import State, Stateful


class Adam(Stateful):
    def __init__(self, parameters: Iterable[Tensor], learning_rate: float) -> None:
        self._parameters, self._learning_rate = list(parameters), learning_rate
        self._moments = {
            "mean": [torch.zeros_like(p) for p in self._parameters],
            "square": [torch.zeros_like(p) for p in self._parameters],
            "steps": [p.new_zeros(()) for p in self._parameters],
        }

    @torch.no_grad()
    def step(self, gradients: Iterable[Tensor], divisor: Tensor) -> None:
        """Move the parameters by `gradients / divisor`."""
        adam(
            self._parameters,
            # The fused kernel walks memory, so a transposed gradient would be misread.
            [gradient.contiguous() for gradient in gradients],
            self._moments["mean"],
            self._moments["square"],
            [],
            self._moments["steps"],
            fused=True,
            grad_scale=divisor,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self._learning_rate,
            weight_decay=0.0,
            eps=1e-8,
            maximize=False,
        )

    def state_dict(self) -> State:
        return {name: [t.cpu().numpy() for t in each] for name, each in self._moments.items()}

    def load_state_dict(self, state: State) -> None:
        for name, tensors in self._moments.items():
            for tensor, stored in zip(tensors, state[name], strict=True):
                tensor.copy_(torch.tensor(stored))
