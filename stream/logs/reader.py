"""Logs and tables in, events in time order out."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream.events import IMPRESSION, PLACED, EventLayout
from stream.logs import checks, staging
from stream.logs.mapping import InputMapping
from stream.logs.sources import Source

_REJECTED_ROWS = 1 << 14


class LogReader:
    """Reads and validates all of `sources` when it is made, spilling into `scratch`.

    Records before `earliest` or after `latest` are rejected.
    """

    records: int  # In the logs, whatever `after` says, as are the next two.
    rejected_records: int
    impressions: int
    events: int  # What `batches` will yield.

    def __init__(
        self,
        sources: Sequence[Source],
        mapping: InputMapping,
        layout: EventLayout,
        scratch: Path,
        *,
        earliest: int,
        latest: int,
    ) -> None:
        self._mapping, self._layout, self._latest = mapping, layout, latest
        self._files: list[staging.StagedFile] = []
        with ExitStack() as held, staging.reported("the logs"):
            scratch.mkdir(parents=True, exist_ok=True)
            spill = held.enter_context(tempfile.TemporaryDirectory(prefix="logs-", dir=scratch))
            db = self._db = held.enter_context(staging.connect(Path(spill), mapping, layout))
            for number, source in enumerate(sources):
                file, rules = staging.file_rules(source, mapping, layout, earliest, latest)
                with staging.reported(str(source.path)):
                    staging.stage(db, number, file, rules)
                self._files.append(file)
            staging.settle(db, self._files, mapping)
            checks.check_tables_agree(db, self._files, layout)
            staging.define_events(db, sources, mapping, layout, earliest)
            logs = [file for file in self._files if file.source.role == "log"]
            self.records = sum(file.records for file in logs)
            self.rejected_records = sum(file.rejected for file in logs)
            [(self.events, self.impressions)] = db.execute(
                f"""SELECT (SELECT count(*) FROM events),
                (SELECT count(*) FROM accepted WHERE kind = {IMPRESSION})"""
            ).fetchall()
            self._held = held.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def check(self, *, need_impressions: bool) -> None:
        """Raise InputError if these files should not be learned from.

        `need_impressions` is for a run's first logs. Only those must have every column that the
        config names, since a later file may hold nothing but clicks.
        """
        db, files, mapping, layout = self._db, self._files, self._mapping, self._layout
        for number, file in enumerate(files):
            # How a stream was cut into files says nothing of its shape.
            if file.format == "archive":
                continue
            checks.check_required_columns(file, mapping, layout)
            checks.check_decimal_mark(db, number, file)
            if file.source.role == "log":
                checks.check_overlooked_columns(file, mapping, layout)
        if need_impressions and not self.impressions:
            raise checks.no_impressions(db, files, mapping, layout)
        checks.check_rejected(db, files, mapping.max_rejected)
        if need_impressions:
            checks.check_named_columns(files, mapping, layout)

    def rejected(self) -> Iterator[pa.RecordBatch]:
        """The rejected rows of the logs and tables that are read for the first time."""
        if not any(file.rejected for file in self._files):
            return
        paths = pa.array([str(file.source.path) for file in self._files], pa.string())
        for rows in self._stream(staging.placed_rejects(self._latest), _REJECTED_ROWS):
            line = rows["line"]
            source = pc.binary_join_element_wise(paths.take(rows["file"]), line.cast("string"), ":")
            columns = [rows["reason"], source, line, rows["raw"], rows["at"]]
            yield pa.record_batch(columns, schema=PLACED)

    def batches(self, size: int) -> Iterator[pa.RecordBatch]:
        """Events by `ts`, about `size` at a time. Those of equal `ts` are in one batch."""
        held: list[pa.RecordBatch] = []
        for rows in self._stream("SELECT * FROM events ORDER BY ts", size):
            batch = pa.record_batch(rows.columns, schema=self._layout.schema)
            if held:
                ts = batch["ts"].to_numpy()
                tied = int(np.searchsorted(ts, held[-1]["ts"][-1].as_py(), side="right"))
                if tied < len(batch):
                    yield pa.concat_batches([*held, batch[:tied]])
                    held, batch = [], batch[tied:]
            held.append(batch)
        if held:
            yield pa.concat_batches(held)

    def _stream(self, query: str, size: int) -> Iterator[pa.RecordBatch]:
        with staging.reported("the logs"), self._db.cursor() as cursor:
            yield from cursor.sql(query).to_arrow_reader(size)
