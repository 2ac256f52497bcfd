"""Learning from labels that may come after the wait, such as purchases, without bias.

Let g be the share of a task's labels that come within the wait. A sample teaches `g * p`. The rest
is learned on the impressions that can still get the label: one *revisit* of each counts as `1 - g`
of a negative, and a correction takes back one negative and adds a positive.

A revisit is due after a delay drawn from those that corrections have had, so old inputs reach the
model as negatives and as positives in the true proportion. Were they only ever positives, the model
would learn to recognise an old input by its counts and ages, and not who buys.
"""

from itertools import takewhile

import numpy as np
from torch import Tensor, nn

from features.settings import FeatureSettings
from stream.duration import NEVER
from stream.state import Stateful
from trainers.chain import Chains
from trainers.outcomes import (
    CORRECTION,
    KIND,
    KNOWN,
    LABELS,
    REVISIT,
    SAMPLE,
    SERIAL,
    make_outcomes,
    task_flags,
)

_BINS = 48


def slow_tasks(features: FeatureSettings) -> list[bool]:
    return [task.window > features.wait for task in features.layout.tasks.values()]


def can_get(labels: np.ndarray, features: FeatureSettings) -> np.ndarray:
    """`[B, T]`: the task's ancestors that the wait settles are set."""
    slow, ancestors = slow_tasks(features), features.layout.ancestors
    needs = np.array([sum(1 << a for a in ancestors(k) if not slow[a]) for k in range(len(slow))])
    return labels[:, None] & needs == needs


def can_come_late(labels: np.ndarray, features: FeatureSettings) -> np.ndarray:
    """`[B, T]`: the sample can get the label, and the task outlasts the wait."""
    return can_get(labels, features) & slow_tasks(features)


class Delays(Stateful):
    """For each task, a histogram of how long its labels took: first the wait, then later bins."""

    saved = ("_counts", "_chances", "_start", "_now", "_seed", "_draws")

    def __init__(self, features: FeatureSettings, seed: int) -> None:
        self._features = features
        windows = np.array([task.window for task in features.layout.tasks.values()], np.float64)
        # Narrow just after the wait, where most delays are.
        spans = np.maximum(windows - features.wait, 0)[:, None]
        self._edges = features.wait + spans * np.linspace(0, 1, _BINS + 1) ** 3
        # Before any label is seen, one is taken to have come in time and one to be spread evenly.
        self._prior = np.column_stack([np.ones(len(spans)), (spans > 0).repeat(_BINS, 1) / _BINS])
        self._counts = np.zeros_like(self._prior)
        self._chances = np.zeros(len(spans))  # samples that could get the label
        self._start = self._now = NEVER
        self._seed, self._draws = seed, 0

    def observe(
        self,
        outcomes: np.ndarray,
        at: np.ndarray,
        now: int,
        counted: np.ndarray,
        whole_since: np.ndarray,
    ) -> None:
        """Count a step's `counted` labels. `at` is the time of each outcome's impression.

        A bin stands still while its delay reaches back beyond the task's `whole_since`.
        """
        features = self._features
        # A short memory, since a young run has seen only the short delays.
        kept = 0.5 ** (4 * (now - self._now) / features.hold)
        shortest = np.column_stack([self._edges[:, 0], self._edges[:, :-1]])
        kept = np.where(shortest <= now - whole_since[:, None], kept, 1)
        self._start = now if self._start == NEVER and len(outcomes) else self._start
        self._now = now
        labels, is_sample = outcomes[:, LABELS], outcomes[:, KIND] == SAMPLE
        self._counts *= kept
        chances = can_come_late(labels[is_sample], features) & counted[is_sample]
        self._chances = self._chances * kept[:, 0] + chances.sum(0)
        flags = task_flags(labels, len(self._counts)) & counted
        self._counts[:, 0] += flags[is_sample].sum(0)
        delays = outcomes[:, KNOWN] - features.lateness - at
        for task in np.flatnonzero(slow_tasks(features)):
            late = delays[(outcomes[:, KIND] == CORRECTION) & flags[:, task]]
            bins = np.searchsorted(self._edges[task, :-1], late)
            self._counts[task] += np.bincount(bins, minlength=_BINS + 1)

    def in_time(self) -> np.ndarray:
        """`[T]`: the share of each task's labels that come within the wait."""
        counts = self._counts + self._prior
        return counts[:, 0] / counts.sum(1)

    def unmatched(self, outcomes: np.ndarray, at: np.ndarray) -> np.ndarray:
        """`[B, T]`: the negatives that each correction has to bring along itself.

        When the first impressions of a run were sampled, no long delay could have been seen, so no
        revisits come beside their long-delayed corrections. Alone, those would drive p to 1. Each
        stands in for the revisits that one label has at the recent rate.
        """
        unforeseen = (outcomes[:, KIND] == CORRECTION) & (
            outcomes[:, KNOWN] - at > at - self._start
        )
        per_label = np.maximum(self._chances / (self._counts.sum(1) + 1), 1) * slow_tasks(
            self._features
        )
        return task_flags(outcomes[:, LABELS] * unforeseen, len(per_label)) * per_label

    def revisits(self, samples: np.ndarray, at: np.ndarray, counted: np.ndarray) -> np.ndarray:
        """An outcome for each sample and `counted` task whose label can come late."""
        rows, tasks = np.nonzero(can_come_late(samples[:, LABELS], self._features) & counted)
        self._draws += 1
        delays = np.random.default_rng([self._seed, 0, self._draws]).random(len(rows))
        for task in np.unique(tasks):
            below = np.append(0, (self._counts + self._prior)[task, 1:].cumsum())
            own = tasks == task
            delays[own] = np.interp(delays[own] * below[-1], below, self._edges[task])
        known = at[rows] + delays.astype(np.int64) + self._features.lateness
        return make_outcomes(known, REVISIT, samples[rows, SERIAL], 1 << tasks)


class LateLoss(nn.Module):
    """Of each task's probability given the ancestors that the wait settles."""

    def __init__(self, features: FeatureSettings) -> None:
        super().__init__()
        slow, ancestors = slow_tasks(features), features.layout.ancestors
        self.chains = Chains(
            [[*takewhile(slow.__getitem__, ancestors(k))] for k in range(len(slow))]
        )

    def forward(self, logits: Tensor, labels: Tensor, expected: Tensor) -> Tensor:
        """`-labels * log(p) - (expected - labels) * log(1 - p)`, all `[B, T]`."""
        log_p, log_not = self.chains.both(logits)
        return -(labels * (log_p - log_not) + expected * log_not)
