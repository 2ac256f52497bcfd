"""The lake's tables of behaviour and stages, by group."""

import pyarrow as pa

from stream.events import EventLayout


def columns(layout: EventLayout) -> dict[str, list]:
    time, text, whole = pa.timestamp("us"), pa.string(), pa.int64()
    group = [("field", text), ("value", text)]
    return {
        "behaviour": [
            *[("ts", time), ("task", text), *group, ("trials", whole), ("labels", whole)],
            *[(name, pa.float64()) for name in ("expected", "by_stages", "z")],
        ],
        "segment_stages": [("period", time), *group, ("stage", text), ("users", whole)],
    }
