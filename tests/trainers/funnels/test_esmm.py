from itertools import product

import numpy as np
import pytest
import torch

from stream.duration import HOUR, Duration
from stream.events import EventLayout, Task
from trainers.funnels.esmm import ESMM

AFTER = {"click": None, "cart": "click", "purchase": "cart", "stay": "click", "hide": None}
LAYOUT = EventLayout({name: Task(Duration(HOUR), after) for name, after in AFTER.items()})
FUNNEL = ESMM(LAYOUT)


def products(logits):
    click, cart, purchase, stay, hide = (1 / (1 + np.exp(-logits.double().numpy()))).T
    return np.column_stack([click, click * cart, click * cart * purchase, click * stay, hide])


def test_probabilities_multiply_along_each_chain():
    logits = 3 * torch.randn(100, 5)
    np.testing.assert_allclose(FUNNEL.log_probability(logits).exp(), products(logits), rtol=1e-5)


@pytest.mark.parametrize("in_time", [[1.0] * 5, [1.0, 0.9, 0.2, 1.0, 0.5]])
def test_the_loss_is_the_cross_entropy_of_a_label_within_the_wait(in_time):
    logits, labels = 3 * torch.randn(100, 5), torch.rand(100, 5) < 0.5
    p = products(logits) * in_time
    expected = -np.where(labels, np.log(p), np.log1p(-p))
    losses = FUNNEL.losses(logits, labels, torch.tensor(in_time))
    np.testing.assert_allclose(losses, expected, rtol=1e-4, atol=1e-5)


def test_the_gradient_matches_finite_differences():
    logits = torch.randn(4, 5, dtype=torch.float64, requires_grad=True)
    labels, in_time = torch.rand(4, 5) < 0.5, torch.tensor([1, 0.9, 0.2, 1, 0.5]).double()
    funnel = ESMM(LAYOUT).double()
    assert torch.autograd.gradcheck(lambda x: funnel.losses(x, labels, in_time), logits)


@pytest.mark.parametrize("label", [False, True])
@pytest.mark.parametrize("in_time", [1.0, 0.3])
def test_huge_logits_give_finite_losses_and_bounded_gradients(label, in_time):
    logits = torch.tensor(list(product([-1e4, -90.0, 0.0, 90.0, 1e4], repeat=5)))
    labels = torch.full(logits.shape, label)
    losses = FUNNEL.losses(logits.requires_grad_(), labels, torch.full((5,), in_time))
    losses.sum().backward()
    assert losses.isfinite().all()
    # The click's logit is in four losses, each with a slope of at most 1.
    assert logits.grad.abs().max() <= 4.01


@pytest.mark.parametrize(
    ("logit", "label", "loss", "slope"),
    [(200.0, False, 200 - np.log(3), 1 / 3), (-200.0, True, 600, -1)],
)
def test_a_sure_and_wrong_purchase_still_teaches_its_whole_chain(logit, label, loss, slope):
    logits = torch.full((1, 5), logit, requires_grad=True)
    purchase = FUNNEL.losses(logits, torch.full((1, 5), label), torch.ones(5))[0, 2]
    purchase.backward()
    assert purchase.item() == pytest.approx(loss, rel=1e-5)
    np.testing.assert_allclose(logits.grad[0], [slope] * 3 + [0, 0], atol=1e-4)
