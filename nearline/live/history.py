"""Where on the topics a replayed run goes on, and whether anything lies between."""

import logging
import time
from pathlib import Path

from nearline.live.plan import Plan
from nearline.live.records import RecordReader
from nearline.run import Run
from stream.clock import moves_clock
from stream.columns import column
from stream.duration import (
    HOUR,
    MILLISECOND,
    MINUTE,
    NEVER,
    Duration,
    to_datetime,
    wall_time,
)
from stream.errors import InputError
from stream.kafka.cluster import FIRST, LAST, Cluster, Partition
from stream.kafka.reader import Reader

_PATIENCE = 5

log = logging.getLogger("nearline")


def starts_after(plan: Plan, cluster: Cluster) -> dict[Partition, int]:
    """The first offsets that may hold an event from the history's end on.

    Logs of different types may end at different times, so that is the earliest of their ends.
    """
    topics = cluster.unchanged(plan.topics)
    ends = cluster.offsets(topics, LAST, committed=True)
    earliest = min((end for end in plan.ends if end > NEVER), default=NEVER)
    since = min(max(earliest, plan.clock - plan.config.feature_settings.hold), plan.clock + 1)
    # A record's timestamp is no earlier than its event's, but for a device whose clock is fast.
    found = cluster.offsets(topics, max((since - HOUR) // MILLISECOND, 0))
    return {
        where: end if found[where] < 0 else min(found[where], end) for where, end in ends.items()
    }


def await_events(plan: Plan, cluster: Cluster) -> None:
    """Whether there is a gap shows only once the topics have something."""
    if is_empty(plan, cluster):
        log.info("waits for the first record, to check that it follows on from the history")
        while is_empty(plan, cluster):
            if cluster.stop.wait(0.25):
                return
        # The other partitions may be about to get earlier events.
        cluster.stop.wait(2)


def is_empty(plan: Plan, cluster: Cluster) -> bool:
    topics = cluster.unchanged(plan.topics)
    return not any(cluster.offsets(topics, LAST, committed=True).values())


def refuse_gap(run: Path, plan: Plan, cluster: Cluster, starts: dict[Partition, int]) -> None:
    firsts = cluster.offsets(cluster.unchanged(plan.topics), FIRST)
    # The others still hold records from before the history's end.
    doubtful = {where: start for where, start in starts.items() if start <= firsts[where]}
    times = _first_times(plan, cluster, doubtful)
    ended = f"the run's history ends at {_shown(plan.end)}"
    remedy = "Replay the logs in between first, or go on without them with --accept-gap"
    for where in doubtful:
        if firsts[where] and times.get(where, -NEVER) > plan.end:
            since = f"before {_shown(times[where])}" if where in times else "at all"
            raise InputError(
                f"there is a gap: {ended}, but Kafka has deleted records of {where}, and now has "
                f"none {since}. {remedy}"
            )
    last, hold = plan.ends[0], plan.config.feature_settings.hold
    # Impressions can go on only where the topics begin, and within the longest window.
    first = min(times.values()) if times and len(doubtful) == len(starts) else NEVER
    resumed = max(first, plan.clock + 1 - hold)
    if resumed > last and resumed > last + (usual := _usual_silence(run, plan)):
        cause = f"the topics begin at {_shown(first)}"
        if first < resumed:
            cause = f"it can take no impression from before {_shown(resumed)}"
            remedy = "Replay logs that end together into a new folder, or add --accept-gap"
        raise InputError(
            f"there is a gap: {ended}, with its last impression at {_shown(last)}, and {cause}. "
            f"The history makes a silence of over {Duration(usual)} unlikely. {remedy}"
        )


def _first_times(
    plan: Plan, cluster: Cluster, starts: dict[Partition, int]
) -> dict[Partition, int]:
    """The earliest event among the first records of each partition that has any."""
    ends = cluster.offsets(cluster.unchanged(plan.topics), LAST, committed=True)
    left = {where: start for where, start in starts.items() if start < ends[where]}
    times: dict[Partition, int] = {}
    if not left:
        return times
    # With no history, no record is too old to be read.
    records = RecordReader(Plan(plan.name, plan.settings))
    with Reader(cluster, left) as reader:
        until = time.monotonic() + _PATIENCE
        while time.monotonic() < until:
            done = [w for w in left if w in times or reader.offsets[w] >= ends[w]]
            if len(done) == len(left):
                break
            for where, stretch in reader.read(0.2, done).items():
                events = records.read({where: stretch}, NEVER, wall_time(), [NEVER]).events
                if len(found := column(events, "ts")[moves_clock(events)]):
                    times[where], until = int(found.min()), time.monotonic() + _PATIENCE
    return times


def _usual_silence(run: Path, plan: Plan) -> int:
    """Twice the longest between impressions in the last lifecycle window, and at least a wait."""
    since = min(plan.ends[0], plan.clock) - plan.config.lifecycle.window
    [longest] = (
        Run(run)
        .sql(
            f"""SELECT max(silence) FROM (
            SELECT minute - lag(minute) OVER (ORDER BY minute) AS silence FROM (
                SELECT DISTINCT epoch_us(ts) // {MINUTE} AS minute FROM predictions
                WHERE epoch_us(ts) >= {since}))"""
        )[0]
        .to_pylist()
    )
    return max(2 * (longest or 1) * MINUTE, plan.config.feature_settings.wait)


def _shown(ts: int) -> str:
    return f"{to_datetime(ts):%Y-%m-%d %H:%M:%S} UTC"
