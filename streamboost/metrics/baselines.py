"""What the naive baselines would have predicted, given only the labels that the model had.

Their forecasts are part of each record's note, which waits here for its label.
"""

from collections.abc import Mapping

import numpy as np

from streamboost.engine import HOLD, LEARN, RELEASE
from streamboost.engine.arrays import Arrays, length_of, require, resized, restore
from streamboost.engine.steps import learns, make_steps
from streamboost.kernels.scoring import KNOWN, LAST, NOTE_WIDTH, NUMBER, SHARE, TIME, USUAL, follow_notes
from streamboost.kernels.step_survey import survey_steps

FIRST_WIDTH = LAST + 1  # of a note in format 1
RECENT_LABELS, REFRESH = 4096, 512


def blank_notes(size: int) -> np.ndarray:
    return np.full((size, NOTE_WIDTH), np.nan)


class RecentQuantile:
    """The constant for an absolute or a pinball loss, in which the mean is beaten with no skill at all."""

    def __init__(self, level: float) -> None:
        self.level, self.ring = level, np.zeros(RECENT_LABELS)
        self.state = np.zeros(2)  # the labels so far, and the quantile

    def follow(self, labels: np.ndarray) -> np.ndarray:
        """Its value before each label, and after the last."""
        values, done = np.full(len(labels) + 1, self.state[1]), 0
        while done < len(labels):
            gap = min(2 ** (seen := int(self.state[0])).bit_length(), REFRESH)
            some = labels[done : done + gap - seen % gap]
            self.ring[seen % RECENT_LABELS :][: len(some)] = some
            values[done : done + len(some)], done, seen = self.state[1], done + len(some), seen + len(some)
            if not seen % gap:
                place = int(self.level * len(known := self.ring[:seen]))
                self.state[1] = np.partition(known, place)[place]
            self.state[0], values[done] = seen, self.state[1]
        return values


class Baselines:
    def __init__(self, classify: bool, level: float | None = None) -> None:
        self.classify, self.quantile = classify, None if level is None else RecentQuantile(level)
        self.latest = np.full(TIME + 1, -1.0 if classify else 0.0)  # how the next record's note begins
        self.latest[[KNOWN, SHARE, NUMBER, TIME]] = 0, np.nan, 0, np.nan
        self.tallies = np.zeros((2, 2))
        self.held, self.n_slots = blank_notes(0), 0

    @property
    def label_counts(self) -> np.ndarray:
        """The count of each class; or the count and the sum of the labels."""
        return self.tallies[0]

    @property
    def n_labels(self) -> int:
        return int(self.tallies[0].sum() if self.classify else self.tallies[0, 0])

    @property
    def n_records(self) -> int:
        return int(self.latest[NUMBER])

    def follow(self, steps: np.ndarray, n_classes: int, notes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Complete the `notes`, one for each step. Returns those of the labels, and the seconds that each took."""
        _, _, n_slots, width = survey_steps(steps := np.ascontiguousarray(steps))
        self.reserve(max(n_slots, 1))
        if self.classify and width > self.tallies.shape[1]:
            self.tallies = resized(self.tallies, width, axis=1)
        due, waits, before = np.empty_like(notes), np.empty(len(steps)), self.n_labels
        known = n_classes if self.classify else -1
        follow_notes(self.latest, self.tallies, steps, known, notes, self.held, due, waits)
        due = due[: self.n_labels - before]
        if self.quantile:
            self._put_quantiles(steps, self.quantile.follow(steps["label"][learns(steps)]), due)
        return due, waits[: len(due)]

    def _put_quantiles(self, steps: np.ndarray, values: np.ndarray, due: np.ndarray) -> None:
        """In place of the mean, in the notes of these steps' records, whether they are due or still held."""
        asked, learning = steps["action"] != RELEASE, learns(steps)
        usual = values[learning.cumsum() - learning][asked]
        places, is_held = due[:, NUMBER] - (self.n_records - len(usual)), steps["action"][asked] == HOLD
        due[places >= 0, USUAL] = usual[places[places >= 0].astype(int)]
        self.held[steps["slot"][asked][is_held], USUAL] = usual[is_held]

    def learn(self, labels: np.ndarray) -> None:
        """Those of a scan, whose records were never predicted."""
        self.follow(make_steps(LEARN, labels, np.ones(len(labels))), 0, blank_notes(len(labels)))
        self.latest[NUMBER] -= len(labels)

    def reserve(self, n_slots: int) -> None:
        self.n_slots = max(self.n_slots, n_slots)
        if n_slots > len(self.held):
            self.held = resized(self.held, n_slots + n_slots // 4, fill=np.nan)

    def take_slots(self, slots: np.ndarray) -> Arrays:
        self.reserve(int(slots.max()) + 1)
        return {"baselines": self.held[slots]}

    def put_slots(self, slots: np.ndarray, taken: Mapping[str, np.ndarray]) -> None:
        self.reserve(int(slots.max()) + 1)
        self.held[slots] = resized(taken["baselines"], NOTE_WIDTH, 1, np.nan)

    def drop_slots(self, first: int) -> None:
        self.n_slots = min(self.n_slots, first)
        if len(self.held) > 4 * first:
            self.held = self.held[:first].copy()
        self.held[first:] = np.nan

    def to_arrays(self) -> Arrays:
        """Without the waiting notes and the time, which depend on how a run was set up."""
        arrays = {"latest": self.latest[:TIME], "tally": self.tallies[0], "tally_weights": self.tallies[1]}
        return arrays | ({"labels": self.quantile.ring, "quantile": self.quantile.state} if self.quantile else {})

    def restore(self, saved: Mapping[str, np.ndarray]) -> None:
        width = length_of(saved, "tally", 1)
        require(width == 2 or (width > 2 and self.classify), "its counts of labels do not fit")
        self.tallies = np.zeros((2, width))
        if "held" in saved:  # format 1
            require(length_of(saved, "latest", 1) == FIRST_WIDTH, "its baselines do not fit")
            latest = np.append(saved["latest"], [np.nan, saved["count"].sum()])
            saved = {**self.to_arrays(), **saved, "latest": latest, "tally_weights": saved["tally"] * self.classify}
            self.restore_held(saved)
            self.held[:, KNOWN] += not self.classify
        restore(self.to_arrays(), saved, unbounded=("latest", "tally"))
        counts = self.tallies[0, : width if self.classify else 1]
        require((counts >= 0) & (counts < 2**52) & (counts % 1 == 0), "a count of labels is out of range")
        require(0 <= self.latest[NUMBER] < 2**52, "the count of records is out of range")
        require(not self.quantile or 0 <= self.quantile.state[0] < 2**52, "a count of labels is out of range")
        require(not self.classify or -1 <= self.latest[USUAL] < width, "the majority is no class")

    def restore_held(self, saved: Mapping[str, np.ndarray]) -> None:
        self.n_slots = length_of(saved, "held", 2)
        self.held = resized(saved["held"].astype(float), NOTE_WIDTH, 1, np.nan)
