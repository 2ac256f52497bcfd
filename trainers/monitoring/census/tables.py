"""The lake's tables of these measures. docs/measures.md describes their columns."""

import pyarrow as pa

from stream.events import EventLayout

# Where a move starts for a user who was not held a period before, and ends for one let go since.
ARRIVING, EXPIRED = "arriving", "expired"

PSEUDO_LABEL, PREFERENCE = "pseudo_label", "preference"


def columns(layout: EventLayout) -> dict[str, list]:
    text, number, whole, time = pa.string(), pa.float64(), pa.int64(), pa.timestamp("us")
    tables = {
        "stage_counts": [
            *[("stage", text), ("users", whole), ("share", number), ("active_share", number)],
            *[(name, whole) for name in ("first_seen", "thin", "established", "impressions")],
            *[(name, number) for name in ("median_impressions", "active_median_impressions")],
            *[("reference", time), ("provisional", pa.bool_())],
        ],
        "stage_moves": [("from_stage", text), ("to_stage", text), ("users", whole)],
        "time_in_stage": [
            ("stage", text),
            *[(name, whole) for name in ("low", "high", "users", "censored")],
        ],
        "distributions": [
            *[(name, text) for name in ("measure", "model", "task")],
            *[("low", number), ("high", number), ("users", whole), ("total", number)],
        ],
    }
    return {
        name: [("period", time), *each, ("complete", pa.bool_())] for name, each in tables.items()
    }
