"""Random draws, an exponential and a logarithm that the compiler can vectorise."""

from typing import Any

import numpy as np
from numba.core import types

from streamboost.kernels.jit import helper, kernel
from streamboost.kernels.lanes import primitive
from streamboost.kernels.layout import Array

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
