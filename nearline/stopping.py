"""Stopping at a good moment."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def stop_requests(stop: threading.Event | None = None) -> Iterator[threading.Event]:
    """Turns the first Ctrl-C or SIGTERM into a flag. A second Ctrl-C stops at once."""
    flag = stop or threading.Event()

    def request(number: int, _frame: object) -> None:
        if flag.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        # Not on this thread, which may hold the flag's lock at this moment.
        setter = threading.Thread(target=flag.set)
        setter.start()
        setter.join(0.1)

    in_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main else ()
    before = {number: signal.signal(number, request) for number in numbers}
    try:
        yield flag
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
