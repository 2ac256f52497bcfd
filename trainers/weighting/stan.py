"""STAN (Li, Zheng, Xiao and Wang, RecSys 2023): tasks weighted by each user's lifecycle stage."""

import numpy as np
import torch
from torch import Tensor, nn

from features.inputs import ACTIVITY_COLUMNS
from features.keyed import NO_ROW, KeyedRows
from stream.kernel import kernel
from stream.state import Stateful
from trainers.layers import StackedLinear, Towers
from trainers.weighting.fixed import FixedWeighting, Users

# In the paper a + b grows as the square of a user's samples. On a stream it has to stop.
MAX_EVIDENCE = 1000.0
WEIGHT_RANGE = (0.5, 2.0)
_MEAN_MEMORY = 20_000  # samples


class STAN(FixedWeighting):
    """The loss is `sum_k sg(gamma_k) * task loss + (pseudo_label_k - pref_k) ** 2`."""

    memory: "BetaSmoothing"

    def __init__(self, fields: int, size: int, tasks: int, expiry: int, seed: int) -> None:
        super().__init__()
        self.preference = PreferenceNetwork(fields, size, tasks)
        self.memory = BetaSmoothing(tasks, expiry, seed)

    def weights(self, users: np.ndarray, rate: np.ndarray, now: int) -> np.ndarray:
        return self.memory.weights(users, rate, now)

    def forward(self, users: Users) -> tuple[Tensor, Tensor]:
        logits = self.preference(users.fields, users.activity) + users.population_rate.logit()
        pref, known = logits.sigmoid(), ~users.pseudo_label.isnan()
        return ((users.pseudo_label.nan_to_num() - pref) * known).square().sum(), pref.detach()

    def remember(self, users: np.ndarray, notes: np.ndarray, now: int) -> None:
        self.memory.add(users, notes, now)


class PreferenceNetwork(nn.Module):
    """`U' = attention(U)`, `s_k = U' * softmax(W_k U')`, and the logit of `pref_k` is `MLP_k(s_k)`.

    `U` has a row for each user field and one for activity: `[B, F, D], [B, A] -> [B, T]`. It holds
    no pseudo-label, label rate or stage, which the network would only copy.
    """

    def __init__(self, fields: int, size: int, tasks: int) -> None:
        super().__init__()
        self.activity = nn.Linear(ACTIVITY_COLUMNS, size)
        # An id with no row yet is all zeros, so each field needs a mark of its own.
        self.field_marks = nn.Parameter(0.1 * torch.randn(fields + 1, size))
        self.query_key_value = nn.Linear(size, 3 * size, bias=False)
        self.select = StackedLinear(tasks, size, size)
        self.towers = Towers(tasks, (fields + 1) * size, 32)

    def forward(self, fields: Tensor, activity: Tensor) -> Tensor:
        u = torch.cat([fields, self.activity(activity)[:, None]], 1) + self.field_marks
        query, key, value = self.query_key_value(u).chunk(3, dim=2)
        attention = (key @ query.transpose(1, 2) * u.shape[2] ** -0.5).softmax(1)
        u = u + attention.transpose(1, 2) @ value
        u = u.permute(2, 1, 0).contiguous()
        selected = u * self.select(u.flatten(1)).unflatten(2, u.shape[1:]).softmax(2)
        return self.towers(selected.flatten(1, 2))


class BetaSmoothing(Stateful):
    """Per user and task, each sample does `c += 1; a += pref * c; b += (1 - pref) * c`.

    Gamma is drawn from Beta(a, b), which starts at the population's rate. Since it is near the
    task's rate it would starve rare tasks, so it is divided by its running mean, and clipped.
    A step draws on the evidence of the steps before it, so that a GPU is not stopped halfway.
    """

    saved = ("_users", "_mean", "_count", "_seed", "_draws")

    def __init__(self, tasks: int, expiry: int, seed: int) -> None:
        self._expiry = expiry
        self._users = KeyedRows(samples=(np.int64,), evidence=(np.float32, 2, tasks))
        self._mean = np.zeros(tasks)
        self._count = 0
        # The random state: each draw has a generator of its own, seeded by both.
        self._seed, self._draws = seed, 0

    def add(self, keys: np.ndarray, pref: np.ndarray, now: int) -> None:
        """Take in the samples, in order."""
        users = self._users
        users.expire(now, self._expiry)
        rows = users.rows(keys)
        state = (users["seen"], users["samples"], users["evidence"])
        _add_evidence(rows, np.ascontiguousarray(pref), state, now, self._expiry)

    def parameters(
        self, keys: np.ndarray, rate: np.ndarray, now: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each user's a and b."""
        users = self._users
        a, b = _parameters(
            users.find(keys), rate, users["seen"], users["evidence"], now - self._expiry
        )
        return a, b

    def preferences(self, keys: np.ndarray, now: int) -> np.ndarray:
        """`[U, T]`: `a / (a + b)` without the prior, of those of the users who have evidence."""
        users = self._users
        rows = users.find(keys)
        rows = rows[rows != NO_ROW]
        evidence = users["evidence"].take(rows[users["seen"][rows] >= now - self._expiry], axis=0)
        return evidence[:, 0] / (evidence[:, 0] + evidence[:, 1])

    def weights(self, keys: np.ndarray, rate: np.ndarray, now: int) -> np.ndarray:
        if not len(keys) or not np.isfinite(rate).all():
            return np.ones_like(rate)
        self._draws += 1
        random = np.random.default_rng([self._seed, self._draws])
        gamma = random.beta(*self.parameters(keys, rate, now))
        self._count = min(self._count, _MEAN_MEMORY) + len(keys)
        total = np.einsum("st->t", gamma)
        self._mean = self._mean + (total - len(keys) * self._mean) / self._count
        return np.clip(gamma / self._mean, *WEIGHT_RANGE).astype(np.float32)


@kernel
def _parameters(
    rows: np.ndarray, rate: np.ndarray, seen: np.ndarray, evidence: np.ndarray, since: int
) -> np.ndarray:
    out = np.empty((2, *rate.shape))
    for i, row in enumerate(rows):
        live = row != NO_ROW and seen[row] >= since
        for task in range(rate.shape[1]):
            # The weakest prior with the population's mean and neither parameter under 1.
            mean = rate[i, task]
            strength = 1 / min(mean, 1 - mean)
            out[0, i, task] = mean * strength + (evidence[row, 0, task] if live else 0)
            out[1, i, task] = (1 - mean) * strength + (evidence[row, 1, task] if live else 0)
    return out


@kernel
def _add_evidence(
    rows: np.ndarray,
    pref: np.ndarray,
    state: tuple[np.ndarray, np.ndarray, np.ndarray],
    now: int,
    expiry: int,
) -> None:
    seen, samples, evidence = state
    for i, row in enumerate(rows):
        if row == NO_ROW:
            continue
        live = now - seen[row] <= expiry
        c = min(samples[row] * live + 1, int((2 * MAX_EVIDENCE) ** 0.5))
        seen[row], samples[row] = now, c
        for task in range(pref.shape[1]):
            a = evidence[row, 0, task] * live + pref[i, task] * c
            b = evidence[row, 1, task] * live + (1 - pref[i, task]) * c
            kept = min(MAX_EVIDENCE / (a + b), 1.0)
            evidence[row, 0, task], evidence[row, 1, task] = a * kept, b * kept
