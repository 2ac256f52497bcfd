"""The state of a run at a glance."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np

from features.stages import STAGES
from nearline.config import from_plain
from nearline.horizon import read_horizon
from nearline.measures import Rows
from nearline.run import Run
from nearline.verdict import read_verdict
from stream.duration import NEVER, to_datetime
from trainers.exploration.thompson import chance_of_being_best

_BEST_ARMS = 3


@dataclass(frozen=True)
class Summary:
    events: dict[str, dict[str, int]]  # for each type: used, repeat, organic
    rejected: Rows  # reason, records, example
    late: int  # events from Kafka that were taken at the clock, not at their own time
    overlap: int  # records from Kafka that were too far back in the history to be looked at
    waiting: int  # impressions whose wait has not ended
    trainer: dict[str, Any]
    candidates: dict[str, int]  # for release: passed, held
    verdict: str  # these four as in `Verdict`
    headline: str
    unchecked: list[str]
    open_alerts: Rows
    alerts: Rows  # those no longer open, and notices: kind, alerts, the last one's ts and detail
    # The metrics cover the last lifecycle window whose labels are all final, and what came after.
    metrics_since: datetime | None
    metrics: Rows  # as in the view, overall and by stage
    stages: Rows  # period, stage, users, share and provisional, as of the last impression
    best_items: Rows  # as in `posteriors`, with `best`: how often Thompson sampling picks the arm
    best_categories: Rows  # the same, for users in the stage new


def summarise(run: Run) -> Summary:
    manifest = run.manifest()
    config = from_plain(manifest.config)
    final_through = manifest.labelled_through - config.feature_settings.hold
    with run.querying(manifest) as rows:
        horizon = read_horizon(rows, manifest, config.time.lateness)
        now = read_verdict(rows, manifest, config, horizon)

        def best(machine: str) -> Rows:
            arms = rows(f"FROM posteriors WHERE {machine} ORDER BY arm")
            shapes = (np.array([arm[name] for arm in arms]) for name in ("alpha", "beta"))
            for arm, chance in zip(arms, chance_of_being_best(*shapes).tolist(), strict=True):
                arm["best"] = chance
            return sorted(arms, key=lambda arm: -arm["best"])[:_BEST_ARMS]

        last = horizon.shown_until or manifest.labelled_through
        since = min(final_through, last) - config.lifecycle.window
        # A live run's clock may not have started yet.
        start = to_datetime(since if since > NEVER // 2 else 0).replace(tzinfo=None)
        [samples] = rows(
            "SELECT count(*) n, min(ts) FILTER (ts >= ?) since FROM lake.samples", start
        )
        order = (list(config.models), list(config.layout.tasks), list(STAGES))
        return Summary(
            events=manifest.events,
            rejected=rows("""
                SELECT reason, count(*) AS records, arg_min(source, line) AS example
                FROM rejected GROUP BY reason ORDER BY records DESC, reason
            """),
            late=manifest.late,
            overlap=manifest.overlap,
            waiting=manifest.events["impression"]["used"] - samples["n"],
            trainer=manifest.trainer,
            candidates=manifest.candidates,
            verdict=now.verdict,
            headline=now.headline,
            unchecked=now.unchecked,
            open_alerts=now.open_alerts,
            alerts=rows("""
                SELECT kind, count(*) AS alerts, max(ts) AS ts, arg_max(detail, ts) AS detail
                FROM alerts
                WHERE state <> 'resolved'
                    AND id NOT IN (SELECT id FROM incidents WHERE resolved IS NULL)
                GROUP BY kind ORDER BY 3, kind
            """),
            metrics_since=samples["since"],
            metrics=rows(
                """
                FROM metrics_since(?) WHERE scope <> 'period' ORDER BY list_position(?, model),
                    list_position(?, task), list_position(?, stage) NULLS FIRST
                """,
                start,
                *order,
            ),
            stages=rows(
                """
                SELECT period, stage, users, share, provisional FROM stage_counts
                WHERE period = (SELECT max(period) FROM stage_counts WHERE epoch_us(period) < ?)
                    AND users > 0
                ORDER BY list_position(?, stage)
                """,
                last,
                list(STAGES),
            ),
            best_items=best("bandit = 'new_item'"),
            best_categories=best("bandit = 'stage' AND machine = 'new'"),
        )
