"""Whether `nearline ope` agrees with Open Bandit Pipeline, and its intervals hold the truth.

    python -m benchmarks.ope --obd FOLDER

`--obd` needs the package `obp`, whose estimators get the same policy and the same reward model.
Coverage is counted over simulated logs, each from a shop of its own in a closed loop.
"""

import argparse
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from nearline.config import load_config
from nearline.ope.evaluation import evaluate_policy
from nearline.ope.logged import of_logs
from nearline.ope.rewards import FOLDS, cross_fitted
from nearline.ope.targets import Target
from nearline.simulator import Shop
from nearline.simulator.loop import play
from trainers.settings import BanditSettings

OBD = Path(__file__).parents[1] / "examples" / "obd.toml"
ITEMS, POSITIONS = 80, 3
CLICKS = {"tasks": {"click": {"window": "10m"}}, "input": {"labels": {"click": "click"}}}


def beside_obp(log: Path, policy: np.ndarray, scratch: Path) -> dict[str, tuple[float, float]]:
    """Our value and theirs, for a `policy[item, position]`."""
    from obp import ope

    item, position = np.indices(policy.shape).reshape(2, -1)
    table = {"item_id": item, "position": position + 1, "probability": policy.ravel()}
    pq.write_table(pa.table(table), scratch / "policy.parquet")
    ours = evaluate_policy(log, config=OBD, policy_file=scratch / "policy.parquet").estimates

    raw = pyarrow.csv.read_csv(log)
    raw = raw.append_column("id", raw["item_id"].cast(pa.string()))
    raw = raw.sort_by([("timestamp", "ascending"), ("id", "ascending")])  # as our rows are
    given = {
        "reward": raw["click"].to_numpy(),
        "action": raw["item_id"].to_numpy(),
        "position": raw["position"].to_numpy() - 1,
        "pscore": raw["propensity_score"].to_numpy(),
        "action_dist": np.tile(policy, (len(raw), 1, 1)),
        "estimated_rewards_by_reg_model": predictions(log, raw["item_id"].to_numpy()),
    }
    theirs = {
        "replay": ope.ReplayMethod(),
        "ips": ope.InverseProbabilityWeighting(),
        "snips": ope.SelfNormalizedInverseProbabilityWeighting(),
        "dr": ope.DoublyRobust(),
    }
    return {n: (ours[n].value, each.estimate_policy_value(**given)) for n, each in theirs.items()}


def predictions(path: Path, actions: np.ndarray) -> np.ndarray:
    """Our reward model's `[row, item, position]`: what it expects of always showing each item."""
    log = of_logs([path], load_config(OBD), "click", None)
    assert np.array_equal(log.numbers("item_id"), actions)
    contexts = [log.keys(name) for name in ("position", *log.contexts.values())]
    fit = log.numbers("reward"), np.ones(len(log), bool), log.clusters % FOLDS, contexts, actions
    zero = np.zeros(len(log), np.int64)
    always = (Target(zero, zero[:1], np.array([item]), np.ones(1)) for item in range(ITEMS))
    expected = np.column_stack([cross_fitted(*fit, each)[1] for each in always])
    return expected[:, :, None].repeat(POSITIONS, axis=2)


def agreement(folder: Path, scratch: Path) -> None:
    fixed = np.zeros((ITEMS, POSITIONS))
    fixed[[49, 58, 61], range(POSITIONS)] = 1
    policies = {
        "uniform": np.full((ITEMS, POSITIONS), 1 / ITEMS),
        "skewed": np.random.default_rng(0).dirichlet(np.ones(ITEMS), POSITIONS).T,
        "fixed": fixed,
    }
    print("log     policy   estimator    nearline         obp  difference")
    for name in ("random", "bts"):
        for kind, policy in policies.items():
            found = beside_obp(folder / name / "all.csv.gz", policy, scratch)
            for estimator, (ours, theirs) in found.items():
                # Their replay counts only probabilities of 1.
                if estimator != "replay" or kind == "fixed":
                    values = f"{ours:12.8f}{theirs:12.8f}{abs(ours - theirs):12.1e}"
                    print(f"{name:8}{kind:9}{estimator:9}{values}")


def coverage(logs: int, scratch: Path) -> None:
    """The policy prefers good items: it is a softmax of their true mean chances."""
    print("\nlogging policy  estimator  covered  bias/truth  width/truth")
    for logging in ("uniform", "epsilon_greedy", "thompson"):
        found = defaultdict(list)
        for seed in range(logs):
            shop = Shop(users=6000, items=200, days=1, visits_per_day=0.05, seed=seed)
            [day] = play(shop, "new_item", BanditSettings(policy=logging))
            means = day.values
            policy = np.exp(15 * means) / np.exp(15 * means).sum()
            truth = means @ policy
            pq.write_table(day.log(), scratch / "log.parquet")
            table = pa.table({"item_id": day.items, "probability": policy})
            pq.write_table(table, scratch / "policy.parquet")
            result = evaluate_policy(
                scratch / "log.parquet", config=CLICKS, policy_file=scratch / "policy.parquet"
            )
            for name, each in result.estimates.items():
                covered = each.low <= truth <= each.high
                found[name].append(
                    (covered, each.value / truth - 1, (each.high - each.low) / truth)
                )
        for name, rows in found.items():
            covered, bias, width = np.mean(rows, axis=0)
            print(f"{logging:16}{name:9}{covered:9.1%}{bias:+12.1%}{width:13.1%}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--obd", type=Path, help="a folder with random/ and bts/")
    parser.add_argument("--logs", type=int, default=100, help="for each logging policy")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        if options.obd:
            agreement(options.obd, Path(scratch))
        coverage(options.logs, Path(scratch))


if __name__ == "__main__":
    main()
