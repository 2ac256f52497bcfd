"""A run has one writer at a time."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from stream.errors import RunError

_MARK = "run.txt"
OUR_FOLDERS = ("checkpoints", "lake", "scratch")


@contextmanager
def own(run: Path) -> Iterator[Path]:
    """Lock the run, and yield an empty scratch folder in it. The lock ends with the process."""
    if run.exists() and not run.is_dir():
        raise RunError(f"{run} is a file, and a run is a folder")
    foreign = [name for name in OUR_FOLDERS if (run / name).exists()]
    if foreign and not (run / _MARK).exists():
        raise RunError(f"{run} is not a run, but has a {foreign[0]!r} that a run would write over")
    run.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(run / "run.lock").acquire(blocking=False)
    except Timeout:
        raise RunError(f"{run} is in use: another replay or trainer holds its lock") from None
    with lock:
        if not (run / _MARK).exists():
            (run / _MARK).write_text(
                "This folder is a nearline run. Query it with `nearline sql`.\n"
            )
        scratch = run / "scratch"
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        try:
            yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
