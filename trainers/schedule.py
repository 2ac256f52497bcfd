"""When each exposure is scored and each outcome learned: by event time and row counts alone."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from features.settings import FeatureSettings
from stream.columns import BatchQueue, column, count_through
from stream.duration import NEVER
from stream.state import Stateful
from trainers.delays import Delays
from trainers.held import HeldInputs
from trainers.lake import Lake
from trainers.learner import Learner, Step
from trainers.outages.pauses import Pauses
from trainers.outcomes import KIND, KNOWN, LABELS, REVISIT, SAMPLE, SERIAL, OutcomeQueue, task_flags
from trainers.settings import TrainerSettings

_IDS = ["user_id", "item_id", "impression_id", "ts", "serial"]

# Steps start small, so that a short log gets enough of them, and grow with the rows learned.
_SMALLEST_STEP = 32
_GROWTH = 400
# A step costs the same for one row as for dozens, so a tick ends one only if it has this many rows,
# or if it is one in this many ticks.
_FEWEST, _PATIENCE = 16, 24
# The last bits of a matrix product depend on its shape, so rows are scored in blocks that do not
# depend on how batches were cut, padded so that no row falls in a kernel's ragged end.
_BLOCK = 2048
_PADDING = 64

# The rows of a block, and for each model a call that waits for their scores.
_Scores = tuple[int, list[Callable[[], np.ndarray]]]


class Schedule(Stateful):
    """A step ends at a row count or at a tick of event time. Before it is learned, every exposure
    up to that moment is scored, so a prediction is the one that would have been served.
    """

    saved = ("_unscored", "_unlearned", "_delays", "_base_rate", "_rows", "_now")

    def __init__(
        self,
        settings: TrainerSettings,
        features: FeatureSettings,
        learners: dict[str, Learner],
        held: HeldInputs,
        pauses: Pauses,
        lake: Lake,
        seed: int,
    ) -> None:
        self._settings, self._tasks = settings, list(features.layout.tasks)
        self._learners, self._held, self._lake = learners, held, lake
        self._features, self._pauses = features, pauses
        self._unscored = BatchQueue()
        self._unlearned = OutcomeQueue()
        self._delays = Delays(features, seed)
        self._base_rate = np.zeros(len(self._tasks), np.float32)  # of the last sample
        self._rows = 0
        self._now = NEVER  # of the last step
        self.watchers: list[Callable[[Step], None]] = []  # each sees a step before it is learned
        # Each is told up to when all exposures have their scores, before any row is let go.
        self.readers: list[Callable[[int, HeldInputs], None]] = []

    def add_exposures(self, exposures: pa.RecordBatch) -> None:
        self._unscored.push(exposures.select([*_IDS, "at"]))

    def add_outcomes(self, outcomes: np.ndarray) -> None:
        self._unlearned.push(outcomes)

    def run(self, clock: int, score_all: bool = False, learn_all: bool = False) -> None:
        """Do what is due by `clock`. The rest waits for more rows, unless told otherwise."""
        waiting = self._unscored.pop(len(self._unscored)) if len(self._unscored) else None
        rows = self._held.rows(column(waiting, "serial")) if waiting else np.zeros(0, np.int64)
        scores: list[_Scores] = []
        scored = 0
        for now, size, outcomes in self._steps(clock, learn_all):
            due = count_through(waiting, "at", now) if waiting else 0
            scores += self._score(rows[scored:due])
            scored = due
            self._learn(outcomes, now, size)
        due = len(rows) if score_all else len(rows) - (len(rows) - scored) % _BLOCK
        scores += self._score(rows[scored:due])
        self._write_set_aside()
        if waiting:
            self._write_predictions(waiting.slice(0, due), rows[:due], scores)
            self._unscored.push(waiting.slice(due))
        unscored = self._unscored.first("at")
        scored_through = clock if unscored is None else min(clock, unscored - 1)
        for reader in self.readers:
            reader(scored_through, self._held)
        self._held.release(min(self._unlearned.first_known(clock), scored_through))

    def _steps(self, clock: int, learn_all: bool) -> Iterator[tuple[int, int, np.ndarray]]:
        tick = int(self._settings.tick)
        while (first := self._unlearned.first_known(clock + 1)) <= clock:
            size = min(max(self._rows // _GROWTH, _SMALLEST_STEP), self._settings.batch_size)
            # What the last step queued may already be overdue.
            start = max(first, self._now + 1)
            end = _end_of(start, _PATIENCE * tick)
            outcomes = self._unlearned.pop(min(end, clock), size)
            if len(outcomes) >= _FEWEST:
                end = _end_of(max(start, int(outcomes[_FEWEST - 1, KNOWN])), tick)
                self._unlearned.push(outcomes[outcomes[:, KNOWN] > end])
                outcomes = outcomes[outcomes[:, KNOWN] <= end]
            if len(outcomes) == size:
                end = int(outcomes[-1, KNOWN])
            if end > clock and not learn_all:
                self._unlearned.push(outcomes)
                return
            self._rows += len(outcomes)
            self._now = max(self._now, min(end, clock))
            yield self._now, size, outcomes

    def _score(self, rows: np.ndarray) -> Iterator[_Scores]:
        for start in range(0, len(rows), _BLOCK):
            block = rows[start : start + _BLOCK]
            inputs = self._held.take(np.resize(block, len(block) + -len(block) % _PADDING))
            yield len(block), [each.start_scoring(inputs) for each in self._learners.values()]

    def _learn(self, outcomes: np.ndarray, now: int, size: int) -> None:
        outcomes = outcomes[np.argsort(outcomes[:, KIND], kind="stable")]
        samples = int(np.count_nonzero(outcomes[:, KIND] == SAMPLE))
        # A correction needs the weight that its sample got, so it cannot share its sample's step.
        early = np.isin(outcomes[:, SERIAL], outcomes[:samples, SERIAL])
        early[:samples] = False
        self._unlearned.push(outcomes[early])
        outcomes, rows, counted = self._trusted(outcomes[~early], now)
        samples = int(np.count_nonzero(outcomes[:, KIND] == SAMPLE))
        targets = self._targets(outcomes, rows, counted, samples, now)
        if not len(outcomes):
            return

        # An old row's own base rate lacks the late labels since, for which the model would make up.
        inputs, weights = self._held.take(rows), self._held.table["weights"]
        self._base_rate = inputs["base_rate"][samples - 1].copy() if samples else self._base_rate
        inputs["base_rate"][samples:] = self._base_rate
        serials = outcomes[:, SERIAL].copy()
        waited = outcomes[:samples, KNOWN] - self._held.table["at"][rows[:samples]]
        cut_short = bool((waited < self._features.wait).any())
        step = Step(inputs, *targets, samples, now, size, counted[:samples], serials, cut_short)
        for watcher in self.watchers:
            watcher(step)
        for index, learner in enumerate(self._learners.values()):
            weights[rows[:samples], index] = learner.learn(step, weights[rows[samples:], index])

    def _trusted(self, outcomes: np.ndarray, now: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The outcomes that a pause leaves anything to teach, their rows, and for which tasks.

        An impression that has waited into an outage loses its later corrections and revisits
        alike. So they stay in proportion, whether the missing labels come afterwards or never.
        """
        rows, features = self._held.rows(outcomes[:, SERIAL]), self._features
        at, is_sample = self._held.table["at"][rows], outcomes[:, KIND] == SAMPLE
        until = np.where(is_sample, at + features.wait, outcomes[:, KNOWN] - features.lateness)
        counted = self._pauses.counted(at, until, now)
        if counted.all():
            return outcomes, rows, counted
        taught = is_sample[:, None] | task_flags(outcomes[:, LABELS], len(self._tasks))
        kept = (counted & taught).any(axis=1)
        self._held.table["weights"][rows[is_sample & ~kept]] = 0
        return outcomes[kept], rows[kept], counted[kept]

    def _targets(
        self, outcomes: np.ndarray, rows: np.ndarray, counted: np.ndarray, samples: int, now: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A `Step`'s `labels`, `in_time` and `expected`. Queues its samples' revisits."""
        delays, late_share = self._delays, self._held.table["late_share"]
        at, in_time = self._held.table["at"][rows], delays.in_time().astype(np.float32)
        late_share[rows[:samples]] = 1 - in_time
        delays.observe(outcomes, at, now, counted, self._pauses.whole_since(now))
        self._unlearned.push(delays.revisits(outcomes[:samples], at[:samples], counted[:samples]))

        flags = task_flags(outcomes[:, LABELS], len(self._tasks))
        revisit = outcomes[:, KIND, None] == REVISIT
        expected = late_share[rows[samples:]] * (flags & revisit)[samples:]
        expected += delays.unmatched(outcomes[samples:], at[samples:])
        return flags & ~revisit, in_time, expected

    def _write_set_aside(self) -> None:
        for name, learner in self._learners.items():
            for step in learner.settle():
                aside = {"ts": np.full(len(step.serials), step.now), "serial": step.serials}
                self._lake.write("set_aside", pa.record_batch(aside), model=name)

    def _write_predictions(
        self, exposures: pa.RecordBatch, held: np.ndarray, scores: list[_Scores]
    ) -> None:
        if not scores:
            return
        self._held.table["ts"][held] = column(exposures, "ts")
        for model, name in enumerate(self._learners):
            p = np.concatenate([results[model]()[:size] for size, results in scores])
            self._held.table["scores"][held, model] = p
            rows = exposures.select(_IDS)
            for index, task in enumerate(self._tasks):
                rows = rows.append_column(f"p_{task}", pa.array(p[:, index]))
            self._lake.write("predictions", rows, model=name)


def _end_of(time: int, span: int) -> int:
    return (time // span + 1) * span - 1
