"""What a model says of a batch."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain

import numpy as np

from streamboost.encoding.classes import Label, of_one_type, sorted_codes


@lru_cache(16, typed=True)
def _sorting(*classes: Label) -> tuple[list[int], np.ndarray]:
    """The codes in sorted order, and each code's place in that."""
    return (order := sorted_codes(list(classes))), np.argsort(order)


@lru_cache(16, typed=True)
def _plain_array(*classes: Label) -> np.ndarray | None:
    """None unless an array of numbers holds them as they are. Huge integers might be rounded."""
    is_plain = len(set(map(type, classes))) == 1 and not isinstance(classes[0], str)
    return plain if is_plain and (plain := np.array(classes)).tolist() == list(classes) else None


@dataclass(slots=True)
class Predictions:
    """A regression has only `values`. For classes, `values` is (rows, classes), in the sorted order of `classes`."""

    values: np.ndarray  # a row is NaN if no class was known yet
    classes: list[Label] | None = None
    chosen: np.ndarray | None = None  # each row's index into `classes`, or -1
    bounds: np.ndarray | None = None  # (rows, bound_names), if the model has intervals or quantiles
    bound_names: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.values)

    def to_list(self) -> list[Label | None]:
        """Each row's number or class, or None."""
        if self.classes is None or self.chosen is None:
            return self.values.tolist()
        return list(map([*self.classes, None].__getitem__, self.chosen.tolist()))

    def to_numpy(self) -> np.ndarray:
        if self.classes is None or self.chosen is None:
            return self.values
        if (plain := _plain_array(*self.classes)) is not None and not np.count_nonzero(self.chosen < 0):
            return plain[self.chosen]
        return np.array([*self.classes, None], object)[self.chosen]

    def of_one_type(self) -> list[Label | None]:
        """Each row's class, or None, for a container whose columns are typed."""
        return np.array([*of_one_type(self.classes or []), None], object)[self.chosen].tolist()

    @classmethod
    def gather(
        cls, parts: list[tuple[np.ndarray, int]], classes: list[Label] | None, bound_names: Sequence[str] = ()
    ) -> "Predictions":
        """Each part is the loss's predictions for some rows, and how many classes were known when they were made."""
        if bound_names:
            table = np.concatenate([np.empty((0, 1 + len(bound_names))), *(values for values, _ in parts)])
            return cls(table[:, 0].copy(), bounds=table[:, 1:], bound_names=bound_names)
        if classes is None:
            return cls(parts[0][0] if len(parts) == 1 else np.concatenate([np.empty(0), *(each for each, _ in parts)]))
        order, places = _sorting(*classes)
        in_order = [classes[code] for code in order]
        if len(parts) == 1 and parts[0][1] == len(classes) > 1:
            return cls(parts[0][0].take(order, axis=1), in_order, places[parts[0][0].argmax(axis=1)])
        size, start = sum(len(values) for values, _ in parts), 0
        probabilities, chosen = np.zeros((size, len(classes))), np.full(size, -1)
        for values, known in parts:
            rows = slice(start, start := start + len(values))
            if known:
                probabilities[rows, places[:known]] = values if known > 1 else 1
                chosen[rows] = places[values[:, :known].argmax(axis=1)]  # a tie goes to the class learned first
            else:
                probabilities[rows] = np.nan
        return cls(probabilities, in_order, chosen)

    @classmethod
    def join(
        cls, pieces: Iterable["Predictions"], size: int, possible: list[Label] | None, probabilities: bool = True
    ) -> "Predictions":
        """Consecutive pieces as one of `size` rows, holding a piece at a time. `possible` has every class of theirs.

        An earlier piece gave a later class no probability. Without `probabilities`, only `chosen` is kept.
        """
        pieces = iter(pieces)
        if len(first := next(pieces)) == size:
            return first
        if possible is None:
            parts = [first, *pieces]
            bounds = [piece.bounds for piece in parts if piece.bounds is not None]
            values = np.concatenate([piece.values for piece in parts])
            return cls(values, bounds=np.concatenate(bounds) if bounds else None, bound_names=first.bound_names)
        place_of = {possible[code]: place for place, code in enumerate(sorted_codes(possible))}
        values, chosen, start = np.zeros((size, len(possible) * probabilities)), np.empty(size, int), 0
        for piece in chain([first], pieces):
            rows = slice(start, start := start + len(piece))
            places = np.array([*(place_of[label] for label in piece.classes or ()), -1])
            chosen[rows] = places[piece.chosen]
            if probabilities:
                values[rows, places[:-1]] = piece.values
        values[chosen < 0] = np.nan
        if len(learned := places[:-1]) < len(possible):  # the labels of the other classes are still waiting
            chosen = np.where(chosen < 0, -1, learned.searchsorted(chosen))
            values = values[:, learned] if probabilities else values
        return cls(values, piece.classes, chosen)
