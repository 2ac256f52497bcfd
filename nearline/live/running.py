"""Learning from Kafka: one role in this process, or all of them under a supervisor."""

import logging
import sys
import threading
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from nearline.config import Config, ConfigLike, as_config, from_plain
from nearline.live.plan import Drain, Plan
from nearline.live.preparing import Request, prepare
from nearline.live.roles import ROLES, Role, play
from nearline.live.supervisor import supervise
from nearline.prometheus.collector import RunCollector
from nearline.prometheus.roles import RolesCollector
from nearline.run import Run
from nearline.stopping import stop_requests
from nearline.webhook.delivery import delivering, find_url
from stream.duration import SECOND
from stream.errors import ConfigError, check_known
from stream.kafka.access import Access
from stream.kafka.cluster import LAST, Cluster
from trainers.checkpoints import Checkpoints

log = logging.getLogger("nearline")


def run_live(
    brokers: str,
    out: str | Path,
    config: ConfigLike | None = None,
    *,
    role: Role | None = None,
    feature_workers: int = 1,
    drain: bool = False,
    close_windows: bool = False,
    accept_gap: bool = False,
    health_file: str | Path | None = None,
    metrics_port: int | None = None,
    metrics_host: str = "127.0.0.1",
    token_file: str | Path | None = None,
    stop: threading.Event | None = None,
) -> Run:
    """Learn from the topics into the run folder `out`, going on from whatever it holds.

    It saves and returns on Ctrl-C or SIGTERM, when `stop` is set, or with `drain`, once it has
    learned all that the topics held when it began. A drain cut short raises KeyboardInterrupt.
    """
    check_known("role", [role], ROLES)
    if close_windows and not drain:
        raise ConfigError("--close-windows ends the waits after a drain, so it needs --drain")
    if not 1 <= feature_workers <= 256 or (role and feature_workers > 1):
        raise ConfigError("--feature-workers is from 1 to 256. With --role, start several instead")
    run, access = Path(out), Access.of(brokers)
    health = Path(health_file) if health_file else None
    trains = role in (None, "trainer")
    request = Request(as_config(config), accept_gap, drain, close_windows, trains)
    if trains:
        # A URL that is wrong is better refused before anything is made.
        find_url((request.config or Config()).alerts)
    with stop_requests(stop) as stop, ExitStack() as stack:
        reports = None
        if metrics_port is not None:
            # Only then is a web server worth its import.
            from nearline.prometheus.endpoint import exporting

            metrics = RolesCollector(role or "supervisor", *[RunCollector(run)] * trains)
            stack.enter_context(exporting(metrics, metrics_host, metrics_port, token_file))
            reports = metrics.reports
        cluster = stack.enter_context(Cluster(access, stop, health))
        plan = prepare(run, cluster, request)
        if trains:
            settings = request.config or _stored_config(run, plan)
            stack.enter_context(delivering(run, settings.alerts, stop))
        if plan:
            until = None
            if drain:
                ends = cluster.offsets(cluster.unchanged(plan.topics), LAST, committed=True)
                until = Drain({plan.source(at): end for at, end in ends.items()}, close_windows)
            log.info("learns from %s at %s into %s", ", ".join(plan.topics), access, run)
            if role:
                cluster.patience = plan.config.kafka.outage / SECOND
                play(role, run, plan, cluster, until)
            else:
                task = {
                    "brokers": brokers,
                    "run": str(run),
                    "plan": asdict(plan),
                    "drain": until and asdict(until),
                    "health_file": health and str(health),
                    "path": sys.path,
                }
                workers: list[Role] = ["features"] * feature_workers
                supervise(["trainer", "ingest", *workers], task, stop, reports)
        if drain and stop.is_set():
            raise KeyboardInterrupt("stopped and saved; the same command resumes")
    return Run(run)


def _stored_config(run: Path, plan: Plan | None) -> Config:
    if plan:
        return plan.config
    manifest = Checkpoints(run).latest()
    return from_plain(manifest.config) if manifest else Config()
