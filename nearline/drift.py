"""How users compare with the reference, beside the run's verdict. Reads only small tables."""

from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from nearline.config import Config, from_plain
from nearline.horizon import Horizon, read_horizon
from nearline.measures import Measures, Query, Row, Rows
from nearline.run import Run
from nearline.verdict import Verdict, read_verdict
from stream.duration import NEVER, parse_time
from stream.errors import RunError
from trainers.checkpoints import Manifest
from trainers.monitoring.alerts import when

_GROUPS = 10


@dataclass(frozen=True)
class Drift(Verdict):
    """docs/measures.md describes the rows."""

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
    config = from_plain(manifest.config)
    with run.querying(manifest) as query:
        horizon = read_horizon(query, manifest, config.time.lateness)
        return read_drift(query, manifest, config, horizon, period, since)


def read_drift(
    query: Query,
    manifest: Manifest,
    config: Config,
    horizon: Horizon,
    period: str | datetime | None = None,
    since: str | datetime | None = None,
) -> Drift:
    """As `measure_drift`, with the views of this manifest."""
    lifecycle, shown_until = config.lifecycle, horizon.shown_until or -NEVER
    at = None if period is None else parse_time(str(period))
    start = None if at is None else at - at % lifecycle.period
    end = shown_until if start is None else start + lifecycle.period
    always: Row = vars(read_verdict(query, manifest, config, horizon, since)) | {
        "behaviour": _behaviour(query, end, list(config.layout.tasks))
    }
    if not (counted := _counted(query, start, shown_until)):
        return Drift(**always)
    measures = Measures(query, counted, lifecycle)
    return Drift(
        **always,
        **{name: counted[name] for name in ("period", "complete", "reference")},
        evidence=measures.evidence(),
        stages=measures.stages(),
        moves=measures.moves(),
        time_in_stage=measures.time_in_stage(),
        measures=measures.compared(),
        segments=measures.segments(),
    )


def _counted(query: Query, start: int | None, shown_until: int) -> Row | None:
    """The period that begins at `start`, or the default one."""
    periods = query("""
        SELECT DISTINCT epoch_us(period) AS start, period, complete, reference
        FROM stage_counts ORDER BY period
    """)
    if start is None:
        shown = [row for row in periods if row["start"] < shown_until]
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
