"""Which engine serves a model's options. The unusual ones are imported only when needed."""

from typing import Any

from streamboost.engine import Engine, FrozenEngine
from streamboost.errors import OptionError
from streamboost.losses import choose_loss
from streamboost.options import Options


def engine_types(options: Options, classify: bool) -> tuple[Any, Any]:
    """The one that learns, and its frozen form."""
    if not choose_loss(options, classify).traits.labelled:
        from streamboost.density import DensityEngine, FrozenDensity

        if options.increment != "tree":
            raise OptionError("a density is learned by trees, since its reference already has a curve for each field")
        return DensityEngine, FrozenDensity
    if options.increment != "tree":
        from streamboost.additive import AdditiveEngine, FrozenAdditive

        return AdditiveEngine, FrozenAdditive
    return Engine, FrozenEngine
