"""Write the log of a simulated shop, with its config and its truth.

example:
  nearline simulate --out shop --users 10000 --days 28 --drift-day 21
"""

from argparse import SUPPRESS, ArgumentParser, Namespace
from shlex import quote

import nearline

_SHOP = {
    "users": (int, "how many users the shop has at a time"),
    "items": (int, "how many items are on sale at a time"),
    "days": (int, "the length of the log"),
    "seed": (int, "the same seed gives the same log"),
    "drift_day": (int, "from this day, counted from 0, one segment clicks less"),
    "drift_size": (float, "by how much its click logit falls"),
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--out", required=True, metavar="FOLDER", help="where the files go")
    parser.add_argument("--format", choices=("parquet", "jsonl", "csv"), default="parquet")
    for name, (kind, text) in _SHOP.items():
        flag = "--" + name.replace("_", "-")
        parser.add_argument(flag, type=kind, default=SUPPRESS, metavar="N", help=text)


def run(options: Namespace) -> None:
    shop = nearline.Shop(**{name: getattr(options, name) for name in _SHOP if name in options})
    made = nearline.simulate(options.out, shop, options.format)
    print(f"Wrote {made.events:,} simulated (synthetic) events. To learn from them:")
    print(f"  nearline replay {quote(str(made.log))} --config {quote(str(made.config))} --out RUN")
