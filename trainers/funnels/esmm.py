"""The entire space multi-task model (Ma et al., SIGIR 2018), along any chain of `after`."""

import torch
from torch import Tensor, nn

from stream.events import EventLayout
from trainers.chain import Chains


class ESMM(nn.Module):
    """`p(task) = p(parent) * sigmoid(logit)`, learned from all impressions."""

    def __init__(self, layout: EventLayout) -> None:
        super().__init__()
        self.chains = Chains([layout.ancestors(task) for task in range(len(layout.tasks))])

    def log_probability(self, logits: Tensor) -> Tensor:
        """`[..., T] -> [..., T]`, each given the impression."""
        return self.chains(logits)

    def losses(self, logits: Tensor, labels: Tensor, in_time: Tensor) -> Tensor:
        """`[B, T]` cross-entropies of `in_time * p`, the chance of a label within the wait."""
        log_p, log_never = self.chains.both(logits)
        log_not_yet = torch.logaddexp(log_never, log_p + (1 - in_time).log())
        return -torch.where(labels, log_p + in_time.log(), log_not_yet)
