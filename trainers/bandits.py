"""Beta posteriors for Thompson sampling, over new items and over new users' categories."""

from functools import partial
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from features.counters import EVERYONE, IMPRESSION_BIT, READ, DecayedCounts
from features.keyed import NO_ROW, NamedRows
from features.settings import FeatureSettings
from features.stages import NEW, STAGES
from stream.events import field_column
from stream.hashing import NO_KEY, pair_keys
from stream.state import Stateful
from trainers.settings import BanditSettings

_FOREVER = np.iinfo(np.int64).max
_NAME = pa.struct([("machine", pa.string()), ("arm", pa.string())])


class Posteriors(Stateful):
    """Three bandits, each of machines with arms:

    - `new_item`: one machine, whose arms are the new items. The prior is the population's rate.
    - `stage`: a machine for each stage, whose arms are the categories. The prior is the stage's.
    - `new_user`: a machine for each new user, whose arms are the categories. The prior is the
      category's posterior mean in the stage `new`.
    """

    saved = ("_population", "_items", "_stages", "_users")

    def __init__(self, settings: BanditSettings, features: FeatureSettings) -> None:
        layout = features.layout
        self._strength = settings.prior_strength
        self._reward = layout.kinds[settings.reward_task(layout)]
        self._category = settings.category
        self._categorical = layout.fields.categorical
        # An arm outlives its sample's corrections, and its own time as a new item or user.
        brief = max(int(settings.new_for), features.hold + features.lateness)
        self._items, self._users = (_Arms(settings.half_life, brief) for _ in range(2))
        lasting = max(brief, features.expiry)
        self._population, self._stages = (_Arms(settings.half_life, lasting) for _ in range(2))

    def update(
        self,
        known: np.ndarray,
        labels: np.ndarray,
        is_sample: np.ndarray,
        held: dict[str, np.ndarray],
        samples: pa.RecordBatch,
    ) -> None:
        """A sample is a trial, and a correction adds only its success. `samples` gives the names.

        `held` has each outcome's `keys`, `stage`, and `new_until` for the user and the item: when
        they stop being new, or 0 if they were not new at the impression.
        """
        marks = is_sample * IMPRESSION_BIT + 2 * (labels >> self._reward & 1)
        outcomes, count = (known, marks, np.flatnonzero(is_sample)), samples.num_rows
        nameless, everyone = pa.nulls(count, pa.string()), np.full(len(known), EVERYONE)
        user, item = held["keys"][:, 0], held["keys"][:, 1]
        user_until, item_until = held["new_until"].T
        self._population.update(outcomes, everyone, nameless, nameless)
        self._items.update(outcomes, item, nameless, samples["item_id"], item_until)
        if self._category:
            category = held["keys"][:, 2 + self._categorical.index(self._category)]
            arms, stage = samples[field_column(self._category)], held["stage"].astype(np.int64)
            self._stages.update(outcomes, pair_keys(stage + 1, category), samples["stage"], arms)
            self._users.update(
                outcomes, pair_keys(user, category), samples["user_id"], arms, user_until
            )

    def expire(self, clock: int) -> None:
        for name in self.saved:
            getattr(self, name).expire(clock)

    def table(self, now: int) -> pa.Table:
        """Every arm in play: `bandit, machine, arm, trials, successes, alpha, beta`."""
        _, trials, successes = self._population.read(now)
        overall = (successes.sum() + 1) / (trials.sum() + 2)
        items = self._posterior("new_item", *self._items.read(now), overall)

        names, trials, successes = self._stages.read(now)
        stage = pc.index_in(names.field("machine"), pa.array(STAGES)).to_numpy()
        totals = [np.bincount(stage, counts)[stage] for counts in (trials, successes)]
        prior = (totals[1] + self._strength * overall) / (totals[0] + self._strength)
        stages = self._posterior("stage", names, trials, successes, prior)

        of_new = stages.filter(stage == NEW)
        means = np.append(mean(of_new), overall)
        names, trials, successes = self._users.read(now)
        place = pc.index_in(names.field("arm"), of_new["arm"]).fill_null(-1).to_numpy()
        users = self._posterior("new_user", names, trials, successes, means[place])
        return pa.concat_tables([items, stages, users])

    def _posterior(
        self,
        bandit: str,
        names: pa.StructArray,
        trials: np.ndarray,
        successes: np.ndarray,
        prior: np.ndarray | float,
    ) -> pa.Table:
        return pa.table(
            {
                "bandit": pa.repeat(bandit, len(names)),
                "machine": names.field("machine"),
                "arm": names.field("arm"),
                "trials": trials,
                "successes": successes,
                "alpha": self._strength * prior + successes,
                "beta": self._strength * (1 - prior) + trials - successes,
            }
        )


def mean(arms: pa.Table) -> np.ndarray:
    alpha, beta = arms["alpha"].to_numpy(), arms["beta"].to_numpy()
    return alpha / (alpha + beta)


def chance_of_being_best(arms: pa.Table, seed: int = 0, draws: int = 1000) -> np.ndarray:
    """How often Thompson sampling picks each of one machine's arms."""
    random = np.random.default_rng(seed)
    alpha, beta = arms["alpha"].to_numpy(), arms["beta"].to_numpy()
    picks = [random.beta(alpha, beta).argmax() for _ in range(draws if len(arms) else 0)]
    return np.bincount(np.array(picks, np.int64), minlength=len(arms)) / draws


class _Arms(Stateful):
    """Trials and successes that decay in event time, for arms that come and go."""

    saved = ("_counts",)

    def __init__(self, half_life: int, expiry: int) -> None:
        self._expiry = expiry
        table = partial(NamedRows, _NAME, until=(np.int64,))
        self._counts = DecayedCounts(1, [half_life], expiry, table)
        self._table = cast(NamedRows, self._counts.table)

    def update(
        self,
        outcomes: tuple[np.ndarray, np.ndarray, np.ndarray],
        keys: np.ndarray,
        machines: pa.Array,
        arms: pa.Array,
        until: np.ndarray | None = None,
    ) -> None:
        known, marks, samples = outcomes
        until = np.full(len(keys), _FOREVER) if until is None else until
        keys = np.where(until == 0, NO_KEY, keys)
        names = pa.StructArray.from_arrays([machines, arms], fields=list(_NAME))
        rows = self._table.name(keys[samples], names)
        self._table["until"][rows[rows != NO_ROW]] = until[samples][rows != NO_ROW]
        self._counts.run(known, keys[:, None], marks)

    def expire(self, clock: int) -> None:
        self._table.expire(clock, self._expiry)

    def read(self, now: int) -> tuple[pa.StructArray, np.ndarray, np.ndarray]:
        table = self._table
        rows = np.flatnonzero((table["until"] > now) & (now - table["seen"] <= self._expiry))
        rows = rows[np.argsort(table["key"][rows])]
        keys = table["key"][rows, None]
        counts, _ = self._counts.run(np.full(len(rows), now), keys, np.full(len(rows), READ))
        trials, successes = counts[:, 0, 0].T.astype(np.float64)
        # A correction is younger than its trial, and so has decayed less.
        return table.text(rows), trials, np.minimum(successes, trials)
