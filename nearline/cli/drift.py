"""Say whether an alert is open, and compare users with the reference period.

Exits with 0 if no alert is open, with 3 if one is, and with 4 if a live trainer has died or is
stuck. 1 is an error, and 2 a mistake of usage.
Times are event times, in UTC unless they name a zone.

examples:
  nearline drift runs/demo
  nearline drift runs/shop --since 1d --json    # also 3 if the last day had one that has resolved
  nearline drift runs/shop --period 2026-01-09
  nearline drift runs/shop --reset              # the change was intended
"""

from argparse import ArgumentParser, Namespace

import nearline
from stream.errors import ConfigError

_ALERT, _STALE = 3, 4


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="RUN", help="the run's folder")
    add("--period", metavar="TIME", help="measure the period of this time, not the latest")
    add(
        "--since",
        metavar="TIME",
        help="also exit with 3 for a resolved alert that was raised since this time, or within "
        "this duration (such as 1d) of the run's clock",
    )
    add("--reset", action="store_true", help="take users as they now are for the new reference")
    add("--format", choices=("table", "json"), default="table")
    add("--json", dest="format", action="store_const", const="json", help="as --format json")


def run(options: Namespace) -> int:
    import msgspec

    from nearline.cli.measures import print_drift
    from nearline.verdict import STALE

    if options.reset:
        return _reset(options)
    drift = nearline.measure_drift(options.folder, options.period, options.since)
    if options.format == "json":
        print(msgspec.json.encode(drift).decode())
    else:
        print_drift(drift)
    if drift.open_alerts or drift.raised:
        return _ALERT
    return _STALE if drift.verdict == STALE else 0


def _reset(options: Namespace) -> int:
    import json

    if options.period or options.since:
        raise ConfigError("--reset goes with neither --period nor --since")
    done = nearline.reset_reference(options.folder)
    if options.format == "json":
        print(json.dumps({"reset": "done" if done else "requested"}))
    else:
        print("The reference is reset." if done else "The trainer will reset the reference.")
    return 0
