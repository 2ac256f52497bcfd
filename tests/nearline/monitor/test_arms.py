import pytest
from scipy import stats

from nearline.monitor.arms import interval


@pytest.mark.parametrize(
    "shapes",
    [(1, 1), (2.5, 40), (0.02, 20), (0.3, 0.2), (2e-8, 20), (30, 0.5), (4e6, 9e7)],
    ids=str,
)
def test_an_interval_is_the_betas_central_95_percent(shapes):
    low, high = stats.beta(*shapes).interval(0.95)
    assert interval(*shapes) == pytest.approx([low, high], abs=0.005 * (high - low) + 1e-12)
