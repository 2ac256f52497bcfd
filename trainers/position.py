"""The effect of where an item was shown, kept apart from what the model thinks of the item."""

import torch
from torch import Tensor, nn

_EXACT = 12  # slots up to here have a bucket each, and later ones share by doublings
_BUCKETS = 22
_MEMORY = 100_000  # samples


class PositionBias(nn.Module):
    """A term added to each task's logit in training (the shallow tower of Zhao et al., 2019).

    Bucket 0 is for an unknown position. Each later bucket's term is the one before plus a step,
    so that seldom used slots start from their neighbours.
    """

    counts: Tensor

    def __init__(self, tasks: int) -> None:
        super().__init__()
        self.steps = nn.Parameter(torch.zeros(_BUCKETS, tasks))
        self.register_buffer("counts", torch.eye(1, _BUCKETS)[0] * 1e-6)

    def slots(self, position: Tensor) -> Tensor:
        """`[B] -> [B, buckets]`, one-hot."""
        return (
            _bucket(position)[:, None] == torch.arange(_BUCKETS, device=position.device)
        ).float()

    def forward(self, slots: Tensor) -> Tensor:
        """`[B, buckets] -> [B, T]`"""
        return slots @ self._terms()

    def in_use(self) -> tuple[Tensor, Tensor]:
        """The terms `[P, T]` and shares `[P]` of the buckets that recent samples were in."""
        terms, shares = self._terms(), self._shares()
        used = shares > 1e-7
        # A GPU would have to be waited for to know how many there are.
        return (terms[used], shares[used]) if shares.is_cpu else (terms, shares * used)

    def _terms(self) -> Tensor:
        """`[buckets, T]`, centred on the traffic so that they leave the overall rate alone."""
        terms = torch.cat([self.steps[:1], self.steps[1:].cumsum(0)])
        return terms - self._shares() @ terms

    def _shares(self) -> Tensor:
        """`[buckets]`: the share of recent samples in each."""
        return self.counts / self.counts.sum()

    def observe(self, slots: Tensor, counted: Tensor) -> None:
        added = counted.float() @ slots
        self.counts.mul_((1 - added.sum() / _MEMORY).clamp(min=0.5)).add_(added)


def _bucket(position: Tensor) -> Tensor:
    shared = _EXACT + (position / _EXACT).clamp(min=1).log2().ceil().long()
    return (torch.where(position > _EXACT, shared, position) + 1).clamp(0, _BUCKETS - 1)
