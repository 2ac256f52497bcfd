"""Pin an earlier release for serving, or unpin it; optionally put the trainer back on it too.

examples:
  nearline rollback runs/demo r000012
  nearline rollback runs/demo r000012 --trainer
  nearline rollback runs/demo --unpin
"""

import json
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from shlex import quote

from stream.errors import NearlineError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", help="the run's folder")
    parser.add_argument(
        "release",
        nargs="?",
        metavar="RELEASE",
        help="as `nearline releases` names it (default: the last full one before the one served)",
    )
    parser.add_argument(
        "--trainer",
        action="store_true",
        help="also put the trainer back on its weights and item counts; no event is read again",
    )
    parser.add_argument("--unpin", action="store_true", help="serve the newest release again")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run(options: Namespace) -> None:
    from nearline.releasing import rollback, unpin

    if options.unpin:
        if options.release or options.trainer:
            raise NearlineError("--unpin takes no release, and no --trainer")
        name = unpin(options.folder)
        result = {"unpinned": name}
        told = f"Unpinned {name}." if name else "No release was pinned."
    else:
        done = rollback(options.folder, options.release, options.trainer)
        result = asdict(done)
        told = f"Pinned {done.pinned}, until `nearline rollback {quote(options.folder)} --unpin`."
        if done.copy:
            told += f"\nThe trainer will start from it. Its copy {done.copy} is the newest release."
        elif options.trainer:
            told += "\nThe running trainer goes back to it in a moment: see `nearline releases`."
    print(json.dumps(result) if options.json else told)
