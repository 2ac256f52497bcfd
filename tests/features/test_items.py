from itertools import pairwise

import numpy as np
import pytest

from features.items import ItemStatistics
from nearline.config import from_plain
from stream.duration import DAY, HOUR, SECOND
from stream.state import read_state, write_state

HALF_LIVES, EXPIRY = np.array([HOUR, DAY]), 2 * DAY
SETTINGS = from_plain(
    {"features": {"half_lives": ["1h", "1d"], "expiry": "2d"}, "lifecycle": {"window": "1d"}}
).feature_settings
SAMPLE, CLICKED, BOUGHT, CORRECTION = 0b001, 0b011, 0b111, 0b100


def random_stream(seed):
    """On a coarse grid that makes ties, with rare items and a lull longer than the expiry."""
    random = np.random.default_rng(seed)
    hours = np.sort(random.integers(0, 60, (2, 300))) * 4
    at, known = (hours + 60 * (hours > 150)) * HOUR
    items, known_items = np.minimum(random.geometric(0.25, (2, 300)), 15)
    return at, items, known, known_items, random.choice([SAMPLE, CLICKED, BOUGHT, CORRECTION], 300)


def since_the_last_lull(times, now):
    """The index from which the times are at most an expiry apart, up to `now`."""
    lulls = np.flatnonzero(np.diff([*times, now]) > EXPIRY)
    return lulls[-1] + 1 if len(lulls) else 0


def plain_statistics(at, items, known, known_items, marks):
    counts, idle = np.zeros((len(at), 2, 2, 3)), np.full((len(at), 2), np.nan)
    age = np.zeros(len(at))
    for i, (now, item) in enumerate(zip(at, items, strict=True)):
        for key, counted in enumerate([known_items == item, True]):
            earlier = np.flatnonzero(counted & (known < now))
            for j in earlier[since_the_last_lull(known[earlier], now) :]:
                bits = [marks[j] & 1, marks[j] >> 1 & 1, marks[j] >> 2]
                counts[i, key] += np.outer(0.5 ** ((now - known[j]) / HALF_LIVES), bits)
                idle[i, key] = (now - known[j]) / SECOND
        shown = at[: i + 1][items[: i + 1] == item]
        age[i] = (now - shown[since_the_last_lull(shown, now)]) / SECOND
    return {"counts": counts, "idle": idle, "age": age}


@pytest.mark.parametrize(("seed", "hours"), [(0, 400), (1, 50), (2, 3)])
def test_statistics_equal_a_plain_count_wherever_the_stream_is_cut_or_saved(tmp_path, seed, hours):
    at, items, known, known_items, marks = stream = random_stream(seed)
    statistics, parts = ItemStatistics(SETTINGS), []
    for start, end in pairwise(range(-1, (400 + hours) * HOUR, hours * HOUR)):
        new, due = ((times > start) & (times <= end) for times in (at, known))
        parts.append(statistics.run(at[new], items[new], known[due], known_items[due], marks[due]))
        statistics.expire(end)
        if len(parts) % 4 == 2:
            write_state(statistics.state_dict(), tmp_path)
            statistics = ItemStatistics(SETTINGS)
            statistics.load_state_dict(read_state(tmp_path))
    for name, expected in plain_statistics(*stream).items():
        given = np.concatenate([part[name] for part in parts])
        np.testing.assert_allclose(given, expected, rtol=1e-5, atol=1e-20, err_msg=name)


def test_an_outcome_counts_only_for_exposures_strictly_after_it_is_known():
    at, one = np.array([HOUR - 1, HOUR, HOUR + 1, 2 * HOUR]), np.array([1])
    given = ItemStatistics(SETTINGS).run(at, np.ones(4, np.int64), one * HOUR, one, one * CLICKED)
    expected = [[0, 0, 0], [0, 0, 0], [1, 1, 0], [0.5, 0.5, 0]]
    np.testing.assert_allclose(given["counts"][:, 0, 0], expected, rtol=1e-6)


def test_the_state_follows_the_active_items():
    statistics = ItemStatistics(SETTINGS)
    for day in range(40):
        items, at = 1 + 10 * day + np.arange(10), np.full(10, day * DAY)
        statistics.run(at, items, at, items, np.full(10, SAMPLE))
        statistics.expire(day * DAY)
    state = statistics.state_dict()
    assert 30 <= len(state["_counts"]["table"]["key"]) <= 60
    assert 30 <= len(state["_ages"]["key"]) <= 60


def test_a_read_gives_what_an_exposure_would_and_changes_nothing():
    statistics, stream = ItemStatistics(SETTINGS), random_stream(0)
    statistics.run(*stream)
    end, items, none = max(stream[0][-1], stream[2][-1]), np.arange(1, 30), np.zeros(0, np.int64)
    statistics.track_changes()
    early, last, later = (statistics.read(np.full(29, t), items) for t in (0, end, end + HOUR))
    changes = statistics.changes()
    assert not len(changes["_ages"]["rows"]["key"]) + len(
        changes["_counts"]["table"]["rows"]["key"]
    )
    assert (last["counts"][:, 1] <= early["counts"][:, 1]).all() and early["counts"].max() < 300
    assert not early["age"].any() and later["age"].any()
    for name, values in statistics.run(np.full(29, end + HOUR), items, none, none, none).items():
        np.testing.assert_array_equal(later[name], values)
