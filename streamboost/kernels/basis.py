"""A weighted sum of basis functions, or units, which serves both MARS and a network of one layer.

An input is a column's standardised value, or 1 if it has a given value and otherwise 0. A unit is the product of
FACTORS hinges, each of a projection of the inputs. A factor that is not needed has only an offset, of 1:

    kind     factor 0                      factor 1          factor 2
    line     hinge(z0 + REACH)             hinge(1)          hinge(1)
    MARS     hinge(z0 - 0.5)               hinge(1.2 - z3)   hinge(1)
    neural   hinge(0.3 z0 - 0.8 z1 + 0.1)  hinge(1)          hinge(1)       with the corner rounded
"""

from typing import Any, NamedTuple

import numpy as np

from streamboost.kernels.jit import helper, kernel
from streamboost.kernels.layout import Array
from streamboost.kernels.simd import clip, f32, full, group_sums, is_same, lane, load, store, u, where

FACTORS = 3
REACH = 4.0  # standard deviations, beyond which an input stays the same
UNITS_AT_ONCE, ROWS_AT_ONCE = 32, 64
INPUT = np.dtype([("column", "i8"), ("centre", "f8"), ("scale", "f8")])  # with no scale, it asks if it is the centre


class BasisArrays(NamedTuple):
    """Units are padded to a multiple of UNITS_AT_ONCE, with no weight."""

    inputs: Array  # (inputs,) INPUT
    projections: Array  # (1 + inputs, FACTORS, units) float32: the offsets come first
    means: Array  # (units,) float32: taken from the units, so that the intercept holds the level
    weights: Array  # (outputs, units) float32
    rounding: float  # how far to each side of a hinge's corner it is a parabola, at most 1
    strengths: Array  # (columns,) float64: how much of the sum's variation each explains, in units of the noise

    def add_record(self, record: Array, bins: Array, leaves: Array, totals: Array) -> None:
        width, table = u(len(self.means)), self.projections
        for first in range(u(0), width, u(UNITS_AT_ONCE)):
            one = load(table, first, UNITS_AT_ONCE)
            two, three = load(table, first + width, one), load(table, first + width + width, one)
            for place in range(u(len(self.inputs))):
                entry = self.inputs[place]
                value = bounded(unbounded(record[u(entry.column)], entry.centre, entry.scale))
                at = (place + u(1)) * u(FACTORS) * width + first
                one, two = one + load(table, at, one) * value, two + load(table, at + width, one) * value
                three = three + load(table, at + width + width, one) * value
            units = hinge(one, self.rounding) * hinge(two, self.rounding) * hinge(three, self.rounding)
            units = units - load(self.means, first, one)
            for k in range(u(len(self.weights))):
                totals[k] += lane(group_sums(units * load(self.weights, k * width + first, one), 1), 0)


@helper
def unbounded(value: float, centre: float, scale: float) -> Any:
    return f32((value - centre) * scale) if scale else f32(is_same(value, centre))


@helper
def bounded(standard: Any) -> Any:
    return clip(standard, f32(REACH)) if standard == standard else f32(0)


@helper
def hinge(lanes: Any, rounding: float) -> Any:
    zeros = full(f32(0), lanes)
    if rounding == 0:
        return where(lanes > 0, lanes, zeros)
    bend = where(lanes > -rounding, lanes + rounding, zeros)
    return where(lanes > rounding, lanes, bend * bend * (0.25 / rounding))


@kernel
def write_inputs(inputs: Array, values: Array, rows: Array, standard: Array) -> None:
    """Fill in the (1 + inputs, rows or more) `standard`, whose first line is for the offsets."""
    for at in range(u(len(rows))):
        standard[0, at] = 1
    for place in range(len(inputs)):
        line, column = standard[place + 1], values[inputs[place].column]
        centre, scale = inputs[place].centre, inputs[place].scale
        for at in range(u(len(rows))):
            line[at] = unbounded(column[rows[at]], centre, scale)
        for at in range(u(len(rows))):  # a loop of its own, which the compiler can vectorise
            line[at] = bounded(line[at])


@kernel
def write_units(projections: Array, rounding: float, standard: Array, units: Array) -> None:
    """Fill in the (units, rows) `units`, for a multiple of ROWS_AT_ONCE rows. Most of a MARS projection is skipped."""
    n_rows = u(standard.shape[1])
    for unit in range(u(len(units))):
        for factor in range(u(FACTORS)):
            low, high, line = u(len(projections)), u(0), projections[:, factor, unit]
            for place in range(u(1), u(len(line))):
                low, high = (min(low, place), place + u(1)) if line[place] else (low, high)
            for first in range(u(0), n_rows * u(factor == 0 or high > 0 or line[0] != 1), u(ROWS_AT_ONCE)):
                total = full(line[0], ROWS_AT_ONCE)
                for place in range(low, high):
                    total = total + load(standard, place * n_rows + first, total) * line[place]
                total, at = hinge(total, rounding), unit * n_rows + first
                store(units, at, total * load(units, at, total) if factor else total)


@kernel
def add_units(basis: BasisArrays, units: Array, terms: Array, sums: Array) -> None:
    """Add the weighted (units, rows) `units` to the (rows or fewer, outputs) `sums`.

    `terms` is (UNITS_AT_ONCE, ROWS_AT_ONCE) scratch. They are added in pairs, as `add_record` does, so that a row gets
    the same bits alone as in a batch.
    """
    n_rows = u(units.shape[1])
    for first in range(u(0), u(len(sums)), u(ROWS_AT_ONCE)):
        for k in range(u(len(basis.weights))):
            for block in range(0, len(units), UNITS_AT_ONCE):
                size, gap = min(UNITS_AT_ONCE, len(units) - block), 1
                for unit in range(block, block + size):
                    centred = load(units, u(unit) * n_rows + first, ROWS_AT_ONCE) - basis.means[unit]
                    store(terms, (unit - block) * ROWS_AT_ONCE, centred * basis.weights[k, unit])
                while gap < size:
                    for at in range(0, (size - gap) * ROWS_AT_ONCE, 2 * gap * ROWS_AT_ONCE):
                        store(
                            terms,
                            at,
                            load(terms, at, ROWS_AT_ONCE) + load(terms, at + gap * ROWS_AT_ONCE, ROWS_AT_ONCE),
                        )
                    gap *= 2
                for row in range(min(u(ROWS_AT_ONCE), u(len(sums)) - first)):
                    sums[first + row, k] += terms[0, row]
