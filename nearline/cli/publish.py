"""Send log files to Kafka topics, in time order.

example:
  nearline publish shop/events.parquet --brokers 127.0.0.1:9092 --speed 3600
"""

from argparse import ArgumentParser, Namespace

import nearline
from nearline.cli.messages import log_to_stderr


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("logs", nargs="+", metavar="LOG", help="JSON Lines, CSV or Parquet: file, glob or folder")
    add("--brokers", required=True, metavar="HOST:PORT", help="with commas between several")
    add("--config", metavar="FILE", help="the run's TOML config, for its topics and its mapping")
    add("--speed", type=float, metavar="X", help="X times real time; by default flat out")
    add("--partitions", type=int, default=3, metavar="N", help="of each topic that is created")


def run(options: Namespace) -> None:
    log_to_stderr("publish")
    result = nearline.publish(
        options.logs,
        options.brokers,
        options.config,
        speed=options.speed,
        partitions=options.partitions,
    )
    for topic, count in result.sent.items():
        print(f"Sent {count:,} records to {topic}")
