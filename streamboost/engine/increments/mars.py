"""MARS: the units are lines, hinges at knots drawn from the data, and products of a hinge with a unit in use."""

import numpy as np

from streamboost.engine.increments.expansion import Expansion, Problem, Size
from streamboost.kernels.basis import FACTORS, REACH
from streamboost.kernels.layout import Array

ALONE = Size(n_units=128, n_new=16, n_columns=32, n_rows=12_000, step=2.5, reads_codes=True)
BESIDE_TREES = Size(n_units=32, n_new=8, n_columns=16, n_rows=2500, step=2.2, reads_codes=False)
CANDIDATES = 4  # for each unit that may be added
SINGLE, OFFSPRING = 0.3, 0.4  # their shares. The rest are products of two new hinges


class MarsIncrement(Expansion):
    def __init__(self, size: Size, degree: int) -> None:
        super().__init__(size)
        self.degree = degree

    def candidates(self, problem: Problem) -> tuple[Array, int]:
        n_inputs, n_old, n_new = len(problem.merits), problem.start.n_units, CANDIDATES * self.size.n_new
        units = np.zeros((1 + n_inputs, FACTORS, n_old + n_inputs + n_new), np.float32)
        old, lines, hinges = units[..., :n_old], units[..., n_old : n_old + n_inputs], units[..., n_old + n_inputs :]
        units[0], is_number = 1, problem.start.inputs["scale"] > 0
        old[:], lines[0, 0], lines[1:, 0] = problem.start.projections[..., :n_old], REACH * is_number, np.eye(n_inputs)

        draws, chances = problem.random.random((4, 2, n_new)), problem.merits.cumsum()
        places = chances.searchsorted(draws[0] * chances[-1])
        knots = problem.standard[1 + places, (draws[1] * len(problem.weights)).astype(int)]
        signs = np.where(draws[2] < 0.5, 1, -1)
        knots = np.where(is_number[places], knots, signs < 0)  # of 0 and 1, either is the whole of a side
        hinges[1 + places, [[0], [1]], np.arange(n_new)], hinges[0, :2] = signs, -signs * knots
        n_single, n_offspring = int(SINGLE * n_new), int(OFFSPRING * n_new)
        hinges[:, 1, :n_single] = hinges[:, 2, :n_single]
        if n_old:
            parents = (draws[3, 0, :n_offspring] * n_old).astype(int)
            hinges[:, 1 : self.degree, -n_offspring:] = old[:, : self.degree - 1, parents]
        return units, n_old
