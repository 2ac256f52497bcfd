"""Outcomes, each beside the predictions that were served for its impression."""

from typing import NamedTuple

import numpy as np

from features.settings import FeatureSettings
from stream.state import Stateful
from trainers.held import HeldInputs
from trainers.outcomes import KIND, KNOWN, LABELS, SAMPLE, SERIAL, WIDTH


class Served(NamedTuple):
    """A row for each outcome and task. A label is in one row of its impression and task."""

    known: np.ndarray
    task: np.ndarray
    is_sample: np.ndarray
    labels: np.ndarray  # a bit for each task that the outcome sets
    at: np.ndarray
    ts: np.ndarray
    user: np.ndarray
    stage: np.ndarray
    p: np.ndarray  # [N, models]
    p_parent: np.ndarray  # [N, models]; of no meaning for a task that has no parent

    @property
    def is_set(self) -> np.ndarray:
        return self.labels >> self.task & 1 == 1


class Unscored(Stateful):
    """Outcomes wait here for their scores, which are made lazily.

    A sample whose wait was cut short waits on, task by task, until its label is final.
    """

    saved = ("_outcomes", "_left")

    def __init__(self, features: FeatureSettings) -> None:
        windows = np.array([task.window for task in features.layout.tasks.values()])
        self._settled = np.minimum(windows, features.wait) + features.lateness
        self._parents = np.array(features.layout.parents)
        self._outcomes = np.zeros((0, WIDTH + 1), np.int64)  # and the impression's time
        self._left = np.zeros((0, len(windows)), np.bool_)

    def push(self, outcomes: np.ndarray, at: np.ndarray) -> None:
        self._outcomes = np.concatenate([self._outcomes, np.column_stack([outcomes, at])])
        self._left = np.concatenate([self._left, np.ones((len(at), len(self._settled)), np.bool_)])

    def pop(self, through: int, held: HeldInputs) -> Served | None:
        outcomes, table = self._outcomes, held.table
        known = np.maximum(outcomes[:, KNOWN, None], outcomes[:, WIDTH, None] + self._settled)
        due = self._left & (known <= through)
        if not due.any():
            return None
        left = self._left & ~due
        waits = left.any(axis=1)
        self._outcomes, self._left = outcomes[waits], left[waits]

        index, task = np.nonzero(due)
        rows = held.rows(outcomes[:, SERIAL])
        scores = table["scores"].take(rows, axis=0)
        columns = (
            *(outcomes[:, KIND] == SAMPLE, outcomes[:, LABELS], outcomes[:, WIDTH]),
            *(table["ts"][rows], table["keys"][rows, 0], table["stage"][rows].astype(np.int64)),
        )
        is_sample, labels, at, ts, user, stage = (each[index] for each in columns)
        p, p_parent = scores[index, :, task], scores[index, :, self._parents[task]]
        return Served(known[due], task, is_sample, labels, at, ts, user, stage, p, p_parent)
