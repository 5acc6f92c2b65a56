"""The trees from before the last few alarms, in case their concept returns or the alarm was a burst of bad labels."""

from collections.abc import Mapping

import numpy as np

from streamboost.engine.arrays import Arrays, length_of, require, restore
from streamboost.engine.booster import Booster
from streamboost.engine.ensemble import forest_views, restore_forest, sum_trees
from streamboost.engine.timeline import Proposal
from streamboost.kernels.gate import mean_loss
from streamboost.kernels.layout import BUCKET, CHUNK, N_BUCKETS, Array, Forest

MOST_SNAPSHOTS = 4
WORTH_KEEPING = 2000  # the least horizon
CLEARLY_BETTER = 0.8


class Snapshots:
    def __init__(self, booster: Booster) -> None:
        self.booster, self.clock = booster, booster.clock
        self.horizons: list[int] = []

    @property
    def forests(self) -> list[Forest]:
        """The ensemble holds them, so that they are carried over to new bins. The level is in their intercepts."""
        return self.booster.ensemble.retired

    def take(self) -> None:
        horizon = int(self.clock.horizon + self.clock.credit)
        if horizon >= WORTH_KEEPING and self.booster.ensemble.n_trees:
            self.forests.append(self.booster.ensemble.steady(self.clock.level))
            self.horizons.append(horizon)
            del self.forests[:-MOST_SNAPSHOTS], self.horizons[:-MOST_SNAPSHOTS]

    def clear(self) -> None:
        self.forests.clear()
        self.horizons.clear()

    def offer(self, losses: Array) -> None:
        """Bring back a snapshot that clearly beats the trees' test-then-train loss of late, if it passes the gate."""
        booster, clock, rows = self.booster, self.clock, self.booster.history.rows
        watched, end = clock.watched, booster.history.end
        first = (watched - CHUNK + BUCKET - 1) // BUCKET
        size = watched - first * BUCKET
        if not self.forests or first < 0 or size > clock.kept:
            return
        suffered = sum(losses[bucket % N_BUCKETS, 0] for bucket in range(first, -(-watched // BUCKET))) / size
        outputs, means = booster.loss.traits.outputs, np.empty(CHUNK * booster.ensemble.n_outputs)
        best, least = None, CLEARLY_BETTER * suffered * clock.weight_sum / clock.learned
        for at, forest in enumerate(self.forests):
            sums = sum_trees(outputs, forest, len(forest.n_leaves), rows.bins, size, end - size)
            intercept = forest.intercept - clock.level
            if (loss := mean_loss(booster.loss, outputs, rows, end - size, intercept, sums, means)) < least:
                best, least = (at, intercept, sums), loss
        if best:
            self.propose(*best)

    def propose(self, at: int, intercept: Array, sums: Array) -> None:
        booster, clock, size = self.booster, self.clock, len(sums)
        fresh = min(clock.fresh, size)
        delta_j, error = booster.compare(booster.history.end - fresh, intercept, sums[size - fresh :])
        booster.timeline.add_proposal(Proposal(clock.learned, delta_j, error, delta_j > 0), booster.binning.importance)
        if delta_j > 0:
            forest, horizon = self.forests.pop(at), self.horizons.pop(at)
            self.take()
            booster.ensemble.replace(forest._replace(intercept=intercept))
            clock.horizon, clock.fresh, clock.credit = min(size, clock.horizon), fresh, min(horizon, 16_384)
            clock.watched = clock.pace = 0
            kept = booster.history.kept
            booster.binning.rescore(
                booster.loss.traits.outputs, booster.history, booster.ensemble, np.arange(kept.start, kept.stop)
            )

    def to_arrays(self) -> Arrays:
        arrays = {"snapshots.horizons": np.array(self.horizons, np.int64)}
        for at, forest in enumerate(self.forests):
            arrays |= {
                f"snapshot{at}.{name}": view for name, view in forest_views(forest, len(forest.n_leaves)).items()
            }
        return arrays

    def restore(self, saved: Mapping[str, Array]) -> None:
        horizons = np.zeros(min(length_of(saved, "snapshots.horizons", 1), MOST_SNAPSHOTS), np.int64)
        restore({"snapshots.horizons": horizons}, saved)
        require(horizons >= 0, "a snapshot is out of range")
        self.horizons = horizons.tolist()
        for at in range(len(horizons)):
            own = {name.partition(".")[2]: array for name, array in saved.items() if name.startswith(f"snapshot{at}.")}
            self.forests.append(restore_forest(own, self.clock.n_columns, terms=1))
            require(len(self.forests[-1].intercept) == self.booster.ensemble.n_outputs, "a snapshot does not fit")
