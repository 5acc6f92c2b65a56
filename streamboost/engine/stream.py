"""The policy for streams: keep the recent rows, cut them at an alarm, and never stop."""

import math

import numpy as np

from streamboost.engine import budget
from streamboost.engine.booster import Booster
from streamboost.engine.proposal import Plan
from streamboost.engine.tracker import Tracking
from streamboost.kernels.layout import LABEL_SUM, MAX_LEAVES, MAX_WINDOW
from streamboost.kernels.sample import Draw
from streamboost.kernels.search import Growth
from streamboost.options import Options
from streamboost.tune import T

MAX_HISTORY = 262_144
# The arrays have a quarter to spare in each direction, and exist twice for a moment when they grow.
HISTORY_SHARE = 0.3


class Stream:
    def __init__(self, options: Options, booster: Booster, tracking: Tracking) -> None:
        self.options, self.booster, self.tracking, self.clock = options, booster, tracking, booster.clock

    def max_rows(self, n_columns: int, n_outputs: int) -> int:
        return min(budget.max_rows(self.options, n_columns, n_outputs, HISTORY_SHARE), MAX_HISTORY)

    def trim(self, n_columns: int, n_outputs: int) -> int:
        """Let go of the rows that are not needed or do not fit. Returns how many rows the arrays may have."""
        clock, limit = self.clock, self.max_rows(n_columns, n_outputs)
        clock["horizon"] = horizon = min(int(clock["horizon"]), limit)
        clock["kept"] = min(int(clock["kept"]), max(horizon, int(clock["window"])), limit)
        clock["fresh"] = min(int(clock["fresh"]), horizon)
        return limit + limit // 4

    def take_over(self) -> None:
        """Go on from a scan. Its sample becomes the history, and its trees all count as the newest."""
        clock, booster = self.clock, self.booster
        labels = booster.history.rows.labels[booster.history.kept]
        weights = booster.history.rows.weights[booster.history.kept]
        if len(labels):
            clock["weight_sum"] = weights.mean() * clock["learned"]
            clock["spread"], clock["peak"] = np.mean(labels**2), np.abs(labels).max()
            n_outputs, scale = booster.ensemble.n_outputs, clock["learned"] / len(labels)
            sums = (
                np.bincount(labels.astype(np.intp), weights, n_outputs) if n_outputs > 1 else (labels * weights).sum()
            )
            self.tracking.tracker.memories[:, LABEL_SUM] = scale * sums
        clock["horizon"], clock["fresh"], booster.ensemble.ranks[:] = clock["kept"], 0, 0
        clock["until_redraw"] = clock["kept"] // 8
        booster.proposer.buffers.clear()
        limit = self.trim(int(clock["n_columns"]), booster.ensemble.n_outputs)
        booster.history.move(len(booster.history.rows.values), min(2 * int(clock["kept"]), limit))
        self.tracking.refocus(booster.binning)
        self.open_block()

    def open_block(self) -> None:
        clock, options = self.clock, self.options
        limit = self.trim(int(clock["n_columns"]), self.booster.ensemble.n_outputs)
        n = int(clock["horizon"] if options.pasting == "history" else min(clock["learned"], 4096) * 8)
        size = options.block_size or max(int((n / T["bdiv"] + T["bsqrt"] * math.sqrt(n)) / options.effort), T["bmin"])
        clock["block_size"] = clock["block_left"] = size = min(size, limit)
        clock["window"] = min(int(T["window"] * options.effort), MAX_WINDOW)
        self.booster.history.make_room(size, limit)

    def close_block(self) -> None:
        clock, booster = self.clock, self.booster
        arrived, alarm = int(clock["block_size"] - clock["block_left"]), int(clock["alarm"])
        if alarm:
            booster.timeline.add_alarm(int(clock["learned"]))
            clock["horizon"], clock["alarm"], clock["until_redraw"] = min(alarm, clock["horizon"]), 0, 0
        n = int(clock["horizon"])
        if self.options.pasting == "block":
            n = clock["fresh"] = min(arrived, n)
        clock["fresh"] = (
            min(
                clock["fresh"],
                max(8, int(T["fresh"] * n), int(arrived * T["fresh_block"]), self.options.block_size or 0),
                n,
            )
            if self.options.pasting == "history"
            else n
        )
        clock["until_redraw"] -= arrived
        if clock["until_redraw"] <= 0:
            self.redraw(int(clock["horizon"]))
        for _ in range(1 + min(T["early"] // int(clock["learned"]), T["early_max"])):
            end = booster.history.end
            booster.boost(self.plan(n), slice(end - int(clock["fresh"]), end))
        if booster.timeline.n_proposals % 4 == 0 and clock["tracking"]:
            self.tracking.refocus(booster.binning)
        self.open_block()

    def redraw(self, n: int) -> None:
        booster = self.booster
        n = min(max(n, T["redraw_min"]), int(self.clock["kept"]))
        size = min(n, 4096)
        # Each pick is at a random place in its stretch, so that a periodic column cannot hide.
        places = (np.arange(size) + np.random.default_rng(int(self.clock["learned"])).random(size)) * (n / size)
        picks = booster.history.end - n + np.minimum(places.astype(np.int64), n - 1)
        booster.binning.redraw(booster.loss.traits.outputs, booster.history, booster.ensemble, picks)
        self.clock["until_redraw"] = min(n // 2, max(n // 8, 4096))
        if self.clock["tracking"]:
            self.tracking.refocus(booster.binning)

    def plan(self, n: int) -> Plan:
        options, booster, traits = self.options, self.booster, self.booster.loss.traits
        end, paper = booster.history.end, options.recipe == "paper"
        seed = (options.seed * 1_000_003 + 8 * booster.timeline.n_proposals + 1) % 2**62
        share = (T["sbase"] + T["sshare"] * n) / n if options.pasting == "history" else 4.0
        fresh = end - int(self.clock["fresh"])
        return Plan(
            draw=Draw(seed + 7, end - n, fresh, end, share, 0.0 if paper else T["focus_g"]),
            growth=Growth(
                seed=seed,
                size=0,
                n_bins=T["bins_small"] if n < T["bins_n"] else T["bins_big"],
                max_leaves=min(max(int(T["leaves"] * math.sqrt(n)), 4), MAX_LEAVES),
                max_depth=T["depth"],
                l2=traits.l2 * T["l2"],
                least_gain=T["least_gain"],
                significance=0.0 if paper else T["sig"],
                shrinkage=float(options.shrinkage or T["lam"]),
                max_step=traits.max_step,
                category_smoothing=T["cat_smooth"] * traits.l2,
                category_handicap=T["cat_handicap"],
            ),
            column_share=1.0 if paper else T["col_share"],
            max_columns=T["max_cols"] + 8 * int(math.sqrt(self.clock["n_columns"]) / 6),
            decay=0.0 if paper else T["decay"],
            evicted=booster.ensemble.due_for_eviction(
                budget.max_trees(options, booster.ensemble.n_outputs, T["trees"])
            ),
        )
