"""Show a run's alerts, stages, models and feeds in a browser, also while the run is live.

example:
  nearline monitor runs/demo --port 8050

An address other than loopback needs a token, in NEARLINE_TOKEN or --token-file.
"""

from argparse import ArgumentParser, Namespace

from nearline.cli.address import add_address
from nearline.cli.messages import log_to_stderr


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", help="the run's folder")
    add_address(parser, port=8050)


def run(options: Namespace) -> None:
    from nearline.monitor.server import serve_dashboard

    log_to_stderr("monitor")
    serve_dashboard(
        options.folder, host=options.host, port=options.port, token_file=options.token_file
    )
