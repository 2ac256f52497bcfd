"""When to save."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from stream.duration import SECOND


class Cadence:
    """Every so often, but a large state less often, so that saving takes a tenth of the time."""

    def __init__(self) -> None:
        self._saved, self._cost = time.monotonic(), 0.0

    def is_due(self, every: int) -> bool:
        return not every or time.monotonic() >= self._saved + max(every / SECOND, 9 * self._cost)

    @contextmanager
    def saving(self) -> Iterator[None]:
        started = time.monotonic()
        yield
        self._saved = time.monotonic()
        self._cost = self._saved - started
