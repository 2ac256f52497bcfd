"""Labels that an outage hides, in users' counts and in item statistics."""

import numpy as np

from features.counters import IMPRESSION_BIT, UNSEEN
from features.items import ItemStatistics
from features.unseen import mended_counts
from nearline.config import Config, from_plain
from stream.columns import to_batch
from stream.duration import DAY, HOUR, MINUTE, SECOND


def mended(short, long, idle, **told):
    """Of a user of ten days' standing, whose counts are impressions, clicks and purchases."""
    exposures = {
        "counts": np.array([[[short, long]]], np.float32),
        "idle": np.array([[idle / SECOND]], np.float32),
        "activity": np.array([[0, 10 * DAY / SECOND, 10]], np.float32),
    }
    told = {name: np.array(each) for name, each in told.items()}
    rate = np.array([[0.1, 0.01]])
    return mended_counts(to_batch(exposures), told, rate, Config().feature_settings)[0, 0]


def steady(rate):
    """The counts of an impression each minute, whose clicks at each age come at that `rate`."""
    ages = np.arange(0, 10 * DAY, MINUTE)
    weights = (0.5 ** (ages / half_life) for half_life in (HOUR, 30 * DAY))
    return [[each.sum(), each @ rate(ages), 0] for each in weights]


def test_a_visit_within_an_outage_leaves_the_users_shrunk_rate_where_it_was():
    # Before a visit of 20 impressions, 19 clicks and 1 purchase in 90.
    counts = mended([20, 0, 0], [110, 19, 1], 0, paused_for=[[5 * HOUR, 0]])
    np.testing.assert_allclose(counts[:, 1] / counts[:, 0], [0.2, 0.21], atol=0.01)
    assert counts[:, 2].tolist() == [0, 1]


def test_a_steady_users_rate_stands_through_an_outage_of_days():
    counts = mended(*steady(lambda age: 0.2 * (age > 2 * DAY)), 0, paused_for=[[2 * DAY, 0]])
    np.testing.assert_allclose(counts[:, 1] / counts[:, 0], 0.2, rtol=0.03)


def test_a_burst_is_taken_out_of_the_counts_of_the_users_whom_it_met():
    hold = {"held_for": [[DAY]], "excess": [[0.8, 0], [0.8, 0]]}
    counts = mended(*steady(lambda age: np.where(age > DAY, 0.2, 1)), 0, **hold)
    np.testing.assert_allclose(counts[:, 1] / counts[:, 0], 0.2, rtol=0.03)
    assert mended([0, 0, 0], [50, 9, 1], 2 * DAY, **hold)[1].tolist() == [50, 9, 1]


def test_an_unseen_label_counts_as_the_items_own_rate_and_other_tasks_count_as_ever():
    items = ItemStatistics(from_plain({"features": {"half_lives": ["36500d"]}}).feature_settings)
    none, keys = np.zeros(0, np.int64), np.repeat([1, 2], 1000)

    def count(marks):
        items.run(none, none, np.zeros(2000, np.int64), keys, marks | IMPRESSION_BIT)
        counts = items.read(np.zeros(2, np.int64), np.array([1, 2]))["counts"][:, :, 0]
        return counts[..., 1:] / counts[..., :1]

    before = count(np.repeat([0b110, 0, 0b110, 0], [300, 700, 100, 900]))
    after = count(np.full(2000, 0b010 | 0b10 << UNSEEN))
    np.testing.assert_allclose(after[..., 1], before[..., 1], rtol=0.03)
    np.testing.assert_allclose(after[..., 0], (before[..., 0] + 1) / 2, rtol=1e-5)
