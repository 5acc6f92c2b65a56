"""What the engine has done: everything of late, and an even sample of the whole run."""

from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streamboost.engine.arrays import Arrays, length_of, require, restore
from streamboost.kernels.layout import Array

RECENT = 1024
MAX_MILESTONES, MAX_COLUMNS = 512, 16


class Proposal(NamedTuple):
    position: int  # records learned when it met the gate
    delta_j: float
    standard_error: float
    accepted: bool


class Milestone(NamedTuple):
    """A proposal, and how things stood just after it."""

    proposal: Proposal
    n_accepted: int
    n_alarms: int
    columns: Array  # the most important ones
    importance: Array  # their recent gain


class Timeline:
    """Milestone i is proposal i * `stride`. When they are used up, every other one goes and the stride doubles."""

    def __init__(self) -> None:
        self.proposals: deque[Proposal] = deque(maxlen=RECENT)
        self.alarms: deque[int] = deque(maxlen=RECENT)
        self.n_proposals = self.n_accepted = self.n_alarms = 0
        self.milestones: list[Milestone] = []
        self.stride = 1

    def add_proposal(self, proposal: Proposal, importance: Array) -> Proposal:
        self.proposals.append(proposal)
        self.n_accepted += proposal.accepted
        if not self.n_proposals % self.stride:
            self._add_milestone(proposal, importance)
        self.n_proposals += 1
        return proposal

    def _add_milestone(self, proposal: Proposal, importance: Array) -> None:
        if len(self.milestones) == MAX_MILESTONES:
            del self.milestones[1::2]
            self.stride *= 2
        columns = importance.nonzero()[0]
        if len(columns) > MAX_COLUMNS:
            columns = columns[importance[columns].argsort(kind="stable")[-MAX_COLUMNS:]]
        self.milestones.append(Milestone(proposal, self.n_accepted, self.n_alarms, columns, importance[columns]))

    def add_alarm(self, position: int) -> None:
        self.alarms.append(position)
        self.n_alarms += 1

    def all_alarms(self) -> list[int]:
        """The recent alarms' positions, after that of each milestone that followed an older alarm."""
        forgotten, counts = self.n_alarms - len(self.alarms), [0, *(each.n_alarms for each in self.milestones)]
        pairs = zip(self.milestones, counts, strict=False)
        older = [milestone.proposal.position for milestone, before in pairs if before < milestone.n_alarms <= forgotten]
        return [*older, *self.alarms]

    def to_arrays(self) -> Arrays:
        milestones = [(*each.proposal, each.n_accepted, each.n_alarms, len(each.columns)) for each in self.milestones]
        return {
            "timeline.proposals": np.array(self.proposals, np.float64).reshape(-1, len(Proposal._fields)),
            "timeline.alarms": np.array(self.alarms, np.int64),
            "timeline.counts": np.array([self.n_proposals, self.n_accepted, self.n_alarms], np.int64),
            "timeline.marks": np.array(milestones, np.float64).reshape(-1, len(Proposal._fields) + 3),
            "timeline.columns": np.concatenate([np.zeros(0, np.int64), *(each.columns for each in self.milestones)]),
            "timeline.importance": np.concatenate([np.zeros(0), *(each.importance for each in self.milestones)]),
        }

    def restore(self, saved: Mapping[str, Array]) -> None:
        """Only for a new timeline."""
        views = {
            name: np.zeros((length_of(saved, name, blank.ndim), *blank.shape[1:]), blank.dtype)
            for name, blank in self.to_arrays().items()
        }
        restore(views, saved)
        proposals, alarms, counts, milestones, columns, importance = views.values()
        require(len(counts) == 3 and ((counts >= 0) & (counts < 2**48)).all(), "a count is out of range")
        self.proposals.extend(_proposal(*row) for row in proposals.tolist())
        self.alarms.extend(alarms.tolist())
        self.n_proposals, self.n_accepted, self.n_alarms = counts.tolist()
        self.stride = 2 ** (max(self.n_proposals - 1, 0) // MAX_MILESTONES).bit_length()
        require(len(milestones) == -(-self.n_proposals // self.stride), "the timeline is miscounted")
        require(milestones[:, -1].sum() == len(columns) == len(importance), "the timeline is miscounted")
        require((columns >= 0) & (columns < length_of(saved, "grid.categorical", 1)), "the timeline reads no column")
        end = 0
        for *proposal, n_accepted, n_alarms, size in milestones.tolist():
            own = slice(end, end := end + int(size))
            self.milestones.append(
                Milestone(_proposal(*proposal), int(n_accepted), int(n_alarms), columns[own], importance[own])
            )


def _proposal(position: float, delta_j: float, standard_error: float, accepted: float) -> Proposal:
    return Proposal(int(position), delta_j, standard_error, bool(accepted))
