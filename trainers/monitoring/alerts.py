"""The alerts of a run: each opens once, and stays open until it resolves."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from stream.duration import to_datetime
from stream.state import Stateful
from trainers.lake import Lake

OPEN, RESOLVED, NOTICE = "open", "resolved", "notice"

Row = dict[str, Any]


class Alerts(Stateful):
    """Times are event times. An alert is known by its kind and its `subject`, such as a task.

    Ids count within a kind, since the order of the kinds depends on how batches are cut.
    """

    saved = ("opened", "_counts")

    def __init__(self, lake: Lake) -> None:
        self._lake = lake
        self.opened: dict[str, Row] = {}  # by id
        self._counts: dict[str, int] = {}
        self.listeners: list[Callable[[Row], None]] = []  # each sees a row before it is saved

    def of_kind(self, kind: str) -> dict[str, Row]:
        """The open alerts, by subject."""
        return {row["subject"]: row for row in self.opened.values() if row["kind"] == kind}

    def open(
        self, ts: int, kind: str, detail: str, subject: str = "", since: int | None = None
    ) -> None:
        """Unless it is open already. `since` is when the trouble began."""
        if subject not in self.of_kind(kind):
            row = self._first_row(ts, kind, detail, subject, since) | {"state": OPEN}
            self.opened[row["id"]] = row
            self._write(row)

    def resolve(
        self, ts: int, kind: str, detail: str, subject: str = "", told_as: str | None = None
    ) -> None:
        """If it is open. The row's kind ends in `_resolved`, so that an alert counts once."""
        if row := self.of_kind(kind).get(subject):
            del self.opened[row["id"]]
            told = {"kind": told_as or f"{kind}_resolved", "detail": detail, "state": RESOLVED}
            self._write(row | told | {"ts": int(ts)})

    def note(self, ts: int, kind: str, detail: str, subject: str = "") -> None:
        """Something that has happened, and has nothing to resolve."""
        self._write(self._first_row(ts, kind, detail, subject, None) | {"state": NOTICE})

    def _first_row(self, ts: int, kind: str, detail: str, subject: str, since: int | None) -> Row:
        self._counts[kind] = number = self._counts.get(kind, 0) + 1
        told = {"kind": kind, "detail": detail, "id": f"{kind}-{number}", "subject": subject}
        return told | {"ts": int(ts), "since": int(ts if since is None else since)}

    def _write(self, row: Row) -> None:
        self._lake.write("alerts", pa.RecordBatch.from_pylist([row]))
        for listener in self.listeners:
            listener(row)


def when(ts: int) -> str:
    """A time as an alert's sentence gives it."""
    return f"{to_datetime(ts):%Y-%m-%d %H:%M} UTC"
