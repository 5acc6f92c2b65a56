"""The learner itself. It knows only numeric matrices."""

from streamboost.engine.engine import Engine, Scores
from streamboost.engine.frozen import FrozenEngine
from streamboost.engine.scan import Reserved
from streamboost.kernels.layout import HOLD, LEARN, PREDICT, RELEASE, STEP

__all__ = ["HOLD", "LEARN", "PREDICT", "RELEASE", "STEP", "Engine", "FrozenEngine", "Reserved", "Scores"]
