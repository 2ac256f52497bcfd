"""One model with its embeddings: all that scoring needs, in the trainer and in a server."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from features.settings import FeatureSettings
from stream.hashing import mix_known
from stream.kernel import kernel
from stream.state import State
from trainers.embeddings import EmbeddingTable
from trainers.launch import enough_memory, launcher
from trainers.ranker import Batch, Ranker
from trainers.settings import ModelSettings

Inputs = dict[str, np.ndarray]

_ITEM_MARK = 2


class Scorer:
    def __init__(
        self, settings: ModelSettings, features: FeatureSettings, seed: int, device: torch.device
    ) -> None:
        with torch.random.fork_rng(devices=[]), enough_memory():
            torch.default_generator.manual_seed(seed)
            self.ranker = Ranker(settings, features, seed).to(device)
        self._tensors = self.ranker.state_dict(keep_vars=True)
        self.table = EmbeddingTable(settings, features.expiry, device)
        self._fields = 2 + len(features.layout.fields.categorical)
        self._launch_scoring = launcher(self._probabilities, device)

    def score(self, inputs: Inputs) -> np.ndarray:
        """`[B, T]` probabilities, given the impression."""
        return self.start_scoring(inputs)()

    @enough_memory()
    def start_scoring(self, inputs: Inputs) -> Callable[[], np.ndarray]:
        """As `score`, by the model as it is now. A GPU works on it until the result is called."""
        rows = self.table.find(embedding_keys(inputs["keys"], inputs["history"]))
        arrays = self._arrays(inputs) | {"rows": rows}
        outputs, size = self._launch_scoring(arrays, {}, self.table.moves), len(rows)
        return lambda: outputs()[0][:size]

    @enough_memory()
    def weights(self, full: bool) -> State:
        """Copies of what scoring needs: all, or if possible what changed since the last release."""
        return self.table.export(full) | {"dense": self._dense()}

    @enough_memory()
    def load_weights(self, weights: State) -> None:
        """Take what `weights` gave: a full set, or a delta on the one before it."""
        self._load_dense(weights["dense"])
        self.table.apply(weights)

    def _dense(self) -> State:
        return {name: t.detach().cpu().numpy().copy() for name, t in self._tensors.items()}

    @torch.no_grad()
    def _load_dense(self, dense: State) -> None:
        """In a fifth of the time of `load_state_dict`, which a server would spend on each delta."""
        for name, tensor in self._tensors.items():
            tensor.copy_(torch.from_numpy(dense[name]))

    def _arrays(self, inputs: Inputs) -> Inputs:
        present = inputs["history"] != 0
        return {"present": present, "dense": inputs["dense"], "base_rate": inputs["base_rate"]}

    def _batch(self, given: dict[str, Tensor], embeddings: Tensor) -> Batch:
        fields, history = embeddings.split([self._fields, given["present"].shape[1]], 1)
        return Batch(
            fields,
            history,
            given["present"],
            self.ranker.scaler(given["dense"]),
            given["dense"][:, self.ranker.odds_columns],
            # No real row has a rate this low, but padding does.
            given["base_rate"].clamp(min=1e-9),
        )

    @torch.inference_mode()
    def _probabilities(self, given: dict[str, Tensor]) -> list[Tensor]:
        return [self.ranker.probabilities(self._batch(given, self.table.look_up(given["rows"])))]


@kernel
def embedding_keys(keys: np.ndarray, history: np.ndarray) -> np.ndarray:
    """Keys marked with their field, so that user 7 is not item 7. The history holds items."""
    fields = keys.shape[1]
    marked = np.empty((len(keys), fields + history.shape[1]), np.int64)
    for i in range(len(keys)):
        for j in range(fields):
            marked[i, j] = mix_known(keys[i, j], 1 + j)
        for j in range(history.shape[1]):
            marked[i, fields + j] = mix_known(history[i, j], _ITEM_MARK)
    return marked
