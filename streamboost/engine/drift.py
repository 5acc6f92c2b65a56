"""Noticing that the concept has changed, and recalling an earlier one."""

from collections.abc import Mapping

import numpy as np

from streamboost.engine.arrays import Arrays, length_of, require, restore, under
from streamboost.engine.booster import Booster
from streamboost.engine.ensemble import forest_views, part_arrays, read_parts, restore_forest, sum_trees
from streamboost.kernels.counters import DriftCounters
from streamboost.kernels.gate import mean_loss
from streamboost.kernels.layout import BUCKET, CHUNK, N_BUCKETS, Array
from streamboost.options import Options

MAX_SNAPSHOTS = 4
NEWEST = 128  # records that stand for the present
WORTH_KEEPING = 2000  # the least horizon
MAX_PART_BYTES = 2**19  # of a model with no trees, whose copies the memory budget does not count
CLEARLY_BETTER = 0.8


class DriftAlarm:
    """The per-record loop raises it, when the trees' test-then-train loss rises."""

    def __init__(self, options: Options, counters: DriftCounters) -> None:
        self.counters, self.losses = counters, np.zeros((N_BUCKETS, 2))
        counters.alarming = options.recipe != "paper"

    @property
    def window(self) -> int:
        """The number of records that have raised it, or 0."""
        return self.counters.alarm

    def silence(self) -> None:
        self.counters.alarm = 0

    def restart(self) -> None:
        self.counters.alarm = self.counters.monitored = 0

    def recent_loss(self) -> tuple[int, float]:
        """A number of the latest records, which is nearly NEWEST or else 0, and their mean loss."""
        monitored = self.counters.monitored
        first = (monitored - NEWEST + BUCKET - 1) // BUCKET
        if first < 0:
            return 0, 0.0
        size, buckets = monitored - first * BUCKET, range(first, -(-monitored // BUCKET))
        return size, sum(self.losses[bucket % N_BUCKETS, 0] for bucket in buckets) / size

    def to_arrays(self) -> Arrays:
        return {"tracker.losses": self.losses[: self.counters.monitored // BUCKET + 1]}


class Snapshots:
    """The model from before the last few alarms, in case its concept returns or the alarm was only bad labels."""

    def __init__(self, booster: Booster) -> None:
        self.booster, self.forests = booster, booster.ensemble.snapshots  # the level is in their intercepts
        self.parts = booster.ensemble.snapshot_parts
        self.horizons: list[int] = []

    def take(self, horizon: int) -> None:
        ensemble = self.booster.ensemble
        is_small = sum(array.nbytes for array in part_arrays(ensemble.parts).values()) < MAX_PART_BYTES
        if horizon >= WORTH_KEEPING and (ensemble.n_trees or (ensemble.size and is_small)):
            self.forests.append(ensemble.steady(self.booster.level.value))
            self.parts.append(ensemble.steady_parts(self.forests[-1]))
            self.horizons.append(horizon)
            del self.forests[:-MAX_SNAPSHOTS], self.parts[:-MAX_SNAPSHOTS], self.horizons[:-MAX_SNAPSHOTS]

    def clear(self) -> None:
        del self.forests[:], self.parts[:], self.horizons[:]

    def offer(self, size: int, recent_loss: float, fresh: int, horizon: int) -> int | None:
        """Bring back a snapshot that clearly beats the loss of the last `size` rows, if it passes the gate.

        The last `fresh` of them judge it. The present trees become a snapshot of `horizon`, and its own is returned.
        """
        booster, history, rows = self.booster, self.booster.history, self.booster.history.rows
        outputs, means = booster.loss.traits.outputs, np.empty(CHUNK * booster.ensemble.n_outputs)
        begin, best = history.end - size, None
        least = CLEARLY_BETTER * recent_loss * history.counters.weight_sum / history.learned
        for at, forest in enumerate(self.forests):
            sums = sum_trees(outputs, forest, len(forest.n_leaves), rows.bins, size, begin)
            for part in self.parts[at]:
                part.add_rows(rows.values, rows.bins, begin, sums)
            intercept = forest.intercept - booster.level.value
            if (loss := mean_loss(booster.loss, outputs, rows, begin, intercept, sums, means)) < least:
                best, least = (at, intercept, sums), loss
        if best is None:
            return None
        at, intercept, sums = best
        if not booster.record(*booster.compare(history.end - fresh, intercept, sums[size - fresh :])).accepted:
            return None
        forest, parts, recalled = self.forests.pop(at), self.parts.pop(at), self.horizons.pop(at)
        self.take(horizon)
        booster.ensemble.replace(forest._replace(intercept=intercept), parts)
        booster.rescore(np.arange(history.kept.start, history.end))
        return recalled

    def to_arrays(self) -> Arrays:
        arrays = {"snapshots.horizons": np.array(self.horizons, np.int64)}
        for at, forest in enumerate(self.forests):
            arrays |= under(f"snapshot{at}", forest_views(forest, len(forest.n_leaves)) | part_arrays(self.parts[at]))
        return arrays

    def restore(self, saved: Mapping[str, Array]) -> None:
        horizons = np.zeros(min(length_of(saved, "snapshots.horizons", 1), MAX_SNAPSHOTS), np.int64)
        restore({"snapshots.horizons": horizons}, saved)
        require(horizons >= 0, "a snapshot is out of range")
        booster, self.horizons = self.booster, horizons.tolist()
        for at in range(len(horizons)):
            own = {name.partition(".")[2]: array for name, array in saved.items() if name.startswith(f"snapshot{at}.")}
            forest = restore_forest(own, booster.binning.n_columns, terms=1)
            require(len(forest.intercept) == booster.ensemble.n_outputs, "a snapshot does not fit")
            self.forests.append(forest)
            self.parts.append(read_parts(booster.increments, own, booster.binning.bin_edges.categorical, forest))
