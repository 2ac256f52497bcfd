"""Rank candidates over HTTP with a run's latest release, also while the run is live.

example:
  nearline serve runs/demo --port 8000
  curl localhost:8000/rank -d '{"user_id": "u1", "items": ["i1", "i2"]}'

An address other than loopback needs a token, in NEARLINE_TOKEN or --token-file.
"""

from argparse import ArgumentParser, Namespace

from nearline.cli.messages import log_to_stderr


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="RUN", help="the run's folder")
    add("--port", type=int, default=8000, metavar="N", help="default: 8000; 0 takes a free one")
    add("--host", default="127.0.0.1", metavar="ADDRESS", help="default: %(default)s")
    add("--token-file", metavar="FILE", help="holds the token that requests must carry")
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
