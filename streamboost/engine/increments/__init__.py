"""What a proposal can be. Each kind meets `protocols.Increment`."""

import functools
from collections.abc import Callable

from streamboost.engine.increments import mars
from streamboost.engine.increments.additive import AdditiveIncrement
from streamboost.engine.increments.bagged import BaggedIncrement
from streamboost.engine.increments.local import LocalIncrement
from streamboost.engine.increments.neural import NeuralIncrement
from streamboost.engine.increments.tree import TreeIncrement
from streamboost.engine.protocols import Increment
from streamboost.options import Options

# The kinds that take turns to propose, for each value of the option `increment`.
KINDS: dict[str, tuple[Callable[[], Increment], ...]] = {
    "auto": (TreeIncrement, functools.partial(mars.MarsIncrement, mars.BESIDE_TREES, degree=2)),
    "tree": (TreeIncrement,),
    "linear": (functools.partial(AdditiveIncrement, smooth=False),),
    "spline": (functools.partial(AdditiveIncrement, smooth=True),),
    "mars": (functools.partial(mars.MarsIncrement, mars.ALONE, degree=3),),
    "neural": (NeuralIncrement,),
    "local": (LocalIncrement,),
    "bagged": (BaggedIncrement,),
}


def new_increments(options: Options) -> list[Increment]:
    is_plain = options.increment == "auto" and (options.recipe == "paper" or options.pasting == "block")
    return [kind() for kind in KINDS["tree" if is_plain else options.increment]]
