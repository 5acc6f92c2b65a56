"""The policy for streams: keep the recent rows, cut them at an alarm, and never stop."""

import math

import numpy as np

from streamboost.engine import budget, recipe
from streamboost.engine.booster import Booster, Round
from streamboost.engine.level import follow_trend, tame_labels
from streamboost.engine.proposal import Plan
from streamboost.engine.refit import refit_loss
from streamboost.engine.snapshots import Snapshots
from streamboost.engine.tracker import Tracking
from streamboost.engine.waiting import Slots
from streamboost.kernels.focus import refocus
from streamboost.kernels.layout import CHUNK, INFORMED, LABEL_SUM, PROBATION, WARM_UP, Array
from streamboost.kernels.level import MAX_LEVEL, NEGLIGIBLE
from streamboost.kernels.numerics import fill_uniform
from streamboost.kernels.sample import Draw
from streamboost.options import Options

MAX_HISTORY = 262_144
# The arrays have a quarter to spare in each direction, and exist twice for a moment when they grow.
HISTORY_SHARE = 0.3
# From this horizon on, a tree is fitted on the rows before its block, so that it can grow while the block arrives.
LONG_HORIZON = 24_576
SHRINKAGE, DECAY = 0.25, 0.03
PICKS = 4096  # rows from which the bins are redrawn


