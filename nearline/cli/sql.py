"""Query a run with DuckDB, also while it is being written.

views: samples, predictions, scored, metrics, stages, posteriors, rejected, set_aside, alerts,
  outages

example:
  nearline sql runs/demo "SELECT stage, avg(click) FROM samples GROUP BY stage"
"""

from argparse import ArgumentParser, Namespace

import nearline


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", help="the run's folder")
    parser.add_argument("query", metavar="QUERY")
    parser.add_argument("--format", choices=("table", "csv", "json"), default="table")


def run(options: Namespace) -> None:
    from nearline.cli.results import FORMATS

    with nearline.Run(options.folder).connect() as connection:
        result = connection.sql(options.query)
        if result is not None:
            FORMATS[options.format](result)
