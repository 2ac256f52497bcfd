"""Which shard an event belongs to."""

import numpy as np
import pyarrow as pa

from stream.columns import column, take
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
    # The low bits, since tables place a key by its high ones.
    shard = (keys & 0xFFFFFFFF) * shards >> 32
    everywhere = column(events, "kind") == ITEM_UPDATE
    return [take(events, np.flatnonzero((shard == each) | everywhere)) for each in range(shards)]
