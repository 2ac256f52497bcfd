"""Rank candidates over HTTP with a run's latest release, also while the run is live.

example:
  nearline serve runs/demo --port 8000
  curl localhost:8000/rank -d '{"user_id": "u1", "items": ["i1", "i2"]}'

An address other than loopback needs a token, in NEARLINE_TOKEN or --token-file.
"""

from argparse import ArgumentParser, Namespace

from nearline.cli.address import add_address
from nearline.cli.messages import log_to_stderr


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="RUN", help="the run's folder")
    add_address(parser, port=8000)
    add("--config", metavar="FILE", help="a TOML config whose [serving] replaces the run's")
    add("--brokers", metavar="HOST:PORT", help="of a live run, if not those that it uses")


def run(options: Namespace) -> None:
    from nearline.serving.server import serve

    log_to_stderr("serve")
    serve(
        options.folder,
        options.config,
        host=options.host,
        port=options.port,
        token_file=options.token_file,
        brokers=options.brokers,
    )
