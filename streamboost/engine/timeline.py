"""What the engine has done: everything of late, and an even sample of the whole run."""

from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streamboost.engine.arrays import Arrays, length_of, require, restore
from streamboost.kernels.layout import Array

RECENT = 1024
MOST_MARKS, MOST_COLUMNS = 512, 16


class Proposal(NamedTuple):
    position: int  # records learned when it met the gate
    delta_j: float
    standard_error: float
    accepted: bool


class Mark(NamedTuple):
    """A proposal, and how things stood just after it."""

    proposal: Proposal
    n_accepted: int
    n_alarms: int
    columns: Array  # the most important ones
    importance: Array  # their recent gain


class Timeline:
    """Mark i is proposal i * `stride`. When the marks are used up, every other one goes and the stride doubles."""

    def __init__(self) -> None:
        self.proposals: deque[Proposal] = deque(maxlen=RECENT)
        self.alarms: deque[int] = deque(maxlen=RECENT)
        self.n_proposals = self.n_accepted = self.n_alarms = 0
        self.marks: list[Mark] = []
        self.stride = 1

    def add_proposal(self, proposal: Proposal, importance: Array) -> Proposal:
        self.proposals.append(proposal)
        self.n_accepted += proposal.accepted
        if not self.n_proposals % self.stride:
            self._mark(proposal, importance)
        self.n_proposals += 1
        return proposal

    def _mark(self, proposal: Proposal, importance: Array) -> None:
        if len(self.marks) == MOST_MARKS:
            del self.marks[1::2]
            self.stride *= 2
        columns = importance.nonzero()[0]
        if len(columns) > MOST_COLUMNS:
            columns = columns[importance[columns].argsort(kind="stable")[-MOST_COLUMNS:]]
        self.marks.append(Mark(proposal, self.n_accepted, self.n_alarms, columns, importance[columns]))

    def add_alarm(self, position: int) -> None:
        self.alarms.append(position)
        self.n_alarms += 1

    def all_alarms(self) -> list[int]:
        """The recent alarms' positions, after that of each mark that followed an older alarm."""
        forgotten, counts = self.n_alarms - len(self.alarms), [0, *(mark.n_alarms for mark in self.marks)]
        pairs = zip(self.marks, counts, strict=False)
        older = [mark.proposal.position for mark, before in pairs if before < mark.n_alarms <= forgotten]
        return [*older, *self.alarms]

    def to_arrays(self) -> Arrays:
        marks = [(*mark.proposal, mark.n_accepted, mark.n_alarms, len(mark.columns)) for mark in self.marks]
        return {
            "timeline.proposals": np.array(self.proposals, np.float64).reshape(-1, len(Proposal._fields)),
            "timeline.alarms": np.array(self.alarms, np.int64),
            "timeline.counts": np.array([self.n_proposals, self.n_accepted, self.n_alarms], np.int64),
            "timeline.marks": np.array(marks, np.float64).reshape(-1, len(Proposal._fields) + 3),
            "timeline.columns": np.concatenate([np.zeros(0, np.int64), *(mark.columns for mark in self.marks)]),
            "timeline.importance": np.concatenate([np.zeros(0), *(mark.importance for mark in self.marks)]),
        }

    def restore(self, saved: Mapping[str, Array]) -> None:
        """Only for a new timeline."""
        views = {
            name: np.zeros((length_of(saved, name, blank.ndim), *blank.shape[1:]), blank.dtype)
            for name, blank in self.to_arrays().items()
        }
        restore(views, saved)
        proposals, alarms, counts, marks, columns, importance = views.values()
        require(len(counts) == 3 and ((counts >= 0) & (counts < 2**48)).all(), "a count is out of range")
        self.proposals.extend(_proposal(*row) for row in proposals.tolist())
        self.alarms.extend(alarms.tolist())
        self.n_proposals, self.n_accepted, self.n_alarms = counts.tolist()
        self.stride = 2 ** (max(self.n_proposals - 1, 0) // MOST_MARKS).bit_length()
        require(len(marks) == -(-self.n_proposals // self.stride), "the timeline is miscounted")
        require(marks[:, -1].sum() == len(columns) == len(importance), "the timeline is miscounted")
        require((columns >= 0) & (columns < length_of(saved, "grid.categorical", 1)), "the timeline reads no column")
        end = 0
        for *proposal, n_accepted, n_alarms, size in marks.tolist():
            own = slice(end, end := end + int(size))
            self.marks.append(Mark(_proposal(*proposal), int(n_accepted), int(n_alarms), columns[own], importance[own]))


def _proposal(position: float, delta_j: float, standard_error: float, accepted: float) -> Proposal:
    return Proposal(int(position), delta_j, standard_error, bool(accepted))
