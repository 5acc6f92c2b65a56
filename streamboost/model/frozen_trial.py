"""Has a real frozen copy of a learner predict some of its records, as a worker would, so that both can be scored.

A copy costs as much as thousands of records. So unless the trial is `continuous`, copies are made ever more rarely, and
each answers only until a worker would have got the next one.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import msgspec
import numpy as np

from streamboost.encoding.classes import sorted_codes
from streamboost.encoding.records import Records
from streamboost.engine import RELEASE
from streamboost.engine.arrays import Arrays, require
from streamboost.engine.steps import learns
from streamboost.model.frozen_copy import Learner, copy_of, copy_to_arrays, restore_copy
from streamboost.model.predictor import Predictor
from streamboost.model.stretches import Stretch

PUBLISH_SECONDS = 60.0  # as `consume` publishes by default
UNTIMED_ANSWERS = 256  # of each copy, where records have no time
# A minute of a slow stream is few records to judge by. So in a sample a copy answers at least this share of as many
# records as wait for labels: its newest label is then older than the learner's by no more than that share.
WAITING_SHARE, MAX_OWED = 1 / 16, 8192
MIN_GAP, MAX_GAP, GROWTH = 512, 2**20, 0.3  # the records between copies are this share of all so far


class TrialState(msgspec.Struct):
    next_copy: int = UNTIMED_ANSWERS  # a record's number
    made_at: float | None = None  # the time of the present copy
    owed: int = 0  # the answers that the present copy gives however old it is
    copies: int = 0
    oldest: float = 0.0  # the most seconds by which a copy has lagged the learner
    continuous: bool = False
    is_timed: bool = False


class FrozenTrial:
    def __init__(self) -> None:
        self.seconds: float | None = None  # between published predictors. None while no run asks for a trial
        self.state = TrialState()
        self.copy: Predictor | None = None

    def start(self, seconds: float, continuous: bool = False) -> None:
        self.seconds, self.state.continuous = seconds, continuous

    def cut(
        self, records: Records, stretch: Stretch, times: np.ndarray, model: Learner
    ) -> Iterator[tuple[Stretch, np.ndarray | None]]:
        """Parts of a stretch, each with the copy's answers to its records. Each must be run before the next is taken.

        `times` are those of the stretch's records.
        """
        steps = stretch.steps
        asked = np.flatnonzero(steps["action"] != RELEASE)
        first_row = stretch.first_row + int(steps["row"][asked[0]])
        first, done = records.start + first_row, 0
        if asked[0]:
            yield stretch._replace(steps=steps[: asked[0]]), None
            steps, asked = steps[asked[0] :], asked - asked[0]
        edges = [0, *asked[1:].tolist(), len(steps)]
        start, teaches = 0, learns(steps).any()
        while done < len(asked):
            if self._answerable(times[done : done + 1], first + done) == 0:
                self._replace_copy(first + done, float(times[done]), model)
            size = max(self._answerable(times[done:], first + done), 1)
            self._count(times[done : (done := done + size)])
            if teaches or done == len(asked) or not (self.copy and self.copy.version == model.version):  # or it stays
                answers = self._answer(records, first_row + start, done - start)
                yield stretch._replace(steps=steps[edges[start] : edges[start := done]]), answers

    def is_idle(self, stop: int) -> bool:
        """Whether it has nothing to do before the record with this number."""
        return not (self.copy or self.state.continuous or stop > self.state.next_copy)

    def _answerable(self, times: np.ndarray, number: int) -> int:
        """How many of the next records come before the copy, or the lack of one, must change."""
        state = self.state
        size = len(times) if state.continuous else min(len(times), max(state.next_copy - number, 0))
        if self.copy is None and not state.continuous:
            return size
        is_stale = np.abs(times[:size] - (math.nan if state.made_at is None else state.made_at)) >= (self.seconds or 0)
        is_stale |= state.made_at is None
        is_stale[: state.owed] = False
        return int(is_stale.argmax()) if is_stale.any() else size

    def _replace_copy(self, number: int, time: float, model: Learner) -> None:
        state, is_due = self.state, number >= self.state.next_copy
        state.made_at, state.owed = (time, 0) if math.isfinite(time) else (None, UNTIMED_ANSWERS)
        if is_due:
            state.next_copy = number + min(max(int(GROWTH * number), MIN_GAP), MAX_GAP)
        if self.copy and self.copy.version == model.version:  # nothing new would be published
            return
        self.copy = None
        if model.n_learned and (is_due or state.continuous):
            self.copy, state.copies = copy_of(model), state.copies + 1
            if state.made_at is not None and not state.continuous:
                state.owed = min(int(WAITING_SHARE * (number - model.n_learned)), MAX_OWED)
        state.owed *= bool(self.copy or state.continuous)

    def _count(self, times: np.ndarray) -> None:
        state = self.state
        state.owed = max(state.owed - len(times), 0)
        if self.copy and state.made_at is not None:
            state.oldest, state.is_timed = float(np.fmax.reduce(times - state.made_at, initial=state.oldest)), True

    def _answer(self, records: Records, row: int, size: int) -> np.ndarray | None:
        """A number; of two classes the probability of code 1; or else minus 1 minus the likeliest class's code."""
        if self.copy is None:
            return None
        kept = records.kept[row : row + size]
        made = self.copy.predict(replace(records, size=size, kept=kept, offset=records.offset + row))
        if (classes := self.copy.classes) is None:
            return made.values
        codes = np.array(sorted_codes(classes))
        return made.values[:, codes.argmax()] if len(codes) == 2 else -1.0 - codes[made.values.argmax(axis=1)]

    def to_arrays(self) -> Arrays:
        return copy_to_arrays(self.copy)

    def restore(self, state: TrialState, saved: Mapping[str, np.ndarray]) -> None:
        require(min(state.next_copy, state.owed) >= 0, "its frozen copy")
        self.state, self.copy = state, restore_copy(saved)
