"""Learning from labels that may come after the wait, such as purchases, without bias.

Let g be the share of a task's labels that come within the wait. A sample teaches `g * p`. The rest
is a Poisson loss, `(1 - g) * p - y * log(p)`, on the impressions that can still get the label: a
correction brings the second term, and one *revisit* of each such impression brings the first.

A revisit is due after a delay drawn from those that corrections have had, so old inputs reach the
model as negatives just as often as the truth has them. Methods that show it old inputs only as
positives (ES-DFM, or taking back the negative's gradient) fail with features that drift, such as
counts and ages: the model learns to recognise an old input, and not who buys.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from features.settings import FeatureSettings
from stream.duration import NEVER
from stream.state import Stateful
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


def _slow(features: FeatureSettings) -> list[bool]:
    return [task.window > features.wait for task in features.layout.tasks.values()]


def can_come_late(labels: np.ndarray, features: FeatureSettings) -> np.ndarray:
    """`[B, T]`: the task outlasts the wait, and its ancestors that do not are set."""
    slow, ancestors = _slow(features), features.layout.ancestors
    needs = np.array([sum(1 << a for a in ancestors(k) if not slow[a]) for k in range(len(slow))])
    return (labels[:, None] & needs == needs) & slow


class Delays(Stateful):
    """For each task, a histogram of how long its labels took: first the wait, then later bins."""

    saved = ("_counts", "_now", "_seed", "_draws")

    def __init__(self, features: FeatureSettings, seed: int) -> None:
        self._features = features
        windows = np.array([task.window for task in features.layout.tasks.values()], np.float64)
        # Narrow just after the wait, where most delays are.
        spans = np.maximum(windows - features.wait, 0)[:, None]
        self._edges = features.wait + spans * np.linspace(0, 1, _BINS + 1) ** 3
        # Before any label is seen, one is taken to have come in time and one to be spread evenly.
        self._prior = np.column_stack([np.ones(len(spans)), (spans > 0).repeat(_BINS, 1) / _BINS])
        self._counts = np.zeros_like(self._prior)
        self._now = NEVER
        self._seed, self._draws = seed, 0

    def observe(self, outcomes: np.ndarray, at: np.ndarray, now: int) -> None:
        """Count a step's labels. `at` is the time of each outcome's impression."""
        features = self._features
        # A short memory, since a young run has seen only the short delays.
        self._counts *= 0.5 ** (4 * (now - self._now) / features.hold)
        self._now = now
        flags = task_flags(outcomes[:, LABELS], len(self._counts))
        self._counts[:, 0] += flags[outcomes[:, KIND] == SAMPLE].sum(0)
        delays = outcomes[:, KNOWN] - features.lateness - at
        for task in np.flatnonzero(_slow(features)):
            late = delays[(outcomes[:, KIND] == CORRECTION) & flags[:, task]]
            bins = np.searchsorted(self._edges[task, :-1], late)
            self._counts[task] += np.bincount(bins, minlength=_BINS + 1)

    def in_time(self) -> np.ndarray:
        """`[T]`: the share of each task's labels that come within the wait."""
        counts = self._counts + self._prior
        return counts[:, 0] / counts.sum(1)

    def revisits(self, samples: np.ndarray, at: np.ndarray) -> np.ndarray:
        """An outcome for each sample and task whose label can come late."""
        rows, tasks = np.nonzero(can_come_late(samples[:, LABELS], self._features))
        self._draws += 1
        delays = np.random.default_rng([self._seed, 0, self._draws]).random(len(rows))
        for task in np.unique(tasks):
            below = np.append(0, (self._counts + self._prior)[task, 1:].cumsum())
            own = tasks == task
            delays[own] = np.interp(delays[own] * below[-1], below, self._edges[task])
        known = at[rows] + delays.astype(np.int64) + self._features.lateness
        return make_outcomes(known, REVISIT, samples[rows, SERIAL], 1 << tasks)


class LateLoss(nn.Module):
    """The Poisson loss, on each task's probability given the ancestors that the wait settles."""

    chain: Tensor

    def __init__(self, features: FeatureSettings) -> None:
        super().__init__()
        slow = _slow(features)
        chain = torch.eye(len(slow))
        for task in range(len(slow)):
            for ancestor in features.layout.ancestors(task):
                if not slow[ancestor]:
                    break
                chain[ancestor, task] = 1
        self.register_buffer("chain", chain, persistent=False)

    def forward(self, logits: Tensor, labels: Tensor, expected: Tensor) -> Tensor:
        """`expected * p - labels * log(p)`, all `[B, T]`."""
        log_p = logsigmoid(logits)
        # Past one half, the slope of log(p) stays at a half. It scales both terms alike, so the
        # minimum does not move, but a p that a run of corrections drove to 1 can come back.
        slope = (logits.sigmoid() - 0.5).clamp(min=0).detach()
        log_p = (log_p + slope * (logits - logits.detach())) @ self.chain
        return expected * log_p.exp() - labels * log_p
