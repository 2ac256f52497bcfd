"""The entire space multi-task model (Ma et al., SIGIR 2018), along any chain of `after`."""

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from stream.events import EventLayout


class ESMM(nn.Module):
    """`p(task) = p(parent) * sigmoid(logit)`, learned from all impressions."""

    chain: Tensor

    def __init__(self, layout: EventLayout) -> None:
        super().__init__()
        chain = torch.eye(len(layout.tasks))
        for task in range(len(chain)):
            chain[layout.ancestors(task), task] = 1
        self.register_buffer("chain", chain, persistent=False)

    def log_probability(self, logits: Tensor) -> Tensor:
        """`[..., T] -> [..., T]`, each given the impression."""
        return logsigmoid(logits) @ self.chain

    def losses(self, logits: Tensor, labels: Tensor, in_time: Tensor) -> Tensor:
        """`[B, T]` cross-entropies of `in_time * p`, the chance of a label within the wait."""
        log_p = self.log_probability(logits)
        # 1 - p is the sum of the chances of stopping at each task of the chain. Unlike a
        # subtraction, that keeps its gradient where p rounds to 1.
        log_never = ((log_p - logits)[:, :, None] + self.chain.log()).logsumexp(1)
        log_not_yet = torch.logaddexp(log_never, log_p + (1 - in_time).log())
        return -torch.where(labels, log_p + in_time.log(), log_not_yet)
