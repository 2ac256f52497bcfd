import numpy as np
import pytest
from scipy.stats import chi2_contingency

from trainers.monitoring.drift.comparison import SWING, Comparison, reference_of


def counts(*groups, dispersion=1.0):
    """Of one measure, from each group's trials and labels."""
    rows = [np.sum(groups, axis=0), *groups]
    return np.array([[[trials, labels, dispersion, 0, 0]] for trials, labels in rows], float)


@pytest.mark.parametrize("labels", [2, 40, 95, 180])
def test_z_is_that_of_a_g_test_for_rare_labels(labels):
    now, before = (10**6, labels), (7 * 10**6, 700)
    table = [[each[1], each[0] - each[1]] for each in (now, before)]
    g = chi2_contingency(table, correction=False, lambda_="log-likelihood").statistic
    z = Comparison(counts(now), counts(before)).z[0, 0]
    assert z == pytest.approx(np.sign(labels - 100) * g**0.5, rel=1e-3)


def test_clustered_labels_count_for_less():
    plain, clustered = (
        Comparison(counts((10**4, 50), dispersion=d), counts((10**5, 1000), dispersion=d)).z[0, 0]
        for d in (1, 4)
    )
    assert clustered == pytest.approx(plain / 2)


def test_what_moves_all_groups_alike_counts_only_under_everyone():
    z = Comparison(counts((9000, 450), (1000, 150)), counts((9000, 900), (1000, 300))).z[:, 0]
    assert z[0] < -10 and np.abs(z[1:]).max() < 0.1


def test_the_swing_is_the_days_spread_beyond_sampling():
    random = np.random.default_rng(0)

    def swing(spread):
        rates = 0.1 * np.exp(spread * random.standard_normal(400))
        days = [counts((2000, random.poisson(2000 * rate))) for rate in rates]
        total = counts((2000 * len(days), sum(day[0, 0, 1] for day in days)))
        return reference_of(total, days)[0, 0, SWING] ** 0.5

    assert swing(0) < 0.03 and swing(0.2) == pytest.approx(0.2, abs=0.02)
