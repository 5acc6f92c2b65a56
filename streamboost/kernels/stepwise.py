"""Stepwise least squares: which of some units to keep, and their weights."""

from typing import Any, NamedTuple

from streamboost.kernels.basis import ROWS_AT_ONCE
from streamboost.kernels.jit import helper, kernel
from streamboost.kernels.layout import Array
from streamboost.kernels.simd import count, f32, full, group_sums, lane, load, u


class Selection(NamedTuple):
    n_old: int  # the first units, which start in the model
    max_new: int
    max_units: int
    ridge: float
    to_enter: float  # the least fall in squared error for which a unit is taken
    to_stay: float


@helper
def total_of(lanes: Any) -> float:
    return lane(group_sums(lanes, 1), 0)


@kernel
def cross_products(lines: Array, means: Array, products: Array) -> None:
    """`lines` are units, then targets, and last the square roots of the rows' weights, whose squares sum to 1.

    Centres and weighs them, and fills in the (units, units + targets) `products`.
    """
    n_rows, last, zeros = u(lines.shape[1]), u(len(lines) - 1), full(f32(0), ROWS_AT_ONCE)
    for line in range(last):
        total = zeros
        for at in range(u(0), n_rows, count(zeros)):
            roots = load(lines, last * n_rows + at, zeros)
            total = total + load(lines, line * n_rows + at, zeros) * roots * roots
        means[line] = total_of(total)
        for at in range(n_rows):
            lines[line, at] = (lines[line, at] - means[line]) * lines[last, at]
        n_units = min(line + u(1), u(len(products)))
        for first in range(u(0), n_units, u(3)):  # three at a time, since loads are what takes the time
            units, a, b, c = (first, min(first + u(1), last), min(first + u(2), last)), zeros, zeros, zeros
            for at in range(u(0), n_rows, count(zeros)):
                own = load(lines, line * n_rows + at, zeros)
                a = a + own * load(lines, units[0] * n_rows + at, zeros)
                b = b + own * load(lines, units[1] * n_rows + at, zeros)
                c = c + own * load(lines, units[2] * n_rows + at, zeros)
            totals = total_of(a), total_of(b), total_of(c)
            for unit in range(first, min(first + u(3), n_units)):
                products[unit, line] = totals[unit - first]
                if line < len(products):
                    products[line, unit] = totals[unit - first]


@helper
def sweep_unit(table: Array, unit: int) -> None:
    """Take a unit into the regression, or out again: the sweep operator is its own inverse.

    The targets' columns then hold the weights of the units that are in, and for the others their products with the
    residuals. Either way, that entry squared, over the diagonal, is what sweeping the unit changes the error by:

        units  target       sweep the first      the second would gain 1² / 2, and the first's leaving cost 2² / 0.25
        4  2     8          0.25  0.5     2
        2  3     5          -0.5  2       1
    """
    own, pivot = table[unit], table[unit, unit]
    own[unit] = 1.0
    for at in range(u(len(own))):
        own[at] /= pivot
    for other in range(len(table)):
        if other != unit:
            line, factor = table[other], table[other, unit]
            line[unit] = 0.0
            for at in range(u(len(own))):
                line[at] -= factor * own[at]


@kernel
def select_units(rule: Selection, table: Array, chosen: Array) -> None:
    """Sweep in the old units, then the best of the others, and then sweep out the weakest. `chosen` starts false."""
    n_units, size, n_new = len(table), 0, 0
    for unit in range(n_units):
        table[unit, unit] += rule.ridge + 1e-4 * table[unit, unit]  # the products are only as exact as float32
    for turn in range(3 * n_units):
        best, adds = turn, n_new < rule.max_new
        if turn >= rule.n_old:
            best, bar = -1, rule.to_enter if adds else -1e300 if size > rule.max_units else -rule.to_stay
            for unit in range(n_units):
                change = 0.0
                for target in range(n_units, table.shape[1]):
                    change += table[unit, target] ** 2 / table[unit, unit]
                if chosen[unit] != adds and (change if adds else -change) > bar:
                    best, bar = unit, change if adds else -change
            n_new = n_new + 1 if best >= 0 else rule.max_new
        if best >= 0:
            sweep_unit(table, best)
            chosen[best] = not chosen[best]
            size += 1 if chosen[best] else -1
        elif not adds:
            break
