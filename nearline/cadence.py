"""When to save."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from stream.duration import SECOND


class Cadence:
    """Every so often, but a large state less often, so that saving takes a tenth of the time."""

    def __init__(self) -> None:
        self._saved = time.monotonic()
        self._costs = (0.0, 0.0)  # of the last two, since one slow save may be the disk's fault

    def is_due(self, every: int) -> bool:
        pause = max(every / SECOND, 9 * min(self._costs))
        return not every or time.monotonic() >= self._saved + pause

    @contextmanager
    def saving(self) -> Iterator[None]:
        started = time.monotonic()
        yield
        self._saved = time.monotonic()
        self._costs = (self._costs[1], self._saved - started)
