"""Projection pursuit: turning the projections of ridge functions, all at once, by stochastic gradient descent."""

from typing import NamedTuple

import numpy as np

from streamboost.kernels.basis import UNITS_AT_ONCE, hinge
from streamboost.kernels.jit import kernel
from streamboost.kernels.layout import Array
from streamboost.kernels.simd import f32, full, group_sums, lane, load, mix, store, u, where

BATCH = 32


class Pursuit(NamedTuple):
    seed: int
    n_batches: int
    rate: float  # at first. It falls to nothing
    rounding: float
    ridge: float


@kernel
def pursue(rule: Pursuit, inputs: Array, targets: Array, weights: Array, net: Array, scratch: Array) -> None:
    """Lower the weighted squared error of (rows, outputs) `targets`, given (rows, 1 + inputs) `inputs`.

    `net` is (3, 1 + inputs + outputs, units): the projections and then the output weights; their gradients; and a
    running mean of the gradients' squares, which scales each step. `scratch` is (4, units and outputs or more).
    """
    n_inputs, width = u(inputs.shape[1]), u(net.shape[2])
    values, gradients, squares = net[0], net[1], net[2]
    heights, slopes, errors, offsets = scratch[0], scratch[1], scratch[2], scratch[3]
    zeros = full(f32(0), UNITS_AT_ONCE)
    for batch in range(rule.n_batches):
        for turn in range(BATCH):
            row = mix(rule.seed, batch * BATCH + turn) % u(len(targets))
            for first in range(u(0), width, u(UNITS_AT_ONCE)):
                total = zeros
                for place in range(n_inputs):
                    total = total + load(values, place * width + first, zeros) * inputs[row, place]
                slope = where(total > -rule.rounding, (total + rule.rounding) * (0.5 / rule.rounding), zeros)
                store(heights, first, hinge(total, rule.rounding))
                store(slopes, first, where(slope > 1, 1, slope))
            for k in range(u(targets.shape[1])):
                total = zeros
                for first in range(u(0), width, u(UNITS_AT_ONCE)):
                    total = total + load(heights, first, zeros) * load(values, (n_inputs + k) * width + first, zeros)
                error = lane(group_sums(total, 1), 0) + offsets[k] - targets[row, k]
                errors[k] = weights[row] * error
                offsets[k] -= 0.01 * min(weights[row], 10.0) * error
            for first in range(u(0), width, u(UNITS_AT_ONCE)):
                total = zeros
                for k in range(u(targets.shape[1])):
                    at = (n_inputs + k) * width + first
                    total = total + load(values, at, zeros) * errors[k]
                    store(gradients, at, load(gradients, at, zeros) + load(heights, first, zeros) * errors[k])
                total = total * load(slopes, first, zeros)
                for place in range(n_inputs):
                    at = place * width + first
                    store(gradients, at, load(gradients, at, zeros) + total * inputs[row, place])
        rate, memory = f32(rule.rate * (1 - batch / rule.n_batches)), f32(max(1 / (batch + 1), 0.05))
        for line in range(u(len(values))):
            for unit in range(width):
                gradient = gradients[line, unit] + f32(rule.ridge) * values[line, unit]
                squares[line, unit] += memory * (gradient * gradient - squares[line, unit])
                values[line, unit] -= rate * gradient / (np.sqrt(squares[line, unit]) + f32(1e-6))
                gradients[line, unit] *= f32(0.7)
