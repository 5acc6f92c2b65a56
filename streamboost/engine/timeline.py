"""What the engine has done lately."""

from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streamboost.engine.arrays import Arrays, length_of, require, restore
from streamboost.kernels.layout import Array

RECENT = 1024


class Proposal(NamedTuple):
    position: int  # records learned when it met the gate
    delta_j: float
    standard_error: float
    accepted: bool


class Timeline:
    def __init__(self) -> None:
        self.proposals: deque[Proposal] = deque(maxlen=RECENT)
        self.alarms: deque[int] = deque(maxlen=RECENT)
        self.n_proposals = self.n_accepted = self.n_alarms = 0

    def add_proposal(self, proposal: Proposal) -> Proposal:
        self.proposals.append(proposal)
        self.n_proposals += 1
        self.n_accepted += proposal.accepted
        return proposal

    def add_alarm(self, position: int) -> None:
        self.alarms.append(position)
        self.n_alarms += 1

    def to_arrays(self) -> Arrays:
        return {
            "timeline.proposals": np.array(self.proposals, np.float64).reshape(-1, len(Proposal._fields)),
            "timeline.alarms": np.array(self.alarms, np.int64),
            "timeline.counts": np.array([self.n_proposals, self.n_accepted, self.n_alarms], np.int64),
        }

    def restore(self, saved: Mapping[str, Array]) -> None:
        proposals = np.zeros((length_of(saved, "timeline.proposals", 2), len(Proposal._fields)))
        alarms, counts = np.zeros(length_of(saved, "timeline.alarms", 1), np.int64), np.zeros(3, np.int64)
        views = {"timeline.proposals": proposals, "timeline.alarms": alarms, "timeline.counts": counts}
        restore(views, saved)
        require((counts >= 0) & (counts < 2**48), "a count is out of range")
        self.proposals.extend(
            Proposal(int(at), rise, error, bool(taken)) for at, rise, error, taken in proposals.tolist()
        )
        self.alarms.extend(alarms.tolist())
        self.n_proposals, self.n_accepted, self.n_alarms = counts.tolist()
