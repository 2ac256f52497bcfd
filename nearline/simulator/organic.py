"""Purchases that no impression led to."""

from collections import deque

import numpy as np

from nearline.simulator.behaviour import PURCHASE_WINDOW_DAYS, Responses
from nearline.simulator.items import Items
from nearline.simulator.users import Users
from nearline.simulator.visits import Impressions


class OrganicPurchases:
    """Draws purchases that last-click attribution cannot credit to any impression.

    They carry no `impression_id`, so the join would give one to a recent clicked impression of the
    same user and item, and the true probabilities would be too low. Such pairs are left out.
    """

    def __init__(self, share: float) -> None:
        self._share = share
        self._clicked: deque[np.ndarray] = deque(maxlen=PURCHASE_WINDOW_DAYS + 1)

    def draw(
        self,
        users: Users,
        items: Items,
        shown: Impressions,
        clicks: Responses,
        p_purchase: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A day's user slots, item slots and times. Call it once for each day, in order."""
        # By slot, not id: after a slot changes hands, this only leaves out a pair too many.
        shape = (len(users.id), len(items.id))
        pairs = (shown.user[clicks.row], shown.item[clicks.row])
        self._clicked.append(np.ravel_multi_index(pairs, shape))
        # Following the chance of a purchase gives these the same cycles and the same buyers.
        row = np.flatnonzero(rng.random(len(p_purchase)) < self._share * p_purchase)
        user, item = shown.user[row], items.draw(np.full(len(row), -1), rng)
        free = ~np.isin(np.ravel_multi_index((user, item), shape), np.concatenate(self._clicked))
        return user[free], item[free], shown.ts[row[free]]
