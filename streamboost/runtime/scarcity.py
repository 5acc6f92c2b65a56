"""Whether half of a class's labels are being lost. One trial is often too short to tell, so the evidence is added up.

It is a cumulative sum of log likelihood ratios, which never falls below 0. With 100 rare positives due, 50 add 15 to
it, and 100 take 19 from it. What is due is the lower of the class's usual share and what the records' fields call for.

Real streams swing by more than chance, as late flights do with the weather, and so their trials prove less. Lost labels
only ever lower a count, so the swings upwards show how much less.
"""

import math

import msgspec
import numpy as np

from streamboost.model.challenge import Trial, is_clearly_worse
from streamboost.model.predictor import Predictor

ENOUGH_EVIDENCE, MAX_EVIDENCE = 10.0, 20.0  # it has a ceiling, so that right labels soon clear it
HALF_LIFE = 20_000  # labels
MIN_SHARE = 1e-4


class Scarcity(msgspec.Struct):
    """Of one of two classes."""

    evidence: float = 0.0
    share: float = 0.0  # the usual one, when there was last no evidence
    counted: int = 0  # the labels learned at the last trial, which the next may overlap
    n_labels: float = 0.0  # fading, like the next
    swings: float = 0.0  # the sum over them of their trial's squared rise in standard errors. By chance it is half


class ScarcityTest:
    def __init__(self, code: int, known: Scarcity) -> None:
        self.code, self.known = code, known
        self.reference: Predictor | None = None  # in service when there was last no evidence. Later ones have adapted

    def is_scarce(self, trial: Trial, incumbent: Predictor, usual: list[float], unseen: np.ndarray | None) -> bool:
        """`usual` are counts by class. `unseen` are the challenger's losses, unless it has learned these labels."""
        known = self.known
        if not known.evidence:  # less a standard error, since some of it may be luck
            self.reference, known.share = None, (usual[self.code] - math.sqrt(usual[self.code])) / sum(usual)
        self.reference = self.reference or incumbent
        probabilities, is_one = trial.predictions(self.reference)[:, self.code], trial.labels == self.code
        if (n_new := trial.model.n_learned - known.counted) > 0:
            self._add(is_one[-n_new:], float(probabilities[-n_new:].mean()))
        known.counted = trial.model.n_learned
        if known.evidence >= ENOUGH_EVIDENCE and unseen is not None:
            thinned = probabilities * min(is_one.mean() / max(probabilities.mean(), MIN_SHARE), 1)
            if is_clearly_worse(trial.of_probabilities(np.where(is_one, thinned, 1 - thinned)), unseen):
                known.evidence = 0.0  # the challenger has learned more than that the class is rarer
        return known.evidence >= ENOUGH_EVIDENCE

    def _add(self, is_one: np.ndarray, predicted: float) -> None:
        known, size, count = self.known, len(is_one), int(is_one.sum())
        low, high = np.clip(sorted([known.share, predicted]), MIN_SHARE, 1 - MIN_SHARE).tolist()
        rise, kept = max(count - size * high, 0) / math.sqrt(size * high * (1 - high)), 0.5 ** (size / HALF_LIFE)
        known.n_labels, known.swings = kept * known.n_labels + size, kept * known.swings + size * rise**2
        added = (size - count) * math.log((1 - low / 2) / (1 - low)) - count * math.log(2)
        overdispersion = max(2 * known.swings / known.n_labels, 1)
        known.evidence = min(max(known.evidence + added / overdispersion, 0.0), MAX_EVIDENCE)
