"""History by entity, ids and text: the columns that a model makes for itself, between the encoder and the engine."""

from streamboost.features.features import Features
from streamboost.features.plan import Plan
from streamboost.features.scanning import ScannedRows

__all__ = ["Features", "Plan", "ScannedRows"]
