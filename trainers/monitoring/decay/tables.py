"""The lake's tables of these measures."""

import pyarrow as pa

from stream.events import EventLayout


def columns(layout: EventLayout) -> dict[str, list]:
    return {
        "score_counts": [
            *[(name, pa.timestamp("us")) for name in ("period", "start_ts", "end_ts")],
            *[(name, pa.string()) for name in ("model", "task", "stage")],
            *[(name, pa.float64()) for name in ("predicted", "loss")],
            ("bins", pa.list_(pa.uint8())),
            *[(name, pa.list_(pa.int32())) for name in ("impressions", "positives")],
        ]
    }
