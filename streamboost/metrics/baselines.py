"""What the naive baselines would have predicted, given only the labels that the model had."""

import numpy as np

from streamboost.engine import HOLD, RELEASE

CLASSES, USUAL, LAST = range(3)  # the columns of a forecast: classes known, the majority or mean, and the last label


class Baselines:
    def __init__(self, classify: bool) -> None:
        self.classify = classify
        self.latest = np.full(3, -1.0 if classify else 0.0)  # the forecast for the next record
        self.label_counts = np.zeros(2)  # the count of each class; or the count and the sum of the labels
        self.held = np.zeros((0, 3))  # the forecast that was made for each slot

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"latest": self.latest, "tally": self.label_counts, "held": self.held}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        self.latest, self.label_counts, self.held = arrays["latest"], arrays["tally"], arrays["held"]

    def forecasts(self, steps: np.ndarray, learns: np.ndarray, n_classes: int) -> np.ndarray:
        """The forecast that is scored at each step that `learns`."""
        after = self.learn(steps["label"][learns])
        after[:, CLASSES] = n_classes
        waits = np.flatnonzero((steps["action"] == HOLD) | (steps["action"] == RELEASE))
        if not len(waits):
            return after[:-1]
        made = after[np.cumsum(learns) - learns]
        # In order of slot, each release follows its own hold, unless that was in an earlier call.
        waits = waits[np.argsort(steps["slot"][waits], kind="stable")]
        slots, releases = steps["slot"][waits], learns[waits]
        if slots[-1] >= len(self.held):
            self.held = np.pad(self.held, ((0, 2 ** int(slots[-1]).bit_length() - len(self.held)), (0, 0)))
        first = np.concatenate([[True], slots[1:] != slots[:-1]])
        resumed, paired = first & releases, np.flatnonzero(~first & releases)
        made[waits[resumed]] = self.held[slots[resumed]]
        made[waits[paired]] = made[waits[paired - 1]]
        last = np.roll(first, -1)
        self.held[slots[last]] = made[waits[last]]
        return made[learns]

    def learn(self, labels: np.ndarray) -> np.ndarray:
        """The forecasts after none, one, two, ... of these labels."""
        after = np.empty((len(labels) + 1, 3))
        after[0] = self.latest
        if len(labels):
            after[1:, LAST] = labels
            after[1:, USUAL] = self._majorities(labels) if self.classify else self._means(labels)
            self.latest[USUAL:] = after[-1, USUAL:]
        return after

    def _means(self, labels: np.ndarray) -> np.ndarray:
        counts = self.label_counts[0] + np.arange(1, len(labels) + 1)
        sums = np.concatenate([self.label_counts[1:], labels]).cumsum()[1:]
        self.label_counts[:] = counts[-1], sums[-1]
        return sums / counts

    def _majorities(self, labels: np.ndarray) -> np.ndarray:
        codes = labels.astype(
            np.uint16 if len(self.label_counts) + len(labels) < 2**16 else np.intp
        )  # short ones sort fast
        added = np.bincount(codes, minlength=len(self.label_counts))
        if len(added) > len(self.label_counts):
            self.label_counts = np.pad(self.label_counts, (0, len(added) - len(self.label_counts)))
        # Each label's count so far is its class's earlier count, plus its rank within the class.
        counts = np.empty(len(codes) + 1)
        counts[0] = self.label_counts.max()
        ranks = np.arange(1, len(codes) + 1) + (self.label_counts - added.cumsum() + added).repeat(added)
        counts[1:][codes.argsort(kind="stable")] = ranks
        self.label_counts += added
        is_new_majority = counts[1:] > np.maximum.accumulate(counts)[:-1]
        majorities = np.maximum.accumulate(is_new_majority * np.arange(1, len(codes) + 1))
        return np.concatenate([self.latest[USUAL:LAST], labels])[majorities]
