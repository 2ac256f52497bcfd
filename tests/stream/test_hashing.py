import numpy as np
import pyarrow as pa

from stream.hashing import NO_KEY, hash_text, mix, pair_keys

TEXTS = ["", "a", "7", "007", "u1", "thé", "用户", "🛒", "a\0b", "x" * 1000]


def fnv1a(text):
    state = 0xCBF29CE484222325
    for byte in text.encode():
        state = (state ^ byte) * 0x100000001B3 % 2**64
    return state


def splitmix(state):
    state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    state = (state ^ state >> 27) * 0x94D049BB133111EB % 2**64
    state ^= state >> 31
    return state - 2**64 if state >= 2**63 else state


def key(text):
    return NO_KEY if text is None else splitmix(fnv1a(text))


def test_keys_never_change():
    assert hash_text(pa.array(["a", "7", "thé"])).tolist() == [
        198367012849983736,
        8857979822077535623,
        3365827050586001200,
    ]
    assert [mix(1, 2), mix(-1, 2**62)] == [-7541218347953203506, 1180405924277016755]


def test_a_key_is_fnv1a_of_the_utf8_finished_with_splitmix64():
    assert hash_text(pa.array(TEXTS)).tolist() == [key(text) for text in TEXTS]


def test_every_slice_hashes_its_own_strings_and_a_null_has_no_key():
    texts = [None, *TEXTS[:7], None, None, *TEXTS[7:]]
    array = pa.array(texts)
    for start in range(len(texts)):
        for end in range(start, len(texts) + 1):
            assert hash_text(array[start:end]).tolist() == [key(text) for text in texts[start:end]]


def test_arrays_with_no_bytes_are_hashed():
    assert hash_text(pa.array([], pa.string())).tolist() == []
    assert hash_text(pa.nulls(2, pa.string())).tolist() == [NO_KEY, NO_KEY]
    assert hash_text(pa.array(["", None])).tolist() == [key(""), NO_KEY]


def test_a_pairs_key_depends_on_its_order():
    for first, second in [(1, 2), (2, 1), (key("a"), key("7")), (-(2**63), 2**63 - 1)]:
        assert mix(first, second) == splitmix((first * 0x9E3779B97F4A7C15 + second) % 2**64)


def test_a_mix_is_never_no_key():
    assert splitmix(0) == NO_KEY
    assert mix(0, 0) == 1


def test_pair_keys_broadcast_keep_no_key_and_leave_their_inputs_alone():
    first, second = np.array([[1], [NO_KEY]]), np.array([[3, NO_KEY], [3, 4]])
    assert pair_keys(first, second).tolist() == [[mix(1, 3), NO_KEY], [NO_KEY, NO_KEY]]
    assert pair_keys(second, 5).tolist() == [[mix(3, 5), NO_KEY], [mix(3, 5), mix(4, 5)]]
    assert second.tolist() == [[3, NO_KEY], [3, 4]]
