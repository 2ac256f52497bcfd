"""Metrics as served: each prediction against its final label, in SQL.

`metrics` is exact, and reads every prediction. `quality` reads only the trainer's histograms.
"""

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from duckdb.func import FunctionNullHandling, PythonUDFType
from duckdb.sqltypes import DOUBLE, FLOAT

from stream.events import EventLayout
from stream.logs.cells import literal
from trainers.outages.ranges import Range, spoiled_impressions


def create_metrics(connection: duckdb.DuckDBPyConnection) -> None:
    # With window functions, AUCs would take several times the time and memory of all the rest.
    connection.create_function(
        "auc_of",
        _aucs,
        [connection.list_type(FLOAT)] * 2,
        DOUBLE,
        type=PythonUDFType.ARROW,
        null_handling=FunctionNullHandling.SPECIAL,
    )
    connection.execute(f"""
        CREATE MACRO metrics_since(since) AS TABLE
            WITH chosen AS NOT MATERIALIZED (FROM scored WHERE ts >= since::TIMESTAMP)
            {" UNION ALL ".join(map(_scope, ("all", "period", "stage")))};
        CREATE VIEW metrics AS FROM metrics_since('-infinity');
    """)


def create_quality(
    connection: duckdb.DuckDBPyConnection, layout: EventLayout, ranges: list[Range]
) -> None:
    """An hour that has any impression whose label a range may have spoiled is left out whole."""
    unspoiled = "".join(
        f" AND NOT (task = {literal(task)}"
        f" AND epoch_us(start_ts) < {end} AND epoch_us(end_ts) > {start})"
        for task in layout.tasks
        for start, end in spoiled_impressions(ranges, task, layout)
    )
    connection.execute(f"""
        CREATE MACRO quality_since(since) AS TABLE
            WITH hours AS NOT MATERIALIZED (
                FROM lake.score_counts WHERE start_ts >= since::TIMESTAMP{unspoiled}
            ), parts AS (
                SELECT model, task, period, stage, unnest(bins) AS bin, unnest(impressions) AS n,
                    unnest(positives) AS ones, 0 AS predicted, 0 AS loss
                FROM hours
                UNION ALL SELECT model, task, period, stage, NULL, 0, 0, predicted, loss FROM hours
            ), finest AS (
                SELECT model, task, period, stage, bin, sum(n)::BIGINT AS n,
                    sum(ones)::BIGINT AS ones, sum(predicted) AS predicted, sum(loss) AS loss
                FROM parts GROUP BY ALL
            ), binned AS (
                SELECT model, task, period, stage, bin, sum(ones)::DOUBLE AS ones,
                    sum(n - ones)::DOUBLE AS zeros, sum(predicted) AS predicted, sum(loss) AS loss
                FROM finest GROUP BY model, task, bin, CUBE (period, stage)
            ), ranked AS (
                SELECT *, sum(zeros) OVER (
                    PARTITION BY model, task, period, stage ORDER BY bin ROWS UNBOUNDED PRECEDING
                ) - zeros / 2 AS below
                FROM binned
            )
            SELECT
                CASE WHEN period IS NULL THEN if(stage IS NULL, 'all', 'stage')
                    ELSE if(stage IS NULL, 'period', 'period_stage') END AS scope,
                model, task, period, stage,
                sum(ones + zeros)::BIGINT AS impressions, sum(ones)::BIGINT AS positives,
                sum(ones * below) / nullif(sum(ones) * sum(zeros), 0) AS auc,
                sum(loss) / impressions AS log_loss,
                sum(predicted) / nullif(positives, 0) AS calibration
            FROM ranked GROUP BY model, task, period, stage;
        CREATE VIEW quality AS FROM quality_since('-infinity');
    """)


def _scope(scope: str) -> str:
    keys = "model, task" if scope == "all" else f"model, task, {scope}"
    return f"""
        SELECT '{scope}' AS scope, model, task,
            {"period" if scope == "period" else "NULL::TIMESTAMP"} AS period,
            {"stage" if scope == "stage" else "NULL::VARCHAR"} AS stage,
            sum(size)::BIGINT AS impressions, coalesce(sum(len(ones)), 0)::BIGINT AS positives,
            auc_of(flatten(list(ones)), flatten(list(zeros))) AS auc,
            sum(own_auc * size) / sum(size) FILTER (own_auc IS NOT NULL) AS user_auc,
            sum(loss) / impressions AS log_loss, sum(total) / nullif(positives, 0) AS calibration
        FROM (
            SELECT {keys}, user_id, count(*) AS size, sum(p) AS total,
                sum(-ln(greatest(if(label = 1, p, 1 - p), 1e-7))) AS loss,
                list(p::FLOAT) FILTER (label = 1) AS ones,
                list(p::FLOAT) FILTER (label = 0) AS zeros,
                if(user_id IS NOT NULL, auc_of(ones, zeros), NULL) AS own_auc
            FROM chosen GROUP BY {keys}, user_id
        )
        GROUP BY {keys}
    """


def _aucs(ones: pa.ChunkedArray, zeros: pa.ChunkedArray) -> pa.Array:
    """For each pair of lists, the chance that a positive outranks a negative; a tie is a half."""
    (counts, positives), (sizes, negatives) = _ranked(ones), _ranked(zeros)
    pairs, trials = positives >> 32, counts * sizes
    below = sum(np.searchsorted(negatives, positives, side) for side in ("left", "right")) / 2
    wins = np.bincount(pairs, below - (np.cumsum(sizes) - sizes)[pairs], len(ones))
    return pa.array(wins / np.maximum(trials, 1), mask=trials == 0)


def _ranked(lists: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """The lists' lengths, and sorted keys that compare by list and then by probability."""
    sizes = pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64)
    owners = np.repeat(np.arange(len(lists)), sizes)
    # The bits of floats that are not negative are in the order of their values.
    return sizes, np.sort(owners << 32 | pc.list_flatten(lists).to_numpy().view(np.uint32))
