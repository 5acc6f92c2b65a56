"""The engine and its frozen form, with curves beside an empty forest."""

from collections import namedtuple
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from streamboost.additive.booster import AdditiveBooster
from streamboost.additive.curves import curve_arrays, flat_curves, restore_curves, sums_by_group
from streamboost.engine import Engine, FrozenEngine
from streamboost.engine.arrays import Arrays, with_new_class
from streamboost.engine.binning import CELLS
from streamboost.engine.frozen import as_matrix
from streamboost.kernels.curves import Curves
from streamboost.kernels.layout import Array
from streamboost.kernels.steps import State
from streamboost.options import Options

CurvedState = namedtuple("CurvedState", [*State._fields, "curves"])  # type: ignore[misc]


class FrozenAdditive(FrozenEngine):
    curves: Curves

    def predict(self, values: Array) -> Array:
        scores, together = np.empty((len(values), self.n_outputs)), np.zeros(self.n_columns, int)
        for first in range(0, len(values), step := max(CELLS // max(self.n_columns, 1), 1)):
            some = as_matrix(values[first : first + step], self.n_columns)
            scores[first : first + step] = (
                self.forest.intercept + sums_by_group(self.curves, self.grid, some, together, 1)[0]
            )
        return scores

    def predict_row(self, row: Array) -> list[float]:
        return self.loss.predictions(self.predict(row[None])).ravel().tolist()

    def to_arrays(self) -> Arrays:
        return super().to_arrays() | curve_arrays(self.curves)

    @classmethod
    def from_arrays(cls, options: Options, classify: bool, saved: Mapping[str, Array]) -> Self:
        frozen = super().from_arrays(options, classify, saved)
        frozen.curves = restore_curves(saved, frozen.grid.categorical, frozen.n_outputs)
        return frozen


class AdditiveEngine(Engine):
    booster_type = AdditiveBooster
    booster: AdditiveBooster
    state: Any

    def __init__(self, options: Options, classify: bool) -> None:
        super().__init__(options, classify)
        self.booster.smooth = options.increment == "spline"

    @property
    def curves(self) -> Curves:
        return self.booster.curves

    def add_columns(self, categorical: Sequence[bool]) -> None:
        self.booster.drop_ahead()
        added = flat_curves(np.array(categorical, bool), self.n_outputs)
        self.booster.curves = Curves._make(map(np.concatenate, zip(self.curves, added, strict=True)))
        super().add_columns(categorical)

    def add_class(self) -> None:
        self.booster.drop_ahead()
        self.booster.curves = self.curves._replace(
            heights=with_new_class(self.curves.heights, 2, max(self.n_outputs + 1, 3))
        )
        super().add_class()

    def assemble(self) -> None:
        super().assemble()
        self.state = CurvedState(*self.state, self.curves)  # type: ignore[call-arg]

    def attend(self) -> None:
        super().attend()
        if self.state.curves is not self.curves:
            self.assemble()

    def frozen(self) -> FrozenAdditive:
        plain = super().frozen()
        frozen = FrozenAdditive(plain.loss, plain.grid, plain.forest)
        frozen.curves = Curves._make(array.copy() for array in self.curves)
        return frozen

    def to_arrays(self) -> Arrays:
        return super().to_arrays() | curve_arrays(self.curves)

    @classmethod
    def from_arrays(cls, options: Options, classify: bool, saved: Mapping[str, Array]) -> Self:
        engine = super().from_arrays(options, classify, saved)
        categorical = engine.booster.binning.grid.categorical[: engine.n_columns]
        engine.booster.curves = restore_curves(saved, categorical, engine.n_outputs)
        engine.assemble()
        return engine
