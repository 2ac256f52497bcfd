import numpy as np
import pytest

from nearline.distances import deciles, psi, share_noise


def test_psi_follows_its_formula_and_its_noise_the_chi_squared():
    index, noise = psi(np.array([[5e5, 3e5, 2e5, 0], [8e5, 8e5, 4e5, 0]]))
    assert index == pytest.approx(0.1 * np.log(5 / 4) - 0.1 * np.log(3 / 4), rel=1e-4)
    assert noise == pytest.approx(9.21 * (1 / 1e6 + 1 / 2e6), rel=0.01)


@pytest.mark.parametrize("sizes", [(500, 500), (300, 5000), (100_000, 100_000)], ids=str)
def test_samples_of_one_population_pass_the_noise_once_in_a_hundred(sizes):
    random, shares = np.random.default_rng(0), 0.6 ** np.arange(20)
    draws = np.stack([random.multinomial(n, shares / shares.sum(), 2000) for n in sizes], axis=1)
    assert 0.002 < np.mean([np.greater(*psi(counts)) for counts in draws]) < 0.02
    first = draws[:, :, 0]
    beyond = [abs(a / sizes[0] - b / sizes[1]) > share_noise((a, b), sizes) for a, b in first]
    assert 0.002 < np.mean(beyond) < 0.02


def test_a_cell_that_only_one_side_has_is_far_and_finite():
    index, noise = psi(np.array([[900, 100], [1000, 0]]))
    assert 10 * noise < index < 1
    assert psi(np.array([[3, 0], [0, 2]])) == (0, 0)


def test_deciles_keep_every_user_and_the_order():
    counts = np.array([[500, *[5] * 100], [500, *[0] * 50, *[10] * 50]])
    joined = deciles(counts)
    assert joined.sum(axis=1).tolist() == [1000, 1000]
    assert joined[:, joined.any(axis=0)].shape[1] == 6
    assert joined[1, -1] > joined[0, -1]
