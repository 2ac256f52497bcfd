"""Keep the labels of a range of time out of learning and metrics, also while the run is live.

Times are event times, in UTC unless they name a zone. `list` also shows the outages that were
detected, and `remove` dismisses one.

examples:
  nearline exclude runs/shop add --from 2026-01-05T06:00 --to 2026-01-05T12:00 --task click
  nearline exclude runs/shop list --format json
  nearline exclude runs/shop remove exclusion-1
"""

import sys
from argparse import ArgumentParser, Namespace

import nearline


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", help="the run's folder")
    parser.set_defaults(action=_list, format="table")
    actions = parser.add_subparsers(metavar="ACTION")
    add, listing, remove = (
        actions.add_parser(name, help=summary, description=summary)
        for name, summary in (
            ("add", "exclude a range"),
            ("list", "show the excluded ranges and the outages (the default)"),
            ("remove", "trust a range again"),
        )
    )
    add.add_argument("--from", dest="start", metavar="TIME", required=True)
    add.add_argument("--to", dest="end", metavar="TIME", required=True, help="not included")
    add.add_argument("--task", action="append", default=[], help="may be repeated; default: all")
    add.add_argument("--reason", default="", help="a note that `list` shows")
    remove.add_argument("id", metavar="ID", help="as `list` shows it")
    for each, action in ((add, _add), (listing, _list), (remove, _remove)):
        each.add_argument("--format", choices=("table", "csv", "json"), default="table")
        each.set_defaults(action=action)


def run(options: Namespace) -> None:
    options.action(options)


def _list(options: Namespace, only: str | None = None) -> None:
    from nearline.cli.results import FORMATS
    from stream.logs.cells import literal

    with nearline.Run(options.folder).connect() as connection:
        condition = f"WHERE id = {literal(only)}" if only else ""
        FORMATS[options.format](connection.sql(f"FROM outages {condition}"))


def _add(options: Namespace) -> None:
    from nearline.exclusions import exclude

    name = exclude(options.folder, options.start, options.end, options.task, options.reason)
    _list(options, only=name)
    query = """
        SELECT count(*) FROM lake.samples
        WHERE ts < (SELECT max(end_ts) FROM outages WHERE id = $1)
            AND ts >= (SELECT min(start_ts) FROM outages WHERE id = $1)
    """
    if passed := nearline.Run(options.folder).sql(query, [name])[0][0].as_py():
        print(
            f"nearline: the trainer has already passed {passed:,} samples in this range. Metrics "
            "skip them from now on, but what it learned from them stays: to undo that, see "
            "`nearline rollback --help`",
            file=sys.stderr,
        )


def _remove(options: Namespace) -> None:
    from nearline.exclusions import remove_exclusion

    remove_exclusion(options.folder, options.id)
    _list(options)
