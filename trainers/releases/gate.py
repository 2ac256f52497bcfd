"""The gate: which candidates become releases."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from features.settings import FeatureSettings
from stream.duration import HOUR, NEVER
from stream.state import State, Stateful
from trainers.learner import Learner, Step
from trainers.monitoring.alerts import Alerts
from trainers.releases.probe import NOT_FINITE, Probe
from trainers.releases.rates import LabelRates
from trainers.releases.settings import ReleaseSettings
from trainers.scorer import Scorer

# Time with no samples says nothing of whether the world has changed, so little of it counts.
_LONGEST_GAP = 6 * HOUR
_HELD, _MODEL_HELD = "release_held", "model_held"


class Verdict(NamedTuple):
    weights: dict[str, State]  # of the models to release: none if the candidate is held back
    reason: str


class Gate(Stateful):
    """The labels or the first model hold back the whole candidate. A challenger holds back only
    itself, and stays in the release as it last passed.

    Samples whose waits were cut short lack labels, which the next log may bring as corrections.
    What they spoil is not released, but nothing is wrong, so no hold begins.
    """

    saved = (
        *("_rates", "_probe", "counts", "is_closed", "_closed_for", "_now"),
        *("_cut_short", "_cut_rates", "_cut_problem"),
    )

    def __init__(
        self, settings: ReleaseSettings, features: FeatureSettings, alerts: Alerts
    ) -> None:
        self._settings, self._alerts = settings, alerts
        self._rates = LabelRates(features, settings.rate_factor)
        self._probe = Probe(list(features.layout.tasks), settings)
        self.counts = {"passed": 0, "held": 0}
        self.is_closed = False
        self._closed_for, self._now = 0, NEVER
        self._cut_short = False  # of the last samples
        self._cut_rates = LabelRates(features, settings.rate_factor)
        self._cut_problem: str | None = None

    def watch(self, step: Step) -> None:
        if step.samples and step.cut_short != self._cut_short:
            self._cut_short, self._cut_problem = step.cut_short, None
            self._cut_rates.follow(self._rates)
        if self._settings.gate and self._cut_short:
            self._cut_rates.watch(step)
        elif self._settings.gate:
            self._rates.watch(step)
            self._probe.watch(step)
        if step.samples:
            self._closed_for += min(step.now - self._now, _LONGEST_GAP)
            self._now = step.now

    def judge(
        self, learners: Mapping[str, Learner], served: Mapping[str, Scorer], clock: int
    ) -> Verdict:
        first, reason = next(iter(learners)), "passed"
        if not self._settings.gate:
            self._forget()
            reason = "the gate is off"
        of_rates, of_labels = self._rates.judge(), self._probe.judge_labels(served)
        self._cut_problem = self._cut_rates.judge() or self._cut_problem
        self._cut_rates.settle(passed=False)
        problem = of_rates or of_labels or self._cut_problem
        problems = (
            {first: problem} if problem else self._probe.judge_models(learners, self.is_closed)
        )

        after = self._settings.reopen_after
        overdue = self.is_closed and self._closed_for >= after
        overruled = overdue and not problems.get(first, NOT_FINITE).startswith(NOT_FINITE)
        if overruled:
            reason = f"the gate reopened after {after}, despite {problems.pop(first)}"
        weights = {} if first in problems else self._finite_weights(learners, problems)

        excused = {
            name
            for name, why in problems.items()
            if self._cut_short and not (of_rates or of_labels or why.startswith(NOT_FINITE))
        }
        if first in problems:
            weights, reason = {}, problems[first]
            if first in excused:
                reason += ", with the waits cut short"
            elif not self.is_closed:
                self.is_closed, self._closed_for = True, 0
                told = f"Releases are held back, and the last good one is served ({reason})."
                self._alerts.open(clock, _HELD, told)
        elif overruled:
            self._resume(clock, reason, "gate_reopened")
            self._forget()
        elif self.is_closed:
            reason = "passed again"
            self._resume(clock, "a candidate has passed the gate again")
        if weights:
            for name in learners:
                if name not in problems:
                    self._release_model(clock, name, "it has passed the gate")
                elif name not in excused:
                    told = f"Releases carry the last good weights of {name} ({problems[name]})."
                    self._alerts.open(clock, _MODEL_HELD, told, name)
            reason += "".join(f"; {name} is held back: {why}" for name, why in problems.items())
            self.is_closed = False
        self.counts["passed" if weights else "held"] += 1
        self._rates.settle(passed=bool(weights))
        self._probe.settle([name in weights for name in learners])
        return Verdict(weights, reason)

    def start_over(self, clock: int, reason: str) -> None:
        """After a rollback. If the gate had let the fault through, its rates are no guide."""
        self._probe.forget()
        self._rates.forget(reference=not self.is_closed)
        self._cut_rates.follow(self._rates)
        self.is_closed, self._cut_problem = False, None
        self._resume(clock, reason)
        for name in self._alerts.of_kind(_MODEL_HELD):
            self._release_model(clock, name, reason)

    def _resume(self, clock: int, reason: str, told_as: str = "release_resumed") -> None:
        self._alerts.resolve(clock, _HELD, f"Releases go on: {reason}.", told_as=told_as)

    def _release_model(self, clock: int, name: str, reason: str) -> None:
        self._alerts.resolve(clock, _MODEL_HELD, f"{name} is released again: {reason}.", name)

    def _forget(self) -> None:
        self._rates.forget()
        self._cut_rates.forget()
        self._cut_problem = None
        self._probe.forget()

    @staticmethod
    def _finite_weights(
        learners: Mapping[str, Learner], problems: dict[str, str]
    ) -> dict[str, State]:
        """Of the models with no problem. Adds to `problems` those whose weights are not finite."""
        found = {}
        for name in [name for name in learners if name not in problems]:
            weights = learners[name].weights(full=False)
            if all(np.isfinite(a).all() for a in (weights["rows"], *weights["dense"].values())):
                found[name] = weights
            else:
                problems[name] = f"{NOT_FINITE}: its weights"
        return found
