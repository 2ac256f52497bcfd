"""How far a run has come, leaving out the few records that are dated far ahead of the rest."""

from typing import NamedTuple

import numpy as np

from nearline.measures import Query
from stream.duration import DAY, HOUR, NEVER
from trainers.checkpoints import Manifest

# Records after a gap are strays if they are fewer than this share of an earlier day's.
_FEW = 0.1


class Horizon(NamedTuple):
    """Event times in microseconds, or None before there is any."""

    clock: int | None
    # Labels may run on for weeks after the last impression, when everyone looks dormant.
    shown_until: int | None


def read_horizon(query: Query, manifest: Manifest, lateness: int) -> Horizon:
    """The end of a log is in the results even where the clock stopped short of it."""
    # A live run's clock may not have started yet.
    if manifest.labelled_through <= NEVER // 2:
        return Horizon(None, None)
    [traffic] = query("""
        SELECT list(epoch_us(hour) ORDER BY hour) AS hours, list(events ORDER BY hour) AS events,
            list(shown ORDER BY hour) AS shown
        FROM (
            SELECT hour, sum(events)::BIGINT AS events,
                sum(if(type = 'impression', events, 0))::BIGINT AS shown
            FROM traffic GROUP BY hour
        )
    """)
    hours, events, shown = (np.array(each or [], np.int64) for each in traffic.values())
    busy, shown_until = (_end(hours, counts, manifest.clock) for counts in (events, shown))
    clock = min(manifest.labelled_through, max(manifest.clock + lateness + 1, busy or NEVER))
    return Horizon(clock, shown_until and min(shown_until, clock + 1))


def _end(hours: np.ndarray, counts: np.ndarray, clock: int) -> int | None:
    """Of the last hour that has records, but for strays after a gap of more than a day."""
    hours, counts = hours[counts > 0], counts[counts > 0]
    if not len(hours):
        return None
    before = np.cumsum(counts)[:-1]
    daily = before / ((hours[:-1] - hours[0]) // DAY + 1)
    waiting = (hours[0] <= clock) & (clock + 1 < hours[1:])
    is_last = (np.diff(hours) > DAY) & (waiting | (counts.sum() - before < _FEW * daily))
    return int(hours[np.append(is_last, True).argmax()]) + HOUR
