"""Whether labels still come at the rates that they had while releases were passing."""

from copy import deepcopy

import numpy as np

from features.settings import FeatureSettings
from stream.state import Stateful
from trainers.delays import can_get
from trainers.learner import Step
from trainers.outcomes import task_bits
from trainers.releases.rows import LastRows

# The reference remembers this many full steps, and says nothing until it has this many trials.
_MEMORY, _FEWEST = 256, 200
# The nats of evidence for a rise, about 80 labels too many and so more than one keen visitor has,
# and for a fall, about 40 too few. A run with larger steps is harder to poison, so it needs more.
_EVIDENCE, _EVIDENCE_PER_ROW = np.array([[90], [30]]), 0.1
_MOST_RATE = 0.99


class LabelRates(Stateful):
    """For each task, a CUSUM for a rise and one for a fall in the odds of a label.

    A burst is seen however few of a candidate's steps it fills. Labels and trials are counted as
    the model learns them (see `delays`), so late labels count too, and among the impressions whose
    wait has set the task's ancestors, so a change in clicks is not blamed on purchases.
    """

    saved = ("_steps", "_reference", "_evidence", "_lately")

    def __init__(self, features: FeatureSettings, factor: float) -> None:
        self._features, self._factor = features, factor
        self._tasks = list(features.layout.tasks)
        tasks = len(self._tasks)
        self._steps = LastRows()
        self._reference = np.zeros((2, tasks))  # labels and trials
        self._evidence = np.zeros((2, tasks))  # of a rise and of a fall
        self._lately = np.zeros((2, 2, tasks))  # labels and trials since each was last at zero

    def watch(self, step: Step) -> None:
        own = step.labels[: step.samples]
        tried = step.counted & can_get(task_bits(own), self._features)
        labels = (own & tried).sum(0) + step.labels[step.samples :].sum(0)
        trials = tried.sum(0) * step.in_time + step.expected.sum(0)
        sizes = np.array([[len(step.labels), step.full_size]])
        self._steps.add({"counts": np.array([[labels, trials]], np.float64), "sizes": sizes})

    def judge(self) -> str | None:
        """What is wrong with the steps that `settle` has not yet taken, if anything."""
        labels, trials = self._reference
        # Four standard deviations each way, so that a rare task's few labels raise no alarm.
        usual = np.maximum(np.sqrt(labels) + np.array([[2], [-2]]), 0) ** 2 / np.maximum(trials, 1)
        usual = usual.clip(1e-9, _MOST_RATE)
        # The evidence grows once the odds are about half-way, on a log scale, to these.
        odds = usual / (1 - usual) * self._factor ** np.array([[2.0], [-2.0]])
        known = trials >= _FEWEST
        per_label = np.log(odds * (1 - usual) / usual) * known
        per_trial = -np.log((1 + odds) * (1 - usual)) * known

        problem = None
        for counts, (_, size) in zip(*self._steps.all().values(), strict=True):
            evidence = self._evidence + counts[0] * per_label + counts[1] * per_trial
            enough = _EVIDENCE + _EVIDENCE_PER_ROW * size
            # The cap lets the alarm end soon after its cause.
            self._evidence = evidence.clip(0, 1.5 * enough)
            self._lately = (self._lately + counts) * (evidence > 0)[:, None]
            if problem is None and (evidence > enough).any():
                problem = self._describe(*np.argwhere(evidence > enough)[0])
        return problem

    def follow(self, other: "LabelRates") -> None:
        """Go on from where the other is, less the steps that it has yet to settle."""
        self.load_state_dict(deepcopy(other.state_dict()))
        self._steps.pop()

    def settle(self, passed: bool) -> None:
        """Be done with the steps, which join the reference if their candidate passed."""
        if (steps := self._steps.pop()) and passed:
            rows, size = steps["sizes"].T
            self._reference *= np.exp(-(rows / size).sum() / _MEMORY)
            self._reference += steps["counts"].sum(0)

    def forget(self, reference: bool = True) -> None:
        self._steps.pop()
        self._evidence[:] = self._lately[:] = 0
        if reference:
            self._reference[:] = 0

    def _describe(self, way: int, task: int) -> str:
        now, before = (
            min(labels / max(trials, 1), 1)
            for labels, trials in (self._lately[way, :, task], self._reference[:, task])
        )
        moved = f"{self._tasks[task]} {'fell' if way else 'rose'}"
        return f"label rate: {moved} to {now:.2%}, from {before:.2%} in the probe set"
