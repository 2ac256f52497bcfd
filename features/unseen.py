"""Making up, in a user's counts, for the labels that an outage hides."""

import numpy as np

from features.settings import FeatureSettings


def with_unseen_labels(
    counts: np.ndarray, paused_for: np.ndarray, rate: np.ndarray, settings: FeatureSettings
) -> np.ndarray:
    """`counts[B, key, half-life, 1 + T]`, with the labels that the last `paused_for[B, T]` lack.

    A shard does not know of an outage, so it counts the visit under way as one with no clicks. The
    shortest half-life tells how many impressions that is, and each is given the key's own rate,
    shrunk towards the population's `rate[B, T]`.
    """
    half_lives = settings.features.half_lives
    shortest, longest = (counts[:, :, pick(half_lives)] for pick in (np.argmin, np.argmax))
    unseen = shortest[..., :1] * (1 - 0.5 ** (paused_for / min(half_lives)))[:, None]
    own = (longest[..., 1:] + 1) / (longest[..., :1] - unseen + 1 / rate[:, None])
    mended = counts.copy()
    mended[..., 1:] += (unseen * own.clip(max=1))[:, :, None]
    return mended
