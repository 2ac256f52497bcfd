"""Not built yet."""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", help="the run's folder")


def run(options: Namespace) -> None:
    raise NotImplementedError
