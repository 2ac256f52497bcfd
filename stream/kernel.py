"""How Numba kernels are compiled, and the one instruction that Numba lacks."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])

# How many rows ahead a kernel asks for memory: enough to hide a cache miss behind the work.
AHEAD = 12

# An unsigned index spares Numba's check for one that counts from the end.
unsigned: Any = np.uint64


def kernel(function: Function) -> Function:
    """Compile on first use and keep the machine code on disk."""
    return njit(cache=True, nogil=True, error_model="numpy")(function)


def in_place_kernel(function: Function) -> Function:
    """A kernel that makes no arrays. It counts no references, which can be half a loop's time."""
    return njit(cache=True, nogil=True, error_model="numpy", _nrt=False)(function)


def inline(function: Function) -> Function:
    """A part of a kernel, compiled into it."""
    return njit(inline="always", error_model="numpy")(function)


@intrinsic
def prefetch(_context: Any, array: Any, row: Any) -> Any:
    """Start to load `array[row]` into the cache. A row out of range is harmless."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        view = context.make_array(array)(context, builder, arguments[0])
        stride = cgutils.unpack_tuple(builder, view.strides)[0]
        offset = builder.mul(stride, context.cast(builder, arguments[1], row, types.intp))
        address = cgutils.pointer_add(builder, view.data, offset, cgutils.voidptr_t)
        int32 = ir.IntType(32)
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        call = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        builder.call(call, [address, int32(1), int32(3), int32(1)])

    return types.void(array, row), generate
