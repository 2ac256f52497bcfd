"""Fused Adam, called directly, since `torch.optim.Adam` spends seconds importing a compiler."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam

from stream.state import State, Stateful

# The mean gradient's norm is cut to this.
_MAX_GRADIENT = 10.0


class Adam(Stateful):
    """The parameters become views of one vector, so that a step is a few calls for any model."""

    def __init__(self, groups: Sequence[tuple[Sequence[Tensor], float]]) -> None:
        """Each group is its parameters and their learning rate."""
        self.parameters = [p for parameters, _ in groups for p in parameters]
        self._rates = [rate for _, rate in groups]
        self._sizes = [sum(p.numel() for p in parameters) for parameters, _ in groups]
        self._vector = torch.nn.utils.parameters_to_vector(self.parameters).detach()
        torch.nn.utils.vector_to_parameters(self._vector, self.parameters)
        self._moments = {
            "mean": torch.zeros_like(self._vector),
            "square": torch.zeros_like(self._vector),
            "steps": self._vector.new_zeros(len(groups)),
        }

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], rows: Tensor, wanted: Tensor) -> Tensor:
        """Move by `gradients / rows`, if that is `wanted` and finite. Returns whether it was."""
        gradient = torch.cat([each.reshape(-1) for each in gradients])
        norm = gradient.norm()
        wanted = wanted & norm.isfinite()
        divisor, skip = torch.maximum(norm / _MAX_GRADIENT, rows), (~wanted).float()
        vectors = (self._vector, gradient, self._moments["mean"], self._moments["square"])
        parts = zip(*(vector.split(self._sizes) for vector in vectors), strict=True)
        for (own, slope, mean, square), steps, rate in zip(
            parts, self._moments["steps"], self._rates, strict=True
        ):
            adam(
                [own],
                [slope],
                [mean],
                [square],
                [],
                [steps],
                fused=True,
                grad_scale=divisor,
                found_inf=skip,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=rate,
                weight_decay=0.0,
                eps=1e-8,
                maximize=False,
            )
        return wanted

    def reset(self) -> None:
        for tensor in self._moments.values():
            tensor.zero_()

    def state_dict(self) -> State:
        return {name: tensor.cpu().numpy() for name, tensor in self._moments.items()}

    def load_state_dict(self, state: State) -> None:
        for name, tensor in self._moments.items():
            tensor.copy_(torch.tensor(state[name]))
