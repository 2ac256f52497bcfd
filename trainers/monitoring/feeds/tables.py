"""The lake's tables of the input, and of how fast the run takes it."""

import pyarrow as pa

from stream.events import EventLayout


def columns(layout: EventLayout) -> dict[str, list]:
    time, text, whole, number = pa.timestamp("us"), pa.string(), pa.int64(), pa.float64()
    return {
        "traffic": [
            *[("hour", time), ("type", text)],
            *[(name, whole) for name in ("events", "organic", "orphans")],
        ],
        "rejects": [("hour", time), ("reason", text), ("records", whole), ("example", text)],
        "throughput": [
            *[(name, time) for name in ("wall", "clock")],
            *[(f"{name}_per_second", number) for name in ("events", "rejects")],
            *[("lag_seconds", number), ("lag_records", whole)],
        ],
    }
