"""The bandits' best arms, with the interval of each one's rate."""

import numpy as np

from nearline.measures import Query, Rows

_MOST = 10
_TAILS = (0.025, 0.975)


def best_arms(query: Query) -> Rows:
    """Of the new items, and of each stage's categories. Each new user's own are left out."""
    arms = query(f"""
        SELECT machine, arm, trials, successes, alpha, beta, mean,
            count(*) OVER (PARTITION BY machine) AS arms
        FROM posteriors WHERE bandit IN ('new_item', 'stage')
        QUALIFY row_number() OVER (PARTITION BY machine ORDER BY mean DESC, arm) <= {_MOST}
        ORDER BY machine NULLS FIRST, mean DESC, arm
        """)
    for arm in arms:
        arm["low"], arm["high"] = interval(arm.pop("alpha"), arm.pop("beta"))
    return arms


def interval(alpha: float, beta: float) -> list[float]:
    """The central 95% of a Beta, by integration over the logit, where its density is smooth."""
    spread = np.sqrt(sum(1 / shape + 1 / shape**2 for shape in (alpha, beta)))
    # Cells are fine at the mode and grow from it, since a shape near 0 has a very long tail.
    reach = np.arcsinh(12 * spread / (knee := min(spread, 1)))
    edges = np.log(alpha / beta) + knee * np.sinh(np.linspace(-reach, reach, 1001))
    middles = (edges[1:] + edges[:-1]) / 2
    density = -alpha * np.logaddexp(0, -middles) - beta * np.logaddexp(0, middles)
    below = np.append(0, np.cumsum(np.exp(density - density.max()) * np.diff(edges)))
    return np.exp(-np.logaddexp(0, -np.interp(_TAILS, below / below[-1], edges))).tolist()
