"""Logs in, their records as JSON in time order out."""

from collections.abc import Generator, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import pyarrow as pa

from stream.duration import HOUR, NEVER, wall_time
from stream.events import EventLayout
from stream.logs import checks, staging
from stream.logs.mapping import InputMapping
from stream.logs.portable import PortableQuery, stand_in
from stream.logs.sources import Source
from stream.logs.values import LONGEST_VALUE, OVERSIZED

# Partitions are level after each batch, so a batch is no larger than speed needs.
_BATCH_ROWS, _BATCH_BYTES = 8192, 16 << 20


class OutgoingRecords:
    """Reads all of `logs` when it is made, spilling into the system's temporary folder.

    A record of over `largest` bytes with its key is replaced by a short one that is rejected.
    """

    records: int
    oversized: list[str]  # The `path:line` of each that is replaced.

    def __init__(
        self, logs: Sequence[Source], mapping: InputMapping, layout: EventLayout, largest: int
    ) -> None:
        latest = wall_time() + HOUR
        with ExitStack() as held, staging.reported("the logs"):
            spill = held.enter_context(TemporaryDirectory(prefix="nearline-publish-"))
            db = self._db = held.enter_context(staging.connect(Path(spill), mapping, layout))
            db.execute(
                """CREATE TABLE outgoing (file INTEGER, line BIGINT, ts BIGINT, kind TINYINT,
                user_id VARCHAR, untimed VARCHAR, oversized BOOLEAN, record VARCHAR)"""
            )
            files = []
            for number, log in enumerate(logs):
                file, rules = staging.file_rules(log, mapping, layout, NEVER, latest)
                with staging.reported(str(log.path)):
                    for chunk, epoch in staging.read_file(db, file, rules, whole=True):
                        self._add(number, PortableQuery(chunk, rules, epoch), largest)
                files.append(file)
            checks.check_timed(db, files, layout)
            [(self.records, self._bytes)] = db.execute(
                "SELECT count(*), sum(strlen(record)) FROM outgoing"
            ).fetchall()
            places = db.execute("SELECT file, line FROM outgoing WHERE oversized ORDER BY ALL")
            self.oversized = [f"{logs[number].path}:{line}" for number, line in places.fetchall()]
            self._held = held.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def batches(self) -> Generator[pa.RecordBatch, None, None]:
        """Each record's `ts`, `kind`, `key`, a `hash` of that, and `value`; the untimed first."""
        size = min(_BATCH_ROWS, 1 + _BATCH_BYTES * self.records // (self._bytes or 1))
        query = """SELECT ts, kind, encode(user_id) AS key,
                coalesce(md5_number_lower(user_id), hash(line)) AS hash, encode(record) AS value
            FROM outgoing ORDER BY ts NULLS FIRST, kind, file, line"""
        with staging.reported("the logs"), self._db.cursor() as cursor:
            yield from cursor.sql(query).to_arrow_reader(size)

    def _add(self, number: int, query: PortableQuery, largest: int) -> None:
        reason = f"""if(strlen(record) > {LONGEST_VALUE}, '{OVERSIZED}',
            'record too large for its topic')"""
        self._db.execute(
            f"""INSERT INTO outgoing SELECT {number}, line, ts, kind, user_id,
                if(ts IS NULL, left(coalesce(given_ts, record), 160), NULL), oversized,
                if(oversized, {stand_in(reason, "left(record, 200)")}, record)
            FROM (
                SELECT *, strlen(record) > {LONGEST_VALUE}
                    OR strlen(record) + coalesce(strlen(user_id), 0) > {largest} AS oversized
                FROM ({query.sql()})
            )"""
        )
