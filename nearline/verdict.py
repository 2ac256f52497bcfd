"""Whether anything is wrong with a run, and what it has not been able to check."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from nearline.config import Config
from nearline.horizon import Horizon
from nearline.measures import Query, Rows
from stream.duration import DAY, MINUTE, NEVER, Duration, parse_time, to_datetime, wall_time
from stream.errors import ConfigError
from trainers.checkpoints import Manifest
from trainers.monitoring.alerts import when

EMPTY, WARMING_UP, STEADY, STALE, ALERTING = "empty", "warming_up", "steady", "stale", "alerting"

_RESOLVED = 10
# A live run is stale once it has missed this many checkpoints, and this much time has passed.
_MISSED, _QUIET = 4, 3 * MINUTE


@dataclass(frozen=True)
class Verdict:
    """Of the run as it is now. Times are event times, in UTC."""

    verdict: str
    headline: str
    unchecked: list[str]  # a sentence for each reason why trouble could go without an alert
    clock: datetime | None
    ready_at: datetime | None  # when the warm-up should end
    live_at: datetime | None  # by the wall clock: a live trainer's last checkpoint
    open_alerts: Rows  # as in `incidents`, the oldest first
    resolved_alerts: Rows  # the last few, the latest first
    raised: Rows  # with `since`, all that opened from then on


def read_verdict(
    query: Query,
    manifest: Manifest,
    config: Config,
    horizon: Horizon,
    since: str | datetime | None = None,
) -> Verdict:
    status, pace = manifest.trainer["drift"], manifest.trainer["throughput"]
    opened = query("FROM incidents WHERE resolved IS NULL ORDER BY opened, id")
    if opened:
        kinds = ", ".join(dict.fromkeys(row["kind"] for row in opened))
        count = "1 alert is" if len(opened) == 1 else f"{len(opened):,} alerts are"
        verdict, headline = ALERTING, f"{count} open: {kinds}."
    elif is_stale(manifest, config):
        verdict = STALE
        headline = f"Out of date: no alert was open at {when(pace['wall'])}, the last checkpoint."
    elif horizon.clock is None:
        verdict, headline = EMPTY, "No events yet."
    elif status["reference"] is None:
        until = "a full window has passed"
        if status["ready_at"] is not None:
            until = when(status["ready_at"])
        verdict = WARMING_UP
        headline = f"Warming up until {until}: stages are provisional, and drift raises no alert."
    else:
        verdict, headline = STEADY, "Steady: no alert is open."
    first = -NEVER if since is None else _start(str(since), horizon.clock or 0)
    return Verdict(
        verdict,
        headline,
        list(_unchecked(query, manifest, config, horizon)),
        clock=_moment(horizon.clock),
        ready_at=_moment(status["ready_at"]),
        live_at=_moment(pace["wall"] if pace["live"] else None),
        open_alerts=opened,
        resolved_alerts=query(
            "FROM incidents WHERE resolved IS NOT NULL ORDER BY resolved DESC, id LIMIT ?",
            _RESOLVED,
        ),
        raised=query("FROM incidents WHERE epoch_us(opened) >= ? ORDER BY opened, id", first),
    )


def is_stale(manifest: Manifest, config: Config) -> bool:
    """Whether a trainer that meant to go on has died or is stuck."""
    pace = manifest.trainer["throughput"]
    patience = max(_QUIET, _MISSED * config.checkpoints.every)
    return pace["live"] and wall_time() - pace["wall"] > patience


def _unchecked(query: Query, manifest: Manifest, config: Config, horizon: Horizon) -> Iterator[str]:
    status, task = manifest.trainer, next(iter(config.layout.tasks))
    if "topics" in status["throughput"] and not status["throughput"]["live"]:
        yield "No trainer is following the topics."
    if off := [n for n in ("drift", "decay", "feeds") if not getattr(config.alerts, n).detect]:
        yield f"Alerts are turned off for: {', '.join(off)}."
    clock, shown_until = horizon
    if clock is None:
        return
    if shown_until is None:
        yield "No impression has come."
    elif clock - shown_until > DAY:
        yield f"Few impressions or none have come since {when(shown_until)}."
    if doubted := status["feeds"]["doubted"]:
        yield f"Labels may be getting lost, so these are not judged: {', '.join(doubted)}."
    elif status["drift"]["reference"] is not None:
        latest = "FROM behaviour WHERE field IS NULL AND task = ? ORDER BY ts DESC LIMIT 1"
        if all(row["expected"] is None for row in query(latest, task)):
            yield f"There are too few {task} labels to judge behaviour."
        if (state := status["decay"][task]) not in ("watching", "off"):
            yield f"The models are not judged on {task}: {state}."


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
