"""Learning from Kafka: one role in this process, or all of them under a supervisor."""

import logging
import sys
import threading
from dataclasses import asdict
from pathlib import Path

from nearline.config import ConfigLike, as_config
from nearline.live.plan import Drain
from nearline.live.preparing import Request, prepare
from nearline.live.roles import ROLES, Role, play
from nearline.live.supervisor import supervise
from nearline.run import Run
from nearline.stopping import stop_requests
from stream.duration import SECOND
from stream.errors import ConfigError, check_known
from stream.kafka.access import Access
from stream.kafka.cluster import LAST, Cluster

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
    request = Request(
        as_config(config), accept_gap, drain, close_windows, role in (None, "trainer")
    )
    with stop_requests(stop) as stop, Cluster(access, stop, health) as cluster:
        if plan := prepare(run, cluster, request):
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
                supervise(["trainer", "ingest", *workers], task, stop)
        if drain and stop.is_set():
            raise KeyboardInterrupt("stopped and saved; the same command resumes")
    return Run(run)
