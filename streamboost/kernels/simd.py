"""Short vectors for kernels, and the random draws, exponential and logarithm that the compiler can vectorise.

Numba vectorises only long, simple loops, and no sum unless it may reorder it. With explicit lanes the order of every
operation is fixed, so the results are reproducible. LLVM maps them to whatever SIMD registers the processor has. Lanes
take + - * / & >> and comparisons, with each other or a scalar. `load` and `store` index an array of any shape as if
it were flat.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.imputils import lower_builtin
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, models, register_model

from streamboost.kernels.jit import helper, kernel
from streamboost.kernels.layout import Array

INDEX = ir.IntType(32)


class Lanes(types.Type):
    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Lanes({dtype}, {width})")


@register_model(Lanes)
class LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), lanes.width))


def primitive(function: Callable[..., Any]) -> Any:
    return intrinsic(prefer_literal=True)(function)


def width_of(width: Any) -> int:
    """A width is a constant, or other lanes."""
    return width.width if isinstance(width, Lanes) else width.literal_value


def shuffle(builder: Any, vector: Any, picks: Any) -> Any:
    picks = list(picks)
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(INDEX, len(picks)), picks))


def spread(context: Any, builder: Any, value: Any, kind: Any, lanes: Lanes) -> Any:
    if isinstance(kind, Lanes):
        return value
    scalar = context.cast(builder, value, kind, lanes.dtype)
    one = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, 1), None), scalar, INDEX(0))
    return shuffle(builder, one, [0] * lanes.width)


def address(context: Any, builder: Any, signature: Any, values: Any, lanes: Lanes) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    index = context.cast(builder, values[1], signature.args[1], types.intp)
    if context.enable_boundscheck:
        for each in (index, builder.add(index, index.type(lanes.width - 1))):
            cgutils.do_boundscheck(context, builder, each, array.nitems)
    return builder.bitcast(builder.gep(array.data, [index]), context.get_value_type(lanes).as_pointer())


@primitive
def load(typing: Any, array: Any, index: Any, width: Any) -> Any:
    lanes = Lanes(array.dtype, width_of(width))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(address(context, builder, signature, values, lanes), align=1)

    return lanes(array, index, width), emit


@primitive
def store(typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], address(context, builder, signature, values, lanes), align=1)

    return (types.void(array, index, lanes), emit) if array.dtype == lanes.dtype else None


@primitive
def full(typing: Any, value: Any, width: Any) -> Any:
    lanes = Lanes(types.unliteral(value), width_of(width))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return spread(context, builder, values[0], value, lanes)

    return lanes(value, width), emit


@primitive
def tile(typing: Any, lanes: Any, times: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return shuffle(builder, values[0], [*range(lanes.width)] * times.literal_value)

    return Lanes(lanes.dtype, lanes.width * times.literal_value)(lanes, times), emit


@primitive
def count(typing: Any, lanes: Any) -> Any:
    return types.uint64(lanes), lambda context, *_: context.get_constant(types.uint64, lanes.width)


@primitive
def floats(typing: Any, lanes: Any) -> Any:
    """Unsigned whole numbers as float32."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.uitofp(values[0], context.get_value_type(signature.return_type))

    return Lanes(types.float32, lanes.width)(lanes), emit


@primitive
def cast(typing: Any, lanes: Any, like: Any) -> Any:
    """From float32 to float64 or back: to the type of the scalar `like`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        convert = builder.fpext if like.bitwidth > lanes.dtype.bitwidth else builder.fptrunc
        return convert(values[0], context.get_value_type(signature.return_type))

    return Lanes(like, lanes.width)(lanes, like), emit


@primitive
def gather(typing: Any, array: Any, indices: Any) -> Any:
    """Loads from as many places as there are lanes."""
    one = Lanes(array.dtype, 1)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = ir.Constant(context.get_value_type(signature.return_type), None)
        for at in map(INDEX, range(indices.width)):
            index = builder.extract_element(values[1], at)
            entry = builder.load(address(context, builder, one(array, indices.dtype), (values[0], index), one), align=1)
            result = builder.insert_element(result, builder.extract_element(entry, INDEX(0)), at)
        return result

    return Lanes(array.dtype, indices.width)(array, indices), emit


@primitive
def saturating_add(typing: Any, left: Any, right: Any) -> Any:
    """Unsigned sums that stop at the largest value. LLVM knows this pattern as one instruction."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        total = builder.add(*values)
        return builder.select(builder.icmp_unsigned("<", total, values[0]), ir.Constant(total.type, -1), total)

    return left(left, right), emit


