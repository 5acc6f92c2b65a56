"""What a proposal can be. Each kind meets `protocols.Increment`."""

import functools
from collections.abc import Callable, Mapping

from streamboost.engine.increments.additive import AdditiveIncrement
from streamboost.engine.increments.tree import TreeIncrement
from streamboost.engine.protocols import Increment, ModelPart
from streamboost.kernels.layout import Array
from streamboost.options import Options

# The kinds that take turns to propose, for each value of the option `increment`.
KINDS: dict[str, tuple[Callable[[], Increment], ...]] = {
    "tree": (TreeIncrement,),
    "linear": (functools.partial(AdditiveIncrement, smooth=False),),
    "spline": (functools.partial(AdditiveIncrement, smooth=True),),
}


def new_increments(options: Options) -> list[Increment]:
    return [kind() for kind in KINDS[options.increment]]


def restore_parts(
    options: Options, saved: Mapping[str, Array], categorical: Array, n_outputs: int
) -> tuple[ModelPart, ...]:
    parts = tuple(part for each in new_increments(options) for part in each.new_parts(categorical, n_outputs))
    for part in parts:
        part.restore(saved)
    return parts
