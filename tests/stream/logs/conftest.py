import json
from dataclasses import dataclass, replace

import pyarrow as pa
import pytest

from stream.duration import DAY, MINUTE, NEVER, Duration
from stream.events import PLACED, EventLayout, Fields, Task
from stream.logs.mapping import InputMapping
from stream.logs.reader import LogReader
from stream.logs.sources import find_sources

TASKS = {
    "click": Task(Duration(10 * MINUTE)),
    "purchase": Task(Duration(3 * DAY), after="click"),
    "stay": Task(Duration(10 * MINUTE), min_value=20),
}
YEAR_2030 = 1_893_456_000_000_000


@dataclass
class Reading:
    batches: list
    events: list
    rejected: list
    records: int
    impressions: int

    def __getitem__(self, names):
        """The values of one column, or tuples of several."""
        if isinstance(names, str):
            return [event[names] for event in self.events]
        return [tuple(event[name] for name in names) for event in self.events]

    @property
    def faults(self):
        return [(row["line"], row["reason"]) for row in self.rejected]


@pytest.fixture
def write(tmp_path):
    """Write text, bytes, or a list of records as JSON Lines."""

    def write(name, content):
        if isinstance(content, list):
            content = "".join(json.dumps(record) + "\n" for record in content)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def read(tmp_path):
    """Read logs to their end. Other keywords are `[input]` settings."""

    def read(*logs, fields=None, first=True, after=NEVER, earliest=NEVER, size=1000, **settings):
        layout = EventLayout(settings.pop("tasks", TASKS), fields or Fields())
        mapping = InputMapping(**{"max_rejected": 1.0} | settings)
        mapping.check(layout)
        sources = [replace(source, after=after) for source in find_sources(logs, mapping)]
        with LogReader(
            sources, mapping, layout, tmp_path / "_scratch", earliest=earliest, latest=YEAR_2030
        ) as reader:
            reader.check(need_impressions=first)
            batches = list(reader.batches(size))
            events = pa.Table.from_batches(batches, layout.schema)
            events.validate(full=True)
            assert len(events) == reader.events
            order = ["ts", "kind", "user_id", "item_id"]
            return Reading(
                batches,
                events.sort_by([(name, "ascending") for name in order]).to_pylist(),
                pa.Table.from_batches(reader.rejected(), PLACED).to_pylist(),
                reader.records,
                reader.impressions,
            )

    return read
