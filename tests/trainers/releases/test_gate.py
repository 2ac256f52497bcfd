"""The gate on made-up steps, with models whose predictions the test sets."""

from types import SimpleNamespace

import numpy as np
import pytest

from stream.duration import DAY, HOUR, MINUTE
from tests.trainers.steps import CLICK, FEATURES, PURCHASE, TASKS, resume
from trainers.learner import Step
from trainers.monitoring.alerts import Alerts
from trainers.releases.gate import Gate
from trainers.releases.settings import ReleaseSettings

SIZE = 32
GIVEN_CLICK = np.array([1, 0.5, 0.2, 0.1])


class Model:
    def __init__(self, distort=lambda p: p, weight=0.0):
        self.distort, self.weight = distort, weight

    def score(self, inputs):
        return self.distort(inputs["truth"])

    def weights(self, full):
        return {"rows": np.array([self.weight]), "dense": {}}


class World:
    """Half of the impressions are clicked `rates[0]` of the time, and half `rates[1]`."""

    def __init__(self, rates=(0.04, 0.25), **settings):
        self.alerts, self.now, self.rates = [], 0, rates
        self.random = np.random.default_rng(0)
        self.raised = Alerts(SimpleNamespace(write=self.write))
        self.gate = Gate(ReleaseSettings(**settings), FEATURES, self.raised)
        self.models = self.served = {"main": Model(), "other": Model()}
        assert all(self.offer().weights for _ in range(5))

    def write(self, table, rows):
        self.alerts += rows["kind"].to_pylist()

    def steps(self, count, corrupt=lambda labels: labels, counted=True, cut_short=False):
        for _ in range(count):
            self.now += 10 * MINUTE
            truth = self.random.choice(self.rates, (SIZE, 1)) * GIVEN_CLICK
            inputs = {"truth": truth, "base_rate": truth}
            labels = corrupt(self.random.random((SIZE, 1)) < truth)
            counts, none = np.full(labels.shape, counted), np.zeros((0, TASKS))
            step = Step(inputs, labels, np.ones(TASKS), none, SIZE, self.now, SIZE, counts, None)
            self.gate.watch(step._replace(cut_short=cut_short))

    def offer(self, steps=32, corrupt=lambda labels: labels, **models):
        self.steps(steps, corrupt)
        return self.gate.judge(self.models | models, self.served, self.now)


def flipped(labels):
    return labels ^ (np.arange(TASKS) == CLICK)


def all_buy(labels):
    return labels | labels[:, :1] & (np.arange(TASKS) == PURCHASE)


def test_healthy_candidates_pass_however_small():
    world = World()
    assert all(world.offer(steps).weights for steps in [32] * 10 + [1, 0] * 100)
    assert not world.alerts


@pytest.mark.parametrize(
    ("rates", "corrupt", "reason"),
    [
        ((0.04, 0.25), np.ones_like, "label rate: click rose"),
        ((0.04, 0.25), np.zeros_like, "label rate: click fell"),
        ((0.04, 0.25), all_buy, "label rate: purchase rose"),
        ((0.04, 0.25), lambda labels: labels[::-1], "labels: the correlation of click"),
        ((0.3, 0.7), lambda labels: flipped(labels) & [True, False, False, False], "label"),
    ],
)
def test_corrupted_labels_close_the_gate_until_they_end(rates, corrupt, reason):
    world = World(rates)
    verdicts = [world.offer(corrupt=corrupt) for _ in range(3)]
    assert not any(each.weights for each in verdicts) and verdicts[0].reason.startswith(reason)
    assert [world.offer() for _ in range(3)][-1].weights
    assert world.alerts == ["release_held", "release_resumed"] and not world.raised.opened


def test_a_burst_is_seen_though_the_labels_after_it_are_healthy():
    world = World()
    world.steps(5, np.ones_like)
    assert not world.offer(steps=100).weights


def test_many_small_candidates_do_not_get_the_gate_used_to_a_fault():
    world = World()
    passed = [bool(world.offer(1, np.zeros_like).weights) for _ in range(100)]
    assert not any(passed[20:])


def test_one_keen_visitor_is_no_burst():
    world = World()
    world.steps(1, np.ones_like)
    assert world.offer().weights


