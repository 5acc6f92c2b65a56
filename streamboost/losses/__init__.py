"""One file for each loss."""

from streamboost.errors import OptionError
from streamboost.losses.base import Loss
from streamboost.losses.logistic import Logistic
from streamboost.losses.softmax import Softmax
from streamboost.losses.squared import Squared
from streamboost.options import Options

__all__ = ["Loss", "choose_loss"]


def choose_loss(options: Options, classify: bool, n_outputs: int = 1) -> Loss:
    known = "log" if classify else "squared"
    if options.loss not in (None, known):
        task = "classification" if classify else "regression"
        raise OptionError(f"loss must be {known!r} for {task}, not {options.loss!r}")
    if classify:
        return Softmax() if n_outputs > 1 else Logistic()
    return Squared()
