"""Estimating ΔJ on the validation buffer."""

from typing import Any

import numpy as np

from streamboost.kernels.jit import kernel
from streamboost.kernels.layout import CHUNK, Array, Outputs, Rows
from streamboost.kernels.loss import count_outputs, row_loss
from streamboost.kernels.numerics import u
from streamboost.kernels.sample import chunk_means


@kernel
def estimate_delta_j(
    loss: Any, outputs: Outputs, rows: Rows, begin: int, intercepts: Array, trial: Array, means: Array
) -> tuple[float, float, float]:
    """How far the held-out rows' loss falls if `trial` replaces their sums, and the second intercept the first.

    Returns ΔJ, its standard error, and the loss before.
    """
    width = count_outputs(outputs, intercepts[0])
    total = squares = count = before = 0.0
    for first in range(0, len(trial), CHUNK):
        size = min(CHUNK, len(trial) - first)
        for side in range(2):
            sums = trial[first : first + size] if side else rows.sums[begin + first : begin + first + size]
            chunk_means(loss, outputs, intercepts[side], sums, means[side])
        for at in range(u(size)):
            row = u(begin + first) + at
            if rows.held_out[row]:
                old = rows.weights[row] * row_loss(loss, outputs, rows.labels[row], means[0], at * width)
                fall = old - rows.weights[row] * row_loss(loss, outputs, rows.labels[row], means[1], at * width)
                total, squares, count, before = total + fall, squares + fall * fall, count + 1, before + old
    return total, np.sqrt(max(squares - total * total / max(count, 1.0), 0.0)), before
