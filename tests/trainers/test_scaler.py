import numpy as np
import pytest
import torch

from tests.trainers.steps import new_learner
from trainers.scaler import RunningScaler


def scaler_of(x, floor=0.0, step=32):
    scaler = RunningScaler(torch.full((x.shape[1],), floor))
    for part in torch.tensor(x, dtype=torch.float32).split(step):
        scaler.observe(part, torch.ones(len(part), dtype=torch.bool))
    return scaler


def scaled(scaler, x):
    return scaler(torch.tensor(x, dtype=torch.float32)).numpy()


@pytest.mark.parametrize("step", [1, 32, 1000])
def test_it_standardises_as_numpy_does_leaving_out_what_is_missing(step):
    random = np.random.default_rng(0)
    x = random.normal([0, 5, -300], [1, 0.5, 40], (1000, 3))
    x[random.random(x.shape) < 0.2] = np.nan
    expected = (x - np.nanmean(x, 0)) / np.sqrt(np.nanvar(x, 0) + 0.05)
    np.testing.assert_allclose(
        scaled(scaler_of(x, 0.05, step), x), np.nan_to_num(expected), atol=1e-3
    )


def test_outliers_are_clipped_and_a_column_never_seen_gives_zero():
    scaler = scaler_of(np.array([[-1, np.nan], [1, np.nan], [np.inf, np.nan]]), 1e-12)
    x = [[1, 3], [1e30, 1e30], [-np.inf, np.inf], [np.nan, np.nan]]
    assert scaled(scaler, x).tolist() == [[1, 0], [5, 0], [-5, 0], [0, 0]]


def test_a_step_with_no_samples_changes_nothing():
    x = np.random.default_rng(0).normal(size=(50, 2))
    scaler = scaler_of(x)
    before = scaled(scaler, x)
    scaler.observe(torch.ones(3, 2), torch.zeros(3, dtype=torch.bool))
    np.testing.assert_array_equal(scaled(scaler, x), before)


def test_it_forgets_an_old_level():
    scaler = scaler_of(np.repeat([[0.0], [1.0]], 500_000, axis=0), step=10_000)
    assert scaler.mean.item() > 0.98


def as_a_numeric_field(values):
    """What a model's own scaler makes of a numeric field, which is its last dense input."""
    scaler = new_learner().ranker.scaler
    x = torch.tensor(np.log1p(values), dtype=torch.float32)[:, None].expand(-1, len(scaler.mean))
    for part in x.split(37):
        scaler.observe(part, torch.ones(len(part), dtype=torch.bool))
    return scaler(x)[:, -1].numpy()


@pytest.mark.parametrize("value", [0, 1e-9, 0.1, 19.99, 1234.5, 1.7e9, 1e30, 1e300])
def test_a_constant_numeric_field_is_scaled_to_zero(value):
    assert np.abs(as_a_numeric_field(np.full(2000, value))).max() < 0.01


@pytest.mark.parametrize(
    ("level", "spread"),
    [(0, 1e-9), (0, 1e-4), (0, 1), (0, 1e300), (48.85, 0.01), (1e6, 1e3), (1.7e9, 6e5)],
)
def test_a_numeric_field_gets_unit_spread_whatever_its_level_and_scale(level, spread):
    values = level + spread * np.random.default_rng(0).random(2000)
    assert as_a_numeric_field(values).std() == pytest.approx(1, abs=0.05)
