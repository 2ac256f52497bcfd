"""Which shard an event belongs to."""

import numpy as np
import pyarrow as pa

from stream.columns import column, take
from stream.events import ITEM_UPDATE
from stream.hashing import NO_KEY, hash_text


def shards_of(users: pa.Array, items: pa.Array, shards: int) -> np.ndarray:
    """By user. Anonymous events go by item, so that an impression and its labels still meet."""
    keys = hash_text(users)
    if users.null_count:
        keys = np.where(keys == NO_KEY, hash_text(items), keys)
    # The low bits, since tables place a key by its high ones.
    return (keys & 0xFFFFFFFF) * shards >> 32


def route(events: pa.RecordBatch, shards: int) -> list[pa.RecordBatch]:
    """Split by shard, keeping the order. Every shard gets each item's attributes."""
    if shards == 1:
        return [events]
    shard = shards_of(events["user_id"], events["item_id"], shards)
    everywhere = column(events, "kind") == ITEM_UPDATE
    return [take(events, np.flatnonzero((shard == each) | everywhere)) for each in range(shards)]
