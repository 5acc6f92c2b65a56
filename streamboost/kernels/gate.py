"""Estimating ΔJ on the validation buffer."""

import numpy as np

from streamboost.kernels.jit import kernel
from streamboost.kernels.layout import CHUNK, Array, HistoryRows, Outputs
from streamboost.kernels.loss import CompiledLoss, count_outputs, row_loss
from streamboost.kernels.sample import chunk_means
from streamboost.kernels.simd import u


@kernel
def estimate_delta_j(
    loss: CompiledLoss,
    outputs: Outputs,
    rows: HistoryRows,
    begin: int,
    intercept: Array,
    trial_intercept: Array,
    trial: Array,
    means: Array,
) -> tuple[float, float]:
    """How far the held-out rows' loss falls if `trial` replaces their sums and `trial_intercept` the intercept.

    Returns ΔJ and its standard error.
    """
    width = count_outputs(outputs, intercept)
    total = squares = count = 0.0
    for first in range(0, len(trial), CHUNK):
        size = min(CHUNK, len(trial) - first)
        for side in range(2):
            sums = trial[first : first + size] if side else rows.sums[begin + first : begin + first + size]
            chunk_means(loss, outputs, trial_intercept if side else intercept, sums, means[side])
        for at in range(u(size)):
            row = u(begin + first) + at
            if rows.held_out[row]:
                old = rows.weights[row] * row_loss(loss, outputs, rows.labels[row], means[0], at * width)
                fall = old - rows.weights[row] * row_loss(loss, outputs, rows.labels[row], means[1], at * width)
                total, squares, count = total + fall, squares + fall * fall, count + 1
    return total, np.sqrt(max(squares - total * total / max(count, 1.0), 0.0))


@kernel
def mean_loss(
    loss: CompiledLoss, outputs: Outputs, rows: HistoryRows, begin: int, intercept: Array, sums: Array, means: Array
) -> float:
    """Of at most a chunk of rows, if they had these sums."""
    chunk_means(loss, outputs, intercept, sums, means)
    width, total = count_outputs(outputs, intercept), 0.0
    for at in range(u(len(sums))):
        row = u(begin) + at
        total += rows.weights[row] * row_loss(loss, outputs, rows.labels[row], means, at * width)
    return total / len(sums)
