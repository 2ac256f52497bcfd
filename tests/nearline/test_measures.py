"""The measures of a large population that is steady for nine days, and then changes."""

from datetime import datetime, timedelta

import numpy as np
import pytest

import nearline
from features.stages import DORMANT, NEW, STAGES, StageRule, pseudo_labels
from stream.columns import to_batch
from stream.duration import DAY
from stream.hashing import pair_keys
from tests.nearline.forged import forging
from tests.nearline.replays import START, config
from trainers.monitoring.census.census import Census

USERS, REFERENCE, STEADY, CHANGED = 20_000, 1, 8, 10
STUDENTS = np.arange(USERS) % 5 == 0


def day(number):
    return datetime(2026, 1, 1) + timedelta(days=number)


def days(random):
    """Each day's counts, in the columns of a window."""
    keen = random.beta(2, 8, USERS)
    for number in range(CHANGED + 1):
        shown = random.poisson(12, USERS) * (random.random(USERS) < 0.6)
        clicks = random.binomial(shown, keen / (1 + 3 * STUDENTS * (number > STEADY)))
        after = [random.binomial(clicks, rate) for rate in (0.5, 0.2, 0.1)]
        yield np.column_stack([shown > 0, shown, clicks, *after]).astype(np.int32)


@pytest.fixture(scope="module")
def population(shop_run, tmp_path_factory):
    """The run, and each period's windows and stages."""
    folder, features = tmp_path_factory.mktemp("measures") / "run", config().feature_settings
    keys, first_seen = pair_keys(np.arange(1, USERS + 1), 1), np.full(USERS, START * 1000)
    rule, periods, before = StageRule(features), [], 0
    with forging(shop_run, folder) as (lake, _):
        census = Census(features, {}, lake)
        for number, counts in enumerate(days(np.random.default_rng(0))):
            period, window, before = first_seen + number * DAY, before + counts, counts
            rule.fit(int(period[0]), window, first_seen)
            periods.append((window, stages := rule.stages(window)))
            summary = {"period": period, "known": period + DAY, "first_seen": first_seen}
            census.take(to_batch(summary | {"window": window}), keys, stages, rule, True)
            for value, among in (("others", ~STUDENTS), ("students", STUDENTS)):
                users = {"stage": np.array(STAGES), "users": np.bincount(stages[among])}
                named = {"period": int(period[0]), "field": "segment", "value": value}
                lake.write("segment_stages", to_batch(users), **named)
    return nearline.Run(folder), periods


def measured(population, number):
    drift = nearline.measure_drift(population[0], day(number) + timedelta(hours=5))
    assert drift.period == day(number)
    return drift, {(row["measure"], row["task"]): row for row in drift.measures}


def test_while_nothing_changes_every_measure_is_within_its_noise(population):
    drift, measures = measured(population, STEADY)
    assert drift.reference == day(REFERENCE) and len(measures) == 3 + 4
    assert [name for name, row in measures.items() if row["psi"] > row["noise"]] == []
    assert all(abs(row["change"]) < row["noise"] for row in drift.stages[:DORMANT])


def test_a_change_shows_in_the_measures_and_in_its_segment_alone(population):
    drift, measures = measured(population, CHANGED)
    # Time in stage may go either way: the students have left some stages, and stay in new.
    still = {name for (name, _), row in measures.items() if row["psi"] <= row["noise"]}
    assert still <= {"time_in_stage"}
    assert drift.stages[NEW]["change"] > 3 * drift.stages[NEW]["noise"]
    segments = [(r["segment"], r["what"], r["psi"] > r["noise"]) for r in drift.segments]
    assert segments[0] == ("students", "share of new", True) and not segments[1][2]


def test_the_figures_are_those_of_the_users(population):
    drift, measures = measured(population, CHANGED)
    windows, stages = map(np.array, zip(*population[1], strict=True))
    active, rank = stages != DORMANT, (stages + 1) % len(STAGES)

    def settled(p):
        return (stages[p - 2 : p] == stages[p]).all(axis=0)[active[p]].mean()

    figures = {
        ("stage_shares", None): (0, lambda p: (stages[p][active[p]] == NEW).mean()),
        ("stage_moves", None): (1, lambda p: (rank[p] < rank[p - 1])[active[p - 1]].mean()),
        ("time_in_stage", None): (2, settled),
        ("pseudo_label", "cart"): (0, lambda p: np.nanmean(pseudo_labels(windows[p])[:, 2])),
    }
    for name, (later, figure) in figures.items():
        now, then = figure(CHANGED), figure(REFERENCE + later)
        given = [measures[name][each] for each in ("value", "reference", "change")]
        assert given == pytest.approx([now, then, now - then], abs=1e-6), name

    shown, new = windows[CHANGED][:, 1], stages[CHANGED] == NEW
    assert drift.evidence["thin_share"] == (shown[active[CHANGED]] < 10).mean()
    assert drift.evidence["median_impressions"] == np.median(shown[active[CHANGED]])
    assert drift.evidence["new"] == {
        "first_seen": 0,
        "low_click_rate": (shown[new] >= 10).sum(),
        "too_little_evidence": (shown[new] < 10).sum(),
    }
    stayed = (stages == stages[CHANGED])[::-1].cumprod(axis=0).sum(axis=0)
    assert drift.stages[NEW]["median_periods"] == np.median(stayed[new])


def test_nothing_is_compared_with_itself_or_with_no_reference(population):
    for number, compared in ((0, []), (1, []), (2, ["stage_shares", "pseudo_label"])):
        measures = measured(population, number)[1]
        names = [name for (name, _), row in measures.items() if row["psi"] is not None]
        assert list(dict.fromkeys(names)) == compared
    first = measured(population, 0)[0].stages[NEW]
    assert (first["provisional"], first["median_periods"], first["at_least"]) == (True, 1, True)
