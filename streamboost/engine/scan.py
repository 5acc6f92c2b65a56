"""The policy for files: keep a uniform sample, propose as the file goes by, and stop once it has ended."""

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamboost.engine import budget, recipe
from streamboost.engine.booster import Booster, Round
from streamboost.engine.ensemble import NO_TREES
from streamboost.engine.level import tame_labels
from streamboost.engine.proposal import Plan
from streamboost.engine.refit import balance, refit_loss
from streamboost.engine.reservoir import Reservoir
from streamboost.kernels.layout import Array
from streamboost.kernels.level import MAX_LEVEL
from streamboost.kernels.numerics import fill_uniform
from streamboost.kernels.sample import Draw
from streamboost.options import Options

HISTORY_SHARE = 0.75
PAIRED = 50_000  # from so many rows on, two trees at a time are fitted to the same model, so two threads can share them
PATIENCE = 20  # ΔJ is consistently negative when so many in a row add up to less than nothing
TREES_PER_BLOCK = 12
MOST_SHIFT = 0.1  # of the labels' mean, or of a class's share, in standard deviations
SETTLED_SHARE = 0.8  # the rest of the rows are newcomers, and make a block


class Reserved(NamedTuple):
    """Rows that neither the trees nor the gate have seen."""

    scores: Array
    labels: Array
    weights: Array


