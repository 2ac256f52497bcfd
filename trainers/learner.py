"""A model with its optimisers, which learns from outcomes a step at a time."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from features.inputs import ACTIVITY_COLUMNS
from features.settings import FeatureSettings
from stream.state import State, Stateful
from trainers.adam import Adam
from trainers.chain import members
from trainers.embeddings import Gathered
from trainers.launch import Outputs, enough_memory, launcher
from trainers.scorer import Inputs, Scorer, embedding_keys
from trainers.settings import ModelSettings
from trainers.weighting.fixed import Users

# The prior and the position have few parameters, which must settle before the embeddings take the
# credit for what they explain.
_QUICK = 5


class Step(NamedTuple):
    """The rows of a step: first S samples, then corrections and revisits (see `delays`)."""

    inputs: Inputs
    labels: np.ndarray  # [B, T]; of a correction, only the task that it sets
    in_time: np.ndarray  # [T]: the share of labels that come within the wait
    expected: np.ndarray  # [B - S, T]: how many negatives each of the other rows counts as
    samples: int
    now: int
    full_size: int  # the rows that the step would have had if no tick had ended it
    counted: np.ndarray  # [S, T]: which labels are to be learned from
    serials: np.ndarray  # [B]
    cut_short: bool = False  # whether the end of a log ended the wait of any sample


class Learner(Scorer, Stateful):
    """The host prepares a step while the device works on the one before."""

    saved = ("table", "optimiser", "steps", "learned", "set_aside", "_memory")

    def __init__(
        self, settings: ModelSettings, features: FeatureSettings, seed: int, device: torch.device
    ) -> None:
        super().__init__(settings, features, seed, device)
        self._memory = self.ranker.weighting.memory
        quick = [*self.ranker.prior.parameters(), *self.ranker.position.parameters()]
        steady = [p for p in self.ranker.parameters() if all(p is not each for each in quick)]
        rate = settings.learning_rate
        self.optimiser = Adam([(steady, rate), (quick, rate * _QUICK)])
        self.steps = 0
        self.learned = self.set_aside = 0  # rows
        layout = features.layout
        self._chains = members([layout.ancestors(task) for task in range(len(layout.tasks))])
        self._launch_step = launcher(self._step, device)
        self._unfinished: tuple[Step, Outputs] | None = None
        self._aside: list[Step] = []

    @enough_memory()
    def learn(self, step: Step, earlier_weights: np.ndarray) -> np.ndarray:
        """Start a step, and return the samples' `[samples, T]` weights.

        The other rows count as their samples did, which is what `earlier_weights` gives.
        """
        inputs, count = step.inputs, step.samples
        keys = embedding_keys(inputs["keys"], inputs["history"])
        rows, places = self.table.learn(keys, (count, self._fields), step.now)
        rate = np.exp(np.log(inputs["base_rate"][:count]) @ self._chains).clip(min=1e-6)
        self._finish()
        weights = self.ranker.weighting.weights(inputs["keys"][:count, 0], rate, step.now)
        weights *= step.counted
        arrays = self._arrays(inputs) | {
            "rows": rows,
            "places": places,
            "position": inputs["position"],
            "pseudo_label": inputs["pseudo_label"],
            "labels": step.labels,
            "is_sample": np.arange(len(keys)) < count,
            "weights": np.concatenate([weights, earlier_weights], dtype=np.float32),
            "expected": np.concatenate([np.zeros_like(weights), step.expected], dtype=np.float32),
        }
        constants = {"in_time": step.in_time, "full_size": np.array([step.full_size], np.float32)}
        self._unfinished = step, self._launch_step(arrays, constants, self.table.moves)
        self.table.tidy(step.now)
        return weights

    def settle(self) -> list[Step]:
        """Wait for the last step. Returns those that were set aside since the last call."""
        self._finish()
        aside, self._aside = self._aside, []
        return aside

    def mark_released(self) -> None:
        self.table.mark_released()

    def load_weights(self, weights: State) -> None:
        super().load_weights(weights)
        self.optimiser.reset()

    def state_dict(self) -> State:
        self._finish()
        return super().state_dict() | {"ranker": self._dense()}

    @enough_memory()
    def load_state_dict(self, state: State) -> None:
        self._finish()
        super().load_state_dict(state)
        self._load_dense(state["ranker"])

    def _step(self, given: dict[str, Tensor]) -> list[Tensor]:
        """Whether the step was finite, and the weighting's notes. If not, it changed nothing."""
        ranker, labels, is_sample = self.ranker, given["labels"], given["is_sample"]
        gathered = Gathered(self.table, given["rows"], given["places"])
        batch, slots = (
            self._batch(given, gathered.embeddings),
            ranker.position.slots(given["position"]),
        )

        logits = ranker(batch) + ranker.position(slots)
        losses = torch.where(
            is_sample[:, None],
            ranker.funnel.losses(logits, labels, given["in_time"]),
            ranker.late_loss(logits, labels, given["expected"]),
        )
        users = Users(
            batch.fields.index_select(1, ranker.user_fields),
            batch.dense[:, :ACTIVITY_COLUMNS],
            ranker.funnel.log_probability(batch.base_rate.logit()).exp().clamp(min=1e-6),
            torch.where(is_sample[:, None], given["pseudo_label"], torch.nan),
        )
        own_loss, notes = ranker.weighting(users)
        loss = (losses * given["weights"]).sum() + own_loss

        *dense, each = torch.autograd.grad(loss, [*self.optimiser.parameters, gathered.embeddings])
        sparse = gathered.by_row(each)
        finite = (loss.detach() + sparse.square().sum()).isfinite()
        # By the full size, so that a step that a tick cut short counts for less.
        finite = self.optimiser.step(dense, given["full_size"][0], finite)
        self.table.update(gathered, sparse, finite)
        ranker.scaler.observe(given["dense"], is_sample & finite)
        ranker.position.observe(slots, is_sample & finite)
        return [finite, notes]

    def _finish(self) -> None:
        if not self._unfinished:
            return
        (step, outputs), self._unfinished = self._unfinished, None
        finite, notes = outputs()
        if finite:
            self.steps += 1
            self.learned += len(step.labels)
            users = step.inputs["keys"][: step.samples, 0]
            self.ranker.weighting.remember(users, notes[: step.samples], step.now)
        else:
            self.set_aside += len(step.labels)
            self._aside.append(step)
