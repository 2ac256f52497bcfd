import numpy as np

from nearline.config import from_plain
from stream.duration import DAY, HOUR
from trainers.held import HeldInputs

SHOP = from_plain({}).feature_settings
SETTLED, LAST = SHOP.wait + SHOP.lateness, SHOP.hold + SHOP.lateness


def test_inputs_outlast_the_wait_only_after_a_click_or_a_wait_that_was_cut_short():
    held, serials = HeldInputs(SHOP, models=1), np.array([1, 2, 3, 4])
    held.add(serials)
    known = np.array([SETTLED, SETTLED, SETTLED - 1])
    held.sampled(serials[:3], np.zeros(3, np.int64), known, np.array([0, 1, 0]))
    asked = np.array([1, 2, 3, 4, 5])
    assert [held.has(asked, np.full(5, at)).tolist() for at in (SETTLED + 1, LAST, LAST + 1)] == [
        [False, True, True, True, False],
        [False, True, True, True, False],
        [False, False, False, True, False],
    ]


def test_held_rows_stay_flat_and_those_still_needed_keep_their_inputs():
    held, sizes = HeldInputs(SHOP, models=1), []
    for hour in range(12 * 24):
        serials, at = 1 + 100 * hour + np.arange(100), np.full(100, hour * HOUR)
        rows = held.add(serials)
        held.table["position"][rows] = serials
        held.sampled(serials, at, at + SETTLED, (serials % 10 == 0).astype(np.int64))
        held.release(hour * HOUR + SETTLED + 1)
        sizes.append(len(held.table))
    clicked = 10 * 3 * DAY // HOUR
    assert max(sizes) < 2 * clicked
    needed = serials[-1] - 10 * np.arange(clicked)
    np.testing.assert_array_equal(held.take(held.rows(needed))["position"], needed)
