"""The id hash. Stored state is keyed by it, so it never changes.

A key is a 64-bit FNV-1a of the UTF-8 text, finished with SplitMix64's mixer. Key 0 means "none".
"""

import numpy as np
import pyarrow as pa

from stream.kernel import inline, kernel, unsigned

NO_KEY = 0

Key = int | np.int64


def hash_text(text: pa.Array) -> np.ndarray:
    """The key of each string, and `NO_KEY` for a null."""
    keys = np.zeros(len(text), np.int64)
    if text.null_count < len(text):
        _, offsets, data = text.buffers()
        ends = np.frombuffer(offsets, np.int32)[text.offset :]
        _hash_text(_read_only(ends), _read_only(np.frombuffer(data, np.uint8)), keys)
        if text.null_count:
            keys[text.is_null().to_numpy(zero_copy_only=False)] = NO_KEY
    return keys


def _read_only(array: np.ndarray) -> np.ndarray:
    # Arrow's buffers may or may not be writable, and Numba would compile once for each.
    array.flags.writeable = False
    return array


@kernel
def _hash_text(offsets: np.ndarray, data: np.ndarray, keys: np.ndarray) -> None:
    for i in range(len(keys)):
        state = np.uint64(0xCBF29CE484222325)
        for j in range(offsets[i], offsets[i + 1]):
            state = (state ^ np.uint64(data[unsigned(j)])) * np.uint64(0x100000001B3)
        keys[i] = _finish(state)


@kernel
def _finish(state: np.uint64) -> np.int64:
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(max(state ^ (state >> np.uint64(31)), np.uint64(1)))


@kernel
def mix(first: Key, second: Key) -> np.int64:
    """The key of an ordered pair of keys or numbers."""
    return _finish(np.uint64(first) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(second))


@inline
def mix_known(first: Key, second: Key) -> np.int64:
    """As `mix`, but no key if either has none."""
    return mix(first, second) if first != NO_KEY and second != NO_KEY else np.int64(NO_KEY)


def pair_keys(first: np.ndarray | int, second: np.ndarray | int) -> np.ndarray:
    """`mix_known` over arrays, which broadcast."""
    left, right = (
        np.array(side, np.int64, order="C") for side in np.broadcast_arrays(first, second)
    )
    _pair_keys(left.reshape(-1), right.reshape(-1))
    return left


@kernel
def _pair_keys(left: np.ndarray, right: np.ndarray) -> None:
    for i in range(len(left)):
        left[i] = mix_known(left[i], right[i])
