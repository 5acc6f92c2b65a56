"""The part of a model that `mars` and `neural` increments add up to."""

from collections.abc import Mapping
from typing import Self

import numpy as np

from streamboost.engine.arrays import Arrays, aligned, length_of, require, resized, restore, under, with_new_class
from streamboost.kernels.basis import (
    FACTORS,
    INPUT,
    ROWS_AT_ONCE,
    UNITS_AT_ONCE,
    BasisArrays,
    add_units,
    write_inputs,
    write_units,
)
from streamboost.kernels.layout import Array, BinEdges

ROWS = 2048  # handled at once, so that the units stay in the cache


def standardise(inputs: Array, values: Array, rows: Array) -> Array:
    """The (1 + inputs, rows) inputs of some of the (columns, rows) `values`, padded to whole blocks of rows."""
    standard = aligned((1 + len(inputs), len(rows) + -len(rows) % ROWS_AT_ONCE), np.float32)
    write_inputs(inputs, values, rows, standard)
    return standard


class Basis(BasisArrays):
    """Meets `protocols.ModelPart`. Each accepted proposal replaces it whole."""

    @classmethod
    def blank(cls, n_inputs: int, n_units: int, n_outputs: int, rounding: float, n_columns: int) -> Self:
        width = n_units + -n_units % UNITS_AT_ONCE
        return cls(
            inputs=np.zeros(n_inputs, INPUT),
            projections=np.zeros((1 + n_inputs, FACTORS, width), np.float32),
            means=np.zeros(width, np.float32),
            weights=np.zeros((n_outputs, width), np.float32),
            rounding=rounding,
            strengths=np.zeros(n_columns),
        )

    @property
    def n_units(self) -> int:
        """They come first, and only padding is 0 on average."""
        return int(np.count_nonzero(self.means))

    def add_standardised(self, standard: Array, sums: Array) -> None:
        units = aligned((self.n_units, standard.shape[1]), np.float32, np.empty)
        write_units(self.projections, self.rounding, standard, units)
        add_units(self, units, np.empty((UNITS_AT_ONCE, ROWS_AT_ONCE), np.float32), sums)

    def add_rows(self, values: Array, bins: Array, begin: int, sums: Array) -> None:
        for first in range(0, len(sums) if len(self.means) else 0, ROWS):
            some = sums[first : first + ROWS]
            rows = np.arange(begin + first, begin + first + len(some), dtype=np.uint32)
            self.add_standardised(standardise(self.inputs, values, rows), some)

    def by_field(self, values: Array, bins: Array, fields: Array, n_fields: int) -> Array:
        """Each unit is shared out from where all inputs are 0.

        Its factors get their Shapley values, which their inputs share as they do the projection. What the unit is
        above its mean at that start goes to the inputs by the squares of their coefficients.
        """
        sums = np.zeros((n_fields, values.shape[1], len(self.weights)), np.float32)
        projections, weights = self.projections[..., : self.n_units].astype(float), self.weights[:, : self.n_units].T
        start, squares = self.hinges(projections[0]), (projections[1:] ** 2).sum(axis=1)
        constants = squares / squares.sum(axis=0) * (start.prod(axis=0) - self.means[: self.n_units]) @ weights
        for first in range(0, values.shape[1], ROWS):
            rows = np.arange(first, min(first + ROWS, values.shape[1]), dtype=np.uint32)
            inputs = standardise(self.inputs, values, rows)[1:, : len(rows)]
            moves = np.einsum("ir,ifu->rfu", inputs, projections[1:])
            rises = self.hinges(projections[0] + moves) - start
            slopes = np.divide(rises, moves, out=np.zeros_like(moves), where=moves != 0)
            (a, b), (rise_a, rise_b) = ([np.roll(each, by, -2) for by in (1, 2)] for each in (start, rises))
            slopes *= a * b + (a * rise_b + b * rise_a) / 2 + rise_a * rise_b / 3  # the other two factors, on average
            for place, field in enumerate(fields[self.inputs["column"]]):
                rates = np.einsum("rfu,fu->ru", slopes, projections[1 + place]) @ weights
                sums[field, rows] += inputs[place, :, None] * rates + constants[place]
        return sums

    def hinges(self, projected: Array) -> Array:
        bend = (projected + self.rounding).clip(0, 2 * self.rounding)
        return (projected - self.rounding).clip(0) + bend**2 / (4 * self.rounding or 1)

    def decay(self, keep: float) -> None:
        self.weights[:] *= keep
        self.strengths[:] *= keep

    def scaled(self, factor: float) -> Self:
        return self._replace(weights=np.float32(factor) * self.weights + 0, strengths=abs(factor) * self.strengths)

    def with_columns(self, categorical: Array) -> Self:
        return self._replace(strengths=resized(self.strengths, len(self.strengths) + len(categorical)))

    def with_class(self, n_outputs: int) -> Self:
        return self._replace(weights=with_new_class(self.weights, 0, n_outputs))

    def rebinned(self, bin_edges: BinEdges, moments: Array) -> Self:
        return self

    def to_arrays(self) -> Arrays:
        return under("basis", {name: each for name, each in self._asdict().items() if name != "rounding"})

    def restored(self, saved: Mapping[str, Array]) -> Self:
        n_inputs, n_units = length_of(saved, "basis.inputs.column", 1), length_of(saved, "basis.means", 1)
        require(n_inputs <= 256 and n_units <= 256, "the basis is too large")
        new = self.blank(n_inputs, n_units, len(self.weights), self.rounding, len(self.strengths))
        restore(new.to_arrays(), saved, unbounded=("basis.inputs.centre",))
        require((new.inputs["column"] >= 0) & (new.inputs["column"] < len(new.strengths)), "an input reads no column")
        require(new.strengths >= 0, "the basis does not fit")
        return new
