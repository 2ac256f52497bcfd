"""How fast a run takes its input, by the wall clock."""

from typing import Any

import pyarrow as pa

from stream.duration import SECOND
from trainers.lake import Lake


class Throughput:
    """Writes a row of the table `throughput` at most `every` so often."""

    def __init__(self, lake: Lake, every: int, wall: int, events: int, rejects: int) -> None:
        self._lake, self._every, self._before = lake, every, (wall, events, rejects)
        self.rates = {"events_per_second": 0.0, "rejects_per_second": 0.0}

    def is_due(self, wall: int) -> bool:
        return not 0 <= wall - self._before[0] < self._every

    def write(self, standing: dict[str, Any], events: int, rejects: int) -> None:
        """`standing` has the other columns, and the counts are the run's totals."""
        now, before = (standing["wall"], events, rejects), self._before
        passed, *counts = (a - b for a, b in zip(now, before, strict=True))
        self._before = now
        if passed > 0:
            self.rates = {n: c * SECOND / passed for n, c in zip(self.rates, counts, strict=True)}
            self._lake.write("throughput", pa.RecordBatch.from_pylist([standing | self.rates]))
