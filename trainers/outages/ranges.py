"""Ranges of time in which a task's labels cannot be trusted, and what each one touches."""

from typing import NamedTuple

from stream.duration import NEVER
from stream.events import EventLayout
from trainers.outages.requests import Requests
from trainers.outages.settings import OutageSettings

OPEN = -NEVER


class Range(NamedTuple):
    """In the time of the labels, from `start` up to `end`. The trainer knows of its start from
    `opened`, and of its end from `closed`.
    """

    id: str
    source: str
    task: str
    start: int
    end: int = OPEN
    reason: str = ""
    opened: int = NEVER
    closed: int = NEVER


def in_force(
    detected: list[Range], settings: OutageSettings, requests: Requests, layout: EventLayout
) -> list[Range]:
    """The outages that no one has dismissed, and a range for each exclusion and task."""
    configured = {f"config-{name}": each for name, each in settings.exclude.items()}
    return [each for each in detected if each.id not in requests.dismissed] + [
        Range(name, source, task, *exclusion.times, exclusion.reason)
        for source, exclusions in (("config", configured), ("operator", requests.exclude))
        for name, exclusion in exclusions.items()
        for task in layout.tasks
        if task in (exclusion.tasks or layout.tasks)
    ]


def spoiled_impressions(
    ranges: list[Range], task: str, layout: EventLayout
) -> list[tuple[int, int]]:
    """The times, from and up to, of the impressions whose label for `task` may be wrong."""
    names = list(layout.tasks)
    needed = [task, *(names[each] for each in layout.ancestors(layout.kinds[task]))]
    return [(r.start - layout.tasks[r.task].window, r.end) for r in ranges if r.task in needed]
