"""The trainer: one per run, it sees all users and owns what they share."""

from contextlib import AbstractContextManager
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from features.counters import IMPRESSION_BIT, UNSEEN
from features.feed import DESCRIPTION, Feed
from features.inputs import InputBuilder
from features.items import ItemStatistics
from features.settings import FeatureSettings
from features.stages import STAGES, StageRule, pseudo_labels
from features.users import ACTIVE_PERIODS, IMPRESSIONS, TENURE
from features.users import LABELS as LABEL_COUNTS
from stream.columns import BatchQueue, column, concatenate, to_batch
from stream.duration import NEVER, SECOND
from stream.errors import ConfigError
from stream.events import field_column
from stream.hashing import hash_text
from stream.ordering import stable_order
from stream.state import Stateful
from trainers.bandits import Posteriors
from trainers.held import HeldInputs
from trainers.lake import Lake
from trainers.launch import torch_threads
from trainers.learner import Learner
from trainers.merge import ShardMerge
from trainers.monitoring.alerts import Alerts
from trainers.monitoring.census.census import Census
from trainers.monitoring.decay.watch import DecayWatch
from trainers.monitoring.drift.requests import last_asked
from trainers.monitoring.drift.watch import DriftWatch
from trainers.monitoring.feeds.watch import FeedWatch
from trainers.monitoring.settings import AlertSettings
from trainers.outages.pauses import Pauses
from trainers.outages.settings import OutageSettings
from trainers.outcomes import CORRECTION, KIND, KNOWN, LABELS, SAMPLE, SERIAL, WIDTH, make_outcomes
from trainers.schedule import Schedule
from trainers.settings import BanditSettings, ModelSettings, TrainerSettings


