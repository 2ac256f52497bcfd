"""A simulated shop through the feature job and a trainer with no models, all in memory."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.compute as pc

import nearline
from features.job import FeatureJob
from stream.events import EventLayout
from trainers.lake import Lake
from trainers.trainer import Trainer

_BATCH = 131_072


class MemoryLake(Lake):
    """Keeps some tables, and drops the others."""

    def __init__(self, layout: EventLayout, kept: Iterable[str]) -> None:
        super().__init__(layout)
        self._kept, self._buffers = set(kept), defaultdict(list)

    def write(self, name, rows, **constants) -> None:
        if name in self._kept:
            super().write(name, rows, **constants)

    def _flush(self, name: str) -> None:
        pass

    def rows(self, name: str) -> list[dict]:
        return [row for part in self._buffers[name] for row in part.to_pylist()]


def shop_config() -> nearline.Config:
    """The shop's own, less the features that only a model would read."""
    with TemporaryDirectory() as folder:
        files = nearline.simulate(Path(folder), nearline.Shop(users=1, items=1, days=1))
        config = nearline.load_config(files.config)
    lean = {"item": (), "numeric": (), "history": 1, "half_lives": config.features.half_lives[-1:]}
    return replace(config, features=replace(config.features, **lean))


def as_events(log: pa.Table, layout: EventLayout) -> Iterator[pa.RecordBatch]:
    """What the log reader would make of a simulated log's rows."""
    log = log.filter(pc.is_in(log["type"], pa.array(layout.kinds)))
    kinds = pa.array(layout.kinds.values()).take(pc.index_in(log["type"], pa.array(layout.kinds)))
    given = {name: log[name] for name in log.column_names}
    given |= {"ts": pc.multiply(log["ts"], 1000), "kind": kinds}
    columns = [
        given.get(each.name.removeprefix("field."), pa.nulls(len(log), each.type))
        for each in layout.schema
    ]
    events = pa.table(columns, schema=layout.schema).sort_by([("ts", "ascending")])
    return iter(events.combine_chunks().to_batches(_BATCH))


def modelless_trainer(config: nearline.Config, lake: Lake, run: Path | None = None) -> Trainer:
    settings = (config.feature_settings, {}, config.trainer, config.bandit_settings)
    trainer = Trainer(*settings, lake, shards=1, seed=0, alerts=config.alerts, run=run)
    # With no model to learn them, steps would only take time.
    schedule = trainer._schedule
    schedule.add_outcomes = schedule.add_exposures = lambda rows: None
    schedule.run = lambda clock, *_: trainer._held.release(clock)
    return trainer


def follow(
    logs: Iterable[pa.Table],
    config: nearline.Config,
    kept: Iterable[str] = ("alerts",),
    run: Path | None = None,
) -> MemoryLake:
    lake, job = MemoryLake(config.layout, kept), FeatureJob(config.feature_settings)
    trainer = modelless_trainer(config, lake, run)
    for log in logs:
        for events in as_events(log, config.layout):
            job.push(events)
            trainer.push(0, job.advance(events["ts"][-1].as_py() - 1))
            trainer.advance()
    return lake
