"""Harrell's concordance of risks with censored times, from each record's pairs with the few before it."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamboost.losses.base import Measure
from streamboost.metrics.prequential import Metrics

PARTNERS = 32


def agreement(order: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """1 where the record that failed first had the higher risk, ½ for equal risks, and 0 if neither failed first."""
    return (np.abs(order) + order * np.sign(gaps)) / 2


class Concordance(Metrics):
    def __init__(self) -> None:
        super().__init__(False, [Measure("concordance", agreement)])
        self._partners = np.zeros((3, PARTNERS))  # labels, then risks with and without the tracker

    def _number_terms(
        self, labels: np.ndarray, tracked: np.ndarray, steady: np.ndarray, forecasts: np.ndarray
    ) -> list[np.ndarray]:
        known = np.hstack([self._partners, [labels, tracked, steady]])
        self._partners = known[:, -PARTNERS:].copy()
        others, *other_risks = sliding_window_view(known[:, :-1], PARTNERS, axis=1)
        own = labels[:, None]
        order = _fails_first(own, others).astype(np.int8) - _fails_first(others, own)
        pairs = np.abs(order).sum(axis=1)
        agreed = [
            agreement(order, risks[:, None] - theirs).sum(axis=1)
            for risks, theirs in zip((tracked, steady), other_risks, strict=True)
        ]
        return [pairs, *agreed, pairs / 2, pairs / 2]  # the naive baselines rank nobody

    def to_arrays(self) -> dict[str, np.ndarray]:
        return super().to_arrays() | {"partners": self._partners}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        super().restore(arrays)
        self._partners = arrays["partners"]


def _fails_first(labels: np.ndarray, others: np.ndarray) -> np.ndarray:
    return (labels > 0) & ((labels < others) | (labels <= -others))
