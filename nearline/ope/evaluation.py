"""Evaluating a policy: which impressions count, the estimates, and how far to trust them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nearline.config import Config, ConfigLike, as_config, from_plain, with_tables
from nearline.ope import targets
from nearline.ope.estimators import Estimate, estimate, rate, ratio
from nearline.ope.logged import Logged, of_logs, of_run
from nearline.ope.rewards import FOLDS, cross_fitted
from nearline.ope.settings import AMONG, POLICY_NAMES
from nearline.ope.tables import from_table
from nearline.run import Run
from stream.errors import ConfigError, InputError, check_known
from trainers.checkpoints import Checkpoints

_FEW_EFFECTIVE, _FEW_CLUSTERS, _FEW_REWARDS = 100, 30, 10


@dataclass(frozen=True)
class Evaluation:
    """Values are mean rewards per impression."""

    policy: str
    reward: str
    level: float
    impressions: int  # those that count
    clusters: int
    logged: Estimate  # what the logging policy earned
    estimates: dict[str, Estimate]  # replay, ips, snips and dr
    effective_sample_size: float
    mean_weight: float  # about 1 if the log covers all that the policy does
    max_weight: float
    left_out: dict[str, int]  # by reason
    warnings: list[str]


def evaluate_policy(
    logs: str | Path | Sequence[str | Path],
    policy: str | None = None,
    config: ConfigLike | None = None,
    *,
    policy_column: str | None = None,
    policy_file: str | Path | None = None,
    reward: str | None = None,
    among: str = "log",
    position: int | None = None,
    model: str | None = None,
    level: float = 0.95,
    close_windows: bool = False,
    skip_invalid: bool = False,
) -> Evaluation:
    """Estimate a policy's mean reward from log files or from one run's folder.

    The policy is a name, a column with its probability of each logged item, or a table of
    probabilities; by default it is `uniform`. docs/ope.md describes the options.
    """
    chosen = [str(each) for each in (policy, policy_column, policy_file) if each is not None]
    if len(chosen) > 1 or "" in chosen:
        raise ConfigError("give one policy: a name, a column or a file")
    policy = policy if chosen else "uniform"
    check_known("policy", [policy], POLICY_NAMES)
    check_known("among", [among], AMONG)
    if not 0 < level < 1:
        raise ConfigError(f"level must be between 0 and 1, such as 0.95, not {level}")
    if model and policy != "model":
        raise ConfigError("a model's name goes with the policy `model`")

    patterns = [logs] if isinstance(logs, str | Path) else logs
    run, settings = _source(patterns, config)
    task = reward or settings.bandits.reward_task(settings.layout)
    check_known("reward", [task], settings.tasks)
    if policy == "model":
        if not run:
            raise ConfigError(
                "the policy `model` needs a run: replay the logs, and name its folder"
            )
        model = model or next(iter(settings.models))
        check_known("model", [model], settings.models)
    if run:
        log = of_run(run, settings, task, policy_column, model)
    else:
        log = of_logs(patterns, settings, task, policy_column)
    usable, left_out = _usable(log, task, position, close_windows, skip_invalid)

    target = None
    if policy_file:
        target = from_table(Path(policy_file), log, usable, settings)
    elif policy == "uniform":
        target = targets.uniform(log, among)
    elif policy == "model":
        target = targets.by_model(log)
    elif policy:
        target = targets.bandit(log, among, policy, task, settings)
    item = log.items[1]
    probability = (target.probability(item) if target else _given(log, usable))[usable]
    if not probability.any():
        raise InputError("no overlap: the policy would never show an item where the log showed it")

    rewards, contexts = log.numbers("reward"), map(log.keys, ["position", *log.contexts.values()])
    fitted = cross_fitted(rewards, usable, log.clusters % FOLDS, [*contexts], item, target)
    rewards, propensity = rewards[usable], log.numbers("propensity")[usable]
    cluster = np.unique(log.clusters[usable], return_inverse=True)[1]
    predicted, expected = (each[usable] for each in fitted)
    estimates = estimate(rewards, propensity, probability, predicted, expected, cluster, level)
    weight, ones = probability / propensity, np.ones(len(rewards))
    size = estimates["ips"].effective_sample_size
    warnings = list(_warnings(rewards, propensity, weight, cluster, size))
    if target and (unseen := target.mean(np.append(np.zeros(len(log.items[0])), 1))[usable]).any():
        warnings.append(
            f"the policy gives {100 * unseen.mean():.3g}% of its slots to items that are nowhere "
            "in the log: check their ids"
        )
    return Evaluation(
        policy=policy or chosen[0],
        reward=task,
        level=level,
        impressions=len(rewards),
        clusters=int(cluster.max()) + 1,
        logged=rate(rewards, ones, ones, cluster, level),
        estimates=estimates,
        effective_sample_size=size,
        mean_weight=float(weight.mean()),
        max_weight=float(weight.max()),
        left_out=left_out,
        warnings=warnings,
    )


def _source(patterns: Sequence[str | Path], config: ConfigLike | None) -> tuple[Run | None, Config]:
    folders = [Path(each) for each in patterns if Path(each).is_dir()]
    manifests = [(each, found) for each in folders if (found := Checkpoints(each).latest())]
    if not manifests:
        return None, as_config(config) or Config()
    (folder, manifest), *_ = manifests
    if len(patterns) > 1:
        raise ConfigError(f"{folder} is a run: give one run, or log files")
    stored = from_plain(manifest.config)
    return Run(folder), with_tables(stored, config, ("bandits",)) if config else stored


def _usable(
    log: Logged, task: str, position: int | None, close_windows: bool, skip_invalid: bool
) -> tuple[np.ndarray, dict[str, int]]:
    """Which impressions count, and how many records do not, by reason."""
    propensity = log.numbers("propensity")
    if np.isnan(propensity).all():
        raise InputError(
            "no impression has a `propensity`: the probability with which the logging policy put "
            "that item in that slot. If the log has one, name it in [input.columns] propensity"
        )
    # Below this, a weight's square is too large for a float.
    zero, invalid = (
        propensity < 1e-100,
        sum(n for r, n in log.rejected.items() if "propensity" in r),
    )
    if not skip_invalid and (zero.any() or invalid):
        faults = [f"is 0 for {log.examples(zero)}"] if zero.any() else []
        faults += [f"is not a number from 0 to 1 in {invalid:,} records"] if invalid else []
        raise InputError(
            f"the propensity {', and '.join(faults)}. What was shown had a probability above 0 "
            "and at most 1. Mend the log, or leave these out with --skip-invalid, which may bias "
            "the estimates"
        )
    faulty = {
        "in another position": log.numbers("position") != position if position is not None else 0,
        "no propensity": np.isnan(propensity),
        "a propensity of 0": zero,
        f"{task} is not final": (log.numbers("final") == 0) & (not close_windows),
    }
    usable, left_out = np.ones(len(log), np.bool_), {}
    for reason, rows in faulty.items():
        if count := int(np.count_nonzero(usable & rows)):
            usable, left_out[reason] = usable & ~np.asarray(rows), count
    if not usable.any():
        reasons = "; ".join(f"{reason} ({count:,})" for reason, count in left_out.items())
        remedy = ". A label is final once its window has ended: --close-windows takes it as it is"
        raise InputError(
            f"no impression is left to evaluate on: {reasons}{remedy if 'final' in reasons else ''}"
        )
    return usable, left_out | {f"rejected: {r}": n for r, n in log.rejected.most_common()}


def _given(log: Logged, usable: np.ndarray) -> np.ndarray:
    given = log.numbers("given")
    if (bad := usable & ~((given >= 0) & (given <= 1))).any():
        raise InputError(f"the policy's column is not a number from 0 to 1 for {log.examples(bad)}")
    return given


def _warnings(
    reward: np.ndarray, propensity: np.ndarray, weight: np.ndarray, cluster: np.ndarray, size: float
) -> Iterator[str]:
    mean, variance = ratio(weight, np.ones(len(weight)), cluster)
    if abs(mean - 1) > max(0.05, 3 * variance**0.5):
        cause = (
            "the policy shows items that the log never shows there, so ips is too low, and the "
            "others guess at that part"
            if mean < 1
            else "the propensities are too small, or the policy's probabilities too large"
        )
        yield f"poor overlap: the weights average {mean:.3g}, not 1: {cause}"
    if size < max(_FEW_EFFECTIVE, len(weight) / 100):
        yield (
            f"poor overlap or a short log: {len(weight):,} impressions are worth {size:,.0f} for "
            f"this policy, and the largest weight is {weight.max():,.3g}"
        )
    if (rewards := np.count_nonzero(reward * weight)) < _FEW_REWARDS:
        yield f"rewards that the policy could have had: {rewards}. That is too few to go by"
    if (users := cluster.max() + 1) < _FEW_CLUSTERS:
        yield f"independent users or slates: {users}. With so few, the intervals are rough"
    if propensity.max() > 1.01 * propensity.min():
        yield "replay ignores propensities, so it is biased unless the log's policy was uniform"
