"""How soon `calibration_drift` and `auc_decay` come, and how often when nothing has happened.

    python -m benchmarks.decay steady [--users 500 4000]
    python -m benchmarks.decay faults
    python -m benchmarks.decay replays [--kuairand FOLDER]

`steady` and `faults` give the judge simulated predictions and labels, from a model that does not
learn. `replays` runs the whole engine on simulated shops.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import duckdb

import nearline
from stream.duration import DAY, HOUR
from stream.logs.cells import literal
from tests.trainers.monitoring.decay.traffic import Fault, Traffic

_WEEKS, _FAULT_DAY = 9, 14  # of a steady run, whose first is its warm-up
STEADY = {50: 1000, 500: 1000, 4000: 240, 100_000: 16}  # weeks, by the number of users
FAULTS = {
    "clicks at random": Fault(signal=0),
    "item appeal reshuffled": Fault(appeal=0),
    "half the appeal gone": Fault(appeal=0.5),
    "click odds halved": Fault(click=0.5),
    "click odds doubled": Fault(click=2),
    "purchase odds halved": Fault(purchase=0.5),
}
# From `start` on, each user or item goes by another's id, so all that was learned of it is wrong.
_SWAP = """
    SELECT log.* REPLACE (
        if(ts < {start} OR type = '{what}', {what}_id, coalesce(other, {what}_id)) AS {what}_id
    )
    FROM {log} log LEFT JOIN (
        SELECT {what}_id, coalesce(lead({what}_id) OVER w, first({what}_id) OVER w) AS other
        FROM (SELECT DISTINCT {what}_id FROM {log} WHERE type = '{what}' AND ts < {start})
        WINDOW w AS (ORDER BY hash({what}_id))
    ) USING ({what}_id)
"""


def steady(sizes: list[int]) -> None:
    print(f"{'users':>7} {'weeks':>6} {'alerts':>6}")
    for users in sizes:
        seeds = range(STEADY[users] // (_WEEKS - 1))
        runs = (Traffic(users, seed, (0.03, 0.1)[seed % 2]).run(7 * _WEEKS) for seed in seeds)
        print(f"{users:7,} {STEADY[users]:6} {sum(len(run.opened) for run in runs):6}", flush=True)


def faults() -> None:
    print(f"{'fault':24} {'users':>7}  alerts within 8 days, and their median delay")
    for name, fault in FAULTS.items():
        for users, seeds in ((500, 20), (4000, 10), (100_000, 1)):
            delays: dict[str, list[float]] = {}
            for seed in range(seeds):
                for row in Traffic(users, seed).run(_FAULT_DAY).run(8, fault).opened:
                    delays.setdefault(row["kind"], []).append((row["ts"] - _FAULT_DAY * DAY) / HOUR)
            told = [f"{k} {len(d)}/{seeds}, {median(d):.0f} h" for k, d in sorted(delays.items())]
            print(f"{name:24} {users:7,}  {'; '.join(told) or 'none'}", flush=True)


def _logs(folder: Path, kuairand: Path | None) -> Iterator[tuple[str, Path, Path, int]]:
    if kuairand:
        config = Path(__file__).parents[1] / "examples/kuairand.toml"
        yield "KuaiRand", kuairand / "log.csv", config, 0
    shop = nearline.Shop(users=1500, items=300, days=12, seed=320)
    made, start = nearline.simulate(folder / "shop", shop), shop.midnight(9)
    yield "shop", made.log, made.config, start
    for what in ("item", "user"):
        log = folder / f"{what}.parquet"
        rows = _SWAP.format(log=literal(str(made.log)), what=what, start=start)
        duckdb.sql(f"COPY ({rows}) TO {literal(str(log))}")
        yield f"shop, {what}s swapped", log, made.config, start


def replays(kuairand: Path | None) -> None:
    print(f"{'log':22} {'AUC error':>9}  alerts, at hours from the change")
    with TemporaryDirectory() as folder:
        for name, log, config, start in _logs(Path(folder), kuairand):
            run = nearline.replay(log, Path(folder) / name, config, close_windows=True).run
            [error] = run.sql("""
                SELECT max(abs(q.auc - m.auc)) AS error FROM quality q JOIN metrics m
                USING (scope, model, task, period, impressions) WHERE m.positives >= 30
            """)["error"].to_pylist()
            found = run.sql(f"""
                SELECT kind || ' ' || (epoch_ms(ts) - {start}) // 3600000 AS told FROM alerts
                WHERE regexp_matches(kind, 'calibration_drift|auc_decay|_held') ORDER BY ts
            """)["told"].to_pylist()
            print(f"{name:22} {error:9.4f}  {', '.join(found) or 'none'}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("steady", "faults", "replays"))
    parser.add_argument("--users", type=int, nargs="+", choices=STEADY, default=[*STEADY])
    parser.add_argument("--kuairand", type=Path, help="the folder with log.csv and its tables")
    options = parser.parse_args()
    if options.what == "steady":
        steady(options.users)
    elif options.what == "faults":
        faults()
    else:
        replays(options.kuairand)


if __name__ == "__main__":
    main()
