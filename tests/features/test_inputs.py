from math import copysign, isnan, log, log1p

import numpy as np
import pyarrow as pa
import pytest

from features.inputs import ACTIVITY_COLUMNS, InputBuilder
from nearline.config import from_plain
from stream.columns import to_batch

SIZE, COUNTERS, HISTORY, NEVER = 40, 4, 3, 30 * 86_400
SETTINGS = from_plain(
    {
        "features": {
            "user": ["segment"],
            "item": ["category"],
            "context": ["page"],
            "numeric": ["price", "discount"],
            "half_lives": ["7d", "1h"],
            "history": HISTORY,
        }
    }
).feature_settings


def random_exposures(seed=0):
    random = np.random.default_rng(seed)

    def gaps(*shape, scale=1e4):
        values = random.exponential(scale, (SIZE, *shape)).astype(np.float32)
        values[random.random(SIZE) < 0.3] = np.nan
        return values

    def counts(keys):
        shown = random.exponential(50, (SIZE, keys, 2, 1)) * (
            random.random((SIZE, keys, 1, 1)) < 0.8
        )
        return (
            shown * np.cumprod([1, 0.3, 0.2]) * random.uniform(0.5, 1, (SIZE, keys, 2, 3))
        ).astype(np.float32)

    filled = np.arange(HISTORY) < random.integers(0, HISTORY + 1, (SIZE, 1))
    exposures = {
        "keys": random.integers(0, 4, (SIZE, 5)),
        "history": random.integers(1, 9, (SIZE, HISTORY)) * filled,
        "history_age": np.sort(random.exponential(99, (SIZE, HISTORY))).astype(np.float32) * filled,
        "activity": gaps(3),
        "window": random.integers(0, [7, 4, 3, 2], (SIZE, 4)).astype(np.int32),
        "idle": gaps(COUNTERS),
        "counts": counts(COUNTERS),
        "numeric": np.column_stack([gaps(), -gaps(scale=0.1)]).astype(np.float64),
        "position": pa.array([None, 0, 7, 1] * (SIZE // 4), pa.int32()),
    }
    items = {"counts": counts(2), "idle": gaps(2), "age": np.nan_to_num(gaps())}
    return exposures, items, random.integers(0, 5, SIZE).astype(np.int8)


def built(exposures, items, stage):
    return InputBuilder(SETTINGS).build(to_batch(exposures), items, stage)


def plain_dense(row, item, stage):
    def or_never(seconds):
        return NEVER if isnan(seconds) else seconds

    recency, *since_first = row["activity"]
    remembered = sum(key != 0 for key in row["history"])
    amounts = [
        or_never(recency),
        *(0 if isnan(each) else each for each in since_first),
        *row["window"][:2],
        row["keys"][0] != 0,
        remembered,
        row["history_age"][0] if remembered else NEVER,
        item["age"],
        *map(or_never, [*row["idle"], item["idle"][0]]),
        *(stage == each for each in range(5)),
        *map(isnan, row["numeric"]),
    ]
    dense = [log1p(each) for each in amounts]
    everyone, *labelled = item["counts"][1][0]
    for counter in [*row["counts"], item["counts"][0]]:
        for shown, *labels in counter:
            dense.append(log1p(shown))
            for count, total in zip(labels, labelled, strict=True):
                rate = (total + 0.2) / (everyone + 2)
                strength = 1 / min(rate, 1 - rate)
                shrunk = (count + strength * rate) / (shown + strength)
                dense.append(log(shrunk / (1 - shrunk)) - log(rate / (1 - rate)))
    return dense + [copysign(log1p(abs(each)), each) for each in row["numeric"]]


@pytest.mark.parametrize("seed", range(3))
def test_the_dense_inputs_equal_a_plain_calculation(seed):
    exposures, items, stage = random_exposures(seed)
    expected = [
        plain_dense(row, {name: each[i].tolist() for name, each in items.items()}, int(stage[i]))
        for i, row in enumerate(to_batch(exposures).to_pylist())
    ]
    np.testing.assert_allclose(built(exposures, items, stage)["dense"], expected, 1e-5, 1e-6)


def test_the_odds_columns_are_the_users_and_the_items_at_the_longest_half_life():
    exposures, items, stage = random_exposures()
    before = built(exposures, items, stage)["dense"]
    for whose, counts in enumerate([exposures["counts"], items["counts"]]):
        counts[:, 0, 0, 2] += 1
        after = built(exposures, items, stage)["dense"]
        changed = np.flatnonzero(~np.isclose(before, after, equal_nan=True).all(0))
        assert changed.tolist() == [InputBuilder(SETTINGS).odds[whose, 1]]
        before = after


def test_base_rates_are_the_populations_at_the_longest_half_life_given_each_parent():
    exposures, items, stage = random_exposures()
    items["counts"][:2, 1, 0] = [[998, 198, 49.8], [0, 0, 0]]
    rates = built(exposures, items, stage)["base_rate"][:2]
    np.testing.assert_allclose(rates, [[0.1982, 0.25], [0.1, 0.1]], rtol=1e-6)


def test_ids_pass_through_with_pseudo_labels_and_positions_in_the_declared_shapes():
    exposures, items, stage = random_exposures()
    exposures["window"][:3] = [[2, 8, 4, 1], [1, 0, 0, 0], [1, 1, 2, 0]]
    inputs = built(exposures, items, stage)
    declared = InputBuilder(SETTINGS).columns
    assert {n: v.shape for n, v in inputs.items()} == {
        n: (SIZE, *c[1:]) for n, c in declared.items()
    }
    for name in ("keys", "history", "history_age"):
        np.testing.assert_array_equal(inputs[name], exposures[name])
    np.testing.assert_array_equal(inputs["stage"], stage)
    np.testing.assert_array_equal(inputs["pseudo_label"][:3], [[0.5, 0.125], [np.nan] * 2, [1, 0]])
    assert inputs["position"][:4].tolist() == [-1, 0, 7, 1]


def test_the_activity_columns_hold_no_label_stage_item_or_context():
    first, (exposures, items, stage) = random_exposures(0), random_exposures(1)
    exposures["activity"] = first[0]["activity"]
    exposures["window"][:, :2] = first[0]["window"][:, :2]
    exposures["keys"][:, 0] = first[0]["keys"][:, 0]
    differs = (built(*first)["dense"] != built(exposures, items, stage)["dense"]).any(axis=0)
    assert np.flatnonzero(~differs).tolist() == list(range(ACTIVITY_COLUMNS))


@pytest.mark.parametrize("counts", [[0, 0, 0], [0, 5, 5], [1e9, 0, 0], [1e9, 1e9, 1e9], [1, 2, 9]])
def test_extreme_counts_and_numbers_give_finite_inputs_and_proper_rates(counts):
    exposures, items, stage = random_exposures()
    exposures["counts"][::2] = items["counts"][:] = counts
    exposures["numeric"][:] = [np.finfo(np.float64).max, np.finfo(np.float64).min]
    inputs = built(exposures, items, stage)
    assert np.isfinite(inputs["dense"]).all()
    assert ((inputs["base_rate"] > 0) & (inputs["base_rate"] < 1)).all()