class Trainer(Stateful):
    """`push` each shard's feed, then `advance`. Results go to the lake."""

    saved = (
        "stages",
        "posteriors",
        "learners",
        "unheld",
        "_merge",
        "items",
        "_held",
        "_waiting",
        "_schedule",
        "outages",
        "alerts",
        "census",
        "feeds",
        "decay",
        "drift",
        "_reset_asked",
    )

    def __init__(
        self,
        features: FeatureSettings,
        models: dict[str, ModelSettings],
        settings: TrainerSettings,
        bandits: BanditSettings,
        lake: Lake,
        *,
        shards: int,
        seed: int,
        outages: OutageSettings | None = None,
        alerts: AlertSettings | None = None,
        run: Path | None = None,
    ) -> None:
        self._features, self._lake, self._new_for = features, lake, int(bandits.new_for)
        self._tasks = list(features.layout.tasks)
        self.device = _device(settings.device)
        self._threads = settings.threads
        self.stages = StageRule(features)
        self.posteriors = Posteriors(bandits, features)
        self.learners = {
            name: Learner(model, features, seed, self.device) for name, model in models.items()
        }
        self.unheld = 0  # corrections that came after their inputs were let go
        self._merge = ShardMerge(shards)
        self.items = ItemStatistics(features)
        self._inputs = InputBuilder(features)
        self._held = HeldInputs(features, len(models))
        self._waiting = BatchQueue()  # the lake's rows of the exposures that are not yet samples
        self.alerts, alerts = Alerts(lake), alerts or AlertSettings()
        self.outages = Pauses(outages or OutageSettings(), features, self.alerts, run)
        self.census = Census(features, self.learners, lake)
        self.feeds = FeedWatch(alerts.feeds, features, self.outages, self.alerts, lake)
        self.decay = DecayWatch(alerts.decay, features, [*models], self.feeds, self.alerts, lake)
        self.drift = DriftWatch(
            alerts.drift, features, self.stages, self._held, self.feeds, self.alerts, lake
        )
        self._run, self._reset_asked = run, 0
        self._reward = features.layout.kinds[bandits.reward_task(features.layout)]
        self._schedule = Schedule(
            settings, features, self.learners, self._held, self.outages, lake, seed
        )
        self.watchers = self._schedule.watchers
        self._schedule.readers.append(self.decay.advance)

    def threads(self) -> AbstractContextManager[None]:
        """Run torch on the configured number of CPU threads, on which its last bits depend."""
        return torch_threads(self._threads)

    @property
    def clock(self) -> int:
        return self._merge.clock

    def backlog(self, shard: int) -> int:
        """How many of the shard's rows wait for other shards to catch up."""
        return self._merge.backlog(shard)

    def push(self, shard: int, feed: Feed) -> None:
        self._merge.push(shard, feed)

    def advance(
        self, score_all: bool = False, learn_all: bool = False, through: int = -NEVER
    ) -> None:
        """Work up to the shards' lowest clock, but not beyond `through`. See `Schedule.run`.

        A live feed has samples whose labels are settled before the time at which they are `known`.
        With `learn_all` the models learn those too. All else still takes them at that time.
        """
        clock = min(self._merge.clock, through)
        self.outages.read_requests(clock)
        while (known := self._merge.next_summary()) is not None and known <= clock:
            self._take_in(known)
            # The census reads what the models have learned, which must not depend on the batches.
            self._schedule.run(known)
            self.summarise([self._merge.pop("summaries", known)], complete=True)
        self._take_in(clock)
        if learn_all and (ahead := self._merge.preview(clock - self._features.wait)):
            serial, labels = column(ahead, "serial"), column(ahead, "labels")
            self._schedule.add_outcomes(
                make_outcomes(np.full(len(ahead), clock), SAMPLE, serial, labels)
            )
        self._schedule.run(clock, score_all, learn_all)
        self.items.paused_since = self.outages.hidden_since(np.array([clock]))[0]
        self.items.expire(clock)
        self.posteriors.expire(clock)
        if self._run and (asked := last_asked(self._run)) not in (0, self._reset_asked):
            self._reset_asked = asked
            self.drift.reset(max(clock, 0))
            self.decay.reset(max(clock, 0))

    def status(self) -> dict[str, Any]:
        return {
            "device": self.device.type,
            "unheld_corrections": self.unheld,
            "outages": list(self.outages.detected),
            "alerts": list(self.alerts.opened.values()),
            "drift": self.drift.status(self.clock),
            "feeds": self.feeds.status(),
            "decay": self.decay.status(),
            "models": {
                name: {
                    "learned": m.learned,
                    "steps": m.steps,
                    "set_aside": m.set_aside,
                    "embeddings": len(m.table),
                }
                for name, m in self.learners.items()
            },
        }

    def summarise(self, parts: list[pa.RecordBatch], complete: bool) -> None:
        """Take in one period's summary of all users, and record their stages."""
        summary = concatenate(parts)
        if not summary.num_rows:
            return
        window, period = column(summary, "window"), int(column(summary, "period")[0])
        # Until its period is complete, a fit is only for the lake, and must not reach a release.
        rule = self.stages if complete else deepcopy(self.stages)
        rule.fit(period, window, column(summary, "first_seen"))
        # A window that ends in a period with no users has run past a log's end, or into a gap.
        is_idle = column(summary, "last_seen").max() < period
        if rule.reference == period and (is_idle or self.outages.spoil_stages(period)):
            rule.reference = None
        users, stages = hash_text(summary["user_id"]), rule.stages(window)
        self.census.take(summary, users, stages, rule, complete)
        if complete:
            self.drift.summarise(summary, users, stages)
        rows = {
            **{name: summary[name] for name in ("period", "user_id")},
            "stage": pa.array(STAGES).take(stages),
            **{name: summary[name] for name in ("first_seen", "last_seen")},
            "active_periods": window[:, ACTIVE_PERIODS],
            "impressions": window[:, IMPRESSIONS],
            **{f"n_{task}": window[:, LABEL_COUNTS + k] for k, task in enumerate(self._tasks)},
            **self._pseudo_columns(pseudo_labels(window)),
        }
        provisional = rule.reference is None
        # In this order, a query for one user reads one row group of each period.
        ordered = to_batch(rows).sort_by("user_id")
        self._lake.write("stages", ordered, provisional=provisional, complete=complete)

    def _take_in(self, through: int) -> None:
        """Turn the rows known by then into held inputs, statistics, posteriors and lake rows."""
        held = self._held
        exposures, samples, corrections = (
            self._merge.pop(kind, through) for kind in ("exposures", "samples", "corrections")
        )
        # 1. Hold the exposures' ids, which outcomes of the same stretch of time already need.
        at, rows = np.zeros((2, 0), np.int64)
        if exposures:
            at, rows = column(exposures, "at"), held.add(column(exposures, "serial"))
            held.table["keys"][rows], held.table["at"][rows] = column(exposures, "keys"), at

        # 2. Read the items' statistics for the exposures, between the outcomes' writes.
        outcomes = self._outcomes(samples, corrections)
        known, labels = outcomes[:, KNOWN].copy(), outcomes[:, LABELS]
        is_sample = outcomes[:, KIND] == SAMPLE
        earlier, items = held.rows(outcomes[:, SERIAL]), held.table["keys"][:, 1]
        shown = held.table["at"][earlier]
        self.outages.observe(outcomes, shown, held.table["keys"][earlier, 0])
        self.feeds.take(through, exposures, self._merge.pop("responses", through))
        self.decay.observe(outcomes, shown)
        paused = self.outages.uncounted(outcomes, shown)
        marks = (labels & ~paused) << 1 | is_sample * (IMPRESSION_BIT | paused << UNSEEN)
        statistics = self.items.run(at, items[rows], known, items[earlier], marks)
        if exposures:
            self._expose(exposures, rows, statistics)

        # 3. Record the outcomes and move the posteriors.
        described = self._described(outcomes[is_sample, SERIAL]) if len(outcomes) else None
        self.drift.observe(through, outcomes, earlier, described)
        if described is not None:
            kept = paused >> self._reward & 1 == 0
            inputs = held.take(earlier[kept], ("keys", "stage", "new_until"))
            trials = described if kept.all() else described.filter(kept[is_sample])
            self.posteriors.update(known[kept], labels[kept], is_sample[kept], inputs, trials)
            self._lake.write(
                "samples", described.append_column("labels", pa.array(labels[is_sample]))
            )
            learned = is_sample & self._merge.previewed(outcomes[:, SERIAL])
            self._schedule.add_outcomes(outcomes[~learned])

    def _described(self, serials: np.ndarray) -> pa.RecordBatch:
        """The lake's rows of these samples, which no longer wait."""
        rows = self._waiting.pop(len(serials))
        if np.array_equal(column(rows, "serial"), serials):
            return rows
        # Samples come in the exposures' order, unless shards ended their waits at different times.
        rows = concatenate([rows, self._waiting.pop(len(self._waiting))])
        self._waiting.push(rows.filter(~np.isin(column(rows, "serial"), serials)))
        return rows.take(pc.index_in(serials, rows["serial"]))

    def _outcomes(
        self, samples: pa.RecordBatch | None, corrections: pa.RecordBatch | None
    ) -> np.ndarray:
        """The samples and the corrections whose inputs are held, by time and then by kind."""

        def of_kind(batch: pa.RecordBatch, kind: int) -> np.ndarray:
            known, serial, labels = (column(batch, n) for n in ("known", "serial", "labels"))
            return make_outcomes(known, kind, serial, labels)

        parts = [np.zeros((0, WIDTH), np.int64)]
        if samples:
            self._held.sampled(*(column(samples, n) for n in ("serial", "at", "known", "labels")))
            parts.append(of_kind(samples, SAMPLE))
        if corrections:
            self._lake.write("corrections", corrections.select(["serial", "known", "labels"]))
            usable = self._held.has(column(corrections, "serial"), column(corrections, "known"))
            self.unheld += int(np.count_nonzero(~usable))
            parts.append(of_kind(corrections, CORRECTION)[usable])
        outcomes = np.concatenate(parts)
        return outcomes[stable_order(outcomes, 2)]

    def _expose(
        self, exposures: pa.RecordBatch, rows: np.ndarray, items: dict[str, np.ndarray]
    ) -> None:
        at = column(exposures, "at")
        self.stages.begin(int(at[0]))
        tenure, stage = column(exposures, "activity")[:, TENURE], self.stages.stages_of(exposures)
        if (paused_for := (at[:, None] - self.outages.hidden_since(at)).clip(min=0)).any():
            items = items | {"paused_for": paused_for}
        inputs = self._inputs.build(exposures, items, stage)
        ages = np.column_stack([np.nan_to_num(tenure), items["age"]]).astype(np.float64)
        left = self._new_for - (ages * SECOND).astype(np.int64)
        new_until = np.where(left > 0, at[:, None] + left, 0)
        for name, values in (inputs | {"new_until": new_until}).items():
            self._held.table[name][rows] = values
        self._schedule.add_exposures(exposures)
        self.drift.expose(exposures, rows, stage)

        fields, numeric = self._features.layout.fields, column(exposures, "numeric")
        passed_on = ("serial", "ts", *DESCRIPTION, *map(field_column, fields.categorical))
        described = {
            **{name: exposures[name] for name in passed_on},
            **{field_column(n): _nullable(numeric[:, j]) for j, n in enumerate(fields.numeric)},
            "stage": pa.array(STAGES).take(stage),
            **self._pseudo_columns(inputs["pseudo_label"]),
        }
        self._waiting.push(to_batch(described))

    def _pseudo_columns(self, pseudo: np.ndarray) -> dict[str, pa.Array]:
        return {f"pseudo_{task}": _nullable(pseudo[:, k]) for k, task in enumerate(self._tasks)}


def _nullable(numbers: np.ndarray) -> pa.Array:
    return pa.array(numbers, mask=np.isnan(numbers))


def _device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ConfigError(f'trainer.device is "{name}", but torch finds no such CUDA device here')
    return device
