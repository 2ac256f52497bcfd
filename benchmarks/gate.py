"""How often the gate holds back healthy traffic, and what it does about corrupted labels.

    python -m benchmarks.gate healthy [--kuairand FOLDER]
    python -m benchmarks.gate bursts

The shops are simulated. A burst corrupts one task's labels for 12 hours of day 5 of 8. `leaked` is
how far into the burst the last release before the hold was made.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

import nearline
from nearline.releasing import list_releases
from stream.logs.cells import literal

HOUR_MS = 3_600_000
HEALTHY = {
    "tiny": nearline.Shop(users=30, items=30, days=21),
    "small": nearline.Shop(users=300, items=200, days=10),
    "drifting": nearline.Shop(users=1000, items=500, days=10, drift_day=5),
    "young and busy": nearline.Shop(users=8000, items=2000, days=1),
    "large": nearline.Shop(users=4000, items=2000, days=10),
}
# The task, whether an impression in the burst gets its label, and how many seconds after it.
BURSTS = {
    "every click": ("click", "true", 1),
    "clicks flipped": ("click", "NOT labelled", 1),
    "no clicks": ("click", "false", 1),
    "clicks at random": (
        "click",
        "hash(ts, item_id) % 1000 < 1000 * avg(labelled::INT) OVER ()",
        1,
    ),
    "every purchase": ("purchase", "true", 500),
    "every purchase, late": ("purchase", "true", 3600),
}


def healthy_logs(folder: Path, kuairand: Path | None) -> Iterator[tuple[str, Path, Path]]:
    if kuairand:
        yield "KuaiRand", kuairand / "log.csv", Path(__file__).parents[1] / "examples/kuairand.toml"
    for name, shop in HEALTHY.items():
        for seed in range(3 if shop.users < 1000 else 1):
            made = nearline.simulate(folder / f"{name}-{seed}", replace(shop, seed=300 + seed))
            yield f"{name} {seed}", made.log, made.config


def healthy(folder: Path, kuairand: Path | None) -> None:
    print(f"{'log':18} {'impressions':>11} {'candidates':>10} {'held':>5}")
    for name, log, config in healthy_logs(folder, kuairand):
        manifest = nearline.replay(log, folder / name, config).run.manifest()
        shown, counts = manifest.events["impression"]["used"], manifest.candidates
        print(f"{name:18} {shown:11,} {sum(counts.values()):10} {counts['held']:5}", flush=True)


def corrupt(log: Path, out: Path, start: int, end: int, burst: tuple[str, str, int]) -> Path:
    task, rule, delay = burst
    duckdb.sql(f"""
        COPY (
            WITH log AS (FROM {literal(str(log))}),
            shown AS (FROM log WHERE type = 'impression' AND ts >= {start} AND ts < {end}),
            labels AS (FROM log WHERE type = '{task}'),
            marked AS (
                SELECT *, EXISTS (
                    FROM labels l WHERE (l.user_id, l.item_id) = (s.user_id, s.item_id)
                    AND l.ts BETWEEN s.ts AND s.ts + 600000
                ) AS labelled FROM shown s
            )
            FROM log WHERE NOT (type = '{task}' AND ts >= {start} AND ts < {end})
            UNION ALL BY NAME
            SELECT '{task}' AS type, user_id, item_id, impression_id, ts + {1000 * delay} AS ts
            FROM (SELECT *, {rule} AS wanted FROM marked) WHERE wanted
        ) TO {literal(str(out))}
    """)
    return out


def bursts(folder: Path) -> None:
    shop = nearline.Shop(users=800, items=400, days=8, seed=310)
    made = nearline.simulate(folder / "shop", shop)
    start = shop.midnight(4) + 8 * HOUR_MS
    print(f"{'burst':21} {'leaked':>7}  alerts, at hours from its start")
    for name, burst in BURSTS.items():
        log = corrupt(made.log, folder / f"{name}.parquet", start, start + 12 * HOUR_MS, burst)
        run = nearline.replay(log, folder / name, made.config).run
        hours = f"(epoch_ms(ts) - {start}) / {HOUR_MS} AS hours"
        alerts = run.sql(f"SELECT kind, {hours} FROM alerts ORDER BY ts").to_pylist()
        listed, leaked = list_releases(run.path), "-"
        if held := [place for place, each in enumerate(listed) if each.status == "held"]:
            clock = listed[held[0] - 1].clock.timestamp() * 1000
            leaked = f"{max(clock - start, 0) / HOUR_MS:.1f} h"
        told = ", ".join(f"{each['kind']} {each['hours']:.0f}" for each in alerts)
        print(f"{name:21} {leaked:>7}  {told or 'none'}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("healthy", "bursts"))
    parser.add_argument("--kuairand", type=Path, help="the folder with log.csv and its tables")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        if options.what == "healthy":
            healthy(Path(folder), options.kuairand)
        else:
            bursts(Path(folder))


if __name__ == "__main__":
    main()
