"""The options of a command that listens on a port."""

from argparse import ArgumentParser


def add_address(parser: ArgumentParser, port: int) -> None:
    add = parser.add_argument
    add("--port", type=int, default=port, metavar="N", help=f"default: {port}; 0 takes a free one")
    add("--host", default="127.0.0.1", metavar="ADDRESS", help="default: %(default)s")
    add("--token-file", metavar="FILE", help="holds the token that requests must carry")
