"""What has to hold before any role starts. Whichever comes first does it for the others."""

import logging
import shutil
import uuid
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock, Timeout

from features.shard import Shard
from nearline.config import Config, check_changes, from_plain, to_plain
from nearline.live import history
from nearline.live.plan import Plan, shard_snapshots
from nearline.live.progress import ProgressFiles
from nearline.live.tables import load_tables, named_tables
from nearline.ownership import make_folder, own
from nearline.replaying import end_waits
from stream.duration import MILLISECOND
from stream.errors import InputError
from stream.kafka.cluster import FIRST, LAST, BrokerError, Cluster
from stream.kafka.writer import TOPIC_LIMIT
from stream.state import State, read_state
from trainers.checkpoints import Checkpoints, Manifest

log = logging.getLogger("nearline")


@dataclass(frozen=True)
class Request:
    """What the command asks for."""

    config: Config | None
    accept_gap: bool
    drain: bool
    close_windows: bool
    trains: bool


def prepare(run: Path, cluster: Cluster, request: Request) -> Plan | None:
    """None if there is nothing to do. A refusal leaves a replayed run as it was."""
    make_folder(run)
    (run / "live").mkdir(exist_ok=True)
    lock = FileLock(run / "live" / "plan.lock")
    while not lock.is_locked:
        with suppress(Timeout):
            lock.acquire(timeout=0.25)
        if cluster.stop.is_set():
            lock.release()
            return None
    try:
        stored = Plan.read(run)
        plan = (
            _continued(run, stored, cluster, request) if stored else _first(run, cluster, request)
        )
        if plan:
            load_tables(run, plan, cluster)
        return plan
    finally:
        lock.release()


def _first(run: Path, cluster: Cluster, request: Request) -> Plan | None:
    with own(run) as scratch:
        manifest = Checkpoints(run).latest() or Manifest(to_plain(request.config or Config()))
        if manifest.unfinished:
            logs = ", ".join(manifest.unfinished.values())
            raise InputError(f"a replay of {logs} was stopped part of the way; finish it first")
        config = _followed(from_plain(manifest.config), request)
        plan = Plan(f"{config.kafka.prefix}.{uuid.uuid4().hex[:12]}", to_plain(config))
        plan.brokers, plan.inputs = str(cluster.access), _input_ids(config, cluster)
        if manifest.number:
            plan.clock = manifest.clock
            plan.tables = {digest: manifest.read[digest] for digest in manifest.tables}
            if not (request.drain or request.accept_gap):
                history.await_events(plan, cluster)
            if history.is_empty(plan, cluster) and not request.accept_gap:
                if request.close_windows and not manifest.closed:
                    end_waits(run, config, manifest, scratch)
                return None
            with Checkpoints(run).reading(manifest.number) as folder:
                state = read_state(folder)
            plan.latest, plan.ends = state["latest"], state["ends"].tolist()
            starts = history.starts_after(plan, cluster)
            if not request.accept_gap:
                history.refuse_gap(run, plan, cluster, starts)
            _hand_over(run, plan, state["jobs"])
        else:
            starts = cluster.offsets(cluster.unchanged(plan.topics), FIRST)
        plan.starts = {plan.source(where): offset for where, offset in starts.items()}
        named_tables(plan)  # One that is missing is better refused before anything is made.
        _create_topics(plan, cluster)
        plan.write(run)
    return plan


def _continued(run: Path, stored: Plan, cluster: Cluster, request: Request) -> Plan:
    if request.trains:
        # A second command is refused before it has changed anything for the first.
        with own(run, patience=3):
            pass
    config = _followed(stored.config, request)
    plan = replace(stored, settings=to_plain(config), starts=dict(stored.starts))
    plan.brokers = str(cluster.access) if request.trains else stored.brokers
    own_topics = cluster.topics(plan.own)
    if {name: topic.id for name, topic in own_topics.items()} != plan.own:
        raise BrokerError(
            f"Kafka at {cluster.access} does not have the run's own topics {', '.join(plan.own)}: "
            "it is another cluster, or they were deleted. If they are lost, replay the history "
            f"and {run / 'lake' / 'events'} into a new folder, and run on that"
        )
    plan.inputs = stored.inputs | _input_ids(config, cluster)
    topics, read = cluster.unchanged(plan.topics), ProgressFiles(run, plan).progress.offsets
    ends, gaps = cluster.offsets(topics, LAST), []
    for where, first in cluster.offsets(topics, FIRST).items():
        source = plan.source(where)
        offset = max(read.get(source, 0), plan.starts.get(source, 0))
        if stored.inputs.get(where.topic, plan.inputs[where.topic]) != plan.inputs[where.topic]:
            gaps.append(f"{where.topic} was deleted and made anew")
        elif offset > ends[where]:
            raise BrokerError(f"{where} ends at {ends[where]}, but the run has read up to {offset}")
        elif offset < first and where.topic in stored.inputs:
            gaps.append(f"offsets {offset} to {first - 1} of {where} have left retention unread")
        if offset < first:
            plan.starts[source] = first
    if gaps:
        told = "; ".join(dict.fromkeys(gaps))
        if not request.accept_gap:
            raise BrokerError(f"there is a gap: {told}. To go on without them, add --accept-gap")
        log.warning("goes on past a gap: %s", told)
    if plan != stored:
        plan.write(run)
    return plan


def _followed(stored: Config, request: Request) -> Config:
    config = request.config or stored
    check_changes(stored, config, mid_replay=False)
    return config


def _input_ids(config: Config, cluster: Cluster) -> dict[str, str]:
    found = cluster.topics(config.kafka.topics)
    if missing := [topic for topic in config.kafka.topics if topic not in found]:
        raise BrokerError(
            f"Kafka at {cluster.access} has no topic {', '.join(missing)}. Name the topics to "
            "read in [kafka] topics, or create them, as `nearline publish` does"
        )
    return {name: topic.id for name, topic in found.items()}


def _hand_over(run: Path, plan: Plan, jobs: list[State]) -> None:
    """Make each feature job of the replay's checkpoint its shard's first snapshot."""
    shutil.rmtree(run / "live" / "shards", ignore_errors=True)
    for index, job in enumerate(jobs):
        snapshots = shard_snapshots(run, index)
        snapshots.claim()
        snapshots.save(0, Shard(plan.config.feature_settings).state_dict() | {"job": job})


def _create_topics(plan: Plan, cluster: Cluster) -> None:
    kafka, names = plan.config.kafka, [plan.journal, plan.feed, plan.users]
    configs = {
        "cleanup.policy": "delete",
        "retention.ms": str(kafka.retention // MILLISECOND),
        "retention.bytes": "-1",
        "max.message.bytes": str(TOPIC_LIMIT),
        "compression.type": "producer",
    }
    cluster.create(names, plan.config.shards, kafka.replication, configs)
    plan.own = {name: topic.id for name, topic in cluster.topics(names).items()}
