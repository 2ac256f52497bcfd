"""The SQL views over a run's lake."""

import glob
from pathlib import Path

import duckdb
import pyarrow as pa

from nearline.config import Config
from nearline.metrics import create_metrics, create_quality
from nearline.parts import parts_of
from stream.duration import NEVER
from stream.events import EventLayout, field_column
from stream.logs.cells import literal
from trainers.checkpoints import Manifest
from trainers.lake import RAW, measures, schemas
from trainers.outages.ranges import OPEN, Range, in_force, spoiled_impressions
from trainers.outages.requests import Requests

_ALERTS = """
    CREATE VIEW alerts AS FROM lake.alerts ORDER BY ts, id, state;
    CREATE VIEW incidents AS
        SELECT id, o.kind, o.subject, o.since, o.ts AS opened, r.ts AS resolved, o.detail,
            r.detail AS resolution
        FROM (FROM lake.alerts WHERE state = 'open') o
        LEFT JOIN (FROM lake.alerts WHERE state = 'resolved') r USING (id)
        ORDER BY opened, id;
"""


def create_views(
    connection: duckdb.DuckDBPyConnection, run: Path, config: Config, manifest: Manifest
) -> None:
    """The lake's own tables go in the schema `lake`, and the views in the default one."""
    connection.execute("CREATE SCHEMA lake")
    for table, schema in schemas(config.layout).items():
        if parts := parts_of(manifest, table):
            paths = ", ".join(literal(glob.escape(str(run / part))) for part in parts)
            rows = f"read_parquet([{paths}], hive_partitioning = false)"
            connection.execute(f"CREATE VIEW lake.{table} AS FROM {rows}")
        else:
            connection.from_arrow(schema.empty_table()).create(f"lake.{table}")
    for table in ("predictions", "stages", "rejected", "set_aside", *measures(config.layout)):
        connection.execute(f"CREATE VIEW {table} AS FROM lake.{table}")
    connection.execute(_ALERTS)
    connection.execute(f"CREATE VIEW events AS FROM lake.{RAW}")
    connection.execute(
        "CREATE VIEW posteriors AS SELECT *, alpha / (alpha + beta) AS mean FROM lake.posteriors"
    )
    ranges = ranges_of(run, config, manifest)
    connection.from_arrow(_outages(ranges)).create("lake.outages")
    connection.execute("CREATE VIEW outages AS FROM lake.outages ORDER BY start_ts, id")
    connection.execute(f"CREATE VIEW samples AS {_samples(config, manifest, ranges)}")
    connection.execute(f"CREATE VIEW scored AS {_scored(config)}")
    create_metrics(connection)
    create_quality(connection, config.layout, ranges)


def ranges_of(run: Path, config: Config, manifest: Manifest) -> list[Range]:
    detected = [Range(*each) for each in manifest.trainer.get("outages", [])]
    return in_force(detected, config.outages, Requests.read(run), config.layout)


def _outages(ranges: list[Range]) -> pa.Table:
    text, time = pa.string(), pa.timestamp("us")
    return pa.table(
        {
            "id": pa.array([each.id for each in ranges], text),
            "source": pa.array([each.source for each in ranges], text),
            "task": pa.array([each.task for each in ranges], text),
            "start_ts": pa.array([each.start for each in ranges], time),
            "end_ts": pa.array([None if each.end == OPEN else each.end for each in ranges], time),
            "reason": pa.array([each.reason or None for each in ranges], text),
        }
    )


def _is_final(task: str, layout: EventLayout, manifest: Manifest, ranges: list[Range]) -> str:
    ended = max(manifest.labelled_through - layout.tasks[task].window, NEVER)
    outside = (
        f" AND epoch_us(ts) NOT BETWEEN {start} AND {end - 1}"
        for start, end in spoiled_impressions(ranges, task, layout)
    )
    return f"(epoch_us(ts) <= {ended}{''.join(outside)})::INTEGER"


def _samples(config: Config, manifest: Manifest, ranges: list[Range]) -> str:
    layout = config.layout
    labels = [
        f"((s.labels | coalesce(c.labels, 0)) >> {bit} & 1)::INTEGER AS {quoted(name)}, "
        f"{_is_final(name, layout, manifest, ranges)} AS {quoted(name + '_final')}"
        for bit, name in enumerate(layout.tasks)
    ]
    pseudo = [quoted(f"pseudo_{task}") for task in layout.tasks]
    fields = layout.fields.categorical + layout.fields.numeric
    renamed = [f"{quoted(field_column(name))} AS {quoted(name)}" for name in fields]
    served = ["position", "propensity", "release", "variant"]
    columns = ["user_id, item_id, impression_id, ts", *labels, "stage", *pseudo, *served, *renamed]
    return f"""
        SELECT {", ".join(columns)}, serial
        FROM lake.samples s
        LEFT JOIN (SELECT serial, bit_or(labels) AS labels FROM lake.corrections GROUP BY serial) c
        USING (serial)
    """


def _scored(config: Config) -> str:
    """A row for each model, task and impression whose label is final."""
    period = int(config.lifecycle.period)
    return " UNION ALL ".join(
        f"""
        SELECT p.model, {literal(task)} AS task, s.user_id, s.item_id, s.ts, s.stage,
            make_timestamp(epoch_us(s.ts) - (epoch_us(s.ts) % {period} + {period}) % {period})
                AS period,
            s.{quoted(task)} AS label, p.{quoted(f"p_{task}")}::DOUBLE AS p, serial
        FROM samples s JOIN predictions p USING (serial)
        WHERE s.{quoted(task + "_final")} = 1
        """
        for task in config.layout.tasks
    )


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
