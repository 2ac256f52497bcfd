"""What the trainer makes of late purchases, seen in the steps of one replay."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

import nearline
from features.items import ItemStatistics
from stream.errors import ConfigError
from tests.nearline.replays import DAY, HOUR, MINUTE, SECOND, START, rows
from tests.trainers.worlds import write_log
from trainers.learner import Learner

SIZE, PURCHASE = 2500, 1
FOREVER = "36500d"
SETTINGS = {
    "shards": 2,
    "features": {"half_lives": [FOREVER]},
    "bandits": {"reward": "purchase", "half_life": FOREVER, "new_for": "20d"},
    "trainer": {"device": "cpu", "tick": "6h"},
}


@pytest.fixture(scope="module")
def replayed(tmp_path_factory):
    """Two days of traffic, and a last impression after every window has closed.

    Each impression's position is its number, by which it is known in a step.
    """
    random, folder = np.random.default_rng(0), tmp_path_factory.mktemp("late")
    ts = START + np.append(np.sort(random.integers(0, 2 * DAY, SIZE)), 6 * DAY)
    click = np.append(random.random(SIZE) < 0.4, False)
    buy = click & (random.random(SIZE + 1) < 0.5)
    delays = [MINUTE, 10 * MINUTE, 10 * MINUTE + 1, 12 * MINUTE, 5 * HOUR, 3 * DAY]
    delay, number = random.choice(delays, SIZE + 1), np.arange(SIZE + 1)
    shown = {"ts": ts, "user_id": number % 200, "item_id": number % 3, "position": number}
    labels = {"click": (click, ts + SECOND), "purchase": (buy, ts + delay)}
    log = write_log(folder / "log.parquet", shown, labels)

    samples, others, statistics = {}, [], []
    learn, run_items = Learner.learn, ItemStatistics.run

    def watched_learn(learner, step, earlier_weights):
        weights, numbers = learn(learner, step, earlier_weights), step.inputs["position"]
        for i, each in enumerate(numbers):
            row = SimpleNamespace(number=each, labels=step.labels[i].tolist(), now=step.now)
            row.dense = step.inputs["dense"][i].tobytes()
            if i < step.samples:
                row.weights, row.in_time = weights[i].tolist(), step.in_time
                samples.setdefault(each, []).append(row)
            else:
                row.weights = earlier_weights[i - step.samples].tolist()
                row.expected = step.expected[i - step.samples].tolist()
                others.append(row)
        return weights

    def watched_items(*given):
        result = run_items(*given)
        statistics.extend(result["counts"])
        return result

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Learner, "learn", watched_learn)
        patch.setattr(ItemStatistics, "run", watched_items)
        run = nearline.replay(log, folder / "run", SETTINGS).run
    return SimpleNamespace(
        run=run,
        click=click,
        buy=buy,
        late=buy & (delay > 10 * MINUTE),
        beyond_the_runs_age=delay - (ts - START),
        bought_at=(ts + delay) * 1000,
        samples=samples,
        corrections=[row for row in others if any(row.labels)],
        revisits=[row for row in others if not any(row.labels)],
        last_counts=statistics[-1][:, 0],
    )


def test_each_impression_is_one_sample_with_the_labels_of_its_wait(replayed):
    learned = [[row.labels for row in replayed.samples[number]] for number in range(SIZE)]
    in_time = np.column_stack([replayed.click, replayed.buy & ~replayed.late])
    assert learned == in_time[:SIZE, None].tolist()


def test_every_correction_is_learned_once_with_its_samples_inputs_and_weight(replayed):
    corrections = replayed.corrections
    assert sorted(row.number for row in corrections) == np.flatnonzero(replayed.late).tolist()
    within_the_samples_step = 0
    for row in corrections:
        (sample,) = replayed.samples[row.number]
        assert (row.weights, row.dense) == (sample.weights, sample.dense)
        assert (row.labels, row.expected[0]) == ([False, True], 0)
        # The run's age counts from its first step, which ends within two hours.
        if (beyond := replayed.beyond_the_runs_age[row.number]) > 0:
            assert row.expected[PURCHASE] >= 1
        elif beyond < -2 * HOUR:
            assert row.expected[PURCHASE] == 0
        assert row.now > replayed.bought_at[row.number]
        within_the_samples_step += replayed.bought_at[row.number] + 5_000_000 <= sample.now
    assert within_the_samples_step > 50
    assert len({row.weights[PURCHASE] for row in corrections}) > 50


def test_each_clicked_impression_is_revisited_once_with_the_share_its_sample_left(replayed):
    revisits = replayed.revisits
    assert sorted(row.number for row in revisits) == np.flatnonzero(replayed.click).tolist()
    for row in revisits:
        (sample,) = replayed.samples[row.number]
        assert row.expected == [0, 1 - sample.in_time[PURCHASE]]
        assert (row.weights, row.dense) == (sample.weights, sample.dense)
    assert len({row.expected[PURCHASE] for row in revisits}) > 20


def test_a_correction_adds_a_label_and_no_impression_to_item_statistics(replayed):
    outcomes = np.column_stack([np.ones(SIZE + 1), replayed.click, replayed.buy])[:SIZE]
    expected = [outcomes[SIZE % 3 :: 3].sum(0), outcomes.sum(0)]
    np.testing.assert_allclose(replayed.last_counts, expected, rtol=2e-4)


def test_posteriors_count_each_ended_wait_once_and_a_correction_as_a_success(replayed):
    query = "SELECT trials, successes FROM posteriors WHERE bandit = 'new_item' ORDER BY arm"
    # The last impression is still waiting, and is no trial.
    expected = [(len(each), each.sum()) for each in (replayed.buy[i:SIZE:3] for i in range(3))]
    np.testing.assert_allclose(rows(replayed.run, query), expected, rtol=2e-4)


def test_a_cuda_device_that_is_not_there_is_refused_by_name(tmp_path):
    shown = {"ts": np.array([START]), "user_id": [1], "item_id": [1]}
    log = write_log(tmp_path / "log.parquet", shown, {})
    device = f"cuda:{torch.cuda.device_count()}"
    with pytest.raises(ConfigError, match=f'trainer.device is "{device}"'):
        nearline.replay(log, tmp_path / "run", {"trainer": {"device": device}})
