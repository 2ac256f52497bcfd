import torch

from nearline.config import from_plain
from trainers.prior import RatePrior


def test_a_child_task_counts_only_the_odds_that_its_parent_does_not_explain():
    prior = RatePrior(from_plain({}).layout)
    with torch.no_grad():
        prior.trust.copy_(torch.tensor([[1.0, 0.5], [0.25, 2.0]]))
        prior.bias.fill_(0.1)
    user, item = [1.0, 3.0], [-2.0, -2.0]
    logits = prior(torch.full((1, 2), 0.5), torch.tensor([[user, item]]))
    torch.testing.assert_close(logits, torch.tensor([[0.1 + 1 - 0.5, 0.1 + 0.5 * 2]]))
