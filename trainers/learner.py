"""One model with its embeddings and optimisers: scores exposures, and learns from outcomes."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from features.inputs import ACTIVITY_COLUMNS
from features.settings import FeatureSettings
from stream.hashing import pair_keys
from stream.state import State, Stateful
from trainers.adam import Adam
from trainers.embeddings import EmbeddingTable
from trainers.ranker import Batch, Ranker
from trainers.settings import ModelSettings
from trainers.weighting.fixed import Users

Inputs = dict[str, np.ndarray]

# The prior and the position have few parameters, which must settle before the embeddings take the
# credit for what they explain.
_QUICK = 5
# The mean gradient's norm is cut to this.
_MAX_GRADIENT = 10.0


class Step(NamedTuple):
    """The rows of a step: first S samples, then corrections and revisits (see `delays`)."""

    inputs: Inputs
    labels: np.ndarray  # [B, T]; of a correction, only the task that it sets
    in_time: np.ndarray  # [T]: the share of labels that come within the wait
    expected: np.ndarray  # [B - S, T]: how many negatives each of the other rows counts as
    samples: int
    now: int
    full_size: int  # the rows that the step would have had if no tick had ended it


class Learner(Stateful):
    saved = ("table", "optimiser", "learned", "set_aside", "_memory")

    def __init__(
        self, settings: ModelSettings, features: FeatureSettings, seed: int, device: torch.device
    ) -> None:
        self._device = device
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.ranker = Ranker(settings, features, seed).to(device)
        self.table = EmbeddingTable(settings, features.expiry, device)
        self._memory = self.ranker.weighting.memory
        quick = [*self.ranker.prior.parameters(), *self.ranker.position.parameters()]
        steady = [p for p in self.ranker.parameters() if all(p is not each for each in quick)]
        self._parameters, self._steady = steady + quick, len(steady)
        rate = settings.learning_rate
        self.optimiser = [Adam(steady, rate), Adam(quick, rate * _QUICK)]
        self.learned = self.set_aside = 0  # rows

    @torch.inference_mode()
    def score(self, inputs: Inputs) -> np.ndarray:
        """`[B, T]` probabilities, given the impression."""
        batch = self._batch(inputs, self.table.look_up(_embedding_keys(inputs)))
        return self.ranker.probabilities(batch).cpu().numpy()

    def learn(self, step: Step, earlier_weights: np.ndarray) -> np.ndarray | None:
        """Take one step. Returns the samples' `[samples, T]` weights, or None if it is set aside.

        The other rows count as their samples did, which is what `earlier_weights` gives.
        """
        ranker, inputs, count = self.ranker, step.inputs, step.samples
        keys = _embedding_keys(inputs)
        gathered = self.table.learn(keys, keys[:count, : inputs["keys"].shape[1]], step.now)
        batch = self._batch(inputs, gathered.embeddings)
        position = self._tensor(inputs["position"])

        logits, labels = ranker(batch) + ranker.position(position), self._tensor(step.labels)
        losses = ranker.funnel.losses(logits[:count], labels[:count], self._tensor(step.in_time))
        late = ranker.late_loss(logits[count:], labels[count:], self._tensor(step.expected))
        weights, own_loss = ranker.weighting(self._users(inputs, batch, count), step.now)
        loss = (losses * weights).sum() + (late * self._tensor(earlier_weights)).sum() + own_loss

        *gradients, sparse = torch.autograd.grad(loss, [*self._parameters, gathered.weights])
        norm = torch.nn.utils.get_total_norm(gradients, foreach=True)
        if not (loss + norm + sparse.square().sum()).isfinite():
            self.set_aside += len(keys)
            self.table.tidy(step.now)
            return None

        # By the full size, so that a step that a tick cut short counts for less.
        divisor = (norm / _MAX_GRADIENT).clamp(min=step.full_size)
        self.optimiser[0].step(gradients[: self._steady], divisor)
        self.optimiser[1].step(gradients[self._steady :], divisor)
        self.table.update(gathered, sparse)
        self.table.tidy(step.now)
        ranker.scaler.observe(self._tensor(inputs["dense"][:count]))
        ranker.position.observe(position[:count])
        self.learned += len(keys)
        return weights.cpu().numpy()

    def state_dict(self) -> State:
        weights = {name: tensor.cpu().numpy() for name, tensor in self.ranker.state_dict().items()}
        return super().state_dict() | {"ranker": weights}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.ranker.load_state_dict({name: torch.tensor(a) for name, a in state["ranker"].items()})

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)

    def _batch(self, inputs: Inputs, embeddings: Tensor) -> Batch:
        fields, history = embeddings.split([inputs["keys"].shape[1], inputs["history"].shape[1]], 1)
        return Batch(
            fields,
            history,
            self._tensor(inputs["history"] != 0),
            self.ranker.scaler(self._tensor(inputs["dense"])),
            self._tensor(inputs["dense"][:, self.ranker.odds_columns]),
            self._tensor(inputs["base_rate"]),
        )

    def _users(self, inputs: Inputs, batch: Batch, count: int) -> Users:
        rate = self.ranker.funnel.log_probability(batch.base_rate[:count].logit()).exp()
        return Users(
            inputs["keys"][:count, 0],
            batch.fields[:count, self.ranker.user_fields],
            batch.dense[:count, :ACTIVITY_COLUMNS],
            rate.clamp(min=1e-6),
            self._tensor(inputs["pseudo_label"][:count]),
        )


def _embedding_keys(inputs: Inputs) -> np.ndarray:
    """Keys marked with their field, so that user 7 is not item 7. The history holds items."""
    fields = np.arange(1, 1 + inputs["keys"].shape[1])
    marks = np.concatenate([fields, np.full(inputs["history"].shape[1], fields[1])])
    return pair_keys(np.concatenate([inputs["keys"], inputs["history"]], axis=1), marks)
