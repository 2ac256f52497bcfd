"""How well the default model predicts, on the second half of each log, over several seeds.

    python -m benchmarks.quality --kuairand FOLDER

On simulated shops, `truth` is the AUC of the true probabilities, which know the position and each
user's hidden state, and `to truth` is the mean prediction over the true mean.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.metrics import roc_auc_score

import nearline
from stream.logs.cells import literal

SHOPS = {
    "small shop": nearline.Shop(users=400, items=300, days=21, seed=201),
    "shop": nearline.Shop(users=4_000, items=2_000, days=21, seed=202),
}
SECOND_HALF = "FROM scored WHERE ts >= (SELECT median(ts) FROM samples) AND task = ?"


def scores(run: nearline.Run, task: str, truth: Path | None) -> dict[str, float]:
    query = SECOND_HALF
    if truth:
        query = f"""
            SELECT label, p, t.p_{task} AS truth FROM ({SECOND_HALF}) s
            JOIN {literal(str(truth))} t
            ON (s.user_id, s.item_id, epoch_us(s.ts)) = (t.user_id, t.item_id, epoch_us(t.ts))
        """
    rows = run.sql(query, [task])
    label, p = rows["label"].to_numpy(), rows["p"].to_numpy()
    found = {"auc": roc_auc_score(label, p), "calibration": p.sum() / label.sum()}
    if truth:
        true = rows["truth"].to_numpy()
        found |= {"truth": roc_auc_score(label, true), "to truth": p.sum() / true.sum()}
    return found


def report(name: str, log: Path, config_path: Path, seeds: int, truth: Path | None = None) -> None:
    config = nearline.load_config(config_path)
    found: dict[str, list[dict[str, float]]] = {task: [] for task in config.tasks}
    for seed in range(seeds):
        with TemporaryDirectory() as out:
            run = nearline.replay(log, out, replace(config, seed=seed), close_windows=True).run
            for task, each in found.items():
                each.append(scores(run, task, truth))
    for task, each in found.items():
        columns = {measure: [seed[measure] for seed in each] for measure in each[0]}
        cells = (f"{m} {np.mean(v):.4f} ± {np.std(v):.4f}" for m, v in columns.items())
        print(f"{name:11} {task:10}", *cells, sep="  ", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kuairand", type=Path, help="the folder with log.csv and its tables")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    if options.kuairand:
        config = Path(__file__).parents[1] / "examples" / "kuairand.toml"
        report("KuaiRand", options.kuairand / "log.csv", config, options.seeds)
    for name, shop in SHOPS.items():
        with TemporaryDirectory() as folder:
            made = nearline.simulate(folder, shop)
            report(name, made.log, made.config, options.seeds, made.truth)


if __name__ == "__main__":
    main()
