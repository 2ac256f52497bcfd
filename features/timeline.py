"""Reads and writes of state, in the order in which they could have happened."""

import numpy as np

from stream.kernel import kernel


@kernel
def interleave(read_at: np.ndarray, write_known: np.ndarray) -> np.ndarray:
    """Merge two sorted lists of times into indices of the reads followed by the writes.

    A read sees only the writes known strictly before it. Every point-in-time feature gets its
    order from here.
    """
    reads, writes = len(read_at), len(write_known)
    order = np.empty(reads + writes, np.int64)
    read = write = 0
    for place in range(reads + writes):
        if write < writes and (read == reads or write_known[write] < read_at[read]):
            order[place] = reads + write
            write += 1
        else:
            order[place] = read
            read += 1
    return order
