"""Excluding ranges of time from a run, whether or not it is live."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from filelock import FileLock

from nearline.config import from_plain
from nearline.run import Run
from nearline.views import ranges_of
from stream.errors import RunError, check_known
from trainers.outages.requests import FILE, Requests
from trainers.outages.settings import Exclusion


def exclude(
    run: str | Path,
    start: str | datetime,
    end: str | datetime,
    tasks: str | Sequence[str] = (),
    reason: str = "",
) -> str:
    """Distrust the labels of `tasks`, or of all, from `start` up to `end`. Returns the range's id.

    The views follow at once, and the trainer from its next batch. What it has learned stays.
    """
    tasks = (tasks,) if isinstance(tasks, str) else tuple(tasks)
    exclusion = Exclusion(str(start), str(end), tasks, reason.encode(errors="replace").decode())
    check_known("task", tasks, from_plain(Run(run).manifest().config).tasks)
    with _requests(Path(run)) as requests:
        requests.added += 1
        requests.exclude[name := f"exclusion-{requests.added}"] = exclusion
    return name


def remove_exclusion(run: str | Path, name: str) -> None:
    """Trust a range again: an exclusion, or an outage that was none or has been filled in."""
    manifest = Run(run).manifest()
    with _requests(Path(run)) as requests:
        ranges = ranges_of(Path(run), from_plain(manifest.config), manifest)
        sources = {each.id: each.source for each in ranges}
        check_known("id", [name], sources)
        if sources[name] == "config":
            raise RunError(f"{name} is set in the config: take it out of [outages.exclude] there")
        if requests.exclude.pop(name, None) is None:
            requests.dismissed.append(name)


@contextmanager
def _requests(run: Path) -> Iterator[Requests]:
    with FileLock(run / f"{FILE}.lock"):
        requests = Requests.read(run)
        yield requests
        requests.write(run)
