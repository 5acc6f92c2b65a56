"""Which rows a Dask worker may drop. It must send every row that the engine's `Strata` could keep."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from streamboost.aliases import Column
from streamboost.encoding.classes import Label, class_key
from streamboost.encoding.columns import FieldValues
from streamboost.encoding.values import NUMBER, to_text
from streamboost.engine.strata import RARE_SHARE
from streamboost.model.model import Model
from streamboost.runtime.roles import Finder

MAX_LABELS = 2000  # with more, they are a regression's
RARE_SLACK = 1.2  # the engine's counts are estimates
BLANK, AMOUNT = "", float("inf")  # stand for no label, and for all of a regression's but 0


def labels_of(columns: Mapping[str, Column], target: str | None, blank: Label) -> tuple[list[Label], np.ndarray]:
    """The distinct labels, and each row's place among them. One place stands for all rows if there is no target."""
    if (column := Finder().find(columns, target)) is None:
        return [AMOUNT if blank == BLANK else blank], np.zeros(1, np.intp)
    values, places = (cells := FieldValues(column)).distinct()
    if len(values) > MAX_LABELS:
        numbers = cells.read(NUMBER).numbers
        return [0, AMOUNT], ((np.nan_to_num(numbers) if blank == 0 else numbers) != 0).astype(np.intp)
    return [class_key(text) if text else blank for text in map(to_text, values)], places


def lowest(priorities: np.ndarray, count: float) -> float:
    """The threshold that keeps so many."""
    return float(np.partition(priorities, int(count))[int(count)]) if len(priorities) > count else 1.0


class Thresholds(NamedTuple):
    """The priority from which rows are refused, by their label."""

    target: str | None
    by_label: dict[Label, float]
    other: float = 1.0
    blank: Label = BLANK  # what a row without a label counts as

    @classmethod
    def of_model(cls, target: str | None, model: Model | None, default_label: str | None) -> "Thresholds":
        blank = class_key(text) if (text := to_text(default_label)) else BLANK
        if model is None:
            return cls(target, {}, blank=blank)
        thresholds = model.engine.sample_thresholds.tolist()
        if model.classes is None:
            return cls(target, {0: thresholds[0]}, thresholds[1], blank)
        by_class = dict(zip(map(class_key, model.classes), thresholds, strict=False))
        return cls(target, {BLANK: min(thresholds), **by_class}, blank=blank)

    def of_rows(self, columns: Mapping[str, Column]) -> np.ndarray:
        labels, places = labels_of(columns, self.target, self.blank)
        return np.array([self.by_label.get(label, self.other) for label in labels])[places]

    def lowered(self, parts: Sequence[tuple[Mapping[str, Column], np.ndarray]], capacity: int) -> "Thresholds":
        """As low as they will be once an engine of this capacity has seen these columns and priorities.

        A worker may not know the task, so it leaves room both for rare classes and for a regression's rare amounts.
        """
        found = defaultdict[Label, list[np.ndarray]](list)
        for columns, priorities in parts:
            labels, places = labels_of(columns, self.target, self.blank)
            places = np.broadcast_to(places, priorities.shape)
            ends = np.bincount(places, minlength=len(labels)).cumsum()
            for label, some in zip(labels, np.split(priorities[places.argsort()], ends), strict=False):
                found[label].append(some)
        groups = {label: np.concatenate(some) for label, some in found.items() if label != BLANK}
        common = lowest(np.concatenate([np.empty(0), *groups.values()]), capacity)
        room = RARE_SLACK * RARE_SHARE * capacity
        amounts = np.concatenate([np.empty(0), *(some for label, some in groups.items() if label != 0)])
        of_amounts = max(common, lowest(amounts, room))
        if AMOUNT in groups or len(groups) > MAX_LABELS:
            of_zeros = min(common, self.by_label.get(0, self.other))
            return self._replace(by_label={0: of_zeros}, other=min(of_amounts, self.other))
        by_label = {BLANK: common} | {
            label: max(of_amounts if label != 0 else common, lowest(some, room / max(len(groups) - 1, 1)))
            for label, some in groups.items()
        }
        lowered = {label: min(each, self.by_label.get(label, self.other)) for label, each in by_label.items()}
        return self._replace(by_label=self.by_label | lowered)
