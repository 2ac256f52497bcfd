import numpy as np
import pytest

from stream.ordering import stable_order


def expected_order(rows, width):
    return sorted(range(len(rows)), key=lambda index: rows[index, :width].tolist())


@pytest.mark.parametrize("width", [1, 2, 4])
def test_rows_sort_by_their_first_columns_and_ties_keep_their_order(width):
    rng = np.random.default_rng(width)
    for size in [*range(35), 127, 128, 129, 1000]:
        rows = rng.choice([-(2**63), -1, 0, 2**63 - 1], (size, 4))
        assert stable_order(rows, width).tolist() == expected_order(rows, width)


@pytest.mark.parametrize("slope", [1, 0, -1])
@pytest.mark.parametrize("noise", [1, 4])
def test_rows_that_are_nearly_in_order_or_in_reverse_are_sorted(slope, noise):
    rows = np.random.default_rng(0).integers(noise, size=(300, 2))
    rows[:, 0] += slope * (np.arange(300) // 3)
    assert stable_order(rows, 2).tolist() == expected_order(rows, 2)
