import numpy as np
import pytest
import torch

import nearline
from nearline.config import from_plain
from stream.duration import DAY, HOUR, MINUTE, NEVER
from tests.trainers import worlds
from tests.trainers.steps import resume
from trainers.delays import Delays, LateLoss, can_come_late
from trainers.outcomes import CORRECTION, KIND, KNOWN, LABELS, REVISIT, SAMPLE, make_outcomes

CHAIN = from_plain(
    {
        "tasks": {
            "click": {"window": "10m"},
            "cart": {"window": "1d", "after": "click"},
            "purchase": {"window": "3d", "after": "cart"},
        }
    }
).feature_settings
SHOP = from_plain({}).feature_settings


def test_a_label_can_come_late_once_the_ancestors_that_the_wait_settles_are_set():
    late = can_come_late(np.array([0b000, 0b001, 0b011, 0b111]), CHAIN)
    assert late.tolist() == [[False] * 3] + [[False, True, True]] * 3


def test_the_late_loss_is_a_cross_entropy_on_the_probability_given_the_settled_ancestors():
    torch.manual_seed(0)
    logits, labels, expected = torch.randn(50, 3), torch.rand(50, 3) < 0.5, torch.rand(50, 3)
    click, cart, purchase = logits.sigmoid().numpy().T
    p = np.column_stack([click, cart, cart * purchase])
    y = labels.float().numpy()
    plain = -y * np.log(p) - (expected.numpy() - y) * np.log(1 - p)
    np.testing.assert_allclose(LateLoss(CHAIN)(logits, labels, expected), plain, atol=1e-5)


@pytest.mark.parametrize("logit", [-3.0, 0.0, 2.0, 30.0])
def test_the_late_loss_pulls_towards_the_true_rate_even_from_certainty(logit):
    logits = torch.full((10, 2), logit, requires_grad=True)
    labels = torch.arange(10)[:, None].expand(10, 2) < 3
    LateLoss(SHOP)(logits, labels, torch.ones(10, 2))[:, 1].mean().backward()
    p = 1 / (1 + np.exp(-logit))
    assert logits.grad.sum(0).tolist() == pytest.approx([0, p - 0.3], rel=1e-4)


def outcomes(kind, known, labels):
    return make_outcomes(known, kind, np.arange(len(known)), np.full(len(known), labels))


def counted(at):
    return np.ones((len(at), 2), np.bool_)


def observe(delays, rows, at, now, whole_since=NEVER):
    delays.observe(rows, at, now, counted(at), np.full(2, whole_since))


def having_seen(in_time, late):
    delays, zeros = Delays(SHOP, seed=0), np.zeros(in_time, np.int64)
    observe(delays, outcomes(SAMPLE, zeros, 0b11), zeros, 0)
    for kind in (CORRECTION, REVISIT):
        observe(delays, outcomes(kind, late + SHOP.lateness, 0b10), 0 * late, 0)
    return delays


def test_the_share_in_time_is_that_of_the_labels_seen():
    shares = having_seen(1000, np.full(3000, HOUR)).in_time()
    np.testing.assert_allclose(shares, [1, 0.25], atol=1e-3)


def test_after_an_outage_the_long_delays_that_cannot_yet_be_seen_are_not_forgotten():
    delays, zeros = having_seen(1000, np.full(3000, 2 * DAY)), np.zeros(500, np.int64)
    # In one half-life, half as many new ones keep the labels in time level.
    now = 18 * HOUR
    observe(delays, outcomes(SAMPLE, zeros, 0b11), zeros, now, whole_since=now - 12 * HOUR)
    np.testing.assert_allclose(delays.in_time(), [1, 0.25], atol=1e-3)


@pytest.mark.parametrize("mean", [10 * MINUTE, 6 * HOUR])
def test_revisits_come_after_the_delays_that_corrections_have_had(mean):
    late = SHOP.wait + 1 + np.random.default_rng(0).exponential(mean, 20_000).astype(np.int64)
    at = np.full(20_000, 5 * DAY)
    revisits = having_seen(100, late).revisits(outcomes(SAMPLE, at, 0b01), at, counted(at))
    assert (revisits[:, [KIND, LABELS]] == [REVISIT, 0b10]).all()
    drawn, levels = revisits[:, KNOWN] - at - SHOP.lateness, [0.1, 0.5, 0.9]
    assert SHOP.wait <= drawn.min() <= drawn.max() <= SHOP.hold
    np.testing.assert_allclose(np.quantile(drawn, levels), np.quantile(late, levels), rtol=0.06)


def test_only_corrections_slower_than_the_run_was_old_bring_their_own_negatives():
    delays, zeros = Delays(SHOP, seed=0), np.zeros(1000, np.int64)
    observe(delays, outcomes(SAMPLE, zeros, np.repeat([0b11, 0b01], [249, 751])), zeros, 0)
    at = np.array([HOUR, 3 * HOUR])
    late = outcomes(CORRECTION, at + 2 * HOUR, 0b10)
    assert delays.unmatched(late, at).tolist() == [[0, 4], [0, 0]]
    assert not delays.unmatched(outcomes(REVISIT, at + 2 * HOUR, 0b10), at).any()


def test_resumed_delays_draw_the_same_revisits(tmp_path):
    first, at = having_seen(10, np.arange(1, 50) * HOUR), np.zeros(100, np.int64)
    samples = outcomes(SAMPLE, at, 0b01)
    earlier = first.revisits(samples, at, counted(at))
    resumed = resume(Delays(SHOP, seed=1), first, tmp_path).revisits(samples, at, counted(at))
    np.testing.assert_array_equal(resumed, first.revisits(samples, at, counted(at)))
    assert not np.array_equal(resumed, earlier)


@pytest.mark.parametrize("mean_delay", [12 * worlds.HOUR, worlds.HOUR // 2], ids=["12h", "30m"])
def test_the_purchase_rate_is_unbiased_when_most_purchases_come_late(tmp_path, mean_delay):
    log = tmp_path / "log.parquet"
    truth = worlds.late_purchases(log, size=60_000, days=20, mean_delay=mean_delay)[40_000:]
    run = nearline.replay(log, tmp_path / "run", {"shards": 1, "trainer": {"device": "cpu"}}).run
    query = "SELECT p_purchase FROM predictions ORDER BY impression_id::INT OFFSET 40000"
    p, good = run.sql(query)["p_purchase"].to_numpy(), truth > truth.mean()
    assert p.mean() == pytest.approx(truth.mean(), rel=0.05)
    assert p[good].mean() / p[~good].mean() == pytest.approx(3, rel=0.2)


def test_a_young_run_does_not_overshoot_when_the_first_purchases_come_all_at_once(tmp_path):
    log = tmp_path / "log.parquet"
    # So long a mean puts nearly every purchase at the cap of 70 hours.
    truth = worlds.late_purchases(log, size=40_000, days=10, mean_delay=1000 * worlds.DAY)
    run = nearline.replay(log, tmp_path / "run", {"shards": 1, "trainer": {"device": "cpu"}}).run
    p = run.sql("SELECT p_purchase FROM predictions ORDER BY ts")["p_purchase"].to_numpy()
    daily = p.reshape(10, -1).mean(1) / truth.mean()
    assert daily.max() < 1.25
    assert daily[-1] > 0.75
