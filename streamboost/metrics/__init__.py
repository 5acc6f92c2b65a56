"""Test-then-train metrics, in bounded memory, and the same however the records are batched."""

from streamboost.metrics.prequential import Metrics

__all__ = ["Metrics"]
