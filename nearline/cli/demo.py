"""Simulate a shop, replay it, and show what was learned.

example:
  nearline demo --out runs/demo
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import nearline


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
    from nearline.cli.summary import print_summary

    shop = nearline.Shop(users=2500, items=1200)
    simulation = nearline.simulate(options.out / "shop", shop)
    print(
        f"Simulated a shop of {shop.users:,} users over {shop.days} days: "
        f"{simulation.events:,} synthetic events in {simulation.log}",
        flush=True,
    )
    with progress_bar() as progress:
        result = nearline.replay(simulation.log, options.out, simulation.config, progress=progress)
    if result.skipped:
        print(f"{options.out} has already learned this log. Delete it to see the replay again.")
    print_summary(result.run)
