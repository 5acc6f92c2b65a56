"""One file for each loss. A module that has a function `make` is a loss of that name."""

import inspect
import math
import pkgutil
from collections.abc import Callable
from importlib import import_module

from streamboost.errors import OptionError
from streamboost.losses.base import Loss, Objective
from streamboost.losses.logistic import Logistic
from streamboost.losses.softmax import Softmax
from streamboost.losses.squared import Squared
from streamboost.options import Options

__all__ = ["Loss", "Objective", "choose_loss"]


def choose_loss(options: Options, classify: bool, n_outputs: int = 1) -> Loss:
    if classify and options.loss in (None, "log"):
        return Softmax() if n_outputs > 1 else Logistic()
    if options.loss == "log":
        raise OptionError("the loss 'log' is for classification, not regression")
    loss = Squared() if options.loss is None or (classify and options.loss == "density") else parse_loss(options.loss)
    if classify:
        raise OptionError(f"loss must be 'log' for classification, not {options.loss!r}")
    return loss


def makers() -> dict[str, Callable[..., Loss]]:
    modules = {each.name: import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__)}
    return {name: module.make for name, module in modules.items() if "make" in vars(module)}


def parse_loss(text: str) -> Loss:
    """A name, and then any parameters, as in "quantile:0.9"."""
    (name, *words), known = text.split(":"), makers()
    if name not in known:
        raise OptionError(f"loss must be one of {', '.join(sorted([*known, 'density', 'log']))}, not {text!r}")
    signature = inspect.signature(known[name])
    try:
        parameters = signature.bind(*map(float, words)).args
    except (TypeError, ValueError):
        parameters = (math.nan,)
    if not all(map(math.isfinite, parameters)):
        form = ":".join([name, *map(str.upper, signature.parameters)])
        raise OptionError(f"write the loss {name} as {form}, not {text!r}")
    return known[name](*parameters)
