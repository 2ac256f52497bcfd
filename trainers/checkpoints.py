"""A run's checkpoints: numbered folders, each of which appears whole or not at all."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from stream.atomic import publish
from stream.duration import NEVER, SECOND, Duration
from stream.errors import RunError, check_range

FORMAT = 1


@dataclass(frozen=True)
class CheckpointSettings:
    every: Duration = Duration(30 * SECOND)
    keep: int = 2

    def __post_init__(self) -> None:
        # With one, a query that had just begun would lose its files to the next checkpoint.
        check_range(self, keep=(2, 10_000))


@dataclass
class Manifest:
    """What a checkpoint says of the run, readable without loading its state."""

    config: dict[str, Any]
    format: int = FORMAT
    number: int = 0
    # The input position: for each file's digest, the time up to which it has been read.
    read: dict[str, int] = field(default_factory=dict)
    # The digests in `read` of the user and item tables that the last replay was given.
    tables: list[str] = field(default_factory=list)
    # The replay that was under way, if any: its logs' paths by digest, and its limits on `ts`.
    unfinished: dict[str, str] = field(default_factory=dict)
    limits: list[int] = field(default_factory=list)
    closed: bool = False
    # No event of a later log is late if it is after this time.
    clock: int = NEVER
    # Every label up to this event time is in the lake.
    labelled_through: int = NEVER
    # For each table, paths within the run. Later checkpoints add to `lake`, but replace `tail`.
    lake: dict[str, list[str]] = field(default_factory=dict)
    tail: dict[str, str] = field(default_factory=dict)
    # Files that the run no longer lists: the checkpoint that dropped each, and when, in seconds.
    retired: dict[str, tuple[int, float]] = field(default_factory=dict)
    # For each event type, how many were used, repeats and organic.
    events: dict[str, dict[str, int]] = field(default_factory=dict)
    rejected: int = 0
    # Of the events from Kafka: those taken at the clock, and records that the history covered.
    late: int = 0
    overlap: int = 0
    trainer: dict[str, Any] = field(default_factory=dict)
    # How many candidates the gate has passed and held.
    candidates: dict[str, int] = field(default_factory=dict)


def check_format(run: Path, format: int) -> None:
    if format > FORMAT:
        raise RunError(
            f"{run} has format {format}, and this version of nearline reads up to {FORMAT}: "
            "upgrade nearline"
        )


class Checkpoints:
    def __init__(self, run: Path) -> None:
        self._root = run / "checkpoints"

    def folder(self, number: int) -> Path:
        return self._root / f"{number:08d}"

    def latest(self) -> Manifest | None:
        while numbers := self._numbers():
            with self.reading(numbers[-1]) as folder:
                try:
                    stored = json.loads((folder / "manifest.json").read_text())
                except FileNotFoundError:
                    # The writer may have gone on, and removed it, since the folders were listed.
                    if self._numbers() == numbers:
                        raise
                else:
                    check_format(self._root.parent, stored["format"])
                    return Manifest(**stored)
        return None

    @contextmanager
    def reading(self, number: int) -> Iterator[Path]:
        """Turns a failure to read a checkpoint into an error that says what to do."""
        try:
            yield self.folder(number)
        except (RunError, MemoryError):
            raise
        except Exception as error:
            raise RunError(
                f"the checkpoint {self.folder(number)} cannot be read ({error}). "
                "Move it away to go on from the one before"
            ) from error

    def draft(self) -> Path:
        """An empty folder to write the next checkpoint in."""
        draft = self._root / "draft"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        return draft

    def commit(self, draft: Path, manifest: Manifest, keep: int) -> None:
        (draft / "manifest.json").write_text(json.dumps(asdict(manifest), indent=1))
        publish(draft, self.folder(manifest.number))
        for number in self._numbers()[:-keep]:
            shutil.rmtree(self.folder(number))

    def _numbers(self) -> list[int]:
        return sorted(int(path.name) for path in self._root.glob("[0-9]" * 8))
