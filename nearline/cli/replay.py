"""Learn from log files. Run again, it resumes or continues.

example:
  nearline replay 'logs/*.jsonl.gz' --out runs/shop --config shop.toml
"""

import sys
from argparse import ArgumentParser, Namespace

import nearline


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("logs", nargs="+", metavar="LOG", help="JSON Lines, CSV or Parquet: file, glob or folder")
    add("--out", required=True, metavar="RUN", help="the run's folder")
    add("--config", metavar="FILE", help="a TOML config; by default the run's own")
    add("--close-windows", action="store_true", help="end all waits when the log ends")
    add("--json", action="store_true", help="print the summary as JSON")


def run(options: Namespace) -> None:
    from nearline.cli.progress import progress_bar
    from nearline.cli.summary import print_summary

    with progress_bar() as progress:
        result = nearline.replay(
            options.logs,
            options.out,
            options.config,
            close_windows=options.close_windows,
            progress=progress,
        )
    for path in result.skipped:
        print(f"Skipped {path}: the run has already learned its content.", file=sys.stderr)
    print_summary(result.run, as_json=options.json)
