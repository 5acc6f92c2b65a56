"""The log density of a record, with no label. It is learned by `streamboost.density`, whose trees use the log loss."""

from streamboost.losses.base import Measure, Traits
from streamboost.losses.squared import Squared

TRAITS = Traits(l2=0.0, measures=(Measure("log_density", lambda _, predictions: predictions),), labelled=False)


class Density(Squared):
    @property
    def traits(self) -> Traits:
        return TRAITS


def make() -> Density:
    return Density()
