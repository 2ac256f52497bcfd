import numpy as np
import pytest
import torch

from trainers.interest.mean import MeanInterest


@pytest.mark.parametrize("length", [0, 1, 5])
@pytest.mark.parametrize("padding", [0, 1, 15])
def test_it_is_the_mean_of_the_history_and_its_product_however_padded(length, padding):
    history, candidate = torch.randn(3, length, 4), torch.randn(3, 4)
    padded = torch.cat([history, torch.zeros(3, padding, 4)], 1)
    present = (torch.arange(length + padding) < length).expand(3, -1)
    mean = history.numpy().mean(1) if length else np.zeros((3, 4))
    interest = MeanInterest(4)
    given = interest(padded, present, candidate)
    assert given.shape == (3, interest.width)
    np.testing.assert_allclose(given, np.hstack([mean, mean * candidate.numpy()]), atol=1e-6)


def test_each_row_is_divided_by_its_own_length():
    present = torch.arange(4) < torch.arange(5)[:, None]
    given = MeanInterest(1)(3.0 * present[:, :, None], present, torch.full((5, 1), 2.0))
    assert given.tolist() == [[0, 0]] + [[3, 6]] * 4
