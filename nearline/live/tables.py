"""Sending the config's user and item tables to the shards."""

import logging
import uuid
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearline.live.plan import Plan
from stream.duration import NEVER
from stream.errors import ConfigError
from stream.journal import RECORDS, Entry, Span, placed
from stream.kafka.cluster import Cluster
from stream.kafka.writer import Writer
from stream.logs.reader import LogReader
from stream.logs.sources import Source, find_tables
from stream.packing import pack

_BATCH = 100_000

log = logging.getLogger("nearline")


def named_tables(plan: Plan) -> list[Source]:
    """Those beside a log can only have been read by a replay."""
    mapping = plan.config.input
    for role in ("users", "items"):
        if (table := mapping.table(role)) and "{log_dir}" in table.path:
            if plan.clock == NEVER:
                raise ConfigError(
                    f"input.{role}.path: {{log_dir}} is the folder of a replayed log, and this run "
                    "has none. In the config, write the table's folder in its place"
                )
            mapping = (
                replace(mapping, users=None) if role == "users" else replace(mapping, items=None)
            )
    found = find_tables(mapping, Path())
    return [replace(table, after=plan.tables.get(table.digest, NEVER)) for table in found]


def load_tables(run: Path, plan: Plan, cluster: Cluster) -> None:
    tables = named_tables(plan)
    if new := [table for table in tables if table.after < -NEVER]:
        _send(run, plan, cluster, new)
        plan.tables = {table.digest: -NEVER for table in tables}
        plan.write(run)


def _send(run: Path, plan: Plan, cluster: Cluster, tables: list[Source]) -> None:
    """A row takes effect when the clock gets to its time. Sending it again changes nothing."""
    config = plan.config
    topics = {topic.id: topic.partitions for topic in cluster.unchanged(plan.topics).values()}
    no_events = pa.RecordBatch.from_pylist([], config.layout.schema)
    no_records = pa.RecordBatch.from_pylist([], RECORDS)

    def send(source: str, start: int, events: pa.RecordBatch, records: pa.RecordBatch) -> int:
        end = start + len(events) + len(records)
        rows = (
            placed(r, np.zeros(len(r), int), start + np.arange(len(r))) for r in (events, records)
        )
        nobody = pa.nulls(len(records), pa.string())
        entries = Entry(topics, [Span(source, start, end)], *rows).routed(
            nobody, nobody, config.shards
        )
        journal.write({shard: list(pack(entry)) for shard, entry in enumerate(entries)})
        return end

    with (
        TemporaryDirectory(prefix="tables-", dir=run / "live") as scratch,
        LogReader(
            tables, config.input, config.layout, Path(scratch), earliest=NEVER, latest=-NEVER
        ) as reader,
        Writer(cluster, plan.journal) as journal,
    ):
        reader.check(need_impressions=False)
        # Rejects come in the same order on every try, and rows may not.
        source, sent = "rejects of " + " ".join(table.digest[:16] for table in tables), 0
        for rejects in reader.rejected():
            files = pc.replace_substring_regex(rejects["source"], r":\d+$", "")
            nowhere = pa.nulls(len(rejects), pa.int32())
            untyped = pa.nulls(len(rejects), pa.string())
            rows = [files, nowhere, rejects["line"], untyped, rejects["raw"]]
            rows += [rejects["reason"], rejects["at"]]
            sent = send(source, sent, no_events, pa.record_batch(rows, schema=RECORDS))
        source, sent = f"tables {uuid.uuid4().hex}", 0
        for events in reader.batches(_BATCH):
            sent = send(source, sent, events, no_records)
    log.info("loaded %s rows of %s", f"{sent:,}", ", ".join(str(each.path) for each in tables))
