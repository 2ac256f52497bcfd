"""Making up, in a user's counts, for the labels that an outage hides or a faulty feed adds.

A shard knows of neither, so the counts have them, and how much of them is recent is an estimate.
"""

import numpy as np
import pyarrow as pa

from features.settings import FeatureSettings
from features.users import TENURE
from stream.columns import column
from stream.duration import SECOND

# A user with fewer keeps most of an excess. The history, which is not mended, then has every
# label too, and a model is misled if the two disagree.
_FEW_IMPRESSIONS = 10


def mended_counts(
    exposures: pa.RecordBatch,
    items: dict[str, np.ndarray],
    rate: np.ndarray,
    settings: FeatureSettings,
) -> np.ndarray:
    """The exposures' `counts[B, key, half-life, 1 + T]`, given what `ItemStatistics` says.

    An impression of the last `paused_for[B, T]` gets its key's own rate, shrunk towards the
    population's `rate[B, T]`. One of the last `held_for[B, 1]` loses `excess[half-life, T]`.
    """
    counts, half_lives = column(exposures, "counts"), np.array(settings.features.half_lives)
    if "paused_for" not in items and "held_for" not in items:
        return counts
    mended, longest = counts.copy(), half_lives.argmax()
    labels, shown = mended[..., 1:], mended[..., :1]
    if "paused_for" in items:
        unseen = _recent(exposures, items["paused_for"], half_lives)
        own = (labels + 1)[:, :, longest] / ((shown - unseen)[:, :, longest] + 1 / rate[:, None])
        labels += unseen * own.clip(max=1)[:, :, None]
    if "held_for" in items:
        known = shown[:, :1, [longest]]
        share = known / (known + _FEW_IMPRESSIONS)
        labels -= _recent(exposures, items["held_for"], half_lives) * items["excess"] * share
    return mended.clip(min=0)


def _recent(exposures: pa.RecordBatch, span: np.ndarray, half_lives: np.ndarray) -> np.ndarray:
    """`[B, key, half-life, T]`: how many of the impressions came in the last `span[B, T]`.

    The shortest half-life shows the visit under way. Before it, a key has kept its usual pace.
    """
    shown = column(exposures, "counts")[..., :1].astype(np.float64)
    short, long = (each / SECOND / np.log(2) for each in (half_lives.min(), half_lives.max()))
    span = span[:, None] / SECOND
    tenure = np.fmax(column(exposures, "activity")[:, TENURE, None, None], 1)
    idle = np.fmin(column(exposures, "idle")[..., None], span)
    last, first = np.exp(-idle / short), np.exp(-span / short)
    visit = shown[:, :, half_lives.argmin()] * (1 - first) + 1 - last
    pace = shown[:, :, half_lives.argmax()] / (long * -np.expm1(-tenure / long))
    before = pace * (span - idle - short * (last - first))
    return np.minimum(((visit + before) * (idle < span))[:, :, None], shown)
