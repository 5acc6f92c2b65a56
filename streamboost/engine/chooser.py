"""Whose turn it is to propose: each kind gets work in proportion to the ΔJ that it has earned for its work."""

from collections.abc import Mapping, Sequence

import numpy as np

from streamboost.engine.arrays import Arrays, require, restore
from streamboost.engine.timeline import Proposal
from streamboost.kernels.layout import Array

RATE = 0.15  # of a kind's running mean of ΔJ
FLOOR = 0.1  # in standard errors. It is added to what each has earned, since less is only noise
WORST, BEST = -3.0, 6.0  # what one proposal can count for
AHEAD = 2  # turns are fixed so many rounds early, because a proposal may be fitted while another is judged


class Chooser:
    """A kind's share of each round is added to its credit, and the kind with the most credit pays 1 for the turn.

    With shares of 0.8 and 0.2, the credits reach (0.8, 0.2), (0.6, 0.4) and (0.4, 0.6), so the turns go 0, 0, 1.
    """

    def __init__(self, works: Sequence[float], bounds: tuple[float, float], sharpness: float = 1) -> None:
        """Each kind but the first has a share within `bounds`, so that none is given up for good."""
        self.works, self.bounds, self.sharpness = works, bounds, sharpness
        self.earned, self.credits = [0.0] * len(works), [0.0] * len(works)
        self.turns, self.usual_error = [0] * AHEAD, 0.0

    def turn(self, ahead: int = 0) -> int:
        return self.turns[ahead]

    def record(self, proposal: Proposal | None, trust: float = 1.0) -> None:
        """End the round. `trust` scales the shares of all kinds but the first."""
        if len(self.works) == 1:
            return
        kind, gain = self.turns.pop(0), 0.0
        if proposal and 0 < proposal.standard_error < np.inf:
            self.usual_error += (0.2 if self.usual_error else 1) * (proposal.standard_error - self.usual_error)
            gain = min(max(proposal.delta_j / self.usual_error, WORST), BEST)
        self.earned[kind] += RATE * (gain - self.earned[kind])
        merits = ((max(earned, 0) + FLOOR) / work for earned, work in zip(self.earned, self.works, strict=True))
        first, *others = (merit**self.sharpness for merit in merits)
        least, most = self.bounds
        shares = [trust * min(max(other / (first + sum(others)), least), most) for other in others]
        self.credits = [credit + share for credit, share in zip(self.credits, [1 - sum(shares), *shares], strict=True)]
        self.turns.append(self.credits.index(max(self.credits)))
        self.credits[self.turns[-1]] -= 1

    def to_arrays(self) -> Arrays:
        if len(self.works) == 1:
            return {}
        scores = np.array([self.usual_error, *self.earned, *self.credits])
        return {"chooser.scores": scores, "chooser.turns": np.array(self.turns, np.int64)}

    def restore(self, saved: Mapping[str, Array]) -> None:
        if views := self.to_arrays():
            restore(views, saved)
            (self.usual_error, *scores), self.turns = (view.tolist() for view in views.values())
            self.earned, self.credits = scores[: len(self.works)], scores[len(self.works) :]
            require([0 <= turn < len(self.works) for turn in self.turns], "a turn is no kind's")
