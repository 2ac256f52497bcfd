"""Errors and log lines on standard error."""

import logging


def printable(text: str) -> str:
    """A message may quote a log, whose escape sequences a terminal would obey."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


class _Lines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def log_to_stderr(role: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Lines(f"%(asctime)s {role}: %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
    ours = logging.getLogger("nearline")
    ours.handlers, ours.propagate = [handler], False
    ours.setLevel(logging.INFO)
    # The clients log every failed connection, of which an outage has thousands.
    for library in ("kafka", "aiokafka", "faust", "mode", "asyncio"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
