"""Projection pursuit: the units are smooth ridge functions, whose projections are learned as a network's are."""

import numpy as np

from streamboost.engine.increments.expansion import Expansion, Problem, Size
from streamboost.kernels.basis import FACTORS
from streamboost.kernels.layout import Array
from streamboost.kernels.ridges import Pursuit, pursue

SIZE = Size(n_units=64, n_new=0, n_columns=32, n_rows=12_000, step=2.0, reads_codes=True)
N_BATCHES, WEIGHT_DECAY = 150, 0.02
RATE = 0.025  # times λ, or the noise of the descent would drown a small step
FIRST_INPUTS, FIRST_SPREAD = 2.0, 3.0  # a new ridge starts on about so many inputs, with coefficients of this size


class NeuralIncrement(Expansion):
    rounding = 0.5

    def __init__(self) -> None:
        super().__init__(SIZE)

    def candidates(self, problem: Problem) -> tuple[Array, int]:
        """The old ridges and random ones in the free places, all turned towards the targets."""
        start, random, width = problem.start, problem.random, self.size.n_units
        n_lines, n_old, (n_outputs, n_rows) = len(start.projections), start.n_units, problem.targets.shape
        inputs, net = problem.standard[:, :n_rows].T.copy(), np.zeros((3, n_lines + n_outputs, width), np.float32)
        projections, weights = net[0, :n_lines], net[0, n_lines:]
        chances = FIRST_INPUTS * problem.merits / problem.merits.sum()
        projections[1:] = FIRST_SPREAD * random.normal(size=(n_lines - 1, width))
        projections[1:] *= random.random((n_lines - 1, width)) < chances[:, None]
        bends = inputs[random.integers(n_rows, size=width), 1:].T  # each ridge has its corner at a row
        projections[0] = -(projections[1:] * bends).sum(axis=0)
        projections[:, :n_old], weights[:, :n_old] = start.projections[:, 0, :n_old], start.weights[:, :n_old]
        scratch = np.zeros((4, max(width, n_outputs)), np.float32)
        mean_targets = (problem.targets * problem.weights).sum(axis=1)
        scratch[3, :n_outputs] = mean_targets - (start.weights * start.means).sum(axis=1)
        rule = Pursuit(int(random.integers(2**62)), N_BATCHES, RATE * problem.step, self.rounding, WEIGHT_DECAY)
        targets = problem.targets.T.astype(np.float32, order="C")
        pursue(rule, inputs, targets, np.float32(n_rows * problem.weights), net, scratch)
        units = np.zeros((n_lines, FACTORS, width), np.float32)
        units[0], units[:, 0] = 1, projections
        return units, width
