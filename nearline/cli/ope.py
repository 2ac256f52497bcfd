"""Estimate what another policy would have earned, from logs or a run with propensities.

It prints the replay, IPS, self-normalised IPS and doubly robust estimates of the mean reward.

examples:
  nearline ope obd/bts/all.csv.gz --config examples/obd.toml --policy uniform
  nearline ope runs/shop --policy model --position 1
  nearline ope log.csv --config shop.toml --policy-file new_policy.csv --json
"""

import json
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from nearline.cli.messages import printable
from nearline.ope.settings import AMONG, POLICY_NAMES

_NAMES = {"ips": "IPS", "snips": "self-normalised IPS", "dr": "doubly robust"}


def add_arguments(parser: ArgumentParser) -> None:
    add, one_of = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("logs", nargs="+", metavar="LOG", help="log files as for replay, or one run's folder")
    add("--config", metavar="FILE", help="a TOML config; for a run, only its [bandits] count")
    one_of("--policy", choices=POLICY_NAMES, help="by default uniform; model needs a run")
    one_of("--policy-column", metavar="NAME", help="the policy's probability of each logged item")
    one_of("--policy-file", metavar="FILE", help="a table of item_id and probability")
    add("--reward", metavar="TASK", help="by default that of [bandits], or the first task")
    add("--among", choices=AMONG, default="log", help="whose items a named policy picks from")
    add("--position", type=int, metavar="N", help="count only the impressions in this position")
    add("--model", metavar="NAME", help="for --policy model; by default the first")
    add("--level", type=float, default=0.95, help="of the intervals; by default 0.95")
    add("--close-windows", action="store_true", help="also count labels that are not final")
    add("--skip-invalid", action="store_true", help="leave out propensities of 0 or over 1")
    add("--json", action="store_true", help="print the result as JSON")


def run(options: Namespace) -> None:
    from nearline.ope.evaluation import evaluate_policy

    given = {
        name: value for name, value in vars(options).items() if name not in ("command", "json")
    }
    found = evaluate_policy(**given)
    if options.json:
        print(json.dumps(asdict(found)))
        return
    lines = [
        f"Mean {found.reward} of the policy {found.policy}, on {found.impressions:,} impressions "
        f"in {found.clusters:,} clusters\n",
        f"  {'':20}{'estimate':>10}{f'{100 * found.level:g}% interval':>24}{'effective size':>17}",
    ]
    for name, each in (found.estimates | {"the log's own policy": found.logged}).items():
        interval = f"{each.low:.6f} to {each.high:.6f}"
        size = f"{each.effective_sample_size:,.0f}"
        lines.append(f"  {_NAMES.get(name, name):20}{each.value:10.6f}{interval:>24}{size:>17}")
    lines.append(f"\nWeights: mean {found.mean_weight:.3f}, largest {found.max_weight:,.1f}")
    lines += [f"Left out {count:,}: {reason}" for reason, count in found.left_out.items()]
    print(printable("\n".join(lines)), flush=True)
    for warning in found.warnings:
        print(f"Warning: {warning}.", file=sys.stderr)
