"""A density that no longer learns."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np

from streamboost.density.reference import Reference
from streamboost.engine import FrozenEngine
from streamboost.engine.arrays import Arrays, length_of, require
from streamboost.kernels.layout import Array
from streamboost.losses.density import Density
from streamboost.options import Options


def contrast_options(options: Options) -> Options:
    """For the engine that tells real rows from synthetic ones. They alternate, which a tracker would notice."""
    return replace(options, loss=None, interval=None, tracker=False, memory_mb=max(options.memory_mb // 2, 8))


class Contrasted:
    """A log density is the reference's, plus the log-odds that the record is real."""

    loss = Density()
    n_outputs = 1
    reference: Reference
    contrast: Any
    categorical: list[bool]  # of every column. The reference may not know the latest ones yet

    @property
    def n_columns(self) -> int:
        return len(self.categorical)

    @property
    def n_trees(self) -> int:
        return self.contrast.n_trees

    def predict(self, values: Array) -> Array:
        rows, log_densities = self.reference.describe(values)
        return log_densities[:, None] + self.contrast.predict(rows)

    def surprise(self, values: Array) -> Array:
        """A fault that recurs forms a lump of its own, which is dense. So rare values count even if they agree."""
        return -np.minimum(self.predict(values)[:, 0], self.reference.apart.describe(values)[1])

    def to_arrays(self) -> Arrays:
        return (
            self.reference.to_arrays() | self.contrast.to_arrays() | {"categorical": np.array(self.categorical, bool)}
        )

    def restore(self, contrast: Any, saved: Mapping[str, Array]) -> None:
        self.reference, self.contrast = Reference.from_arrays(saved), contrast
        require(length_of(saved, "categorical", 1) >= self.reference.n_columns, "the reference has too many columns")
        require(
            (contrast.n_columns, contrast.n_outputs) == (len(self.reference.categorical), 1), "the trees do not fit"
        )
        self.categorical = saved["categorical"].astype(bool).tolist()


class FrozenDensity(Contrasted):
    def predict_row(self, row: Array) -> list[float]:
        return self.predict(row[None])[0].tolist()

    @classmethod
    def from_arrays(cls, options: Options, classify: bool, saved: Mapping[str, Array]) -> Self:
        frozen = cls()
        frozen.restore(FrozenEngine.from_arrays(contrast_options(options), True, saved), saved)
        return frozen