@primitive
def where(typing: Any, mask: Any, chosen: Any, other: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(values[0], spread(context, builder, values[1], chosen, other), values[2])

    return other(mask, chosen, other), emit


@primitive
def lookup(typing: Any, table: Any, indices: Any) -> Any:
    """table[index] for each index, all of which must be in range."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = ir.Constant(context.get_value_type(signature.return_type), None)
        for at in map(INDEX, range(indices.width)):
            entry = builder.extract_element(values[0], builder.extract_element(values[1], at))
            result = builder.insert_element(result, entry, at)
        return result

    return Lanes(table.dtype, indices.width)(table, indices), emit


@primitive
def group_sums(typing: Any, lanes: Any, groups: Any) -> Any:
    """Cut the lanes into equal runs, and give the sum of each."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = values[0]
        while (width := vector.type.count) > groups.literal_value:
            evens, odds = (shuffle(builder, vector, range(first, width, 2)) for first in (0, 1))
            vector = builder.fadd(evens, odds)
        return vector

    return Lanes(lanes.dtype, groups.literal_value)(lanes, groups), emit


@primitive
def group_lasts(typing: Any, lanes: Any, groups: Any) -> Any:
    """Cut the lanes into equal runs, and give the last of each."""
    size = lanes.width // groups.literal_value

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return shuffle(builder, values[0], range(size - 1, lanes.width, size))

    return Lanes(lanes.dtype, groups.literal_value)(lanes, groups), emit


@primitive
def count_true(typing: Any, mask: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.ctpop(builder.bitcast(values[0], ir.IntType(mask.width))), ir.IntType(64))

    return types.uint64(mask), emit


@primitive
def lane(typing: Any, lanes: Any, index: Any) -> Any:
    return lanes.dtype(lanes, index), lambda context, builder, signature, values: builder.extract_element(*values)


def define(operation: Callable[..., Any], on_floats: str, on_bytes: str) -> None:
    """Give lanes an operator. Its two names are LLVM's instructions, or a comparison's symbol."""
    compares = not on_floats.isalpha()

    @infer_global(operation)
    class Typing(AbstractTemplate):
        def generic(self, arguments: Any, keywords: Any) -> Any:
            left, right = arguments
            if isinstance(left, Lanes) and (right == left or isinstance(right, types.Number)):
                return (Lanes(types.boolean, left.width) if compares else left)(left, right)
            return None

    @lower_builtin(operation, Lanes, types.Any)
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes, other = signature.args
        pair = values[0], spread(context, builder, values[1], other, lanes)
        real = isinstance(lanes.dtype, types.Float)
        if compares:
            return (builder.fcmp_ordered if real else builder.icmp_unsigned)(on_floats, *pair)
        return getattr(builder, on_floats if real else on_bytes)(*pair)


define(operator.add, "fadd", "add")
define(operator.sub, "fsub", "sub")
define(operator.mul, "fmul", "mul")
define(operator.truediv, "fdiv", "udiv")
define(operator.and_, "unused", "and_")
define(operator.rshift, "unused", "lshr")
define(operator.gt, ">", ">")
define(operator.lt, "<", "<")
define(operator.eq, "==", "==")


# An unsigned index spares each access a test for wrap-around.
u: Any = np.uint64
f32: Any = np.float32


@helper
def mix(seed: int, counter: int) -> Any:
    """64 well-mixed bits, by the SplitMix64 finaliser."""
    mixed = (u(counter) + u(1)) * u(0x9E3779B97F4A7C15) + u(seed) * u(0xC2B2AE3D27D4EB4F)
    mixed = (mixed ^ (mixed >> u(30))) * u(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> u(27))) * u(0x94D049BB133111EB)
    return mixed ^ (mixed >> u(31))


@helper
def uniform(seed: int, counter: int) -> float:
    """A draw from [0, 1) that depends on its arguments alone."""
    return float(np.int64(mix(seed, counter) >> u(11))) * 2.0**-53


@kernel
def fill_uniform(seed: int, first: int, draws: Array) -> None:
    for at in range(len(draws)):
        draws[at] = uniform(seed, first + at)


@primitive
def power_of_two(typing: Any, exponent: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        whole = values[0].type
        bits = builder.shl(builder.add(values[0], whole(1023)), whole(52))
        return builder.bitcast(bits, context.get_value_type(types.float64))

    return types.float64(types.int64), emit


@helper
def exp(x: float) -> float:
    """e to the x, within 1e-8 of it, for x clipped to ±80."""
    x = min(max(x, -80.0), 80.0)
    whole = np.floor(x * 1.4426950408889634 + 0.5)
    r = x - whole * 0.6931471805599453
    square = r * r
    low = (1 + r) + square * (1 / 2 + r * (1 / 6))
    high = (1 / 24 + r * (1 / 120)) + square * (1 / 720 + r * (1 / 5040))
    return (low + square * square * high) * power_of_two(np.int64(whole))


@helper
def log(x: float) -> float:
    """The logarithm of a positive number, within 1e-9 of it."""
    number: Any = np.float64(x)
    whole = (number.view(np.int64) - 0x3FE6A09E667F3BCD) >> 52  # leaves a factor between √½ and √2
    factor = x * power_of_two(-whole)
    r = (factor - 1) / (factor + 1)
    square = r * r
    return whole * 0.6931471805599453 + r * (
        2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7 + square * (2 / 9))))
    )


@helper
def clip(x: float, limit: float) -> float:
    return min(max(x, -limit), limit)


@helper
def is_same(x: float, y: float) -> bool:
    """Equal, or both missing."""
    return (x == y) | ((x != x) & (y != y))
