"""Which shard an event belongs to."""

import numpy as np
import pyarrow as pa

from stream.columns import column
from stream.events import ITEM_UPDATE
from stream.hashing import NO_KEY, hash_text


def route(events: pa.RecordBatch, shards: int) -> list[pa.RecordBatch]:
    """Split by user, keeping the order. Every shard gets each item's attributes.

    Anonymous events go by item, so that an impression and its labels still meet.
    """
    if shards == 1:
        return [events]
    keys = hash_text(events["user_id"])
    if events["user_id"].null_count:
        keys = np.where(keys == NO_KEY, hash_text(events["item_id"]), keys)
    # The high bits, since tables place a key by its low ones.
    shard = ((keys.view(np.uint64) >> 32) * shards) >> 32
    everywhere = column(events, "kind") == ITEM_UPDATE
    return [events.take(np.flatnonzero((shard == each) | everywhere)) for each in range(shards)]
