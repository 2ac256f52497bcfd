"""How soon a partial loss of clicks is told, and how often a healthy feed raises an alert.

    python -m benchmarks.feeds [--seeds 10]

Simulated shops go through the feature job and the feeds' watch, with no model. A loss starts on
the fifth day, at an hour that differs by seed, and lasts for a day.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import nearline
from stream.columns import column
from stream.duration import HOUR, NEVER, to_datetime
from stream.logs.reader import LogReader
from stream.logs.sources import find_sources
from tests.trainers.monitoring.feeds.watched import CLICK, START, Watched, hours, without

DAYS = 7


def simulated(users: int, seed: int) -> dict[str, tuple]:
    with tempfile.TemporaryDirectory() as folder:
        shop = nearline.Shop(users=users, days=DAYS, seed=seed, start=to_datetime(START).date())
        files = nearline.simulate(folder, shop, "parquet")
        full = nearline.load_config(files.config)
        sources = find_sources([files.log], full.input)
        bounds = {"earliest": NEVER, "latest": -NEVER}
        with LogReader(sources, full.input, full.layout, Path(folder), **bounds) as reader:
            events = pa.concat_batches(list(reader.batches(1 << 20)))
    plain = replace(full, tasks={name: full.tasks[name] for name in ("click", "purchase")})
    kind, bought = column(events, "kind"), column(events, "kind") == full.layout.kinds["purchase"]
    fewer = events.set_column(1, "kind", pa.array(np.where(bought, np.int8(1), kind)))
    fewer = fewer.set_column(4, "impression_id", pc.if_else(bought, None, events["impression_id"]))
    return {
        "stay, cart, purchase": (full.feature_settings, events),
        "purchase, with no id": (plain.feature_settings, fewer.filter(bought | (kind <= CLICK))),
    }


def trial(features, events: pa.RecordBatch, start: int, share: float) -> list[float]:
    """Hours to the doubt, to the alert and from the repair to its end; the share; other alerts."""
    watched = Watched(features).replay(without(events, CLICK, start, start + 24, share))
    times = {row["kind"]: hours(row["ts"]) for row in reversed(watched.told)}
    opened, closed = (times.get(kind, np.inf) for kind in ("label_loss", "label_loss_resolved"))
    after = np.arange(0, min(opened - start, 24), 1 / 12)
    doubts = (h for h in after if watched.feeds.doubted(START + int((start + h) * HOUR))[CLICK])
    shares = [each["share"] for each in watched.feeds.status()["losses"]]
    others = sum(row["state"] == "open" for row in watched.told) - (opened < np.inf)
    doubt = next(doubts, opened - start)
    return [doubt, opened - start, closed - start - 24, (shares or [np.nan])[0], others]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--users", type=int, nargs="+", default=[500, 4000])
    options = parser.parse_args()
    names = ("found", "doubt, h", "alert, h", "slowest", "end, h", "share", "others")
    print(f"{'users':>6} {'children':22}{'lost':>5}", *(f"{name:>9}" for name in names))
    for users in options.users:
        trials, false = {}, 0
        for seed in range(options.seeds):
            for children, (features, events) in simulated(users, seed).items():
                false += len(Watched(features).replay(events).told)
                for share in (1 / 3, 1 / 2):
                    result = trial(features, events, 96 + 7 * seed % 24, share)
                    trials.setdefault((children, share), []).append(result)
        for (children, share), results in trials.items():
            doubt, alert, end, shares, others = np.array(results).T
            found = np.isfinite(alert)
            figures = (*np.median([doubt, alert], axis=1), alert.max(), np.median(end))
            print(
                f"{users:6} {children:22}{share:5.0%} {found.sum():9}",
                *(f"{each:9.1f}" for each in figures),
                f"{np.nanmedian(shares):9.0%} {others.sum():9.0f}",
            )
        print(f"{users:6} healthy: {false} alerts in {2 * options.seeds} replays of {DAYS} days")


if __name__ == "__main__":
    main()
