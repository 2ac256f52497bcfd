"""What a replay makes of a simulated log whose clicks stop, and later its purchases."""

from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest

import nearline
from nearline.exclusions import remove_exclusion
from tests.nearline.replays import HOUR, MINUTE, SECOND, START, assert_same, rows
from tests.trainers.worlds import write_log
from trainers.learner import Learner

VISITS, SIZE = 1000, 12
NO_CLICKS = (START + 30 * HOUR, START + 36 * HOUR)
NO_PURCHASES = (START + 60 * HOUR, START + 66 * HOUR)
WINDOW = 12 * HOUR
SETTINGS = {
    "shards": 2,
    "tasks": {"click": {"window": "10m"}, "purchase": {"window": "12h", "after": "click"}},
    "lifecycle": {"window": "2d"},
    "bandits": {"half_life": "36500d", "new_for": "20d"},
    "trainer": {"device": "cpu"},
}


def within(times, span, margin=0):
    return (times >= span[0] + margin) & (times < span[1])


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """Each impression's position is its number, by which it is known in a step."""
    random, folder = np.random.default_rng(0), tmp_path_factory.mktemp("outage")
    ts = random.integers(0, 80 * HOUR, (VISITS, 1)) + np.arange(SIZE) * 20 * SECOND
    order = np.argsort(ts.ravel())
    ts, user = START + ts.ravel()[order], random.integers(0, 300, VISITS).repeat(SIZE)[order]
    p_click = np.where(user % 2, 0.45, 0.15)
    click = random.random(len(ts)) < p_click
    buy = click & (random.random(len(ts)) < 0.5)
    bought = ts + MINUTE + np.minimum(random.exponential(2 * HOUR, len(ts)), 11 * HOUR).astype(int)
    number = np.arange(len(ts))
    shown = {"ts": ts, "user_id": user, "item_id": number % 5, "position": number}
    labels = {
        "click": (click & ~within(ts + SECOND, NO_CLICKS), ts + SECOND),
        "purchase": (buy & ~within(bought, NO_PURCHASES), bought),
    }
    log, steps, learn = write_log(folder / "log.parquet", shown, labels), [], Learner.learn
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Learner, "learn", lambda *given: steps.append(given[1]) or learn(*given))
        run = nearline.replay(log, folder / "run", SETTINGS).run
    return SimpleNamespace(log=log, run=run, ts=ts, p=p_click, steps=steps)


def calibration(run, world, task, span):
    query = f"SELECT epoch_ms(ts), p_{task} FROM predictions"
    ts, p = np.array(rows(run, query)).T
    truth = world.p[within(world.ts, span)].sum() * (0.5 if task == "purchase" else 1)
    return p[within(ts, span)].sum() / truth


def test_each_outage_raises_one_alert_and_resolves_it(world):
    query = "SELECT epoch_ms(ts), kind, detail FROM alerts WHERE kind LIKE 'label%' ORDER BY ts"
    times, kinds, details = zip(*rows(world.run, query), strict=True)
    assert kinds == ("label_outage", "label_outage_resolved") * 2
    for time, truth in zip(times, NO_CLICKS + NO_PURCHASES, strict=True):
        assert truth < time < truth + 2 * HOUR
    assert "paused for click, purchase." in details[0] and "remove outage-1" in details[0]
    assert "paused for purchase." in details[2]


def test_labels_that_an_outage_may_have_hidden_are_not_final_and_the_others_are(world):
    query = "SELECT epoch_ms(ts), click_final, purchase_final FROM samples"
    ts, click, purchase = np.array(rows(world.run, query)).T
    unclicked = within(ts, NO_CLICKS, -10 * MINUTE)
    assert not click[unclicked].any()
    assert not purchase[unclicked | within(ts, NO_PURCHASES, -WINDOW)].any()
    clear = ~within(ts - HOUR, NO_CLICKS, -2 * HOUR)
    assert click[clear & (ts < ts.max() - HOUR)].all()
    assert purchase[clear & (ts < NO_PURCHASES[0] - WINDOW - HOUR)].all()
    assert rows(world.run, "SELECT count(*) FROM scored") == [(click.sum() + purchase.sum(),)]


