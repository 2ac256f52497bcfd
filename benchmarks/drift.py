"""How soon drift is caught, beside PSI and River's ADWIN, and how often an alert is false.

Each simulated shop goes through the feature job and the trainer, with default alert settings and
no model. `delay` needs River: `make peers`.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable
from datetime import UTC, date, datetime
from math import inf
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import nearline
from benchmarks.stream import follow, shop_config
from nearline.simulator.days import Day, run_days
from nearline.simulator.shop import DAY_MS, HOUR_MS
from nearline.simulator.users import DRIFT_SEGMENT
from trainers.monitoring.drift.watch import DriftWatch

START = date(2020, 1, 1)
WARM_UP, DRIFT_DAY, DAYS = 7, 10, 17
SIZES = (0.0, 0.5, 0.75, 1.0, 1.5)
# Each detector's alarms, as the time in milliseconds and what it names.
Alarms = dict[str, list[tuple[float, str]]]

seconds: dict[str, float] = defaultdict(float)


def timed(name: str, function: Callable) -> Callable:
    def run(*arguments):
        began = time.process_time()
        try:
            return function(*arguments)
        finally:
            seconds[name] += time.process_time() - began

    return run


def milliseconds(moment: datetime) -> float:
    return moment.replace(tzinfo=UTC).timestamp() * 1000


def psi(counts: list[dict]) -> list[tuple[float, str]]:
    """Of the active users' stages at each day's end, against the same frozen reference."""
    shares, reference = defaultdict(list), counts[-1]["reference"]
    for row in counts:
        if row["stage"] != "dormant" and row["period"] >= reference:
            shares[row["period"]].append(row["active_share"])
    before = np.array(shares[reference])
    return [
        (milliseconds(period) + DAY_MS, "")
        for period, now in shares.items()
        if (np.array(now) - before) @ np.log(np.array(now) / before) >= 0.1
    ]


def adwin(shown: pa.Table, name: str) -> list[tuple[float, str]]:
    """With its defaults, on each impression's click, ten minutes after it was shown."""
    from river.drift import ADWIN

    detector, alarms = ADWIN(), []
    for row, clicked in enumerate(shown["y_click"].to_numpy().tolist()):
        detector.update(clicked)
        if detector.drift_detected:
            alarms.append((shown["ts"][row].value + HOUR_MS / 6, name))
    return alarms


def alarms_of(shop: nearline.Shop, config: nearline.Config) -> Alarms:
    days: list[Day] = list(run_days(shop))
    lake = follow((day.log for day in days), config, ("alerts", "stage_counts"))
    shown = pa.concat_tables(day.truth for day in days).select(["user_id", "ts", "y_click"])
    users = pa.concat_tables(day.log.filter(pc.field("type") == "user") for day in days)
    segments = users["segment"].take(pc.index_in(shown["user_id"], users["user_id"]))
    parts = {s: shown.filter(pc.equal(segments, s)) for s in segments.unique().to_pylist()}
    each = timed("ADWIN per segment", adwin)
    return {
        "nearline": [
            (milliseconds(row["ts"]), row["subject"].removeprefix("segment="))
            for row in lake.rows("alerts")
            if row["kind"] == "stage_drift"
        ],
        "PSI at 0.1": psi(lake.rows("stage_counts")),
        "ADWIN": timed("ADWIN", adwin)(shown, ""),
        "ADWIN per segment": sorted(a for name, part in parts.items() for a in each(part, name)),
    }


def delay(options: argparse.Namespace) -> None:
    config = shop_config()
    alarms_of(nearline.Shop(users=100, days=DAYS, start=START), config)
    for name in ("expose", "observe", "summarise"):
        setattr(DriftWatch, name, timed("nearline", getattr(DriftWatch, name)))
    seconds.clear()
    print("size  detector           median hours  in a day  named in a day  in a week  false")
    for size in options.sizes:
        found: dict[str, list[tuple[float, float, int]]] = defaultdict(list)
        for seed in range(1000, 1000 + options.seeds):
            shop = nearline.Shop(
                options.users,
                days=DAYS,
                seed=seed,
                drift_day=DRIFT_DAY,
                drift_size=size,
                start=START,
            )
            began = shop.midnight(DRIFT_DAY) if size else inf
            for name, alarms in alarms_of(shop, config).items():
                true = [((ts - began) / HOUR_MS, who) for ts, who in alarms if ts >= began]
                # A detector with a stream for each segment must fire on the right one.
                true = [each for each in true if "per" not in name or each[1] == DRIFT_SEGMENT]
                named = min((hours for hours, who in true if who == DRIFT_SEGMENT), default=inf)
                false = sum(shop.midnight(WARM_UP) <= ts < began for ts, _ in alarms)
                found[name].append((min(true, default=(inf,))[0], named, false))
        for name, runs in found.items():
            hours, named, false = np.array(runs).T
            print(
                f"{size:4}  {name:18} {median(hours):12.1f} {sum(hours <= 24.01):9} "
                f"{sum(named <= 24.01):15} {sum(hours < inf):10} {false.sum():6.0f}",
                flush=True,
            )
    print("CPU seconds:", ", ".join(f"{name} {each:.1f}" for name, each in seconds.items()))


def steady(options: argparse.Namespace) -> None:
    config, days = shop_config(), WARM_UP + 7 * options.weeks
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        shop = nearline.Shop(
            users=options.users, days=days, seed=seed, click_cycle=options.cycle, start=START
        )
        alerts = follow((day.log for day in run_days(shop)), config).rows("alerts")
        opened = [row for row in alerts if row["state"] == "open"]
        print(f"{shop.users:,} users, seed {seed}, {options.weeks} weeks: {len(opened)} alerts")
        for row in opened:
            print(f"  {row['ts']:%Y-%m-%d %H:%M} {row['kind']}: {row['detail']}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    each = commands.add_parser("delay")
    each.add_argument("--seeds", type=int, default=20)
    each.add_argument("--sizes", type=float, nargs="+", default=SIZES)
    each.add_argument("--users", type=int, default=4000)
    each.set_defaults(run=delay)
    each = commands.add_parser("steady")
    each.add_argument("--users", type=int, default=500)
    each.add_argument("--weeks", type=int, default=100)
    each.add_argument("--seeds", type=int, default=1)
    each.add_argument("--first-seed", type=int, default=900)
    each.add_argument("--cycle", type=float, default=0.1)
    each.set_defaults(run=steady)
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
