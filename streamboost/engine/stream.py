"""The policy for streams: keep the recent rows, cut them at an alarm, and never stop."""

import math
from collections.abc import Mapping

import numpy as np

from streamboost.engine import recipe
from streamboost.engine.arrays import require, restore
from streamboost.engine.booster import Booster
from streamboost.engine.drift import NEWEST, DriftAlarm, Snapshots
from streamboost.engine.history import Slots
from streamboost.engine.level import replace_wild_labels
from streamboost.engine.protocols import ProposalPlan, Round
from streamboost.engine.squashing import squash
from streamboost.engine.tracker import Tracker
from streamboost.kernels.counters import Counters
from streamboost.kernels.drift import HALF_LATE
from streamboost.kernels.layout import MAX_WINDOW, PROBATION, WARM_UP, Array
from streamboost.kernels.outliers import NEGLIGIBLE
from streamboost.kernels.sample import Sampling
from streamboost.kernels.simd import fill_uniform
from streamboost.kernels.steps import MAX_WEIGHT_RATIO
from streamboost.options import Options

MAX_HISTORY = 262_144
# The arrays have a quarter to spare in each direction, and exist twice for a moment when they grow.
HISTORY_SHARE = 0.3
# From this horizon on, a tree is fitted on the rows before its block, so that it can grow while the block arrives.
LONG_HORIZON = 24_576
SHRINKAGE, DECAY = 0.2, 0.022
PICKS = 4096  # rows from which the bins are adapted