def test_a_paused_tasks_labels_are_not_judged():
    world = World()
    world.steps(100, np.zeros_like, counted=False)
    assert world.offer(steps=0).weights and world.offer().weights


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (Model(lambda p: p * 3), "calibration: click is predicted at"),
        (Model(lambda p: p / 3), "calibration: click is predicted at 0.3"),
        (Model(lambda p: p[::-1]), "log loss: click"),
        (Model(lambda p: p * np.nan), "not finite: its predictions"),
        (Model(weight=np.inf), "not finite: its weights"),
    ],
)
def test_a_bad_model_holds_back_all_and_a_bad_challenger_only_itself(model, reason):
    world = World()
    for _ in range(2):
        weights, told = world.offer(other=model)
        assert list(weights) == ["main"] and f"other is held back: {reason}" in told
    weights, told = world.offer(main=model)
    assert not weights and told.startswith(reason)
    assert world.alerts == ["model_held", "release_held"]
    assert list(world.raised.opened) == ["model_held-1", "release_held-1"]
    assert len(world.offer().weights) == 2 and not world.raised.opened
    assert world.alerts[2:] == ["release_resumed", "model_held_resolved"]


def test_samples_from_before_any_label_was_known_stay_out_of_the_probe_set():
    gate, random = Gate(ReleaseSettings(), FEATURES, Alerts(None)), np.random.default_rng(0)
    truth, counted = np.full((SIZE, TASKS), 0.4), np.ones((SIZE, TASKS), np.bool_)
    inputs = {"truth": truth, "base_rate": np.full((SIZE, TASKS), 0.1, np.float32)}
    for model in (Model(), Model(), Model(lambda p: p / 3)):
        for _ in range(32):
            labels, none = random.random((SIZE, 1)) < truth, np.zeros((0, TASKS))
            gate.watch(Step(inputs, labels, np.ones(TASKS), none, SIZE, 0, SIZE, counted, None))
        assert gate.judge({"main": model}, {"main": Model()}, 0).weights


def test_a_model_cannot_get_worse_in_small_steps():
    world = World()
    for share in np.linspace(0, 1, 20):
        model = Model(lambda p, share=share: (1 - share) * p + share * (0.29 * GIVEN_CLICK - p))
        if not (verdict := world.offer(steps=1, main=model)).weights:
            break
        world.served = world.served | {"main": model}
    assert verdict.reason.startswith("log loss")


def test_a_changed_world_reopens_the_gate_after_the_set_time_of_traffic(tmp_path):
    world = World()
    assert not world.offer(corrupt=flipped).weights
    world.now += 30 * DAY
    closed = world.now
    world.gate = resume(Gate(ReleaseSettings(), FEATURES, world.raised), world.gate, tmp_path)
    while not world.offer(6, flipped).weights:
        pass
    assert 2 * DAY - 7 * HOUR <= world.now - closed <= 2 * DAY
    assert world.alerts == ["release_held", "gate_reopened"] and not world.raised.opened


def test_a_rollback_forgives_what_was_seen_but_not_a_fault_that_goes_on():
    world = World()
    assert list(world.offer(other=Model(weight=np.nan)).weights) == ["main"]
    assert not world.offer(corrupt=np.ones_like).weights
    world.steps(10, np.ones_like)
    world.gate.start_over(world.now, "rolled back")
    assert world.alerts[2:] == ["release_resumed", "model_held_resolved"]
    assert not world.raised.opened
    assert world.offer(steps=1).weights
    assert not world.offer(corrupt=np.ones_like).weights


def test_what_waits_that_were_cut_short_spoil_is_not_released_and_begins_no_hold():
    world = World()
    world.steps(1, cut_short=True)
    assert list(world.offer(steps=0, other=Model(lambda p: p / 3)).weights) == ["main"]
    world.steps(40, np.zeros_like, cut_short=True)
    for _ in range(2):
        weights, reason = world.offer(steps=0)
        assert not weights and "click fell" in reason and "cut short" in reason
    assert world.offer().weights and not world.alerts


def test_a_fault_just_before_the_waits_are_cut_short_begins_a_hold():
    world = World()
    world.steps(5, np.ones_like)
    world.steps(1, cut_short=True)
    assert not world.offer(steps=0).weights and world.alerts == ["release_held"]


def test_weights_that_are_not_finite_never_pass():
    for world in (World(reopen_after=0), World(gate=False)):
        assert not any(world.offer(main=Model(weight=np.nan)).weights for _ in range(3))
    assert world.offer(corrupt=np.ones_like).weights