class Stream:
    def __init__(self, options: Options, clocks: Array, booster: Booster, tracking: Tracking, slots: Slots) -> None:
        self.options, self.booster, self.tracking, self.slots = options, booster, tracking, slots
        self.clocks, self.clock, self.snapshots = clocks, booster.clock, Snapshots(booster)
        self.pastes_blocks = options.pasting == "block"
        self.automatic = not (self.pastes_blocks or options.block_size)

    def start(self) -> None:
        """The per-record loop has done this, as each label arrived."""

    def route(self) -> Round:
        clock, options, ensemble, end = self.clock, self.options, self.booster.ensemble, self.booster.history.end
        plan = self.plan(clock.block_size if clock.lagging else 0)
        n = plan.draw.end - plan.draw.begin
        decay = 0.0 if options.recipe == "paper" else DECAY * self.step_size(n) / recipe.calm(n)
        most = budget.max_trees(options, ensemble.n_outputs, recipe.stream_trees(options, clock.learned))
        evicted = ensemble.due_for_eviction(most)
        return Round(plan, slice(end - clock.fresh, end), decay, evicted)

    def plan(self, lag: int) -> Plan:
        """A plan for the rows as they were `lag` records ago."""
        options, booster, end, fresh = self.options, self.booster, self.booster.history.end, self.clock.fresh
        n = max((fresh if self.pastes_blocks else self.clock.horizon) - lag, 1)
        seed = recipe.seed_of(options, booster.timeline.n_proposals)
        share = 4.0 if self.pastes_blocks else recipe.sample_share(options, n)
        shrinkage = SHRINKAGE * self.step_size(n)
        return Plan(
            Draw(seed + 7, end - lag - n, end - fresh, end - lag, share, recipe.gradient_focus(options)),
            recipe.growth(
                options, booster.loss, seed, 32 if n < LONG_HORIZON else 64, 0.9 * math.sqrt(n), shrinkage, False
            ),
            recipe.columns_to_search(options, booster.binning.n_usable, 24),
        )

    def step_size(self, n: int) -> float:
        """Trees that a snapshot has brought back rest on more rows than the horizon, and so yield to it slowly."""
        return recipe.boldness(self.options) * math.sqrt(n / (n + self.clock.credit) / recipe.calm(n))

    def attend(self) -> None:
        """Deal with whatever has made the per-record loop stop."""
        clock = self.clock
        if clock.learned <= PROBATION and clock.learned % WARM_UP == 0 and not clock.classifies:
            self.look_back()
        if clock.stirred:
            self.wake()
        if clock.alarm or clock.block_left <= 0:
            self.close_block()
            self.open_block()
        clock.due = False

    def look_back(self) -> None:
        """The first labels had none to be compared with. If some now prove wild, unlearn all that they have touched."""
        clock, booster = self.clock, self.booster
        wild = tame_labels(booster.history.rows.labels[booster.history.kept])
        if spoiled := wild.any():
            booster.start_over()
            self.tracking.forget(booster.ensemble.forest)
            self.tracking.tracker.residuals[:] = self.tracking.tracker.memories[:] = 0
            self.slots.waiting.receipts[:, :, INFORMED] = 0
            clock.watched = clock.alarm = clock.lead = clock.slope = clock.until_redraw = 0
        if spoiled or clock.learned == WARM_UP:
            self.take_stock()
        if spoiled:
            booster.history.rows.weights[booster.history.kept][wild] *= NEGLIGIBLE
            refit_loss(booster, booster.history.kept)

    def wake(self) -> None:
        """A column that was constant or absent has begun to vary. Give it bins now, and trees soon."""
        clock = self.clock
        self.booster.drop_ahead()
        clock.stirred = clock.lagging = False
        self.redraw()
        if self.automatic:
            clock.block_size -= clock.block_left
            clock.block_left, clock.pace = 0, max(clock.pace, 1.0)

    def close_block(self) -> None:
        clock = self.clock
        arrived = int(clock.block_size - clock.block_left)
        clock.until_redraw -= arrived
        if clock.alarm:
            self.cut_horizon()
        if clock.lagging:
            self.boost()
        else:
            n = clock.horizon
            fresh = arrived if self.pastes_blocks else max(recipe.n_fresh(n), self.options.block_size or 0)
            clock.fresh = min(clock.fresh, fresh, n)
            if clock.until_redraw <= 0:
                self.redraw()
            rounds = round(recipe.LEAST_BLOCK / self.spacing()) if self.automatic else 1
            for _ in range(min(max(rounds, 1), recipe.MOST_ROUNDS)):
                self.boost()
        if clock.until_redraw <= 0:
            self.redraw()
        if self.snapshots.horizons:
            clock.until_offer -= arrived
            if clock.until_offer <= 0:
                self.snapshots.offer(self.tracking.tracker.losses)
                clock.until_offer = max(CHUNK, clock.horizon // 8)
        if clock.credit:
            clock.credit = max(clock.credit - 2 * arrived, 0)

    def cut_horizon(self) -> None:
        clock = self.clock
        self.booster.drop_ahead()
        self.booster.timeline.add_alarm(clock.learned)
        if not self.pastes_blocks:
            self.snapshots.take()
        clock.horizon, clock.pace = min(clock.alarm, clock.horizon), max(clock.pace, 1.0)
        clock.alarm = clock.until_redraw = clock.lagging = clock.credit = 0
        clock.until_offer = CHUNK

    def boost(self) -> None:
        proposal = self.booster.boost(self)
        gain = proposal.delta_j / proposal.standard_error if proposal and proposal.standard_error > 0 else 0.0
        self.clock.pace = 0.9 * self.clock.pace + 0.1 * min(max(gain, -3), 3)

    def spacing(self) -> float:
        clock = self.clock
        learned, n = clock.learned, clock.horizon + clock.credit // 4
        return recipe.spacing(self.options, min(8 * learned, 32_768) if self.pastes_blocks else n, learned, clock.pace)

    def open_block(self) -> None:
        clock, booster = self.clock, self.booster
        limit = self.trim(clock.n_columns, booster.ensemble.n_outputs)
        size = min(self.options.block_size or max(int(self.spacing()), recipe.LEAST_BLOCK), limit * 4 // 5)
        clock.block_size = clock.block_left = size
        booster.history.make_room(size, limit)
        if self.automatic and (n := clock.horizon) >= LONG_HORIZON:
            clock.lagging, clock.fresh = True, min(clock.fresh, recipe.n_fresh(n))
            if booster.threaded:
                booster.fit_ahead(self.plan(0))

    def max_rows(self, n_columns: int, n_outputs: int) -> int:
        return min(budget.max_rows(self.options, n_columns, n_outputs, HISTORY_SHARE), MAX_HISTORY)

    def trim(self, n_columns: int, n_outputs: int) -> int:
        """Let go of the rows that are not needed or do not fit. Returns how many rows the arrays may have."""
        clock, limit = self.clock, self.max_rows(n_columns, n_outputs)
        clock.horizon = horizon = min(clock.horizon, limit)
        clock.kept = min(clock.kept, max(horizon, clock.window), limit)
        clock.fresh, clock.lagging = min(clock.fresh, horizon), False
        return limit + limit // 4

    def redraw(self) -> None:
        """Adapt the bins, the loss, the trend and the tracker's focus to the recent rows."""
        clock, booster, end = self.clock, self.booster, self.booster.history.end
        n = min(max(clock.horizon, 256), clock.kept)
        picks = np.arange(end - min(n, PICKS), end)
        if n > PICKS:
            # The newest rows stay. Each other pick is anywhere in its stretch, so a periodic column cannot hide.
            places = np.empty(PICKS - CHUNK)
            fill_uniform(self.options.seed, clock.learned, places)
            picks[: len(places)] = end - n + (np.arange(len(places)) + places) * ((n - CHUNK) / len(places))
        booster.redraw(picks)
        if refit_loss(booster, picks[picks >= end - clock.horizon]):
            self.tracking.forget(booster.ensemble.forest)
        if clock.translates and clock.tracking:
            follow_trend(booster, n)
        self.refocus()
        clock.until_redraw = min(n // 2, max(n // 8, 4096))

    def refocus(self) -> None:
        binning, rows = self.booster.binning, self.booster.history.rows
        refocus(
            self.clocks, binning.grid, binning.columns, rows, self.tracking.tracker, np.empty(len(binning.importance))
        )

    def take_stock(self) -> None:
        """Work out from the history what the per-record loop keeps running: the labels' sums, centre and spread."""
        clock, booster, history = self.clock, self.booster, self.booster.history
        labels, weights = history.rows.labels[history.kept], history.rows.weights[history.kept]
        if clock.translates and not booster.size:
            middle = np.median(labels)
            middle *= abs(middle) < MAX_LEVEL
            labels -= middle
            clock.level += middle
            booster.ensemble.forest.intercept[:] -= middle
            refit_loss(booster, history.kept)  # its best constant was relative to the old level
        clock.weight_sum, clock.centre, clock.spread = (
            weights.mean() * clock.learned,
            labels.mean(),
            labels.var(),
        )
        clock.peak = np.abs(labels - clock.centre).max()
        sums = history.label_sums(history.kept)
        self.tracking.tracker.memories[:, LABEL_SUM] = sums * clock.learned / len(labels)
        if not booster.size:
            booster.ensemble.forest.intercept[:] = [
                booster.loss.start(each / weights.mean(), len(labels)) for each in sums
            ]

    def take_over(self) -> None:
        """Go on from a scan. Its sample becomes the history, and its trees all count as the newest."""
        clock, booster = self.clock, self.booster
        if clock.kept:
            self.take_stock()
            rows, kept = booster.history.rows, booster.history.kept
            self.tracking.hold_back(np.var(rows.labels[kept] - rows.sums[kept, 0]) if clock.translates else 1.0)
        clock.horizon, clock.fresh, clock.until_redraw = clock.kept, 0, clock.kept // 8
        booster.ensemble.ranks[:], clock.rank = 0, 1
        booster.clear_scratch()
        limit = self.trim(clock.n_columns, booster.ensemble.n_outputs)
        booster.history.move(len(booster.history.rows.values), min(2 * clock.kept, limit))
        self.refocus()
        self.open_block()
        booster.drop_ahead()
