"""The impressions to evaluate on, with their rewards: from log files, or from a run's samples."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from features.feed import Feed
from features.job import FeatureJob
from nearline.config import Config
from nearline.run import Run
from nearline.views import quoted
from stream.clock import latest_event
from stream.columns import column, filled
from stream.duration import HOUR, NEVER, to_datetime, wall_time
from stream.errors import InputError, check_known
from stream.events import field_column
from stream.hashing import NO_KEY, hash_text, pair_keys
from stream.logs.reader import LogReader
from stream.logs.sources import find_sources

_OWN = ("user_id", "item_id", "impression_id", "position", "propensity")
_BATCH = 131_072
_PROBABILITY = "the policy's probability"


@dataclass(frozen=True)
class Logged:
    """`rows` is in order of time. It has `ts`, the ids, `position`, `propensity`, `reward`,
    `final`, a column for each of the `contexts`, and `given`: a number that was asked for.
    """

    rows: pa.RecordBatch
    contexts: dict[str, str]  # the column of each user and context field
    rejected: Counter[str] = field(default_factory=Counter)  # records, by reason

    def __len__(self) -> int:
        return self.rows.num_rows

    def numbers(self, name: str) -> np.ndarray:
        return filled(self.rows[name].cast(pa.float64()), np.nan)

    def keys(self, name: str) -> np.ndarray:
        """A key for each value of a column, and `NO_KEY` where it is missing."""
        return hash_text(self.rows[name].cast(pa.string()))

    @cached_property
    def ts(self) -> np.ndarray:
        return column(self.rows, "ts")

    @cached_property
    def items(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct items' keys, in order, and each row's index among them."""
        return np.unique(self.keys("item_id"), return_inverse=True)

    @cached_property
    def slates(self) -> np.ndarray:
        """A key for each row's slate: its user's `impression_id`, or else its user and time."""
        named = self.keys("impression_id")
        return joint_keys([self.keys("user_id"), np.where(named != NO_KEY, named, self.ts)])

    @cached_property
    def clusters(self) -> np.ndarray:
        """A key for what a row is not independent of: its user, or else its `impression_id`."""
        alone = joint_keys([np.arange(len(self))])
        user, named = self.keys("user_id"), self.keys("impression_id")
        return np.where(user != NO_KEY, user, np.where(named != NO_KEY, named, alone))

    def examples(self, which: np.ndarray) -> str:
        """How many impressions these are, and the first of them, for a message."""
        first = int(which.argmax())
        item, at = self.rows["item_id"][first].as_py(), to_datetime(int(self.ts[first]))
        count = f"{np.count_nonzero(which):,} of {len(self):,} impressions"
        return f"{count} (the first: item {item!r} at {at:%Y-%m-%d %H:%M:%S} UTC)"


def joint_keys(columns: Sequence[np.ndarray]) -> np.ndarray:
    """A key for each combination of the columns' values, of which 0 is one like any other."""
    keys = np.ones(1, np.int64)
    for values in columns:
        keys = pair_keys(keys, np.where(values == NO_KEY, NEVER, values))
    return keys


def of_run(run: Run, config: Config, task: str, given: str | None, model: str | None) -> Logged:
    """`given` is the name of a numeric field. With a `model`, it is that model's prediction."""
    contexts, number, join = _contexts(config), "NULL", ""
    if given:
        check_known("the policy's column", [given], ["propensity", *config.features.numeric])
        number = quoted(given)
    if model:
        number = "_p.p"
        join = f"""LEFT JOIN (SELECT serial, {quoted(f"p_{task}")} AS p FROM predictions
            WHERE model = ?) _p USING (serial)"""
    columns = [
        "epoch_us(ts) AS ts",
        *_OWN,
        f"s.{quoted(task)} AS reward",
        f"s.{quoted(f'{task}_final')} AS final",
        *(f"s.{quoted(name)} AS {quoted(ours)}" for name, ours in contexts.items()),
        f"{number}::DOUBLE AS given",
    ]
    query = f"SELECT {', '.join(columns)} FROM samples s {join}"
    rows = run.sql(query, [model] if model else [])
    if not rows.num_rows:
        raise InputError(f"{run.path} has no samples yet: no impression's wait has ended")
    reasons = run.sql("SELECT reason, count(*) AS n FROM rejected GROUP BY reason").to_pylist()
    return Logged(_in_order(rows), contexts, Counter({r["reason"]: r["n"] for r in reasons}))


def of_logs(patterns: Sequence[str | Path], config: Config, task: str, given: str | None) -> Logged:
    """Labels are joined as in a replay. `given` is the name of a column in the files."""
    config = _with_column(config, given) if given else config
    contexts, settings = _contexts(config), config.feature_settings
    kept = ["ts", *_OWN, *contexts.values()]
    job, latest = FeatureJob(settings), NEVER
    shown, rewarded, rejected = [], [], Counter[str]()

    def keep(feed: Feed) -> None:
        numbers = column(feed.exposures, "numeric")
        number = numbers[:, -1].copy() if given else np.full(len(numbers), np.nan)
        shown.append(feed.exposures.select(kept).append_column("given", pa.array(number)))
        for outcomes in (feed.samples, feed.corrections):
            is_set = column(outcomes, "labels") >> config.layout.kinds[task] & 1
            rewarded.append(column(outcomes, "number")[is_set == 1])

    sources = find_sources(patterns, config.input)
    limits = {"earliest": NEVER, "latest": wall_time() + HOUR}
    with (
        TemporaryDirectory() as scratch,
        LogReader(sources, config.input, config.layout, Path(scratch), **limits) as reader,
    ):
        reader.check(need_impressions=True)
        for records in reader.rejected():
            rejected.update(records["reason"].to_pylist())
        for events in reader.batches(_BATCH):
            job.push(events)
            latest = max(latest, latest_event(events, job.clock))
            keep(job.advance(latest))
    keep(job.close(latest + settings.lateness))

    rows = pa.Table.from_batches(shown)
    reward = np.zeros(rows.num_rows, np.int8)
    reward[np.concatenate(rewarded) - 1] = 1
    # A label that is a column of the impression's own row has nothing still to come.
    window = 0 if task in config.input.labels else config.tasks[task].window
    final = rows["ts"].to_numpy() <= latest - window
    rows = rows.append_column("reward", pa.array(reward)).append_column("final", pa.array(final))
    return Logged(_in_order(rows), contexts, rejected)


def _contexts(config: Config) -> dict[str, str]:
    return {name: field_column(name) for name in config.features.user + config.features.context}


def _with_column(config: Config, name: str) -> Config:
    """The config, with this column of the files as its last numeric field."""
    features, mapping = config.features, config.input
    slates = mapping.slates and replace(
        mapping.slates, per_item=(*mapping.slates.per_item, _PROBABILITY)
    )
    return replace(
        config,
        features=replace(features, numeric=(*features.numeric, _PROBABILITY)),
        input=replace(mapping, columns=mapping.columns | {_PROBABILITY: name}, slates=slates),
    )


def _in_order(rows: pa.Table) -> pa.RecordBatch:
    order = [(name, "ascending") for name in ("ts", "user_id", "item_id", "impression_id")]
    return pa.concat_batches(rows.sort_by(order).to_batches())
