"""Whether anything is wrong, and how users compare with the reference. Reads only small tables."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from pathlib import Path

from duckdb import DuckDBPyConnection

from nearline.config import from_plain
from nearline.measures import Measures, Query, Row, Rows
from nearline.run import Run, select
from stream.duration import HOUR, NEVER, Duration, parse_time, to_datetime
from stream.errors import ConfigError, RunError
from trainers.checkpoints import Manifest
from trainers.monitoring.alerts import when

EMPTY, WARMING_UP, STEADY, ALERTING = "empty", "warming_up", "steady", "alerting"

_GROUPS = _RESOLVED = 10


@dataclass(frozen=True)
class Drift:
    """docs/measures.md describes the rows. Times are event times, in UTC."""

    # Of the run as it is now.
    verdict: str
    headline: str
    clock: datetime | None
    ready_at: datetime | None  # when the warm-up should end
    live_at: datetime | None  # by the wall clock: a live trainer's last checkpoint
    open_alerts: Rows  # as in `incidents`, the oldest first
    resolved_alerts: Rows  # the last few, the latest first
    raised: Rows  # with `since`, all that opened from then on
    # Of one period, if any has been counted.
    period: datetime | None = None
    complete: bool = False
    reference: datetime | None = None
    evidence: Row = field(default_factory=dict)
    stages: Rows = field(default_factory=list)
    moves: Rows = field(default_factory=list)
    time_in_stage: Rows = field(default_factory=list)
    measures: Rows = field(default_factory=list)
    segments: Rows = field(default_factory=list)
    # Of the latest day, or of the last within a period that was asked for.
    behaviour: Rows = field(default_factory=list)


def measure_drift(
    run: Run | str | Path, period: str | datetime | None = None, since: str | datetime | None = None
) -> Drift:
    """`period` is any time within one: by default, the last complete period with impressions.

    `since` is a time, or a duration such as "1d" back from the run's clock.
    """
    run = run if isinstance(run, Run) else Run(run)
    manifest = run.manifest()
    with run.connect(manifest) as connection:
        return read_drift(connection, manifest, period, since)


def read_drift(
    connection: DuckDBPyConnection,
    manifest: Manifest,
    period: str | datetime | None = None,
    since: str | datetime | None = None,
) -> Drift:
    """As `measure_drift`, on a connection that was made for this manifest."""
    query, config = partial(rows_of, connection), from_plain(manifest.config)
    lifecycle, tasks = config.lifecycle, list(config.layout.tasks)
    at = None if period is None else parse_time(str(period))
    start = None if at is None else at - at % lifecycle.period
    drift = replace(
        read_verdict(query, manifest, since),
        behaviour=_behaviour(query, -NEVER if start is None else start + lifecycle.period, tasks),
    )
    if not (counted := _counted(query, start)):
        return drift
    measures = Measures(query, counted, lifecycle)
    return replace(
        drift,
        **{name: counted[name] for name in ("period", "complete", "reference")},
        evidence=measures.evidence(),
        stages=measures.stages(),
        moves=measures.moves(),
        time_in_stage=measures.time_in_stage(),
        measures=measures.compared(),
        segments=measures.segments(),
    )


def rows_of(connection: DuckDBPyConnection, query: str, *parameters: object) -> Rows:
    return select(connection, query, parameters).to_pylist()


def read_verdict(query: Query, manifest: Manifest, since: str | datetime | None = None) -> Drift:
    """With no measures."""
    status, pace = manifest.trainer["drift"], manifest.trainer.get("throughput") or {}
    # A live run's clock may not have started yet.
    clock = manifest.labelled_through if manifest.labelled_through > NEVER // 2 else None
    opened = query("FROM incidents WHERE resolved IS NULL ORDER BY opened, id")
    if opened:
        kinds = ", ".join(dict.fromkeys(row["kind"] for row in opened))
        count = "1 alert is" if len(opened) == 1 else f"{len(opened):,} alerts are"
        verdict, headline = ALERTING, f"{count} open: {kinds}."
    elif clock is None:
        verdict, headline = EMPTY, "No events yet."
    elif status["reference"] is None:
        until = "a full window has passed"
        if status["ready_at"] is not None:
            until = when(status["ready_at"])
        verdict = WARMING_UP
        headline = f"Warming up until {until}: stages are provisional, and drift raises no alert."
    else:
        verdict, headline = STEADY, "Steady: no alert is open."
    if not status["detect"]:
        headline += " Drift alerts are turned off."
    first = -NEVER if since is None else _start(str(since), clock or 0)
    return Drift(
        verdict,
        headline,
        clock=_moment(clock),
        ready_at=_moment(status["ready_at"]),
        live_at=_moment(pace["wall"] if pace.get("live") else None),
        open_alerts=opened,
        resolved_alerts=query(
            "FROM incidents WHERE resolved IS NOT NULL ORDER BY resolved DESC, id LIMIT ?",
            _RESOLVED,
        ),
        raised=query("FROM incidents WHERE epoch_us(opened) >= ? ORDER BY opened, id", first),
    )


def _moment(ts: int | None) -> datetime | None:
    """With no zone, as the views give times."""
    return None if ts is None else to_datetime(ts).replace(tzinfo=None)


def _start(since: str, clock: int) -> int:
    with suppress(ValueError):
        return clock - Duration.parse(since)
    with suppress(ConfigError):
        return parse_time(since)
    raise ConfigError(
        f'expected a time such as "2026-01-05T06:00" or a duration such as "1d", got {since!r}'
    )


def _counted(query: Query, start: int | None) -> Row | None:
    """The period that begins at `start`, or the default one."""
    periods = query("""
        SELECT DISTINCT epoch_us(period) AS start, period, complete, reference
        FROM stage_counts ORDER BY period
    """)
    if start is None:
        # Labels may run on for weeks after the last impression, when everyone looks dormant.
        [last] = query("SELECT epoch_us(max(hour)) AS hour FROM traffic WHERE type = 'impression'")
        shown = [r for r in periods if last["hour"] is None or r["start"] < last["hour"] + HOUR]
        return max(shown, key=lambda row: (row["complete"], row["start"]), default=None)
    if found := next((row for row in periods if row["start"] == start), None):
        return found
    known = "none has ended yet"
    if periods:
        first, final = (when(periods[end]["start"]) for end in (0, -1))
        known = f"the first starts at {first}, and the last at {final}"
    raise RunError(f"the run has counted no users in that period: {known}")


def _behaviour(query: Query, end: int, tasks: list[str]) -> Rows:
    """Everyone's for each task, and then that of the groups furthest from the reference."""
    latest = """
        FROM behaviour WHERE field IS {0} AND ts = (
            SELECT max(ts) FROM behaviour WHERE field IS {0} AND epoch_us(ts) <= ?
        )
    """
    everyone = f"{latest.format('NULL')} ORDER BY list_position(?, task)"
    groups = f"""
        {latest.format("NOT NULL")} AND z IS NOT NULL
        ORDER BY abs(z) DESC, task, field, value LIMIT ?
    """
    return query(everyone, end, tasks) + query(groups, end, _GROUPS)
