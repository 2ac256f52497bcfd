"""Learn from Kafka, continuously. On a replayed run, it carries on from there.

example:
  nearline run --brokers 127.0.0.1:9092 --out runs/shop --config shop.toml

TLS and SASL are set in the environment: see docs/live.md.
The webhook and the metrics are in docs/alerts.md.
"""

from argparse import ArgumentParser, Namespace

import nearline
from nearline.cli.messages import log_to_stderr
from nearline.live.roles import ROLES


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--brokers", required=True, metavar="HOST:PORT", help="with commas between several")
    add("--out", required=True, metavar="RUN", help="the run's folder")
    add("--config", metavar="FILE", help="a TOML config; by default the run's own")
    add("--role", choices=ROLES, help="start only this; by default all, supervised")
    add("--feature-workers", type=int, default=1, metavar="N", help="how many to supervise")
    add("--drain", action="store_true", help="exit when the topics are read to their end")
    add("--close-windows", action="store_true", help="with --drain, end all waits")
    add("--accept-gap", action="store_true", help="go on though Kafka lacks some events")
    add("--health-file", metavar="FILE", help="touch it while in contact with Kafka")
    add("--metrics-port", type=int, metavar="N", help="give Prometheus metrics at /metrics")
    add("--metrics-host", default="127.0.0.1", metavar="ADDRESS", help="default: %(default)s")
    add("--token-file", metavar="FILE", help="holds the token that a scrape must carry")
    add("--json", action="store_true", help="print a drain's summary as JSON")


def run(options: Namespace) -> None:
    log_to_stderr(options.role or "run")
    result = nearline.run_live(
        options.brokers,
        options.out,
        options.config,
        role=options.role,
        feature_workers=options.feature_workers,
        drain=options.drain,
        close_windows=options.close_windows,
        accept_gap=options.accept_gap,
        health_file=options.health_file,
        metrics_port=options.metrics_port,
        metrics_host=options.metrics_host,
        token_file=options.token_file,
    )
    if options.drain and options.role in (None, "trainer"):
        from nearline.cli.summary import print_summary

        print_summary(result, as_json=options.json)
