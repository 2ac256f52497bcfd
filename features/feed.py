"""What a shard's feature job hands to the trainer."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from features.encoding import AT, FIELDS, ITEM, TS, USER, number_of
from stream.events import Fields

# The columns of an exposure that only describe it, passed on from the impression to the lake.
DESCRIPTION = (
    "user_id",
    "item_id",
    "impression_id",
    "position",
    "propensity",
    "release",
    "variant",
)


@dataclass(frozen=True)
class Feed:
    """Everything that became known up to `clock` and was not in an earlier feed, in order.

    A shard numbers its impressions from 1. `labels` has a bit for each task.

    exposures: `at`, `ts`, `number`, the `DESCRIPTION` and each field's column, and the features:
        `keys` (user, item, then each categorical field), `numeric`, `counts` and `idle` (see
        `counter_names`), `activity`, `window`, and `history` (item keys, latest first,
        padded with 0) with `history_age` in seconds.
    samples: `known`, `at`, `number`, `labels`; one per exposure, in the same order. On Kafka
        a sample comes once its labels are all in, which is up to `lateness` before its `known`.
    corrections: `known`, `number`, `labels`.
    responses: one per label event that is no repeat: `known`, `task`, `user` (a key), whether it is
        an `orphan`, and of the impression that it labelled or that an orphan would have: `shown`
        (its `at`, else NEVER) and `fields` (the categorical ones' keys).
    summaries: `known`, `period`, `user_id`, `first_seen`, `last_seen`, `window`.
    """

    clock: int
    exposures: pa.RecordBatch
    samples: pa.RecordBatch
    corrections: pa.RecordBatch
    responses: pa.RecordBatch
    summaries: pa.RecordBatch


def describe(shown: np.ndarray, fields: Fields) -> dict[str, np.ndarray | pa.Array]:
    """The exposures' times and fields, from their impressions' rows."""
    numeric = FIELDS + len(fields.categorical)
    return {
        "at": shown[:, AT].copy(),
        "ts": shown[:, TS].copy(),
        "keys": shown.take([USER, ITEM, *range(FIELDS, numeric)], axis=1),
        "numeric": number_of(shown[:, numeric:]),
    }
