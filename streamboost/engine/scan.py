"""The policy for files."""

from typing import NamedTuple

from streamboost.kernels.layout import Array


class Reserved(NamedTuple):
    """Rows that neither the trees nor the gate have seen."""

    scores: Array
    labels: Array
    weights: Array
