"""Metrics as served: each prediction against its final label, in SQL over the `scored` view."""

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from duckdb.func import FunctionNullHandling, PythonUDFType
from duckdb.sqltypes import DOUBLE, FLOAT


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
