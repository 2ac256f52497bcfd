"""A message on the run's own topics: a line of JSON, then Arrow streams."""

import json
from collections.abc import Iterator
from typing import Any, Protocol, Self

import pyarrow as pa

from stream.errors import RunError

FORMAT = 1
# Under the 8 MB that managed clusters let a topic ask for.
LARGEST_MESSAGE = 7_500_000

_WRITING = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
_READING = pa.ipc.IpcReadOptions(use_threads=False)
_NO_ROWS = pa.record_batch({})


class Message(Protocol):
    def parts(self) -> tuple[dict[str, Any], dict[str, pa.RecordBatch]]: ...

    def halves(self) -> tuple[Self, Self]:
        """Two messages that say the same, each of which stands by itself."""


def pack(message: Message) -> Iterator[bytes]:
    """As many values as it takes to keep each within the limit."""
    header, batches = message.parts()
    # One that would have to shrink to under a half is split without trying.
    if sum(batch.nbytes for batch in batches.values()) <= 2 * LARGEST_MESSAGE:
        sink = pa.BufferOutputStream()
        counts = {name: len(batch) for name, batch in batches.items()}
        sink.write(json.dumps([FORMAT, header, counts]).encode() + b"\n")
        for batch in filter(len, batches.values()):
            with pa.ipc.new_stream(sink, batch.schema, options=_WRITING) as writer:
                writer.write_batch(batch)
        if sink.tell() <= LARGEST_MESSAGE:
            yield sink.getvalue().to_pybytes()
            return
    for half in message.halves():
        yield from pack(half)


def unpack(value: bytes | None) -> tuple[dict[str, Any], dict[str, pa.RecordBatch]]:
    """A batch with no rows comes with no columns: their names would be most of a quiet topic."""
    try:
        end = (value or b"").index(b"\n")
        version, header, counts = json.loads((value or b"")[:end])
        if version > FORMAT:
            raise RunError(f"a worker writes the format {version}: upgrade this one too")
        source = pa.BufferReader(pa.py_buffer(value)[end + 1 :])
        batches = {}
        for name, count in dict(counts).items():
            [batches[name]] = pa.ipc.open_stream(source, options=_READING) if count else [_NO_ROWS]
    except (ValueError, TypeError, OSError) as error:
        raise RunError(f"something else has written to one of the run's topics: {error}") from None
    return header, batches
