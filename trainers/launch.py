"""Running a function of tensors on host arrays: directly on a CPU, and as a CUDA graph on a GPU."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import numpy as np
import torch
from torch import Tensor, cuda

from stream.errors import RunError

Arrays = dict[str, np.ndarray]
Work = Callable[[dict[str, Tensor]], Sequence[Tensor]]
# Waits for the outputs, which may have more rows than were given.
Outputs = Callable[[], list[np.ndarray]]

# Fewer rows than this take a GPU no less time, and each shape costs a capture.
_FEWEST_ROWS = 1024
_ALIGNMENT = 256


class Direct:
    def __init__(self, work: Work, device: torch.device) -> None:
        self._work, self._device = work, device

    def __call__(self, rows: Arrays, constants: Arrays, memory: int) -> Outputs:
        """`memory` must change whenever a tensor that the work refers to is replaced."""
        given = {name: torch.from_numpy(array) for name, array in (rows | constants).items()}
        outputs = [tensor.numpy() for tensor in self._work(given)]
        return lambda: outputs


class Graphs(Direct):
    """A launch is one copy in, one graph and a copy out, and does not wait for any of them.

    `rows` are padded with zeros to a power of two, which the work must take for no rows at all.
    """

    def __init__(self, work: Work, device: torch.device) -> None:
        super().__init__(work, device)
        self._graphs: dict[tuple, _Graph] = {}
        self._memory = 0
        self._last: Outputs = list
        self._stream, self._pool = cuda.Stream(device), cuda.graph_pool_handle()

    def __call__(self, rows: Arrays, constants: Arrays, memory: int) -> Outputs:
        # The last launch may still be using the buffers.
        self._last()
        if memory != self._memory:
            self._graphs, self._memory, self._pool = {}, memory, cuda.graph_pool_handle()
        shapes = _padded_shapes(rows, constants)
        with cuda.device(self._device):
            if (graph := self._graphs.get(shapes)) is None:
                graph = self._graphs[shapes] = _Graph(_Staging(shapes, self._device))
            graph.staging.send(rows | constants)
            self._last = graph.run(self._work, self._stream, self._pool)
        return self._last


def launcher(work: Work, device: torch.device) -> Direct:
    return (Graphs if device.type == "cuda" else Direct)(work, device)


def _padded_shapes(rows: Arrays, constants: Arrays) -> tuple:
    """Each array's name, type and shape."""
    shapes = {name: array.shape for name, array in constants.items()}
    for name, array in rows.items():
        shapes[name] = (max(1 << (len(array) - 1).bit_length(), _FEWEST_ROWS), *array.shape[1:])
    return tuple((name, array.dtype, shapes[name]) for name, array in (rows | constants).items())


class _Staging:
    """Arrays of fixed shapes, laid out alike in one buffer on the host and one on the device."""

    def __init__(self, shapes: tuple, device: torch.device) -> None:
        sizes = [dtype.itemsize * int(np.prod(shape)) for _, dtype, shape in shapes]
        starts = np.cumsum([0, *(size + -size % _ALIGNMENT for size in sizes)]).tolist()
        self._host = torch.zeros(starts[-1], dtype=torch.uint8, pin_memory=device.type == "cuda")
        self._buffer = torch.zeros_like(self._host, device=device)
        self._arrays: Arrays = {}
        self.tensors: dict[str, Tensor] = {}
        for (name, dtype, shape), start, size in zip(shapes, starts, sizes, strict=False):
            place = slice(start, start + size)
            array = self._arrays[name] = self._host.numpy()[place].view(dtype).reshape(shape)
            self.tensors[name] = self._buffer[place].view(torch.from_numpy(array).dtype).view(shape)

    def send(self, arrays: Arrays) -> None:
        for name, array in arrays.items():
            self._arrays[name][: len(array)] = array
            self._arrays[name][len(array) :] = 0
        self._buffer.copy_(self._host, non_blocking=True)


class _Graph:
    def __init__(self, staging: _Staging) -> None:
        self.staging = staging
        self._graph, self._done = cuda.CUDAGraph(), cuda.Event()
        self._outputs: Sequence[Tensor] = ()
        self._on_host: list[Tensor] = []

    def run(self, work: Work, stream: cuda.Stream, pool: tuple[int, int]) -> Outputs:
        if self._outputs:
            self._graph.replay()
        else:
            self._run_and_capture(work, stream, pool)
        for target, output in zip(self._on_host, self._outputs, strict=True):
            target.copy_(output, non_blocking=True)
        self._done.record()
        return cache(self._wait)

    def _run_and_capture(self, work: Work, stream: cuda.Stream, pool: tuple[int, int]) -> None:
        """A capture does no work, and needs the libraries to have seen its shapes and stream."""
        cuda.synchronize()
        with cuda.stream(stream):
            results = work(self.staging.tensors)
            # To free an old model's graph in the middle of a capture would spoil the capture.
            was_collecting = gc.isenabled()
            gc.disable()
            self._graph.capture_begin(pool=pool)  # type: ignore[arg-type]
            try:
                self._outputs = work(self.staging.tensors)
            finally:
                self._graph.capture_end()
                if was_collecting:
                    gc.enable()
            with torch.inference_mode():
                torch._foreach_copy_(list(self._outputs), list(results))
        cuda.synchronize()
        self._on_host = [torch.empty(t.shape, dtype=t.dtype, pin_memory=t.is_cuda) for t in results]

    def _wait(self) -> list[np.ndarray]:
        self._done.synchronize()
        return [tensor.numpy().copy() for tensor in self._on_host]


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def enough_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise RunError(
            "the GPU is out of memory. Free some, lower `embedding_memory_mb` or "
            '`trainer.batch_size`, or set `trainer.device = "cpu"`: the same command then goes on '
            "from the last checkpoint"
        ) from error