class Scan:
    def __init__(self, options: Options, booster: Booster) -> None:
        self.options, self.booster, self.clock = options, booster, booster.clock
        self.reservoir = Reservoir(booster)
        self.limit = self.max_rows(self.clock.n_columns, booster.ensemble.n_outputs)
        self.paper = options.recipe == "paper"
        self.ended, self.careful, self.first_means = False, False, np.zeros(0)
        self.rounds, self.started, self.constant = 0, False, np.zeros(0)

    def max_rows(self, n_columns: int, n_outputs: int) -> int:
        return budget.max_rows(self.options, n_columns + 1, n_outputs, HISTORY_SHARE)

    def trim(self, n_columns: int, n_outputs: int) -> int:
        limit = self.max_rows(n_columns, n_outputs)
        if limit < self.limit:
            full = max(self.booster.history.end, self.reservoir.settled / SETTLED_SHARE) >= limit
            self.limit = limit - limit // 8 * full  # or a trickle of new fields would move every row each time
            if full:
                self.reservoir.shrink(int(SETTLED_SHARE * self.limit))
        return self.limit

    def absorb(self, values: Array, labels: Array, weights: Array, priorities: Array | None) -> None:
        clock, reservoir, before = self.clock, self.reservoir, self.clock.learned
        if priorities is None:
            priorities = np.empty(len(labels))
            fill_uniform(self.options.seed, before, priorities)
        if before == 0 and len(labels) and self.booster.loss.traits.translates and abs(labels[0]) < MAX_LEVEL:
            clock.level = labels[0]
        done = 0
        while done < len(labels):
            room = self.limit - self.booster.history.end
            taken = done + np.flatnonzero(priorities[done:] < reservoir.threshold)[:room]
            which = slice(done, done + len(taken)) if reservoir.threshold == 1 else taken
            reservoir.append(values[which], labels[which] - clock.level, weights[which], priorities[which], self.limit)
            done = int(taken[-1]) + 1 if len(taken) == room else len(labels)
            clock.learned = before + done
            if len(taken) == room:
                self.settle(int(SETTLED_SHARE * self.limit))
                self.boost_until(min(self.booster.size + TREES_PER_BLOCK, self.max_trees() // 2), 4, None)

    def finish(self, progress: Callable[[int], None] | None) -> Reserved:
        booster, self.ended = self.booster, True
        if booster.history.end:
            self.settle(booster.history.end)
            self.boost_until(self.max_trees(), PATIENCE, progress)
            if not self.paper:
                self.careful = True
                self.boost_until(self.max_trees(), PATIENCE, progress)
            if not self.paper and self.reservoir.settled < PAIRED and not self.options.validation_fraction:
                # A small table cannot spare its validation rows for good.
                self.reservoir.release()
                self.careful = False
                for _ in range(booster.size // 3):
                    booster.boost(self)
            balance(booster, slice(self.reservoir.n_reserved, self.reservoir.settled))
        rows, reserved = booster.history.rows, slice(self.reservoir.n_reserved)
        scores = self.clock.level + booster.ensemble.forest.intercept + rows.sums[reserved]
        return Reserved(scores, self.clock.level + rows.labels[reserved], rows.weights[reserved].copy())

    def settle(self, size: int) -> None:
        """Step 2, for a block of rows: route them to their buffers."""
        booster, reservoir = self.booster, self.reservoir
        if reservoir.settled:
            reservoir.admit()
        else:
            reservoir.shuffle(size, *recipe.scan_holdouts(self.options, size))
        if not self.clock.classifies:
            tame_labels(booster.history.rows.labels[reservoir.validation.start : reservoir.fit.stop])
        self.drop_stale_trees()
        picks = np.arange(reservoir.fit.start, min(reservoir.fit.stop, reservoir.fit.start + 32_768))
        booster.redraw(picks)
        self.started = False

    def drop_stale_trees(self) -> None:
        """In a file that is sorted by its label, early trees learn what is false of the whole, and too surely."""
        history, fit = self.booster.history, self.reservoir.fit
        means = history.label_sums(fit) / history.rows.weights[fit].sum()
        spread = np.sqrt(np.abs(means * (1 - means))) if self.clock.classifies else history.rows.labels[fit].std()
        if len(means) != len(self.first_means) or (np.abs(means - self.first_means) > MOST_SHIFT * spread).any():
            self.booster.start_over()
            self.first_means, self.constant = means, np.zeros(0)

    def max_trees(self) -> int:
        return budget.max_trees(self.options, self.booster.ensemble.n_outputs, recipe.scan_trees(self.options))

    def boost_until(self, wanted: int, patience: int, progress: Callable[[int], None] | None) -> None:
        """Boost until there are enough trees, or until ΔJ has been consistently negative."""
        booster, recent = self.booster, deque[float](maxlen=patience)
        while booster.size < wanted and (len(recent) < patience or sum(recent) > 0):
            if not booster.ahead and (not self.started or self.rounds % 8 == 0):
                self.refit()
            if self.reservoir.settled >= PAIRED and not self.paper and not booster.ahead:
                self.start()
                booster.fit_ahead(self.plan(self.rounds + 2))
            proposal = booster.boost(self)
            recent.append(proposal.delta_j if proposal else 0.0)
            if progress:
                progress(booster.ensemble.n_trees)
        booster.drop_ahead()

    def refit(self) -> None:
        """The best constant may need the loss's parameters, and their scale needs that constant."""
        fit = self.reservoir.fit
        for _ in range(1 if self.started else 2):
            refit_loss(self.booster, slice(fit.start, min(fit.stop, fit.start + 16_384)))
            self.start()

    def start(self) -> None:
        """The best constant moves with every block of a sorted file, and the intercept moves with it."""
        if self.started:
            return
        booster, fit = self.booster, self.reservoir.fit
        intercept, size = booster.ensemble.forest.intercept, fit.stop - fit.start
        sums = booster.history.label_sums(fit) / booster.history.rows.weights[fit].mean()
        constant = np.array([booster.loss.start(total, size) for total in sums])
        intercept += constant - (self.constant if len(self.constant) == len(constant) else intercept)
        self.constant, self.started = constant, True

    def route(self) -> Round:
        self.rounds += 1
        return Round(
            self.plan(self.rounds), self.reservoir.fit if self.paper else self.reservoir.validation, 0.0, NO_TREES
        )

    def plan(self, number: int) -> Plan:
        options, booster, fit = self.options, self.booster, self.reservoir.fit
        seed, n = recipe.seed_of(options, number), fit.stop - fit.start
        if self.paper:
            halves = np.empty(n)
            fill_uniform(seed + 6, 0, halves)
            booster.history.rows.held_out[fit] = halves < (options.validation_fraction or 0.5)
            draw = Draw(seed + 7, fit.start, fit.start, fit.stop, 1.0, 0.0)
        else:
            # The rows are in random order, so each stretch of them is a uniform sample.
            size = recipe.scan_sample(n, self.careful)
            stretches = max(int(n / (3 * size)), 1)
            begin, end = (fit.start + n * (number % stretches + side) // stretches for side in (0, 1))
            draw = Draw(seed + 7, begin, end, end, size / (end - begin), recipe.gradient_focus(options))
        # Steps are small while the file goes by, or the first blocks would leave nothing for the later ones.
        shrinkage = recipe.scan_shrinkage(n, self.careful or not (self.ended or self.paper))
        n_leaves = 0 if self.paper else math.sqrt(n) / 2
        growth = recipe.growth(options, booster.loss, seed, 64 if n < 20_000 else 128, n_leaves, shrinkage, True)
        growth = growth if self.paper else growth._replace(l2=growth.l2 * recipe.scan_l2(n))
        return Plan(draw, growth, recipe.columns_to_search(options, booster.binning.n_usable, 32))
