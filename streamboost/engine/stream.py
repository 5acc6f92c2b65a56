"""The policy for streams: keep the recent rows, cut them at an alarm, and never stop."""

import math

import numpy as np

from streamboost.engine import budget
from streamboost.engine.booster import Booster, Round
from streamboost.engine.proposal import Plan, columns_to_search
from streamboost.engine.refit import refit_loss
from streamboost.engine.tracker import Tracking
from streamboost.engine.trend import follow_trend
from streamboost.kernels.focus import refocus
from streamboost.kernels.layout import LABEL_SUM, Array
from streamboost.kernels.numerics import fill_uniform
from streamboost.kernels.sample import Draw
from streamboost.kernels.search import Growth
from streamboost.options import Options
from streamboost.tune import T

MAX_HISTORY = 262_144
# The arrays have a quarter to spare in each direction, and exist twice for a moment when they grow.
HISTORY_SHARE = 0.3
# From this horizon on, a tree is fitted on the rows before its block, so that it can grow while the block arrives.
LONG_HORIZON = 24_576


class Stream:
    def __init__(self, options: Options, clocks: Array, booster: Booster, tracking: Tracking) -> None:
        self.options, self.booster, self.tracking = options, booster, tracking
        self.decay = T["decay"]
        self.clocks, self.clock = clocks, booster.clock
        self.paper, self.pastes_blocks = options.recipe == "paper", options.pasting == "block"

    def patience(self):
        return 1 + min(int(self.clock["horizon"]) - self.lag(), 200000) / T["long"]

    def lag(self):
        return int(self.clock["block_size"] - self.clock["block_left"]) if self.clock["lagging"] else 0

    def spacing(self, n):
        early = 1 + min(T["early"] * self.booster.ensemble.n_outputs ** T["early_k"] / max(int(self.clock["learned"]), 1), 3)
        return (n / T["bdiv"] + T["bsqrt"] * math.sqrt(n) + T["b0"]) / early / self.options.effort * 2 ** -min(max(T["pace"] * float(self.clock["pace"]), -1), 2)

    def note(self, proposal):
        z = min(max(proposal.delta_j / proposal.standard_error, -3), 3) if proposal and proposal.standard_error else 0.0
        self.clock["pace"] += T["pace_rate"] * (z - self.clock["pace"])

    def start(self) -> None:
        """The per-record loop has done this, as each label arrived."""

    def route(self) -> Round:
        clock, ensemble, end = self.clock, self.booster.ensemble, self.booster.history.end
        evicted = ensemble.due_for_eviction(budget.max_trees(self.options, ensemble.n_outputs, T["trees"]))
        plan = self.plan(int(clock["block_size"]) if clock["lagging"] else 0)
        return Round(plan, slice(end - int(clock["fresh"]), end), 0.0 if self.paper else T["decay"] / self.patience() ** 2, evicted)

    def max_rows(self, n_columns: int, n_outputs: int) -> int:
        return min(budget.max_rows(self.options, n_columns, n_outputs, HISTORY_SHARE), MAX_HISTORY)

    def trim(self, n_columns: int, n_outputs: int) -> int:
        """Let go of the rows that are not needed or do not fit. Returns how many rows the arrays may have."""
        clock, limit = self.clock, self.max_rows(n_columns, n_outputs)
        clock["horizon"] = horizon = min(int(clock["horizon"]), limit)
        clock["kept"] = min(int(clock["kept"]), max(horizon, int(clock["window"])), limit)
        clock["fresh"], clock["lagging"] = min(int(clock["fresh"]), horizon), False
        return limit + limit // 4

    def open_block(self) -> None:
        clock, options, booster = self.clock, self.options, self.booster
        limit = self.trim(int(clock["n_columns"]), booster.ensemble.n_outputs)
        n = int(min(clock["learned"], 4096) * 8 if self.pastes_blocks else clock["horizon"])
        size = options.block_size or max(int(self.spacing(n)), T["bmin"])
        clock["block_size"] = clock["block_left"] = min(size, limit // 5)
        booster.history.make_room(min(size, limit // 5), limit)
        if n >= LONG_HORIZON and not self.pastes_blocks and not options.block_size:
            clock["lagging"], clock["fresh"] = True, min(int(clock["fresh"]), int(T["fresh"] * n))
            if booster.threaded:
                booster.fit_ahead(self.plan(0))

    def close_block(self) -> None:
        clock, booster = self.clock, self.booster
        arrived = int(clock["block_size"] - clock["block_left"])
        clock["until_redraw"] -= arrived
        if alarm := int(clock["alarm"]):
            booster.drop_ahead()
            booster.timeline.add_alarm(int(clock["learned"]))
            clock["horizon"] = min(clock["alarm"], clock["horizon"])
            clock["alarm"] = clock["until_redraw"] = clock["lagging"] = 0
        if clock["lagging"]:
            self.note(booster.boost(self))
            self.redraw()
        else:
            n = int(clock["horizon"])
            fresh = (
                arrived
                if self.pastes_blocks
                else max(T["fresh_min"], int(T["fresh"] * n), self.options.block_size or 0)
            )
            clock["fresh"] = min(int(clock["fresh"]), fresh, n)
            self.redraw()
            if alarm:
                clock["pace"] = max(clock["pace"], T["apace"])
            for _ in range(min(max(round(T["bmin"] / self.spacing(n)), 1), T["early_max"] + 1)):
                self.note(booster.boost(self))
        self.open_block()

    def redraw(self) -> None:
        """Adapt the bins and the trend, if that is due."""
        clock, booster = self.clock, self.booster
        if clock["until_redraw"] > 0:
            return
        n = min(max(int(clock["horizon"]), T["redraw_min"]), int(clock["kept"]))
        # Each pick is at a random place in its stretch, so that a periodic column cannot hide.
        places = np.empty(min(n, T["picks"]))
        fill_uniform(self.options.seed, int(clock["learned"]), places)
        places = (np.arange(len(places)) + places) * (n / len(places))
        picks = booster.history.end - n + np.minimum(places.astype(np.int64), n - 1)
        booster.binning.redraw(booster.loss.traits.outputs, booster.history, booster.ensemble, picks)
        if refit_loss(booster, picks[picks >= booster.history.end - clock["horizon"]]):
            self.tracking.forget(booster.ensemble.forest)
        clock["until_redraw"] = min(n // 2, max(n // 8, 4096))
        if clock["translates"] and clock["tracking"] and T["trend"]:
            follow_trend(booster, n)
        self.refocus()

    def refocus(self) -> None:
        binning = self.booster.binning
        refocus(self.clocks, binning.grid, binning.columns, self.booster.history.rows, self.tracking.tracker, np.empty(len(binning.importance)))

    def plan(self, lag: int) -> Plan:
        """A plan for the rows as they were `lag` records ago."""
        options, booster, traits = self.options, self.booster, self.booster.loss.traits
        end, fresh = booster.history.end, int(self.clock["fresh"])
        n = max((fresh if self.pastes_blocks else int(self.clock["horizon"])) - lag, 1)
        seed = (options.seed * 1_000_003 + 8 * booster.timeline.n_proposals + 1) % 2**62
        share = 4.0 if self.pastes_blocks else min(T["sbase"] / n + T["sshare"] * self.patience() ** 1.4, T["smax"] / n)
        draw = Draw(seed + 7, end - lag - n, end - fresh, end - lag, share, 0.0 if self.paper else T["focus_g"])
        growth = Growth(
            seed,
            T["bins_small"] if n < T["bins_n"] else T["bins_big"],
            min(max(int(T["leaves"] * math.sqrt(n)), T["leaves_min"]), T["leaves_max"]),
            T["depth"],
            traits.l2 * T["l2"],
            T["least_gain"],
            0.0 if self.paper else T["sig"],
            float(options.shrinkage or T["lam"] / self.patience()),
            traits.max_step,
            T["cat_smooth"] * traits.l2,
            T["cat_handicap"],
            T["explore"],
            T["set_rows"],
            T["set_h"],
            float(T["local"]),
            float(T["power"]),
        )
        return Plan(
            draw,
            growth,
            columns_to_search(booster.binning.n_usable, 1.0 if self.paper else T["col_share"], T["max_cols"]),
        )

    def take_over(self) -> None:
        """Go on from a scan. Its sample becomes the history, and its trees all count as the newest."""
        clock, booster = self.clock, self.booster
        labels, weights = (
            array[booster.history.kept] for array in (booster.history.rows.labels, booster.history.rows.weights)
        )
        if len(labels):
            clock["weight_sum"], clock["centre"] = weights.mean() * clock["learned"], labels.mean()
            clock["spread"], clock["peak"] = labels.var(), np.abs(labels - clock["centre"]).max()
            sums = booster.history.label_sums(booster.history.kept)
            self.tracking.tracker.memories[:, LABEL_SUM] = sums * clock["learned"] / len(labels)
        clock["horizon"], clock["fresh"], clock["until_redraw"] = clock["kept"], 0, clock["kept"] // 8
        booster.ensemble.ranks[:], clock["rank"] = 0, 1
        booster.clear_scratch()
        limit = self.trim(int(clock["n_columns"]), booster.ensemble.n_outputs)
        booster.history.move(len(booster.history.rows.values), min(2 * int(clock["kept"]), limit))
        self.refocus()
        self.open_block()
