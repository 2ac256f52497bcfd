"""Labels that an outage hides, in users' counts and in item statistics."""

import numpy as np

from features.counters import IMPRESSION_BIT, UNSEEN
from features.items import ItemStatistics
from features.unseen import with_unseen_labels
from nearline.config import Config, from_plain
from stream.duration import HOUR


def test_a_visit_within_an_outage_leaves_the_users_shrunk_rate_where_it_was():
    # Before a visit of 20 impressions, 19 clicks and 1 purchase in 90.
    counts = np.array([[[[20, 0, 0], [110, 19, 1]]]], np.float32)
    rate, paused_for = np.array([[0.1, 0.01]]), np.array([[30 * HOUR, 0]])
    mended = with_unseen_labels(counts, paused_for, rate, Config().feature_settings)
    own = (19 + 1) / (90 + 10)
    np.testing.assert_allclose(mended[0, 0], [[20, 20 * own, 0], [110, 19 + 20 * own, 1]], 1e-6)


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
