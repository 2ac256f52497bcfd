"""Served calibration through a six-hour label outage in the simulated shop.

    python benchmarks/outages.py click
    python benchmarks/outages.py purchase --trickle 0.05

Each figure is the sum of the predictions over the sum of the true probabilities.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

import nearline
from stream.duration import HOUR, MILLISECOND, MINUTE

SPANS = {"day before": (-24, 0), "during": (0, 6), "6 h after": (6, 12), "next day": (12, 36)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=("click", "purchase"))
    parser.add_argument("--users", type=int, default=4000)
    parser.add_argument("--hour", type=int, default=4 * 24 + 12, help="when the outage starts")
    parser.add_argument("--trickle", type=float, default=0, help="the share of labels that survive")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, days = Path(name), -(-(options.hour + 36) // 24)
        shop = nearline.Shop(users=options.users, days=days, seed=options.seed)
        files = nearline.simulate(folder / "shop", shop, "parquet")
        log = pq.read_table(files.log)
        ts = log["ts"].to_numpy() * MILLISECOND
        start = int(ts.min()) // HOUR * HOUR + options.hour * HOUR
        lost = pc.equal(log["type"], options.task).to_numpy() & (ts >= start)
        lost &= (ts < start + 6 * HOUR) & (
            np.random.default_rng(0).random(len(ts)) >= options.trickle
        )
        pq.write_table(log.filter(~lost), broken := folder / "broken.parquet")

        config = nearline.load_config(files.config)
        blind = replace(config, outages=replace(config.outages, detect=False))
        print(f"{lost.sum():,} {options.task} events lost")
        print(f"{'':26}", *(f"{span:>11}" for span in SPANS))
        for case, path, settings in (
            ("no outage", files.log, config),
            ("detected", broken, config),
            ("detection off", broken, blind),
        ):
            run = nearline.replay(path, folder / case, settings).run
            for task in ("click", "purchase"):
                ratios = (calibration(run, files.truth, task, start, s) for s in SPANS.values())
                print(f"{case + ', ' + task:26}", *(f"{ratio:11.3f}" for ratio in ratios))
            for row in run.sql(
                """SELECT task, epoch_us(start_ts) AS start, epoch_us(end_ts) AS end,
                    (SELECT epoch_us(min(ts)) FROM alerts WHERE detail LIKE id || ':%') AS alert
                FROM outages"""
            ).to_pylist():
                task = row.pop("task")
                minutes = (f"{k} {(t - start) / MINUTE:+.0f}" for k, t in row.items() if t)
                print(f"  {task} outage, in minutes from the true start:", ", ".join(minutes))


def calibration(
    run: nearline.Run, truth: Path, task: str, start: int, hours: tuple[int, int]
) -> float:
    query = f"""
        SELECT sum(p.p_{task}) / sum(t.p_{task})
        FROM predictions p JOIN read_parquet(?) t USING (user_id, item_id, impression_id)
        WHERE epoch_us(p.ts) >= ? AND epoch_us(p.ts) < ?
    """
    return run.sql(query, [str(truth), *(start + each * HOUR for each in hours)])[0][0].as_py()


if __name__ == "__main__":
    main()
