"""How long the dashboard takes to load, on a run with very many users.

    python -m benchmarks.dashboard [--users 1000000] [--periods 30] [--run FOLDER]

A small simulated shop is replayed, and a simulated crowd joins each period's summary on its way
into the trainer, so every user has a row in `stages` and in the census without being learned from.
Each prediction is counted many times with noise, to fill the histograms as a large run would.

Every load is in a browser context with an empty cache, from a server that has to sum the run up
anew. `--run` keeps the run, or uses it again.
"""

import argparse
import os
import time
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import nearline
from nearline.monitor.report import write_report
from stream.columns import column, concatenate, to_batch
from stream.duration import DAY
from tests.nearline.monitor.browsing import chromium, drawn, monitor
from trainers.monitoring.decay.counts import ScoreCounts
from trainers.monitoring.decay.served import Served
from trainers.trainer import Trainer

LOADS, COPIES = 5, 30
# Timed in the page, from the start of the navigation: Playwright's waits look only now and then.
WATCH = """
    window.moments = {};
    const signs = {
        "the verdict is shown": "#verdict:not([hidden])",
        "the first screen's chart is drawn": "#shares-chart .point",
        "every chart is drawn": "body[aria-busy=false]",
    };
    new MutationObserver(() => {
        for (const [name, sign] of Object.entries(signs)) {
            if (document.querySelector(sign)) moments[name] ??= performance.now();
        }
    }).observe(document, { subtree: true, attributeFilter: ["aria-busy", "hidden"] });
"""


def build(run: Path, users: int, periods: int) -> None:
    random = np.random.default_rng(0)
    ids = pc.cast(pa.array(10**11 + random.permutation(users) * 7919), pa.string())
    activity, liking = random.lognormal(3, 1, users), random.beta(2, 10, users)
    summarise, add = Trainer.summarise, ScoreCounts.add

    def with_crowd(trainer: Trainer, parts: list[pa.RecordBatch], complete: bool) -> None:
        shop = concatenate(parts)
        period, known = (column(shop, name)[0] for name in ("period", "known"))
        shown = random.poisson(activity) * (random.random(users) > 0.1)
        clicks = random.binomial(shown, liking)
        later = [random.binomial(clicks, rate) for rate in (0.5, 0.2, 0.05)]
        window = np.column_stack([shown.clip(max=7), shown, clicks, *later]).astype(np.int32)
        crowd = {
            "known": np.full(users, known),
            "period": np.full(users, period),
            "user_id": ids,
            "first_seen": np.full(users, column(shop, "first_seen").min()),
            "last_seen": period + random.integers(0, DAY, users),
            "window": window,
        }
        summarise(trainer, [shop, to_batch(crowd)], complete)

    def with_copies(counts: ScoreCounts, served: Served) -> None:
        many = Served(*(each.repeat(COPIES, axis=0) for each in served))
        p = (many.p * random.lognormal(0, 0.7, many.p.shape)).clip(max=1).astype(many.p.dtype)
        add(counts, many._replace(p=p, stage=random.integers(0, 5, len(p))))

    shop = nearline.Shop(users=150, items=200, days=periods + 1, drift_day=periods * 2 // 3)
    simulation = nearline.simulate(run / "shop", shop)
    with (
        patch.object(Trainer, "summarise", with_crowd),
        patch.object(ScoreCounts, "add", with_copies),
    ):
        nearline.replay(simulation.log, run, simulation.config)


def measure(run: Path) -> None:
    [size] = (
        nearline.Run(run)
        .sql("SELECT count(*) n, count(DISTINCT period) periods, min(user_id) id FROM stages")
        .to_pylist()
    )
    times = defaultdict(list)

    def lap(name: str) -> None:
        times[name].append(time.perf_counter() - started)

    with monitor(run) as (address, _), chromium() as browser:
        for _ in range(LOADS):
            with browser.new_context(viewport={"width": 1366, "height": 768}) as context:
                page = context.new_page()
                os.utime(run)  # as a change to the run would, this empties the server's cache
                page.add_init_script(WATCH)
                page.goto(address)
                drawn(page)
                for name, ms in page.evaluate("moments").items():
                    times[name].append(ms / 1000)
                started = time.perf_counter()
                page.evaluate("(id) => lookUp(id)", size["id"])
                lap("one user is looked up")
                assert page.locator("#user-table tbody tr").count() == size["periods"]
    started = time.perf_counter()
    report = write_report(run)
    lap(f"the report ({report.stat().st_size / 1e6:.1f} MB) is written")

    print(f"{size['n']:,} rows of stages in {size['periods']} periods")
    print(f"{'seconds until':<36}{'median':>8}{'most':>8}")
    for name, each in times.items():
        print(f"{name:<36}{np.median(each):>8.2f}{max(each):>8.2f}")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--users", type=int, default=1_000_000)
    parser.add_argument("--periods", type=int, default=30)
    parser.add_argument("--run", type=Path)
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        run = (options.run or Path(scratch)).resolve()
        if not (run / "checkpoints").exists():
            build(run, options.users, options.periods)
        measure(run)


if __name__ == "__main__":
    main()
