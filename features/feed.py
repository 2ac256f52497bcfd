"""What a shard's feature job hands to the trainer."""

from dataclasses import dataclass

import pyarrow as pa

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
        `job.counter_names`), `activity`, `window`, and `history` (item keys, latest first,
        padded with 0) with `history_age` in seconds.
    samples: `known`, `at`, `number`, `labels`; one per exposure, in the same order.
    corrections: `known`, `number`, `labels`.
    summaries: `known`, `period`, `user_id`, `first_seen`, `last_seen`, `window`.
    """

    clock: int
    exposures: pa.RecordBatch
    samples: pa.RecordBatch
    corrections: pa.RecordBatch
    summaries: pa.RecordBatch
