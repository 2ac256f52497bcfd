"""What users have done, as the features of their impressions."""

from collections.abc import Callable

import numpy as np

from features.counters import IMPRESSION_BIT, READ, DecayedCounts
from features.encoding import AT, FIELDS, ITEM, KIND, SHOWN, USER
from features.keyed import NO_ROW, KeyedRows
from features.settings import FeatureSettings
from features.timeline import interleave
from features.users import UserState
from stream.duration import NEVER
from stream.events import IMPRESSION, Fields
from stream.hashing import mix_known
from stream.kernel import kernel
from stream.state import Stateful


def counter_names(fields: Fields) -> list[str]:
    """What each of an exposure's `counts` is kept for."""
    return ["user", "user and item", *(f"user and {name}" for name in fields.item + fields.context)]


class Behaviour(Stateful):
    """An impression reads the state at its own time. Every event enters the state `lateness` after
    its time, so features hold only what serving could have known.
    """

    saved = ("_counts", "users")

    def __init__(
        self, settings: FeatureSettings, table: Callable[..., KeyedRows] = KeyedRows
    ) -> None:
        self._settings = settings
        tasks, half_lives = len(settings.layout.tasks), settings.features.half_lives
        # The largest table of all, and one user's counts are small enough for single precision.
        self._counts = DecayedCounts(tasks, half_lives, settings.expiry, dtype=np.float32)
        self.users = UserState(settings, table)

    def due(self, events: np.ndarray, clock: int) -> int:
        """How many of the joined events enter the state by `clock`."""
        return int(np.searchsorted(events[:, AT], clock - self._settings.lateness, "right"))

    def run(self, events: np.ndarray, reads: np.ndarray, writes: int) -> dict[str, np.ndarray]:
        """The features of the rows in `reads`, as the first `writes` events enter the state."""
        at, lateness = events[:, AT].copy(), self._settings.lateness
        order = interleave(at[reads], at[:writes] + lateness)
        steps = np.concatenate([reads, np.arange(writes)])[order]
        marks, keys = self._counted(events)
        marks = np.where(order < len(reads), READ, marks[steps])
        counts, idle = self._counts.run(at[steps], keys, marks, steps)
        return {"counts": counts, "idle": idle} | self.users.run(events, steps, marks == READ)

    def copy_for(self, events: np.ndarray, source: "Behaviour") -> None:
        """Hold nothing but a copy of what `source` has that bears on these events."""
        for own, whole, keys in (
            (self._counts.table, source._counts.table, self._counted(events)[1]),
            (self.users.table, source.users.table, events[:, USER]),
        ):
            rows = whole.find(keys)
            rows = np.unique(rows[rows != NO_ROW])
            own.load_state_dict({name: each[rows] for name, each in whole.state_dict().items()})

    def expire(self, clock: int) -> None:
        for table in (self._counts.table, self.users.table):
            table.expire(clock, self._settings.expiry + self._settings.lateness)

    def _counted(self, events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        fields = self._settings.layout.fields
        return _counted(events, len(fields.user), len(fields.categorical))


@kernel
def _counted(events: np.ndarray, user_fields: int, fields: int) -> tuple[np.ndarray, np.ndarray]:
    """What each event adds to the counters, and its keys in the order of `counter_names`."""
    marks = np.zeros(len(events), np.int64)
    keys = np.zeros((len(events), 2 + fields - user_fields), np.int64)
    for i in range(len(events)):
        if events[i, KIND] == IMPRESSION or events[i, SHOWN] != NEVER:
            marks[i] = IMPRESSION_BIT << (events[i, KIND] - IMPRESSION)
            user = events[i, USER]
            keys[i, 0], keys[i, 1] = user, mix_known(user, events[i, ITEM])
            for k in range(2, keys.shape[1]):
                value = events[i, FIELDS + user_fields + k - 2]
                keys[i, k] = mix_known(user, mix_known(k, value))
    return marks, keys
