"""Which engine serves a task."""

from collections.abc import Mapping

from streamboost.engine.density import DensityEngine, FrozenDensity
from streamboost.engine.engine import BoostedEngine
from streamboost.engine.frozen import FrozenBoosted
from streamboost.engine.protocols import Engine, FrozenEngine, Task
from streamboost.errors import OptionError
from streamboost.kernels.layout import Array
from streamboost.losses import choose_loss
from streamboost.options import Options


def resolve_task(options: Options, task: str) -> Task:
    """Check that the options suit a task. A regression with `loss="density"` is another way to ask for a density."""
    if task == "density" or (task == "regression" and options.loss == "density"):
        if options.loss not in (None, "density"):
            raise OptionError(f"a density has its own loss, not {options.loss!r}")
        if options.increment not in ("auto", "tree"):
            raise OptionError("a density is learned by trees, since its reference already has a curve for each field")
        return "density"
    if task not in ("classification", "regression"):
        raise OptionError(f"task must be 'classification', 'regression' or 'density', not {task!r}")
    choose_loss(options, task == "classification")
    return "classification" if task == "classification" else "regression"


def new_engine(options: Options, task: str) -> Engine:
    task = resolve_task(options, task)
    return DensityEngine(options) if task == "density" else BoostedEngine(options, task)


def restore_engine(options: Options, task: str, saved: Mapping[str, Array]) -> Engine:
    engine = new_engine(options, task)
    engine.restore(saved)
    return engine


def restore_frozen(options: Options, task: str, saved: Mapping[str, Array]) -> FrozenEngine:
    task = resolve_task(options, task)
    if task == "density":
        return FrozenDensity.from_arrays(options, saved)
    return FrozenBoosted.from_arrays(options, task, saved)
