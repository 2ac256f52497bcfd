"""The gate: which candidates become releases."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from features.settings import FeatureSettings
from stream.duration import HOUR, NEVER
from stream.state import State, Stateful
from trainers.learner import Learner, Step
from trainers.releases.probe import NOT_FINITE, Probe
from trainers.releases.rates import LabelRates
from trainers.releases.settings import ReleaseSettings
from trainers.scorer import Scorer

# Time with no samples says nothing of whether the world has changed, so little of it counts.
_LONGEST_GAP = 6 * HOUR


class Verdict(NamedTuple):
    weights: dict[str, State]  # of the models to release: none if the candidate is held back
    reason: str


class Gate(Stateful):
    """The labels or the first model hold back the whole candidate. A challenger holds back only
    itself, and stays in the release as it last passed.
    """

    saved = ("_rates", "_probe", "counts", "is_closed", "_closed_for", "_now", "_left_out")

    def __init__(
        self,
        settings: ReleaseSettings,
        features: FeatureSettings,
        alert: Callable[[str, str, int], None],
    ) -> None:
        self._settings, self._alert = settings, alert
        self._rates = LabelRates(features, settings.rate_factor)
        self._probe = Probe(list(features.layout.tasks), settings)
        self.counts = {"passed": 0, "held": 0}
        self.is_closed = False
        self._closed_for, self._now = 0, NEVER
        self._left_out: tuple[str, ...] = ()

    def watch(self, step: Step) -> None:
        if self._settings.gate:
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
        problem = of_rates or of_labels
        problems = (
            {first: problem} if problem else self._probe.judge_models(learners, self.is_closed)
        )

        after = self._settings.reopen_after
        overdue = self.is_closed and self._closed_for >= after
        overruled = overdue and not problems.get(first, NOT_FINITE).startswith(NOT_FINITE)
        if overruled:
            reason = f"the gate reopened after {after}, despite {problems.pop(first)}"
        weights = {} if first in problems else self._finite_weights(learners, problems)

        if first in problems:
            weights, reason = {}, problems[first]
            if not self.is_closed:
                self.is_closed, self._closed_for = True, 0
                self._alert("release_held", f"{reason}. The last good release is served", clock)
        elif overruled:
            self._alert("gate_reopened", reason, clock)
            self._forget()
        elif self.is_closed:
            reason = "passed again"
            self._alert("release_resumed", "a candidate has passed the gate again", clock)
        if weights:
            for name in sorted(problems.keys() - self._left_out):
                self._alert("model_held", f"{name}: {problems[name]}", clock)
            reason += "".join(f"; {name} is held back: {why}" for name, why in problems.items())
            self.is_closed, self._left_out = False, tuple(problems)
        self.counts["passed" if weights else "held"] += 1
        self._rates.settle(passed=bool(weights))
        self._probe.settle([name in weights for name in learners])
        return Verdict(weights, reason)

    def start_over(self) -> None:
        """After a rollback. If the gate had let the fault through, its rates are no guide."""
        self._probe.forget()
        self._rates.forget(reference=not self.is_closed)
        self.is_closed = False

    def _forget(self) -> None:
        self._rates.forget()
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
