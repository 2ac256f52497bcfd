"""Which alerts the receiver is still owed: the rows of the latest checkpoint, less those sent."""

import json
import uuid
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal, Self

from filelock import FileLock

from nearline.parts import parts_of, read_rows
from stream.atomic import write_text
from stream.duration import DAY, NEVER
from stream.errors import RunError
from trainers.checkpoints import FORMAT, Manifest, check_format
from trainers.monitoring.alerts import OPEN, RESOLVED, Row, when

FILE = "webhook.json"
# A row of the tail comes again once more is learned, though perhaps a little later, or never. Its
# id is then free for another alert.
_SAME_WITHIN = DAY

Outcome = Literal["delivered", "refused"]


def lock(run: Path, patience: float) -> FileLock:
    """Held while the outbox changes: the last command may still be waiting for an answer."""
    return FileLock(run / "webhook.lock", timeout=patience)


@dataclass
class Outbox:
    format: int = FORMAT
    run_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    # For each row's name, the time of the one that was sent, or passed over as history.
    sent: dict[str, int] = field(default_factory=dict)
    is_on: bool = False
    owed: list[str] = field(default_factory=list)  # what was due when it was turned off
    counts: dict[str, int] = field(
        default_factory=lambda: {"delivered": 0, "refused": 0, "failed": 0}
    )

    @classmethod
    def read(cls, run: Path) -> Self | None:
        if not (run / FILE).exists():
            return None
        try:
            stored = json.loads((run / FILE).read_bytes())
            check_format(run, stored["format"])
            return cls(**stored)
        except (ValueError, KeyError, TypeError) as error:
            raise RunError(
                f"{run / FILE} cannot be read ({error}). Move it away, and the webhook starts "
                "afresh with the alerts that are open"
            ) from None

    def write(self, run: Path) -> None:
        write_text(run / FILE, json.dumps(asdict(self)))

    def due(self, run: Path, manifest: Manifest | None) -> list[Row]:
        """In the order in which to send them."""
        rows = read_rows(run, parts_of(manifest, "alerts")) if manifest else []
        unsent = [row for row in rows if not self._has(row)]
        corrections = self._corrections(rows, manifest.clock if manifest else NEVER)
        return sorted([*corrections, *unsent], key=lambda row: row["ts"])

    def settle(self, row: Row, outcome: Outcome) -> None:
        self.counts[outcome] += 1
        if "corrects" in row:
            del self.sent[row["corrects"]]
        else:
            self.sent[_name(row)] = row["ts"]

    def turn_on(self, due: list[Row]) -> None:
        """Of what was raised while it was off, only what is open, or was told of, is to be sent."""
        known = {*self.sent, *self.owed}
        ended = {_name(row, OPEN) for row in due if row["state"] == RESOLVED}
        for row in due:
            is_open = row["state"] == OPEN and _name(row) not in ended
            if not (is_open or known & {_name(row), _name(row, OPEN)}):
                self.sent[_name(row)] = row["ts"]
        self.is_on, self.owed = True, []

    def turn_off(self, due: list[Row]) -> None:
        self.is_on, self.owed = False, [_name(row) for row in due]

    def _has(self, row: Row) -> bool:
        return abs(row["ts"] - self.sent.get(_name(row), NEVER)) <= _SAME_WITHIN

    def _corrections(self, rows: list[Row], clock: int) -> Iterator[Row]:
        """For the rows of a tail that were sent, and that later events did not bear out."""
        standing = {_name(row): row for row in rows if self._has(row)}
        for name, ts in self.sent.items():
            if name in standing or clock <= ts + _SAME_WITHIN:
                continue
            state, id, subject = name.split("/", 2)
            row = {"id": id, "subject": subject, "since": ts}
            correction = {"ts": ts + _SAME_WITHIN, "corrects": name}
            opening = standing.get(_name(row, OPEN))
            if state == OPEN and _name(row, RESOLVED) not in self.sent:
                detail = f"withdrawn: the events after {when(ts)} did not bear it out"
                kind = f"{id.rpartition('-')[0]}_resolved"
                yield row | correction | {"state": RESOLVED, "kind": kind, "detail": detail}
            elif state == RESOLVED and opening and opening["ts"] <= ts:
                yield opening | correction | {"detail": f"still open: {opening['detail']}"}


def _name(row: Row, state: str | None = None) -> str:
    return f"{state or row['state']}/{row['id']}/{row['subject']}"
