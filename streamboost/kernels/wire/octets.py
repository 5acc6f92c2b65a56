"""Reading bytes, one or eight at a time, and copying them."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types

from streamboost.kernels.jit import helper, kernel
from streamboost.kernels.layout import Array
from streamboost.kernels.simd import Lanes, address, primitive, u

signed: Any = np.int64
ONES = 0x0101010101010101  # times a byte, it gives a word of eight such bytes


@helper
def byte(data: Array, at: int) -> Any:
    return signed(data[u(at)])


@primitive
def word(typing: Any, data: Any, at: Any) -> Any:
    """Eight bytes, of which the first is the lowest."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        eight = builder.load(address(context, builder, signature, values, Lanes(types.uint8, 8)), align=1)
        return builder.bitcast(eight, ir.IntType(64))

    return types.uint64(data, at), emit


@primitive
def leading_zeros(typing: Any, bits: Any) -> Any:
    return types.int64(types.uint64), lambda _, builder, __, values: builder.ctlz(values[0], ir.IntType(1)(0))


@primitive
def zero_bytes(typing: Any, bits: Any) -> Any:
    """How many of a word's first bytes are 0."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.lshr(builder.cttz(values[0], ir.IntType(1)(0)), ir.IntType(64)(3))

    return types.int64(types.uint64), emit


@primitive
def high_product(typing: Any, left: Any, right: Any) -> Any:
    """The upper 64 of its 128 bits."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(*(builder.zext(each, wide) for each in values))
        return builder.trunc(builder.lshr(product, wide(64)), ir.IntType(64))

    return types.uint64(types.uint64, types.uint64), emit


@helper
def first_bytes(bits: Any, count: int) -> Any:
    return bits if count >= 8 else bits & ((u(1) << u(8 * count)) - u(1))


@helper
def copy(source: Array, start: int, size: int, target: Array, at: int) -> int:
    """Returns the place after the copy. A size of -1 is none."""
    for step in range(size):
        target[u(at + step)] = source[u(start + step)]
    return at + max(size, 0)


@kernel
def gather(data: Array, starts: Array, sizes: Array, gathered: Array) -> None:
    at = 0
    for piece in range(len(starts)):
        at = copy(data, starts[piece], sizes[piece], gathered, at)
