"""List a run's releases, and the candidates that the gate held back, with reasons.

example:
  nearline releases runs/demo
"""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", help="the run's folder")
    parser.add_argument("--all", action="store_true", help="list every delta too")
    parser.add_argument("--json", action="store_true", help="print an array of objects")


def run(options: Namespace) -> None:
    import msgspec

    from nearline.cli.messages import printable
    from nearline.releasing import list_releases

    releases = list_releases(options.folder, options.all)
    if options.json:
        print(msgspec.json.encode(releases).decode())
        return
    if not releases:
        print("No releases yet.")
        return
    row = "{:<8}  {:<14}  {:<5}  {:<19}  {:>13}  {:>9}  {}".format
    print(row("release", "status", "kind", "event time (UTC)", "samples", "size", "reason"))
    for each in releases:
        print(
            row(
                each.release,
                each.status + ", pinned" * each.pinned,
                each.kind or "-",
                f"{each.clock:%Y-%m-%d %H:%M:%S}" if each.clock else "-",
                "-" if each.samples is None else f"{each.samples:,}",
                f"{each.bytes / 1e6:,.1f} MB" if each.bytes else "-",
                printable(each.reason),
            )
        )
