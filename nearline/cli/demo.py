"""Simulate a shop whose users drift, replay it, and show what was learned and caught.

example:
  nearline demo --out runs/demo
"""

from argparse import ArgumentParser, Namespace
from datetime import datetime, time, timedelta
from pathlib import Path

import nearline

# The first week is the warm-up, and stage shares take some days to follow a drift.
_DAYS, _DRIFT_DAY = 13, 9


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("runs/demo"),
        metavar="RUN",
        help="the run's folder, with the simulated log in shop/ (default: %(default)s)",
    )


def run(options: Namespace) -> None:
    from nearline.cli.progress import progress_bar
    from nearline.cli.screen import Screen
    from nearline.cli.summary import print_summary
    from nearline.monitor.report import write_report
    from nearline.simulator.users import DRIFT_SEGMENT

    shop = nearline.Shop(users=2000, items=1000, days=_DAYS, drift_day=_DRIFT_DAY)
    began = datetime.combine(shop.date_of(_DRIFT_DAY), time())
    simulation = nearline.simulate(options.out / "shop", shop)
    print(
        f"Simulated a shop of {shop.users:,} users over {shop.days} days: "
        f"{simulation.events:,} synthetic events in {simulation.log}\n"
        f"From {began:%Y-%m-%d} on, the {DRIFT_SEGMENT}, a fifth of the users, click less.",
        flush=True,
    )
    with progress_bar() as progress:
        result = nearline.replay(simulation.log, options.out, simulation.config, progress=progress)
    if result.skipped:
        print(f"{options.out} has already learned this log. Delete it to see the replay again.")
    print_summary(result.run)

    screen, raised = Screen(), nearline.measure_drift(result.run, since=began).raised
    if caught := next((row for row in raised if row["kind"] == "stage_drift"), None):
        hours = (caught["opened"] - began) / timedelta(hours=1)
        screen.heading(f"The alert {caught['id']}, above, caught the drift in {hours:.0f} hours.")
    else:
        screen.heading("No alert caught the drift.")
    screen.line(f"Open the report in a browser: {write_report(options.out)}")
