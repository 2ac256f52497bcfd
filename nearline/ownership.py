"""A run has one writer at a time."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from stream.errors import RunError

MARK = "run.txt"
OUR_FOLDERS = ("checkpoints", "lake", "live", "releases", "scratch")
# A run has this file from when it first learns from Kafka.
PLAN = "live/plan.json"


def make_folder(run: Path) -> None:
    """Make the run's folder, unless that would write over something else."""
    if run.exists() and not run.is_dir():
        raise RunError(f"{run} is a file, and a run is a folder")
    foreign = [name for name in OUR_FOLDERS if (run / name).exists()]
    if not (run / MARK).exists():
        if foreign:
            raise RunError(
                f"{run} is not a run, but has a {foreign[0]!r} that a run would write over"
            )
        run.mkdir(parents=True, exist_ok=True)
        (run / MARK).write_text("This folder is a nearline run. Query it with `nearline sql`.\n")


@contextmanager
def own(run: Path, patience: float = 0) -> Iterator[Path]:
    """Lock the run, and yield an empty scratch folder in it. The lock ends with the process."""
    make_folder(run)
    try:
        lock = FileLock(run / "run.lock").acquire(timeout=patience)
    except Timeout:
        raise RunError(f"{run} is in use: another replay or trainer holds its lock") from None
    with lock:
        scratch = run / "scratch"
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        try:
            yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
