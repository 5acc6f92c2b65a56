"""Drawing the rows that a proposal is fitted on."""

from typing import NamedTuple

from streamboost.kernels.jit import helper, kernel
from streamboost.kernels.layout import CHUNK, Array, FitSample, HistoryRows, Outputs
from streamboost.kernels.loss import CompiledLoss, count_outputs, pick, to_means
from streamboost.kernels.simd import f32, full, group_sums, lane, load, u, uniform


class Sampling(NamedTuple):
    seed: int
    begin: int
    fresh: int  # rows from here on are left out if they are held out
    end: int
    share: float  # of the rows, on average
    focus: float  # the part of a row's probability that follows the size of its gradient
    unit: float = 0.0  # one record's usual weight, where that is not the rows' mean


@helper
def chunk_means(loss: CompiledLoss, outputs: Outputs, intercept: Array, sums: Array, means: Array) -> None:
    width = count_outputs(outputs, intercept)
    for row in range(u(len(sums))):
        for k in range(width):
            means[row * width + k] = intercept[k] + lane(load(sums, row * width + k, 1), 0)
    to_means(loss, outputs, means, len(sums), width)


@helper
def sum_of(values: Array, size: int) -> float:
    """A sum in a fixed order that still uses the vector unit."""
    partial, whole = full(f32(0), 16), size - size % 16
    for at in range(0, whole, 16):
        partial = partial + load(values, at, 16)
    total = float(lane(group_sums(partial, 1), 0))
    for at in range(whole, size):
        total += values[at]
    return total


@kernel
def draw_sample(
    loss: CompiledLoss, outputs: Outputs, intercept: Array, rows: HistoryRows, draw: Sampling, sample: FitSample
) -> int:
    """Delegate sampling: a row's probability grows with its gradient, and its weight undoes that. Returns the size."""
    width, n = count_outputs(outputs, intercept), draw.end - draw.begin
    gradients, hessians, magnitudes, means = sample.gradients, sample.hessians, sample.magnitudes, sample.means
    weights, held_out = rows.weights[draw.begin : draw.end], rows.held_out[draw.begin : draw.end]
    labels, fresh = rows.labels[draw.begin : draw.end], u(max(draw.fresh - draw.begin, 0))
    for first in range(u(0), u(n), u(CHUNK)):
        size = min(u(CHUNK), u(n) - first)
        chunk_means(loss, outputs, intercept, rows.sums[u(draw.begin) + first : u(draw.begin) + first + size], means)
        if pick(outputs, 0, 1):
            # All classes are first taken for wrong, in one flat loop. The right one's gradient is as large as theirs.
            for at in range(size * width):
                gradients[first * width + at] = loss.gradient(0.0, means[at])
                hessians[first * width + at] = loss.hessian(0.0, means[at])
            for at in range(size):
                row, right = first + at, u(labels[first + at])
                gradient = gradients[row * width + right] = loss.gradient(1.0, means[at * width + right])
                magnitudes[row] = abs(gradient) * weights[row]
        else:
            for at in range(size):
                row, gradient = first + at, loss.gradient(labels[first + at], means[at])
                gradients[row], hessians[row] = gradient, loss.hessian(labels[row], means[at])
                magnitudes[row] = abs(gradient) * weights[row]
    for row in range(fresh, u(n)):
        magnitudes[row] *= not held_out[row]

    total = sum_of(magnitudes, n)
    floor, slope = draw.share * (1 - draw.focus), draw.share * draw.focus * n / total if total > 0 else 0.0
    for row in range(u(n)):
        probability = min(1.0, floor + slope * magnitudes[row])
        magnitudes[row] = probability if uniform(draw.seed, row) < probability else 0.0
    for row in range(fresh, u(n)):
        magnitudes[row] *= not held_out[row]
    size = u(0)
    for row in range(u(n)):
        sample.rows[size] = row
        size += u(magnitudes[row] > 0)

    # Weights are scaled to a mean of 1 over the rows, so that the L2 term means the same whatever their unit.
    weight_sum = count = 0.0
    for at in range(size):
        row = sample.rows[at]
        stands_for = sample.weights[at] = f32(1) / magnitudes[row]
        weight_sum, count = weight_sum + weights[row] * stands_for, count + stands_for
    scale = 1 / draw.unit if draw.unit else count / weight_sum
    for at in range(size):
        row = u(sample.rows[at])
        weight = f32(weights[row] * scale * sample.weights[at])
        sample.rows[at], sample.weights[at] = row + u(draw.begin), weight
        for k in range(width):
            gradients[at * width + k] = weight * gradients[row * width + k]
            hessians[at * width + k] = weight * hessians[row * width + k]
    return int(size)
