"""What a model says of a batch."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamboost.encoding.labels import Label, sorted_codes

BOUNDS = ("lower", "upper")


@dataclass(frozen=True)
class Predictions:
    """A regression has only `values`. For classes, `values` is (rows, classes), in the sorted order of `classes`."""

    values: np.ndarray  # a row is NaN if no class was known yet
    classes: list[Label] | None = None
    chosen: np.ndarray | None = None  # each row's index into `classes`, or -1
    bounds: np.ndarray | None = None  # (rows, 2), if the model has intervals

    def __len__(self) -> int:
        return len(self.values)

    def to_list(self) -> list[Any]:
        """Each row's number or class, or None."""
        return self.to_numpy().tolist()

    def to_numpy(self) -> np.ndarray:
        if self.classes is None or self.chosen is None:
            return self.values
        if len(set(map(type, self.classes))) == 1 and not isinstance(self.classes[0], str) and (self.chosen >= 0).all():
            return np.array(self.classes)[self.chosen]
        return np.array([*self.classes, None], object)[self.chosen]

    @classmethod
    def gather(
        cls, parts: list[tuple[np.ndarray, int]], classes: list[Label] | None, bounded: bool = False
    ) -> "Predictions":
        """Each part is the loss's predictions for some rows, and how many classes were known when they were made."""
        if bounded:
            table = np.concatenate([np.empty((0, 3)), *(values for values, _ in parts)])
            return cls(table[:, 0].copy(), bounds=table[:, 1:])
        if classes is None:
            return cls(np.concatenate([values for values, _ in parts]) if parts else np.empty(0))
        order = sorted_codes(classes)
        places = np.argsort(order)  # by code
        size, start = sum(len(values) for values, _ in parts), 0
        probabilities, chosen = np.zeros((size, len(classes))), np.full(size, -1)
        for values, known in parts:
            rows = slice(start, start := start + len(values))
            if known:
                probabilities[rows, places[:known]] = values if known > 1 else 1
                chosen[rows] = places[values[:, :known].argmax(axis=1)]  # a tie goes to the class learned first
            else:
                probabilities[rows] = np.nan
        return cls(probabilities, [classes[code] for code in order], chosen)

    @classmethod
    def join(cls, pieces: list["Predictions"]) -> "Predictions":
        """Consecutive batches' predictions as one. An earlier batch gave a later class no probability."""
        if len(pieces) == 1:
            return pieces[0]
        if (classes := pieces[-1].classes) is None:
            bounds = [piece.bounds for piece in pieces if piece.bounds is not None]
            values = np.concatenate([piece.values for piece in pieces])
            return cls(values, bounds=np.concatenate(bounds) if bounds else None)
        place_of = {label: place for place, label in enumerate(classes)}
        values, chosen, start = np.zeros((sum(map(len, pieces)), len(classes))), np.empty(sum(map(len, pieces)), int), 0
        for piece in pieces:
            rows = slice(start, start := start + len(piece))
            places = np.array([*(place_of[label] for label in piece.classes or ()), -1])
            values[rows, places[:-1]], chosen[rows] = piece.values, places[piece.chosen]
        values[chosen < 0] = np.nan
        return cls(values, classes, chosen)
