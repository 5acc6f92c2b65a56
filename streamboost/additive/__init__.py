"""Linear and spline increments, which take the place of trees in the same six steps."""

from streamboost.additive.engine import AdditiveEngine, FrozenAdditive

__all__ = ["AdditiveEngine", "FrozenAdditive"]
