"""The learner itself. It knows only numeric matrices."""

from streamboost.engine.protocols import Engine, FrozenEngine, Reserved, Scores, Task
from streamboost.engine.tasks import new_engine, resolve_task, restore_engine, restore_frozen
from streamboost.kernels.layout import HOLD, LEARN, PREDICT, RELEASE, STEP

__all__ = [
    "HOLD",
    "LEARN",
    "PREDICT",
    "RELEASE",
    "STEP",
    "Engine",
    "FrozenEngine",
    "Reserved",
    "Scores",
    "Task",
    "new_engine",
    "resolve_task",
    "restore_engine",
    "restore_frozen",
]
