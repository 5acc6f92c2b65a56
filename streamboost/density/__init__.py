"""Density estimation: trees learn the log-odds of real records against synthetic ones from a reference density."""

from streamboost.density.engine import DensityEngine
from streamboost.density.frozen import FrozenDensity

__all__ = ["DensityEngine", "FrozenDensity"]
