"""Metrics as served: each prediction against its final label, in SQL over the `scored` view."""


def _auc(keys: str) -> str:
    """For each group, the chance that a positive outranks a negative, with a tie as a half."""
    return f"""
        SELECT {keys}, sum(ones + zeros) AS size,
            sum(ones * (below - zeros / 2)) / nullif(sum(ones) * sum(zeros), 0) AS auc
        FROM (
            SELECT *,
                sum(zeros) OVER (PARTITION BY {keys} ORDER BY p ROWS UNBOUNDED PRECEDING) AS below
            FROM (
                SELECT {keys}, p, sum(label)::DOUBLE AS ones, sum(1 - label)::DOUBLE AS zeros
                FROM chosen GROUP BY ALL
            )
        )
        GROUP BY ALL
    """


def _scope(scope: str) -> str:
    keys = "model, task" if scope == "all" else f"model, task, {scope}"
    return f"""
        SELECT '{scope}' AS scope, model, task,
            {"period" if scope == "period" else "NULL::TIMESTAMP"} AS period,
            {"stage" if scope == "stage" else "NULL::VARCHAR"} AS stage,
            impressions, positives, auc, user_auc, log_loss, calibration
        FROM (
            SELECT {keys}, count(*) AS impressions, sum(label)::BIGINT AS positives,
                avg(-ln(greatest(if(label = 1, p, 1 - p), 1e-7))) AS log_loss,
                sum(p) / nullif(sum(label), 0) AS calibration
            FROM chosen GROUP BY ALL
        )
        JOIN ({_auc(keys)}) USING ({keys})
        LEFT JOIN (
            SELECT {keys}, sum(auc * size) / sum(size) AS user_auc
            FROM ({_auc(f"{keys}, user_id")})
            WHERE auc IS NOT NULL AND user_id IS NOT NULL GROUP BY ALL
        ) USING ({keys})
    """


METRICS = f"""
    CREATE MACRO metrics_since(since) AS TABLE
        WITH chosen AS NOT MATERIALIZED (FROM scored WHERE ts >= since::TIMESTAMP)
        {" UNION ALL ".join(map(_scope, ("all", "period", "stage")))};
    CREATE VIEW metrics AS FROM metrics_since('-infinity');
"""
