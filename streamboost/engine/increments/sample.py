"""The sample of the fit buffer that an increment is fitted on."""

import numpy as np

from streamboost.kernels.layout import CHUNK, Array, FitSample, HistoryRows
from streamboost.kernels.sample import Sampling, draw_sample
from streamboost.losses import Loss


def round_up(size: int) -> int:
    """To one of a few sizes in each doubling, so that scratch is seldom made again."""
    step = 1 << max(size.bit_length() - 2, 4)
    return -(-size // step) * step


class RowSampler:
    def __init__(self) -> None:
        self.shape = 0, 0

    def draw(self, loss: Loss, rows: HistoryRows, intercept: Array, sampling: Sampling) -> int:
        """Fill in `sample`, and return its size."""
        n_rows, n_outputs = shape = round_up(sampling.end - sampling.begin + 1), len(intercept)
        if shape != self.shape:
            self.shape = shape
            self.sample = FitSample(
                rows=np.empty(n_rows, np.uint32),
                weights=np.empty(n_rows, np.float32),
                gradients=np.empty(n_rows * n_outputs, np.float32),
                hessians=np.empty(n_rows * n_outputs, np.float32),
                magnitudes=np.empty(n_rows, np.float32),
                means=np.empty(CHUNK * n_outputs),
            )
        return draw_sample(loss, loss.traits.outputs, intercept, rows, sampling, self.sample)
