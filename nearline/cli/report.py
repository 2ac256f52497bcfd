"""Write the dashboard as one HTML file that opens offline, and print its path.

example:
  nearline report runs/demo --out report.html
"""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", help="the run's folder")
    parser.add_argument("--out", metavar="FILE", help="default: RUN/report.html")


def run(options: Namespace) -> None:
    from nearline.monitor.report import write_report

    print(write_report(options.folder, options.out))
