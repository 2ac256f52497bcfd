import numpy as np
import pytest

from trainers.monitoring.census.rates import histogram


@pytest.mark.parametrize("rate", [0.001, 0.02, 0.5])
def test_the_bins_resolve_a_rare_task_and_a_common_one(rate):
    odds = rate / (1 - rate) * np.random.default_rng(0).lognormal(0, 0.5, 10_000)
    rates = (odds / (1 + odds)).astype(np.float32)
    bins = histogram(rates)
    assert bins["users"].sum() == len(rates) and bins["users"].max() < 0.25 * len(rates)
    assert bins["total"].sum() == pytest.approx(rates.sum(dtype=np.float64))


def test_a_rate_on_an_edge_is_in_the_bin_above_and_nan_is_in_none():
    bins = histogram(np.array([0, 7, 20, np.nan], np.float32) / np.float32(20))
    assert list(zip(bins["low"], bins["high"], bins["users"], strict=True)) == [
        (0, 1e-5, 1),
        (0.35, 0.4, 1),
        (0.95, 1, 1),
    ]
