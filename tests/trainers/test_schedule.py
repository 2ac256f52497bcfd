from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from nearline.config import from_plain
from stream.duration import DAY, HOUR, MINUTE
from trainers.held import HeldInputs
from trainers.monitoring.alerts import Alerts
from trainers.outages.pauses import Pauses
from trainers.outages.settings import OutageSettings
from trainers.outcomes import SAMPLE, make_outcomes
from trainers.schedule import Schedule
from trainers.settings import TrainerSettings

FEATURES = from_plain({"tasks": {"click": {"window": "10m"}}}).feature_settings
SETTLED = FEATURES.wait + FEATURES.lateness


class CountingLearner:
    """Its score is the number of steps that it has taken."""

    def __init__(self):
        self.steps = []

    def start_scoring(self, inputs):
        return np.full((len(inputs["keys"]), 1), len(self.steps), np.float32).copy

    def settle(self):
        return []

    def learn(self, step, earlier_weights):
        self.steps.append((step.now, step.inputs["position"].tolist()))
        return np.ones((step.samples, 1), np.float32)


def scheduled(at, clocks, batch_size, learn_all=False):
    """Each step's time and impressions, and each impression's score."""
    learner, held, scores = CountingLearner(), HeldInputs(FEATURES, models=1), []
    lake = SimpleNamespace(write=lambda _, rows, model: scores.extend(rows["p_click"].to_pylist()))
    settings = TrainerSettings(batch_size=batch_size)
    pauses = Pauses(OutageSettings(), FEATURES, Alerts(lake), run=None)
    schedule = Schedule(settings, FEATURES, {"main": learner}, held, pauses, lake, seed=0)
    for start, clock in zip([-1, *clocks], clocks, strict=False):
        new, due = (np.flatnonzero((t > start) & (t <= clock)) for t in (at, at + SETTLED))
        rows = held.add(new + 1)
        held.table["position"][rows] = new
        ids = dict.fromkeys(["user_id", "item_id", "impression_id", "ts", "serial"], new + 1)
        schedule.add_exposures(pa.record_batch(ids | {"at": at[new]}))
        held.sampled(due + 1, at[due], at[due] + SETTLED, 0 * due)
        schedule.add_outcomes(make_outcomes(at[due] + SETTLED, SAMPLE, due + 1, 0 * due))
        schedule.run(clock, score_all=clock == clocks[-1], learn_all=learn_all)
    return learner.steps, scores


def plain_steps(known, size):
    steps, rows = [], []
    for row, time in enumerate(known):
        rows.append(row)
        span = HOUR if len(rows) >= 16 else DAY
        if len(rows) == size:
            steps, rows = [*steps, (time, rows)], []
        elif row + 1 == len(known) or known[row + 1] // span > time // span:
            steps, rows = [*steps, ((time // span + 1) * span - 1, rows)], []
    return steps


@pytest.mark.parametrize("cuts", [0, 7, 300])
def test_steps_end_at_row_counts_and_ticks_only_and_scores_precede_them(cuts):
    random = np.random.default_rng(0)
    # On a grid that makes ties, and exposures at the very moment of a step.
    at = np.sort(
        random.integers(0, 20, 600) ** 2 // 9 * HOUR + random.integers(0, 6, 600) * SETTLED
    )
    end = int(at[-1]) + 2 * DAY
    steps, scores = scheduled(at, [*np.sort(random.integers(0, end, cuts)).tolist(), end], 20)
    assert steps == plain_steps(at + SETTLED, 20)
    assert {(len(rows) >= 16, len(rows) == 20) for _, rows in steps} >= {
        (False, False),
        (True, True),
    }
    assert scores == [sum(now < time for now, _ in steps) for time in at]


@pytest.mark.parametrize(("count", "tick"), [(16, HOUR), (15, DAY)])
def test_rows_short_of_a_step_wait_for_their_tick_unless_all_must_be_learned(count, tick):
    at, rows = np.arange(count) * MINUTE, list(range(count))
    assert scheduled(at, [tick - 2], 20)[0] == []
    assert scheduled(at, [tick - 1], 20)[0] == [(tick - 1, rows)]
    assert scheduled(at, [tick - 2], 20, learn_all=True)[0] == [(tick - 2, rows)]


def test_steps_start_small_and_grow_to_the_batch_size():
    sizes = [len(rows) for _, rows in scheduled(np.arange(30_000), [HOUR], 64)[0]][:-1]
    assert sizes == sorted(sizes)
    assert (sizes[0], sizes[-1]) == (32, 64)
