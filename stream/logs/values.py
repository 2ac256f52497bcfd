"""The values of Kafka records as JSON text, by way of the user's decoder if there is one."""

import re
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from pkgutil import resolve_name

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream.errors import ConfigError, NearlineError
from stream.logs.objects import EMPTY
from stream.logs.records import LONGEST_RAW

Hook = Callable[[bytes, str], object]

LONGEST_VALUE = 1 << 20
OVERSIZED = f"record of over {LONGEST_VALUE >> 20} MB"
# Halving a batch to find its invalid values stops paying at about this many.
_CHECKED_SINGLY = 64


def load_hook(name: str) -> Hook:
    # Last, so that a file in the working directory cannot stand in for a library.
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        hook = resolve_name(name)
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise ConfigError(f"kafka.decoder: {name!r} cannot be imported ({cause})") from None
    if not callable(hook):
        raise ConfigError(f"kafka.decoder: {name!r} is not a function")
    return hook


def through_hook(
    hook: Hook, values: Sequence[bytes | None], topics: Iterable[str]
) -> tuple[list[bytes | None], dict[int, str]]:
    """Each value as JSON, and the fault of each that the hook could not decode."""
    decoded, faults = list(values), {}
    for at, (value, topic) in enumerate(zip(values, topics, strict=True)):
        if not value or len(value) > LONGEST_VALUE:
            continue
        step = "the decoder"
        try:
            record = hook(value, topic)
            step = "writing the decoder's result as JSON"
            decoded[at] = msgspec.json.encode(record)
        except OSError as error:
            raise NearlineError(
                f"kafka.decoder failed on a record of {topic} ({type(error).__name__}: {error}). "
                "The record may be sound, so the run stops rather than reject it"
            ) from error
        except Exception as error:
            faults[at] = f"{step} raised {type(error).__name__}"
    return decoded, faults


def as_text(values: Sequence[bytes | None], faults: dict[int, str]) -> pa.Array:
    """The values as strings. Adds to `faults` those that are no text, which are shown escaped."""
    data = pa.array(values, pa.large_binary())
    sizes = pc.binary_length(data).fill_null(0).to_numpy()
    for at in np.flatnonzero((sizes == 0) | (sizes > LONGEST_VALUE)).tolist():
        faults[at] = OVERSIZED if sizes[at] else EMPTY
    for at in _undecodable(data, 0):
        faults.setdefault(at, "invalid UTF-8")
    if faults:
        shown = list(values)
        for at in faults:
            shown[at] = escaped(values[at] or b"")
        data = pa.array(shown, pa.large_binary())
    text = data.view(pa.large_string()).cast(pa.string())
    if pc.any(pc.starts_with(text, "\ufeff")).as_py():
        return pc.replace_substring_regex(text, "^\ufeff+", "")
    return text


def escaped(value: bytes) -> bytes:
    """Enough of a value to know it by. It is no JSON object, so its archived copy is rejected."""
    text = value[: 4 * LONGEST_RAW].decode(errors="backslashreplace")[:LONGEST_RAW].rstrip()
    if text.endswith("}") and not re.search(r"(?<!\\)\\x", text):
        text = text[:-1][: LONGEST_RAW - 4] + r"\x7d"
    return text.encode()


def _undecodable(data: pa.Array, first: int) -> list[int]:
    try:
        data.cast(pa.large_string())
        return []
    except pa.ArrowInvalid:
        if len(data) > _CHECKED_SINGLY:
            half = len(data) // 2
            return _undecodable(data[:half], first) + _undecodable(data[half:], first + half)
    values = enumerate(data.to_pylist(), first)
    return [at for at, v in values if v and v.decode(errors="ignore").encode() != v]
