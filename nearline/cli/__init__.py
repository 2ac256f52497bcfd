"""The `nearline` program. Commands parse and print; the Python API does the work."""

import argparse
import sys
from collections.abc import Sequence

from nearline.cli import (
    demo,
    drift,
    exclude,
    monitor,
    ope,
    publish,
    releases,
    replay,
    report,
    rollback,
    run,
    serve,
    simulate,
    sql,
)
from nearline.cli.messages import printable
from stream.errors import NearlineError

_COMMANDS = (
    demo,
    replay,
    drift,
    monitor,
    report,
    run,
    publish,
    serve,
    releases,
    rollback,
    exclude,
    ope,
    sql,
    simulate,
)
_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="nearline", description="A streaming near-line pipeline for recommenders."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in _COMMANDS:
        summary, _, example = (command.__doc__ or "").partition("\n\n")
        each = commands.add_parser(
            command.__name__.rpartition(".")[2],
            help=summary,
            description=summary,
            epilog=example,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        command.add_arguments(each)
        each.set_defaults(command=command.run)
    options = parser.parse_args(arguments)
    try:
        return options.command(options) or 0
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain on its last flush.
        sys.stdout = None
    except (NearlineError, OSError) as error:
        print(f"nearline: {printable(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as stop:
        print(f"nearline: {str(stop) or 'stopped'}", file=sys.stderr)
        return _INTERRUPTED
    return 0
