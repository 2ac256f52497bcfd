"""The population: segments, tastes, true stages and turnover."""

import numpy as np

SEGMENTS = ("families", "professionals", "students", "retirees", "hobbyists")
DRIFT_SEGMENT = "students"
STAGES = ("new", "wander", "stick", "loyal", "dormant")

_SEGMENT_SHARES = (0.30, 0.25, 0.20, 0.15, 0.10)
_TURNOVER = 0.01
_ACTIVITY_SPREAD = 0.9
_STAGE_ACTIVITY = np.array([0.8, 1.0, 1.3, 1.7, 0.0])

# The daily chance of moving from the row's stage to the column's. A stage lasts for weeks, so that
# a 7-day window can see it.
_MOVES = np.array(
    [
        [0.000, 0.025, 0.000, 0.000, 0.010],
        [0.015, 0.000, 0.030, 0.000, 0.007],
        [0.000, 0.020, 0.000, 0.030, 0.004],
        [0.000, 0.005, 0.015, 0.000, 0.002],
        [0.025, 0.005, 0.000, 0.000, 0.000],
    ]
)
_MOVES += np.diag(1 - _MOVES.sum(axis=1))
# Starting from the shares that moves and turnover settle at leaves the shop with no trend.
_NIGHT = (1 - _TURNOVER) * _MOVES + _TURNOVER * (np.array(STAGES) == "new")
_STEADY_SHARES = np.linalg.matrix_power(_NIGHT, 4096)[0]


class Users:
    """One slot per present user. An arrival takes the slot of a user who left."""

    def __init__(self, count: int, categories: int, rng: np.random.Generator) -> None:
        self._rng = rng
        self._segment_taste = rng.normal(0, 0.35, (len(SEGMENTS), categories))
        # Segments differ in what they like, not in how much they like things.
        self._segment_taste -= self._segment_taste.mean(axis=1, keepdims=True)
        self._next_id = 0
        self.id = np.empty(count, np.int64)
        self.segment = np.empty(count, np.int8)
        self.taste = np.empty((count, categories), np.float32)
        self.keenness = np.empty(count)
        self._activity = np.empty(count)
        self._admit(np.arange(count))
        self.stage = rng.choice(len(STAGES), count, p=_STEADY_SHARES)

    def advance(self) -> None:
        """Live through a night: some users change stage, and some give way to arrivals."""
        chance = self._rng.random((len(self.id), 1))
        self.stage = (chance >= _MOVES.cumsum(axis=1)[self.stage, :-1]).sum(axis=1)
        self._admit(np.flatnonzero(self._rng.random(len(self.id)) < _TURNOVER))
        self.stage[self.arrived] = STAGES.index("new")

    def shift(self, share: float) -> None:
        """Draw the tastes of a share of the users anew."""
        self._acquire_tastes(np.flatnonzero(self._rng.random(len(self.id)) < share))

    def activity(self) -> np.ndarray:
        """Each user's rate of visits today, as a multiple of the population's long-run mean."""
        return self._activity * _STAGE_ACTIVITY[self.stage] / (_STAGE_ACTIVITY @ _STEADY_SHARES)

    def _acquire_tastes(self, slots: np.ndarray) -> None:
        self.taste[slots] = self._rng.normal(self._segment_taste[self.segment[slots]], 0.35)

    def _admit(self, slots: np.ndarray) -> None:
        rng, count = self._rng, len(slots)
        self.arrived = slots
        self.id[slots] = self._next_id + np.arange(count)
        self._next_id += count
        self.segment[slots] = rng.choice(len(SEGMENTS), count, p=_SEGMENT_SHARES)
        self._acquire_tastes(slots)
        self.keenness[slots] = rng.normal(0, 0.25, count)
        self._activity[slots] = rng.lognormal(-(_ACTIVITY_SPREAD**2) / 2, _ACTIVITY_SPREAD, count)
