"""How many users each stage has, and how much is known of them."""

from typing import Any

import numpy as np

from features.settings import STAGES
from features.stages import DORMANT


def stage_counts(
    stages: np.ndarray, impressions: np.ndarray, first_seen: np.ndarray, prior_strength: float
) -> dict[str, Any]:
    """A row for each stage. `first_seen` marks the users whose first event is in the window.

    A user's evidence is thin while it weighs less than the prior that their rates are shrunk to.
    """

    def count(among: np.ndarray) -> np.ndarray:
        return np.bincount(stages[among], minlength=len(STAGES))

    active = stages != DORMANT
    thin = active & (impressions < prior_strength)
    shown = [impressions[stages == stage] for stage in range(len(STAGES))]
    users = np.array([len(each) for each in shown])
    of_active = int(users.sum() - users[DORMANT])
    return {
        "stage": STAGES,
        "users": users,
        "share": users / len(stages),
        "active_share": [
            size / of_active if of_active and stage != DORMANT else None
            for stage, size in enumerate(users)
        ],
        "first_seen": count(first_seen),
        "thin": count(thin),
        "established": count(active & ~thin & ~first_seen),
        "impressions": [each.sum() for each in shown],
        "median_impressions": [_median(each) for each in shown],
        "active_median_impressions": [_median(impressions[active])] * len(STAGES),
    }


def _median(values: np.ndarray) -> float | None:
    return float(np.median(values)) if len(values) else None
