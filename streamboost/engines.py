"""Which engine serves a model's options."""

from typing import Any

from streamboost.engine import Engine, FrozenEngine
from streamboost.losses import choose_loss
from streamboost.options import Options


def engine_types(options: Options, classify: bool) -> tuple[Any, Any]:
    """The one that learns, and its frozen form."""
    if choose_loss(options, classify).traits.labelled:
        return Engine, FrozenEngine
    from streamboost.density import DensityEngine, FrozenDensity

    return DensityEngine, FrozenDensity
