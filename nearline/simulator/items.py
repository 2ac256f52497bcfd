"""The catalogue: a long tail of items, of which some retire and arrive every day."""

import numpy as np

CATEGORIES = (
    "books", "games", "garden", "kitchen", "music", "outdoor",
    "pets", "phones", "shoes", "sports", "tools", "toys",
)  # fmt: skip

_TURNOVER = 0.02
_SMALLEST_CATEGORY = 20


class Items:
    """One slot per item on sale. An arrival takes over its slot's category and popularity."""

    def __init__(self, count: int, rng: np.random.Generator) -> None:
        self._rng = rng
        self.categories = min(len(CATEGORIES), max(1, count // _SMALLEST_CATEGORY))
        # A category is a run of slots, so one cumulative sum serves every kind of draw.
        self.category = np.arange(count) * self.categories // count
        self._edges = np.searchsorted(self.category, np.arange(self.categories + 1))
        self._popularity = 1 / (10 + rng.permutation(count))
        self._usual_price = rng.lognormal(np.log(25), 0.5, self.categories)
        self._next_id = 0
        self.id = np.empty(count, np.int64)
        self.price = np.empty(count)
        self._quality = np.empty(count)
        self._admit(np.arange(count))

    def advance(self) -> None:
        self._admit(np.flatnonzero(self._rng.random(len(self.id)) < _TURNOVER))

    def shift(self, share: float) -> None:
        """Draw the quality of a share of the items anew."""
        self._rate(np.flatnonzero(self._rng.random(len(self.id)) < share))

    def draw(self, category: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """For each entry, a slot drawn by `promotion` from that category, or from all if -1."""
        first = np.where(category < 0, 0, self._edges[category])
        end = np.where(category < 0, len(self.id), self._edges[category + 1])
        total = np.concatenate([[0], self.promotion.cumsum()])
        point = total[first] + rng.random(category.shape) * (total[end] - total[first])
        return np.minimum(np.searchsorted(total, point, side="right"), end) - 1

    def _admit(self, slots: np.ndarray) -> None:
        rng, count = self._rng, len(slots)
        self.arrived = slots
        self.id[slots] = self._next_id + np.arange(count)
        self._next_id += count
        usual_price = self._usual_price[self.category[slots]]
        self.price[slots] = (usual_price * rng.lognormal(0, 0.5, count)).round(2)
        self._rate(slots)

    def _rate(self, slots: np.ndarray) -> None:
        self._quality[slots] = self._rng.normal(0, 0.5, len(slots))
        self.promotion = self._popularity * np.exp(self._quality)
        self.appeal = self._against_category(self._quality)
        self.dearness = self._against_category(np.log(self.price))

    def _against_category(self, values: np.ndarray) -> np.ndarray:
        # Users judge an item against the others that they are shown. Otherwise the retirement of
        # a best seller would move the whole shop's rates, and look like drift.
        shown = np.bincount(self.category, self.promotion)
        return values - (np.bincount(self.category, self.promotion * values) / shown)[self.category]
