"""Labels that arrive a fixed number of records late."""

from dataclasses import dataclass, field

import numpy as np

from streamboost.engine import HOLD, LEARN, PREDICT, RELEASE, STEP


def make_steps(actions: np.ndarray | int, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """One step for each row."""
    steps = np.zeros(len(labels), STEP)
    steps["action"], steps["row"], steps["label"], steps["weight"] = actions, np.arange(len(labels)), labels, weights
    return steps


@dataclass
class Waiting:
    """The latest records' labels, oldest first, with NaN for a record that has none. Slots are used in rotation."""

    delay: int = 0
    oldest_slot: int = 0
    labels: np.ndarray = field(default_factory=lambda: np.empty(0))
    weights: np.ndarray = field(default_factory=lambda: np.empty(0))

    def schedule(self, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The steps that predict each new record, and then learn the one that is `delay` before it."""
        steps = make_steps(np.where(np.isnan(labels), PREDICT, HOLD if self.delay else LEARN), labels, weights)
        if not self.delay:
            return steps
        steps["slot"] = (self.oldest_slot + len(self.labels) + np.arange(len(steps))) % (self.delay + 1)
        self.labels, self.weights = np.concatenate([self.labels, labels]), np.concatenate([self.weights, weights])
        releases = self._take(max(0, len(self.labels) - self.delay))
        alone = len(steps) - len(releases)
        both = np.empty(len(steps) + len(releases), STEP)
        both[:alone], both[alone::2], both[alone + 1 :: 2] = steps[:alone], steps[alone:], releases
        return _labelled(both)

    def flush(self) -> np.ndarray:
        steps = _labelled(self._take(len(self.labels)))
        self.delay = self.oldest_slot = 0
        return steps

    def _take(self, count: int) -> np.ndarray:
        steps = make_steps(RELEASE, self.labels[:count], self.weights[:count])
        steps["slot"] = (self.oldest_slot + np.arange(count)) % (self.delay + 1)
        self.oldest_slot = (self.oldest_slot + count) % (self.delay + 1)
        self.labels, self.weights = self.labels[count:], self.weights[count:]
        return steps


def _labelled(steps: np.ndarray) -> np.ndarray:
    idle = (steps["action"] == RELEASE) & np.isnan(steps["label"])
    return steps[~idle] if idle.any() else steps