class StreamPolicy:
    def __init__(self, options: Options, counters: Counters, booster: Booster, tracker: Tracker, slots: Slots) -> None:
        self.options, self.counters = options, counters.stream
        self.booster, self.history, self.tracker, self.slots = booster, booster.history, tracker, slots
        self.alarm, self.snapshots = DriftAlarm(options, counters.drift), Snapshots(booster)
        self.pastes_blocks = options.pasting == "block"
        self.automatic = not (self.pastes_blocks or options.block_size)
        self.apply_options()
        self.open_block()

    def apply_options(self) -> None:
        self.counters.seed = self.options.seed
        self.counters.validation_fraction = self.options.validation_fraction or 0.5

    def start(self) -> None:
        """The per-record loop has done this, as each label arrived."""

    def route(self) -> Round:
        counters, options, ensemble, end = self.counters, self.options, self.booster.ensemble, self.history.end
        plan = self.plan(counters.block_size if counters.lagging else 0)
        n = plan.sampling.end - plan.sampling.begin
        decay = 0.0 if options.recipe == "paper" else DECAY * self.step_size(n) / recipe.stability(n)
        decay /= 3 if self.history.counters.n_squashed else 1
        wanted = recipe.stream_trees(options, self.history.learned)
        most = recipe.max_trees(options.memory_mb, ensemble.leaf_width, wanted)
        return Round(plan, slice(end - counters.fresh, end), decay, ensemble.due_for_eviction(most))

    def plan(self, lag: int) -> ProposalPlan:
        """A plan for the rows as they were `lag` records ago."""
        options, booster, end, fresh = self.options, self.booster, self.history.end, self.counters.fresh
        n, number = max((fresh if self.pastes_blocks else self.counters.horizon) - lag, 1), booster.timeline.n_proposals
        seed, share = recipe.seed_of(options, number), 4.0 if self.pastes_blocks else recipe.sample_share(options, n)
        sampling = Sampling(seed + 7, end - lag - n, end - fresh, end - lag, share, recipe.gradient_focus(options))
        if self.history.counters.n_squashed:
            sampling = sampling._replace(unit=self.history.mean_weight)
        caution = recipe.caution(n, self.counters.block_lag)
        growth = recipe.growth(
            options,
            booster.loss,
            seed=seed,
            n_bins=32 if n < LONG_HORIZON else 64,
            n_leaves=0.9 * math.sqrt(n),
            shrinkage=SHRINKAGE * self.step_size(n),
            thorough=False,
            caution=caution,
        )
        n_columns = recipe.columns_to_search(options, booster.binning.n_usable, 24)
        kind = booster.chooser.turn()
        return ProposalPlan(kind, sampling, growth, n_columns, recipe.handover(n, caution) if kind else 0.0)

    def n_fresh(self, n: int) -> int:
        """Where rows are squashed, few are hard, and the gate needs more to see any."""
        return recipe.n_fresh(n) * (5 if self.history.counters.n_squashed else 1)

    def step_size(self, n: int) -> float:
        """Trees that a snapshot has brought back rest on more rows than the horizon, and so yield to it slowly."""
        return recipe.step_factor(self.options) * math.sqrt(n / (n + self.counters.inherited) / recipe.stability(n))

    def on_block_end(self) -> None:
        """Deal with whatever has made the per-record loop stop."""
        counters, learned = self.counters, self.history.learned
        if WARM_UP <= learned <= PROBATION:
            self.cap_first_weights()
        if learned <= PROBATION and learned % WARM_UP == 0 and not self.booster.loss.traits.classifies:
            self.look_back()
        if counters.activated:
            self.activate_column()
        if counters.block_left <= 0 or self.alarm.window:
            self.close_block()
            self.open_block()
        counters.due = False

    def cap_first_weights(self) -> None:
        """They had no mean to be capped by."""
        weights = self.history.rows.weights[self.history.kept]
        if weights.max() <= MAX_WEIGHT_RATIO * weights.min():
            return
        if (is_wild := weights > MAX_WEIGHT_RATIO * np.quantile(weights, 0.75)).any():
            weights[is_wild] = weights[~is_wild].max()
            self.recompute_label_stats()

    def look_back(self) -> None:
        """The first labels had none to be compared with. If some now prove wild, unlearn all that they have touched."""
        booster, rows, kept = self.booster, self.history.rows, self.history.kept
        wild = replace_wild_labels(rows.labels[kept])
        if wild.any():
            booster.clear()
            booster.level.stop_trend()
            self.tracker.forget_weights(booster.ensemble.forest)
            self.tracker.forget_labels()
            self.slots.discard_receipts(self.history.learned)
            self.alarm.restart()
            self.recompute_label_stats()
            rows.weights[kept][wild] *= NEGLIGIBLE
            booster.refit_loss(kept)
            self.counters.until_rebin = 0
        elif self.history.learned == WARM_UP:
            self.recompute_label_stats()

    def activate_column(self) -> None:
        """A column that was constant or absent has begun to vary. Give it bins now, and trees soon."""
        counters = self.counters
        self.booster.drop_prefetched()
        counters.activated = counters.lagging = False
        self.rebin()
        if self.automatic:
            counters.block_size -= counters.block_left
            counters.block_left, counters.recent_gain = 0, max(counters.recent_gain, 1.0)

    def close_block(self) -> None:
        counters = self.counters
        arrived = counters.block_size - counters.block_left
        counters.until_rebin -= arrived
        if self.alarm.window:
            self.cut_horizon()
        if counters.lagging:
            self.boost()
        else:
            n = counters.horizon
            fresh = arrived if self.pastes_blocks else max(self.n_fresh(n), self.options.block_size or 0)
            counters.fresh = min(counters.fresh, fresh, n)
            if counters.until_rebin <= 0:
                self.rebin()
            rounds = round(recipe.MIN_BLOCK / self.spacing()) if self.automatic else 1
            for _ in range(min(max(rounds, 1), recipe.MAX_ROUNDS)):
                self.boost()
        if counters.until_rebin <= 0:
            self.rebin()
        if self.snapshots.horizons:
            counters.until_offer -= arrived
            if counters.until_offer <= 0:
                self.offer_snapshots()
                counters.until_offer = max(NEWEST, counters.horizon // 8)
        if counters.inherited:
            counters.inherited = max(counters.inherited - 2 * arrived, 0)

    def cut_horizon(self) -> None:
        counters = self.counters
        self.booster.drop_prefetched()
        self.booster.timeline.add_alarm(self.history.learned)
        if not self.pastes_blocks:
            self.snapshots.take(counters.horizon + counters.inherited)
        counters.horizon, counters.recent_gain = (
            min(self.alarm.window, counters.horizon),
            max(counters.recent_gain, 1.0),
        )
        counters.until_rebin = counters.lagging = counters.inherited = 0
        counters.until_offer = NEWEST
        self.alarm.silence()
        if self.slots.counters.lag > HALF_LATE:
            self.forget_predictions()

    def forget_predictions(self) -> None:
        """For a whole delay, labels would show only how wrong the model was before it was put right."""
        self.slots.discard_receipts(self.history.learned)
        self.tracker.restart_mix()
        self.alarm.restart()

    def offer_snapshots(self) -> None:
        counters, (size, loss) = self.counters, self.alarm.recent_loss()
        if not 0 < size <= self.history.counters.kept:
            return
        fresh = min(counters.fresh, size)
        if (recalled := self.snapshots.offer(size, loss, fresh, counters.horizon + counters.inherited)) is not None:
            counters.horizon, counters.fresh = min(size, counters.horizon), fresh
            counters.inherited, counters.recent_gain = min(recalled, 16_384), 0.0
            self.alarm.restart()

    def boost(self) -> None:
        proposal = self.booster.boost(self)
        # The first anchor is an entity's seasonal forecast. Where there is one, a line fits the entities' sizes badly.
        trust = recipe.trust(self.counters.horizon, self.counters.block_lag) * (self.tracker.arrays.anchors[0, 0] < 0)
        self.booster.chooser.record(proposal, float(trust))
        gain = proposal.delta_j / proposal.standard_error if proposal and proposal.standard_error > 0 else 0.0
        self.counters.recent_gain = 0.9 * self.counters.recent_gain + 0.1 * min(max(gain, -3), 3)

    def spacing(self) -> float:
        counters, learned = self.counters, self.history.learned
        n = min(8 * learned, 32_768) if self.pastes_blocks else counters.horizon + counters.inherited // 4
        return recipe.spacing(self.options, n, learned, counters.recent_gain)

    def open_block(self) -> None:
        counters, booster = self.counters, self.booster
        self.squash()
        limit = self.trim(booster.binning.n_columns, booster.ensemble.n_outputs)
        size = min(self.options.block_size or max(int(self.spacing()), recipe.MIN_BLOCK), limit * 4 // 5)
        counters.block_size = counters.block_left = size
        counters.block_lag = self.slots.counters.lag
        self.history.make_room(size, limit)
        if self.automatic and (n := counters.horizon) >= LONG_HORIZON:
            counters.lagging, counters.fresh = True, min(counters.fresh, self.n_fresh(n))
            if booster.threaded:
                booster.prefetch(self.plan(0))

    def squash(self) -> None:
        """Once the history is full. A regression's trend goes by the places of rows, so it needs them all."""
        booster, counts = self.booster, self.history.counters
        limit = self.max_rows(booster.binning.n_columns, booster.ensemble.n_outputs)
        may_pay = counts.n_squashed or booster.timeline.n_proposals % 4 == 0  # finding that it does not takes time
        is_allowed = not (booster.loss.traits.translates or self.pastes_blocks)
        if self.counters.horizon > limit > 8 * MAX_WINDOW and may_pay and is_allowed:
            booster.drop_prefetched()
            squash(booster, limit // 2, self.options.seed)
            if counts.n_squashed:
                self.counters.horizon = min(counts.kept, limit * 7 // 8)

    def max_rows(self, n_columns: int, n_outputs: int) -> int:
        return min(recipe.max_rows(self.options.memory_mb, n_columns, n_outputs, HISTORY_SHARE), MAX_HISTORY)

    def trim(self, n_columns: int, n_outputs: int) -> int:
        """Let go of the rows that are not needed or do not fit. Returns how many rows the arrays may have."""
        counters, limit = self.counters, self.max_rows(n_columns, n_outputs)
        counters.horizon = horizon = min(counters.horizon, limit)
        counters.fresh, counters.lagging = min(counters.fresh, horizon), False
        self.history.keep_last(min(max(horizon, self.tracker.counters.window), limit))
        return limit + limit // 4

    def rebin(self) -> None:
        """Adapt the bins, the loss, the trend and the tracker's focus to the recent rows."""
        counters, booster, history, end = self.counters, self.booster, self.history, self.history.end
        n = min(max(counters.horizon, 256), history.counters.kept)
        picks = np.arange(end - min(n, PICKS), end)
        if n > PICKS:
            # The newest rows stay. Each other pick is anywhere in its stretch, so a periodic column cannot hide.
            places = np.empty(PICKS - NEWEST)
            fill_uniform(self.options.seed, history.learned, places)
            picks[: len(places)] = end - n + (np.arange(len(places)) + places) * ((n - NEWEST) / len(places))
        booster.rebin(picks)
        if booster.refit_loss(picks[picks >= end - counters.horizon]):
            self.tracker.forget_weights(booster.ensemble.forest)
        if booster.level.counters.translates and self.tracker.counters.tracking:
            booster.level.follow_trend(history, n)
        self.tracker.refocus(booster.binning, history.rows)
        counters.until_rebin = min(n // 2, max(int(n // 8 * recipe.stability(n)), 4096))

    def recompute_label_stats(self) -> None:
        """Work out from the history what the per-record loop keeps running: the labels' sums, centre and spread."""
        booster, history, ensemble = self.booster, self.history, self.booster.ensemble
        labels = history.rows.labels[history.kept]
        if booster.loss.traits.translates and not ensemble.size:
            rise = booster.level.rise(float(np.median(labels)))
            labels -= rise
            ensemble.intercept[:] -= rise
            booster.refit_loss(history.kept)  # its best constant was relative to the old level
        history.recompute_weight_sum()
        booster.level.recompute_spread(labels)
        self.recompute_constant()
        if not ensemble.size:
            ensemble.intercept[:] = self.tracker.arrays.constant

    def recompute_constant(self) -> None:
        history, weights = self.history, self.history.rows.weights[self.history.kept]
        sums = history.label_sums(history.kept)
        constant = [self.booster.loss.start(each / weights.mean(), len(weights)) for each in sums]
        self.tracker.set_label_sums(sums * history.counters.weight_sum / weights.sum(), np.array(constant))

    def take_over(self) -> None:
        """Go on from a scan. Its sample becomes the history, and its trees all count as the newest."""
        counters, booster, history = self.counters, self.booster, self.history
        if size := history.counters.kept:
            self.recompute_label_stats()
            residuals = history.rows.labels[history.kept] - history.rows.sums[history.kept, 0]
            self.tracker.hold_back(float(np.var(residuals)) if booster.loss.traits.translates else 1.0)
        counters.horizon, counters.fresh, counters.until_rebin = size, 0, size // 8
        booster.ensemble.make_all_newest()
        booster.clear_scratch()
        limit = self.trim(booster.binning.n_columns, booster.ensemble.n_outputs)
        history.move(len(history.rows.values), min(2 * history.counters.kept, limit))
        self.tracker.refocus(booster.binning, history.rows)
        self.open_block()
        booster.drop_prefetched()

    def restore(self, saved: Mapping[str, Array]) -> None:
        """After the counters and the booster."""
        counters, history = self.counters, self.history
        self.apply_options()
        arrived = counters.block_size - counters.block_left
        require(
            counters.fresh <= counters.horizon <= history.counters.kept <= history.learned, "the buffers do not fit"
        )
        require(not (self.alarm.window or counters.due or counters.activated), "it was saved within a record")
        require(0 < counters.block_left <= counters.block_size <= 2 * self.max_rows(0, 1), "the block is empty")
        require(history.counters.n_squashed < max(history.counters.kept, 1), "the history is miscounted")
        require(not counters.lagging or arrived < counters.horizon, "the block does not fit")
        history.make_room(counters.block_left, 0)
        restore(self.alarm.to_arrays(), saved)
        self.snapshots.restore(saved)