def test_a_paused_task_and_its_descendants_are_not_learned_while_the_others_are(world):
    taught, late = np.zeros((len(world.ts), 2), int), []
    for step in world.steps:
        numbers = step.inputs["position"]
        taught[numbers[: step.samples]] += step.counted
        late += [(world.ts[n], step.now // 1000) for n in numbers[step.samples :]]
    assert not taught[within(world.ts, NO_CLICKS, 90 * MINUTE)].any()
    assert (taught[within(world.ts, NO_PURCHASES, 90 * MINUTE)] == [1, 0]).all()
    assert (taught[within(world.ts, (NO_CLICKS[1] + 2 * HOUR, NO_PURCHASES[0] - HOUR))] == 1).all()
    # No correction or revisit of an impression that waited into an outage, once that is known.
    shown, now = np.array(late).T
    for start, end in (NO_CLICKS, NO_PURCHASES):
        after = now > start + 90 * MINUTE
        assert after.sum() > 100
        assert shown[after].min() >= end


def test_posteriors_and_the_populations_rates_stand_still(world):
    ((trials, successes),) = rows(
        world.run, "SELECT sum(trials), sum(successes) FROM posteriors WHERE bandit = 'new_item'"
    )
    assert len(world.ts) - trials == pytest.approx(within(world.ts, NO_CLICKS).sum(), rel=0.2)
    assert successes / trials == pytest.approx(0.3, rel=0.04)
    before, after = (
        next(step for step in world.steps if step.now > time * 1000).inputs["base_rate"][0]
        for time in (NO_CLICKS[0], NO_CLICKS[1] + HOUR)
    )
    assert after[0] == pytest.approx(before[0], rel=0.04)


def test_predictions_stay_calibrated_where_without_detection_they_collapse(world, tmp_path):
    off = SETTINGS | {"outages": {"detect": False}}
    blind = nearline.replay(world.log, tmp_path / "run", off).run
    assert not rows(blind, "FROM outages")
    for task, (start, end) in (("click", NO_CLICKS), ("purchase", NO_PURCHASES)):
        span = (start + 2 * HOUR, end + 2 * HOUR)
        assert calibration(world.run, world, task, span) == pytest.approx(1, abs=0.12)
        assert calibration(blind, world, task, span) < 0.8


def test_stages_take_no_reference_from_a_window_with_an_outage(world):
    assert rows(world.run, "SELECT count(DISTINCT period), bool_and(provisional) FROM stages") == [
        (3, True)
    ]


def test_a_run_that_stops_within_an_outage_goes_on_to_the_same_results(world, tmp_path):
    log = pq.read_table(world.log)
    # The first cut is before the outage is found, and the second after.
    parts = np.searchsorted(NO_CLICKS[0] + np.array([25 * MINUTE, 3 * HOUR]), log["ts"].to_numpy())
    for part, outages in enumerate(
        [[], [("click", True)], [("click", False), ("purchase", False)]]
    ):
        pq.write_table(log.filter(parts == part), tmp_path / f"{part}.parquet")
        run = nearline.replay(tmp_path / f"{part}.parquet", tmp_path / "run", SETTINGS).run
        assert rows(run, "SELECT task, end_ts IS NULL FROM outages") == outages
    assert_same(run, world.run)
    query = "FROM alerts WHERE kind LIKE 'label%' ORDER BY ts"
    assert rows(run, query) == rows(world.run, query)


def test_dismissing_an_open_outage_resumes_learning_and_makes_its_labels_final(world, tmp_path):
    log = pq.read_table(world.log)
    hours = (log["ts"].to_numpy() - NO_CLICKS[0]) / HOUR
    pq.write_table(log.filter((hours > -12) & (hours < 3)), tmp_path / "first.parquet")
    pq.write_table(log.filter((hours >= 3) & (hours < 5)), tmp_path / "second.parquet")
    run = nearline.replay(tmp_path / "first.parquet", tmp_path / "run", SETTINGS).run
    learned = run.manifest().trainer["models"]["main"]["learned"]
    remove_exclusion(run.path, "outage-1")
    assert rows(run, "SELECT min(click_final) FROM samples") == [(1,)]
    nearline.replay(tmp_path / "second.parquet", run.path)
    assert run.manifest().trainer["models"]["main"]["learned"] > learned + 200
    ((detail,),) = rows(run, "SELECT detail FROM alerts WHERE kind = 'label_outage_resolved'")
    assert detail.endswith("it was dismissed.")
