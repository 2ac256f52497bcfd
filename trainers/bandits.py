"""Beta posteriors over new items and over new users' categories."""

from functools import partial
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from features.counters import EVERYONE, IMPRESSION_BIT, DecayedCounts
from features.keyed import NO_ROW, NamedRows
from features.settings import FeatureSettings
from features.stages import NEW, STAGES
from stream.events import field_column
from stream.hashing import NO_KEY, hash_text, pair_keys
from stream.state import Stateful
from trainers.settings import BanditSettings

_FOREVER = np.iinfo(np.int64).max
_NAME = pa.struct([("machine", pa.string()), ("arm", pa.string())])


class Arms(NamedTuple):
    """The evidence and the Beta posterior of each of some arms."""

    trials: np.ndarray
    successes: np.ndarray
    alpha: np.ndarray
    beta: np.ndarray

    @property
    def mean(self) -> np.ndarray:
        return self.alpha / (self.alpha + self.beta)


class Posteriors(Stateful):
    """Three bandits, each of machines with arms:

    - `new_item`: one machine, whose arms are the new items. The prior is the population's rate.
    - `stage`: a machine for each stage, whose arms are the categories. The prior is the stage's.
    - `new_user`: a machine for each new user, whose arms are the categories. The prior is the
      category's posterior mean in the stage `new`.
    """

    saved = ("_population", "_items", "_stages", "_users", "began")

    def __init__(self, settings: BanditSettings, features: FeatureSettings) -> None:
        layout = features.layout
        self._strength = settings.prior_strength
        self._reward = layout.kinds[settings.reward_task(layout)]
        self._category = settings.category
        self._categorical = layout.fields.categorical
        # An arm outlives its sample's corrections, and its own time as a new item or user.
        brief = max(int(settings.new_for), features.hold + features.lateness)
        self._items, self._users = (_Counts(settings.half_life, brief) for _ in range(2))
        lasting = max(brief, features.expiry)
        self._population, self._stages = (_Counts(settings.half_life, lasting) for _ in range(2))
        self.began: int | None = None  # when the first outcome was known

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
        if self.began is None and len(known):
            self.began = int(known[0])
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
            self._population.update(outcomes, pair_keys(stage + 1, EVERYONE), nameless, nameless)
            self._stages.update(outcomes, pair_keys(stage + 1, category), samples["stage"], arms)
            self._users.update(
                outcomes, pair_keys(user, category), samples["user_id"], arms, user_until
            )

    def expire(self, clock: int) -> None:
        for counts in (self._population, self._items, self._stages, self._users):
            counts.expire(clock)

    def of_items(self, items: np.ndarray, now: int) -> Arms:
        """By key. Here and below, an arm with no trials has its prior, and nothing is stored."""
        return self._arms(self._items, items, now, self._overall(now))

    def of_stage(self, stage: np.ndarray | int, categories: np.ndarray, now: int) -> Arms:
        keys = pair_keys(np.atleast_1d(stage) + 1, EVERYONE)
        prior = self._arms(self._population, keys, now, self._overall(now)).mean
        return self._arms(self._stages, pair_keys(stage + 1, categories), now, prior)

    def of_user(self, user: np.ndarray | int, categories: np.ndarray, now: int) -> Arms:
        prior = self.of_stage(NEW, categories, now).mean
        return self._arms(self._users, pair_keys(user, categories), now, prior)

    def table(self, now: int) -> pa.Table:
        """Every arm in play: `bandit, machine, arm, trials, successes, alpha, beta`."""

        def rows(bandit: str, names: pa.StructArray, arms: Arms) -> pa.Table:
            named = dict(zip(_NAME.names, names.flatten(), strict=True))
            return pa.table({"bandit": pa.repeat(bandit, len(names))} | named | arms._asdict())

        def keys(names: pa.StructArray, field: str = "arm") -> np.ndarray:
            return hash_text(names.field(field))

        items, stages, users = (c.in_play(now) for c in (self._items, self._stages, self._users))
        stage = pc.index_in(stages.field("machine"), pa.array(STAGES)).to_numpy()
        return pa.concat_tables(
            [
                rows("new_item", items, self.of_items(keys(items), now)),
                rows("stage", stages, self.of_stage(stage, keys(stages), now)),
                rows("new_user", users, self.of_user(keys(users, "machine"), keys(users), now)),
            ]
        )

    def _overall(self, now: int) -> np.ndarray:
        trials, successes = self._population.read(np.array([EVERYONE]), now)
        return (successes + 1) / (trials + 2)

    def _arms(self, counts: "_Counts", keys: np.ndarray, now: int, prior: np.ndarray) -> Arms:
        trials, successes = counts.read(keys, now)
        # Each level of priors moves nearer to 0 or 1 than the last, and a float could reach it.
        prior = self._strength * np.minimum(np.maximum(prior, 1e-9), 1 - 1e-9)
        failures = trials - successes
        return Arms(trials, successes, prior + successes, self._strength - prior + failures)


class _Counts(Stateful):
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
        # Only a sample may add an arm, since only a sample has its name.
        keys = np.where(self._table.find(keys) == NO_ROW, NO_KEY, keys)
        self._counts.run(known, keys[:, None], marks)

    def expire(self, clock: int) -> None:
        self._table.expire(clock, self._expiry)

    def in_play(self, now: int) -> pa.StructArray:
        table = self._table
        rows = np.flatnonzero((table["until"] > now) & (now - table["seen"] <= self._expiry))
        return table.text(rows[np.argsort(table["key"][rows])])

    def read(self, keys: np.ndarray, now: int) -> tuple[np.ndarray, np.ndarray]:
        counts, _ = self._counts.read(np.full(len(keys), now), keys[:, None])
        trials, successes = counts[:, 0, 0].T.astype(np.float64, order="C")
        # A correction is younger than its trial, and so has decayed less.
        return trials, np.minimum(successes, trials)
