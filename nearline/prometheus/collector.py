"""A run's figures as of its latest checkpoint. No label holds anything from an event."""

import logging
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from nearline.parts import read_rows
from nearline.prometheus.families import family
from nearline.webhook.outbox import Outbox
from stream.duration import NEVER, SECOND
from stream.errors import NearlineError
from trainers.checkpoints import Checkpoints, Manifest
from trainers.monitoring.alerts import RESOLVED
from trainers.releases.store import Store, number

# These start at 0, since Prometheus sees no increase in a series' first sample.
KINDS = (
    *("stage_drift", "calibration_drift", "auc_decay"),
    *("label_loss", "label_loss_located", "label_outage", "topic_silent", "rejects_jump", "lag"),
    *("release_held", "model_held", "rolled_back", "rollback_failed", "reference_reset"),
)

log = logging.getLogger("nearline")


class RunCollector(Collector):
    """It reads only the manifest and the smallest tables, and takes no lock."""

    def __init__(self, run: str | Path) -> None:
        self._run, self._trouble = Path(run), ""

    def collect(self) -> Iterator[Metric]:
        try:
            metrics, self._trouble = list(self._figures()), ""
        except (NearlineError, OSError, ValueError) as error:
            if str(error) != self._trouble:
                log.warning("the metrics lack the run's figures: %s", error)
            metrics, self._trouble = [], str(error)
        yield family("run_readable", "0 while the run's folder is damaged.", not self._trouble)
        yield from metrics

    def _figures(self) -> Iterator[Metric]:
        checkpoints = Checkpoints(self._run)
        manifest = checkpoints.latest()
        yield family("checkpoints_total", "Checkpoints saved.", manifest.number if manifest else 0)
        if manifest:
            saved = checkpoints.folder(manifest.number).stat().st_mtime
            yield family("checkpoint_timestamp_seconds", "When the latest was saved.", saved)
            yield from _input(manifest)
            yield from _lag(manifest.trainer.get("throughput") or {})
            yield from _models(manifest)
            yield from self._releases(manifest)
            yield from self._stages(manifest)
            yield from self._alerts(manifest)
        yield from self._webhook(manifest)

    def _releases(self, manifest: Manifest) -> Iterator[Metric]:
        store = Store(self._run)
        yield family(
            "candidates_total", "Candidates that the gate judged.", manifest.candidates, "verdict"
        )
        if current := store.pointed("current"):
            name, written = current
            yield family("release_number", "The number of the newest release.", number(name))
            yield family("release_timestamp_seconds", "When it was written.", written / SECOND)

    def _stages(self, manifest: Manifest) -> Iterator[Metric]:
        rows = read_rows(self._run, manifest.lake.get("stage_counts", [])[-1:])
        latest = [row for row in rows if row["period"] == rows[-1]["period"]]
        users = {row["stage"]: row["users"] for row in latest}
        shares = {row["stage"]: row["share"] for row in latest}
        yield family("stage_users", "Users in a stage at the last period's end.", users, "stage")
        yield family("stage_ratio", "Their share of all users.", shares, "stage")

    def _alerts(self, manifest: Manifest) -> Iterator[Metric]:
        # Not the tail's rows, which may go again, since a counter must not fall.
        rows = read_rows(self._run, manifest.lake.get("alerts", []))
        raised = Counter(row["kind"] for row in rows if row["state"] != RESOLVED)
        opened = Counter(row["kind"] for row in manifest.trainer["alerts"])
        none = dict.fromkeys([*KINDS, *raised], 0)
        yield family("alerts_total", "Alerts and notices raised.", none | raised, "kind")
        yield family("alerts_open", "Alerts that are open.", none | opened, "kind")

    def _webhook(self, manifest: Manifest | None) -> Iterator[Metric]:
        if (outbox := Outbox.read(self._run)) and outbox.is_on:
            due = len(outbox.due(self._run, manifest))
            yield family("webhook_posts_total", "Posts of an alert.", outbox.counts, "outcome")
            yield family("webhook_pending_alerts", "Alerts that are yet to be delivered.", due)


def _input(manifest: Manifest) -> Iterator[Metric]:
    events = {(kind, how): n for kind, each in manifest.events.items() for how, n in each.items()}
    yield family("events_total", "Events that were accepted.", events, "type", "outcome")
    yield family("rejected_records_total", "Records that were rejected.", manifest.rejected)
    yield family("late_events_total", "Events that were taken at the clock.", manifest.late)
    if manifest.clock > NEVER:
        yield family(
            "clock_timestamp_seconds", "The trainer's event time.", manifest.clock / SECOND
        )


def _lag(latest: dict[str, Any]) -> Iterator[Metric]:
    """Only a live run has these."""
    yield family("lag_seconds", "How far the trainer is behind.", latest.get("lag_seconds"))
    for name, key, meaning in (
        ("topic_lag_records", "lag_records", "Records that have yet to reach the trainer."),
        ("topic_silence_seconds", "silent_seconds", "Time since the topic's last record."),
    ):
        values = {topic: each[key] for topic, each in latest.get("topics", {}).items()}
        yield family(name, meaning, values, "topic")


def _models(manifest: Manifest) -> Iterator[Metric]:
    for name, key, meaning in (
        ("steps_total", "steps", "Training steps."),
        ("learned_rows_total", "learned", "Rows that were learned from."),
        ("set_aside_rows_total", "set_aside", "Rows of steps that were not finite."),
        ("embeddings", "embeddings", "Ids that have an embedding."),
    ):
        values = {model: each[key] for model, each in manifest.trainer["models"].items()}
        yield family(name, meaning, values, "model")
