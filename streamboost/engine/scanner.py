"""The policy for files: keep a weighted sample, propose as the file goes by, and stop once it has ended."""

from collections import deque
from collections.abc import Callable

import numpy as np

from streamboost.engine import recipe, scan_recipe
from streamboost.engine.booster import Booster
from streamboost.engine.chooser import Chooser
from streamboost.engine.ensemble import NO_TREES
from streamboost.engine.level import replace_wild_labels
from streamboost.engine.protocols import ProposalPlan, Reserved, Round
from streamboost.engine.strata import Strata
from streamboost.kernels.forest import bin_rows
from streamboost.kernels.layout import Array
from streamboost.kernels.sample import Sampling
from streamboost.kernels.simd import fill_uniform
from streamboost.kernels.steps import MAX_WEIGHT_RATIO
from streamboost.losses.base import means_of
from streamboost.losses.squared import Squared
from streamboost.options import Options

HISTORY_SHARE = 0.75
PAIRED = 50_000  # from so many rows on, two trees at a time are fitted to the same model, so two threads can share them
TREES_PER_BLOCK, SCOUTS = 12, 4
HASTY = 4  # the patience of a stage whose end matters little
MAX_SHIFT = 0.1  # of the labels' mean, or of a class's share, in standard deviations
SETTLED_SHARE = 0.8  # the rest of the rows are newcomers, and make a block
SLICE = 16_384  # rows copied at once, which keeps scratch small and in the cache


class ScanPolicy:
    def __init__(self, options: Options, booster: Booster) -> None:
        self.options, self.booster = options, booster
        self.reservoir = Reservoir(booster, options.seed)
        self.limit = self.max_rows(booster.binning.n_columns, booster.ensemble.n_outputs)
        self.paper = options.recipe == "paper"
        self.ended, self.careful, self.first_means = False, False, np.zeros(0)
        self.rounds, self.started, self.constant = 0, False, np.zeros(0)
        self.used = 0.0  # the share of the most trees that it has
        self.depths = Chooser([1.0] * len(scan_recipe.DEPTHS), scan_recipe.SHALLOW_SHARE, sharpness=2)
        self.travelled = 0.0  # the sum of the accepted proposals' λ

    def max_rows(self, n_columns: int, n_outputs: int) -> int:
        return recipe.max_rows(self.options.memory_mb, n_columns + 1, n_outputs, HISTORY_SHARE)

    def trim(self, n_columns: int, n_outputs: int) -> int:
        limit = self.max_rows(n_columns, n_outputs)
        if limit < self.limit:
            full = max(self.booster.history.end, self.reservoir.settled / SETTLED_SHARE) >= limit
            self.limit = limit - limit // 8 * full  # or a trickle of new fields would move every row each time
            if full:
                self.reservoir.shrink(int(SETTLED_SHARE * self.limit))
        return self.limit

    def absorb(self, values: Array, labels: Array, weights: Array, priorities: Array | None) -> None:
        history, level, reservoir = self.booster.history, self.booster.level, self.reservoir
        if priorities is None:
            priorities = np.empty(len(labels))
            fill_uniform(self.options.seed, history.learned, priorities)
        if not history.learned and len(labels) and self.booster.loss.traits.translates:
            level.rise(labels[0])
        done = 0
        while done < len(labels):
            room = self.limit - history.end
            taken = done + np.flatnonzero(priorities[done:] < reservoir.strata.chances(labels[done:]))[:room]
            which = slice(done, done + len(taken)) if len(taken) and taken[-1] - done < len(taken) else taken
            if len(taken):
                reservoir.append(values[which], labels[which], weights[which], priorities[which], self.limit)
            before, done = done, int(taken[-1]) + 1 if len(taken) == room else len(labels)
            history.count(done - before)
            if len(taken) == room:
                self.settle(int(SETTLED_SHARE * self.limit))
                n_more = int(TREES_PER_BLOCK * self.thoroughness())
                self.boost_until(min(self.booster.ensemble.size + n_more, self.max_trees() // 2), HASTY, None)

    def finish(self, progress: Callable[[int], None] | None) -> Reserved:
        booster, self.ended = self.booster, True
        if booster.history.end:
            self.settle(booster.history.end)
            self.boost_to_the_end(progress)
            self.restore_odds()
            self.balance()
        rows, reserved = booster.history.rows, slice(self.reservoir.n_reserved)
        scores = booster.level.value + booster.ensemble.intercept + rows.sums[reserved]
        labels, values = booster.level.value + rows.labels[reserved], rows.values[: booster.binning.n_columns, reserved]
        return Reserved(scores, labels, rows.weights[reserved].copy(), values.T)

    def boost_to_the_end(self, progress: Callable[[int], None] | None) -> None:
        """Boost with the usual steps, then with careful ones on larger samples, and last on the validation rows too."""
        ensemble, reservoir, most = self.booster.ensemble, self.reservoir, self.max_trees()
        patience = scan_recipe.patience(self.thoroughness())
        if self.paper:
            self.boost_until(most, patience, progress)
            return
        gives_back = not (reservoir.needs_held_out or self.options.validation_fraction)
        n_given = gives_back * (reservoir.validation.stop - reservoir.validation.start)
        spared, stretch = scan_recipe.last_stretch(n_given / reservoir.settled, self.thoroughness())
        gated = most - int(spared * most)
        self.boost_until(min(ensemble.size + SCOUTS, gated), patience, progress)
        self.rebin()  # the first trees show where the bins should be finer
        self.boost_until(gated, patience, progress)
        if ensemble.size < gated:
            self.careful = True
            self.boost_until(gated, patience, progress)
            self.careful = ensemble.size >= gated  # a stage that only ran out of trees goes on
        if gives_back:
            reservoir.give_back()
            wanted = ensemble.size + int(stretch * self.travelled / self.step()) if ensemble.size < gated else most
            self.boost_until(min(wanted, most), HASTY, progress)

    def restore_odds(self) -> None:
        """Trees learn classes best from the sample as it is, whose odds are off by the ratio of the chances."""
        rows, strata, intercept = self.booster.history.rows, self.reservoir.strata, self.booster.ensemble.intercept
        if strata.classifies and not strata.is_uniform:
            shifts = np.log(strata.factors(np.arange(max(len(intercept), 2))))
            intercept += shifts if len(intercept) > 1 else shifts[1] - shifts[0]
            rows.weights[: self.reservoir.settled] *= strata.factors(rows.labels[: self.reservoir.settled])

    def balance(self) -> None:
        """Move the intercept until the mean prediction is the mean label, where trees are known to miss it.

        On a log scale they fall short of a heavy tail, which all rows show. Only the validation rows show the error of
        fitting a regression's weighted rows, or features that had seen fewer labels than they will have from now on.
        Those rows are a sample, so their gap counts only as far as it beats its noise.
        """
        loss, rows, reservoir = self.booster.loss, self.booster.history.rows, self.reservoir
        intercept, traits = self.booster.ensemble.intercept, loss.traits
        seen = slice(reservoir.n_reserved, reservoir.settled)
        is_biased = reservoir.last_are_truest or reservoir.needs_held_out
        is_sampled = is_biased and reservoir.validation.stop > reservoir.validation.start
        if not (traits.balanced or (is_sampled and (traits.classifies or isinstance(loss, Squared)))):
            return
        which = reservoir.validation if is_sampled else seen
        shares = (rows.weights[which] / rows.weights[which].sum())[:, None]

        def predicted() -> Array:
            return means_of(loss, intercept + rows.sums[which])

        means = predicted()
        present = (shares * means).sum(axis=0)
        gaps = self.booster.history.label_sums(seen) / rows.weights[seen].sum() - present
        noise = is_sampled * ((shares * (means - present)) ** 2).sum(axis=0)
        wanted = present + gaps * (np.maximum(gaps**2 - noise, 0) / np.maximum(gaps**2, np.finfo(float).tiny))
        for _ in range(8 if traits.classifies else 1):  # a probability follows its score less than in full
            with np.errstate(divide="ignore", invalid="ignore"):  # a class, or any claim, may be absent
                shifts = np.vectorize(loss.link)(wanted) - np.vectorize(loss.link)((shares * predicted()).sum(axis=0))
            intercept += np.where(np.isfinite(shifts), shifts, 0)

    def settle(self, size: int) -> None:
        """Step 2, for a block of rows: route them to their buffers."""
        booster, reservoir = self.booster, self.reservoir
        if reservoir.settled:
            reservoir.admit()
        else:
            reservoir.shuffle(size, self.options)
        reservoir.cap_weights()
        if not booster.loss.traits.classifies:
            replace_wild_labels(booster.history.rows.labels[reservoir.validation.start : reservoir.fit.stop])
        self.drop_stale_trees()
        self.rebin()
        self.started = False

    def rebin(self) -> None:
        fit = self.reservoir.fit
        self.booster.rebin(np.arange(fit.start, min(fit.stop, fit.start + 32_768)))

    def drop_stale_trees(self) -> None:
        """In a file that is sorted by its label, early trees learn what is false of the whole, and too surely."""
        history, fit = self.booster.history, self.reservoir.fit
        means = history.label_sums(fit) / history.rows.weights[fit].sum()
        classifies = self.booster.loss.traits.classifies
        spread = np.sqrt(np.abs(means * (1 - means))) if classifies else history.rows.labels[fit].std()
        if len(means) != len(self.first_means) or (np.abs(means - self.first_means) > MAX_SHIFT * spread).any():
            self.booster.clear()
            self.first_means, self.constant, self.travelled = means, np.zeros(0), 0.0

    def max_trees(self) -> int:
        return scan_recipe.most_trees(self.options, self.booster.ensemble.leaf_width)

    def thoroughness(self) -> float:
        return scan_recipe.thoroughness(self.options, self.max_trees())

    def boost_until(self, wanted: int, patience: int, progress: Callable[[int], None] | None) -> None:
        """Boost until there are enough trees, or until ΔJ has been consistently negative."""
        booster, recent = self.booster, deque[float](maxlen=patience)
        while booster.ensemble.size < wanted and (len(recent) < patience or sum(recent) > 0):
            if not booster.prefetched:  # a prefetched plan must stay as it was made
                self.used = booster.ensemble.size / self.max_trees()
                if not self.started or self.rounds % 8 == 0:
                    self.refit()
                if self.reservoir.settled >= PAIRED and not self.paper:
                    booster.prefetch(self.plan(self.rounds + 2))
            proposal = booster.boost(self)
            recent.append(proposal.delta_j if proposal else 0.0)
            self.depths.record(proposal)
            self.travelled += self.step() * (recent[-1] > 0)
            if progress:
                progress(booster.ensemble.n_trees)
        booster.drop_prefetched()

    def refit(self) -> None:
        """The best constant may need the loss's parameters, and their scale needs that constant."""
        fit = self.reservoir.fit
        for _ in range(1 if self.started else 2):
            self.booster.refit_loss(slice(fit.start, min(fit.stop, fit.start + 16_384)))
            self.start()

    def start(self) -> None:
        """The best constant moves with every block of a sorted file, and the intercept moves with it."""
        if self.started:
            return
        booster, fit = self.booster, self.reservoir.fit
        intercept, size = booster.ensemble.intercept, fit.stop - fit.start
        sums = booster.history.label_sums(fit) / booster.history.rows.weights[fit].mean()
        constant = np.array([booster.loss.start(total, size) for total in sums])
        intercept += constant - (self.constant if len(self.constant) == len(constant) else intercept)
        self.constant, self.started = constant, True

    def route(self) -> Round:
        self.rounds += 1
        return Round(
            self.plan(self.rounds), self.reservoir.fit if self.paper else self.reservoir.validation, 0.0, NO_TREES
        )

    def step(self) -> float:
        """λ. It is small while the file goes by, or the first blocks would leave nothing for the later ones."""
        fit, careful = self.reservoir.fit, self.careful or not (self.ended or self.paper)
        return scan_recipe.shrinkage(self.options, fit.stop - fit.start, careful, self.max_trees(), self.used)

    def plan(self, number: int) -> ProposalPlan:
        options, booster, fit = self.options, self.booster, self.reservoir.fit
        seed, n = recipe.seed_of(options, number), fit.stop - fit.start
        if self.paper:
            halves = np.empty(n)
            fill_uniform(seed + 6, 0, halves)
            booster.history.rows.held_out[fit] = halves < (options.validation_fraction or 0.5)
            sampling = Sampling(seed + 7, fit.start, fit.start, fit.stop, 1.0, 0.0)
        else:
            # The rows are in random order, so each stretch of them is a uniform sample.
            size = scan_recipe.sample_size(n, self.careful)
            stretches = max(int(n / (3 * size)), 1)
            begin, end = (fit.start + n * (number % stretches + side) // stretches for side in (0, 1))
            sampling = Sampling(seed + 7, begin, end, end, size / (end - begin), recipe.gradient_focus(options))
        n_columns = scan_recipe.columns_to_search(options, booster.binning.n_usable, self.thoroughness())
        # Where few trees fit, no place can be spared for a shallow one, unless the labels are too rare for deep ones.
        may_choose = self.max_trees() >= scan_recipe.USUAL_TREES or self.reservoir.needs_held_out
        depth = scan_recipe.DEPTHS[self.depths.turn(max(number - self.rounds - 1, 0)) * may_choose]
        growth = scan_recipe.growth(options, booster.loss, n, n_columns, seed=seed, depth=depth, step=self.step())
        return ProposalPlan(0, sampling, growth, n_columns)


class Reservoir:
    """A weighted sample of a file's rows, kept in the history. `Strata` says which rows stay.

    The rows are in random order: reserved ones, then the validation buffer, the fit buffer, and newcomers.
    A newcomer takes the place, and so the role, of a row that it displaces. No row changes its role until the end.
    """

    def __init__(self, booster: Booster, seed: int) -> None:
        self.booster, self.history, self.seed = booster, booster.history, seed
        self.strata = Strata(booster.loss.traits.classifies)
        self.priorities = np.zeros(0)
        self.validation = self.fit = slice(0, 0)
        self.last_are_truest = False  # see `adopt`

    @property
    def settled(self) -> int:
        return self.fit.stop

    @property
    def needs_held_out(self) -> bool:
        """Where labels are rare, and no ratio of chances corrects the trees, only unseen rows show the right total."""
        return not self.strata.is_uniform and (self.last_are_truest or not self.strata.classifies)

    def adopt(self, strata: Strata) -> bool:
        """Expect a whole sample that was drawn by `strata`, in the order in which its rows have taught the features.

        The last rows' features are most like those of later records, so these are held out. Returns False if there are
        rows already, which had other chances.
        """
        if not self.history.end:
            self.strata, self.last_are_truest = strata, True
        return self.strata is strata

    def factors(self, labels: Array) -> Array | float:
        """What the rows' weights are multiplied by. Those of classes wait until the scan has ended."""
        return 1.0 if self.strata.classifies else self.strata.factors(labels)

    def append(self, values: Array, labels: Array, weights: Array, priorities: Array, limit: int) -> None:
        begin, end = self.history.end, self.history.end + len(labels)
        # Untouched pages cost nothing, so past a small size the arrays are made once and for all.
        self.history.make_room(len(labels) if end < SLICE else limit - begin, limit)
        if end > len(self.priorities):
            self.priorities = np.concatenate([self.priorities[:begin], np.empty(self.history.capacity - begin)])
        rows, n_columns = self.history.rows, self.booster.binning.n_columns
        for first in range(0, len(labels), SLICE // 8):
            some = values[first : first + SLICE // 8, :n_columns]
            rows.values[:n_columns, begin + first : begin + first + len(some)] = some.T
        rows.labels[begin:end], self.priorities[begin:end] = labels - self.booster.level.value, priorities
        rows.weights[begin:end] = weights * self.factors(labels)
        self.history.end_at(end)

    def move(self, sources: Array, places: Array | slice, end: int) -> None:
        rows, n_columns = self.history.rows, self.booster.binning.n_columns
        for array in (*rows.values[:n_columns], rows.labels, rows.weights, self.priorities):
            array[places] = array.take(sources)
        self.history.end_at(end)

    def outranked(self, size: int) -> Array:
        """A mask of all but the `size` rows that stay, whose weights then stand for the others too."""
        rows, end = self.history.rows, self.history.end
        before = self.factors(labels := rows.labels[:end] + self.booster.level.value)
        # A wild label that was replaced may now be in another stratum, and must keep its place there.
        priorities = np.minimum(self.priorities[:end], np.nextafter(self.strata.chances(labels), 0))
        dropped = self.strata.select(size, labels, priorities)
        rows.weights[:end] *= self.factors(labels) / before
        return dropped

    def cap_weights(self) -> None:
        """As in a stream, or one sentinel would make all other weights nothing beside it."""
        weights = self.history.rows.weights[: self.settled]
        factors = self.factors(self.history.rows.labels[: self.settled] + self.booster.level.value)
        ratio = max(MAX_WEIGHT_RATIO, self.history.learned / 10)
        if (given := weights / factors).max() <= ratio * given.min():
            return
        ordered = np.sort(given)
        means = ordered.cumsum() / np.arange(1, len(ordered) + 1)  # of each weight and all lighter ones
        first = len(ordered) - max(len(ordered) // 100, min(len(ordered) // 4, 8))
        for last in first - 1 + np.flatnonzero(ordered[first:] > ratio * means[first - 1 : -1])[:1]:
            np.minimum(weights, ordered[last] * factors, out=weights)

    def shuffle(self, size: int, options: Options) -> None:
        """Settle the first rows, which gives them their roles."""
        order = np.flatnonzero(~self.outranked(size))
        n_reserved, n_validation = scan_recipe.holdouts(options, size, self.needs_held_out)
        n_last = (n_reserved + n_validation) * self.last_are_truest
        order = np.roll(order, n_last)
        for part in (order[:n_last], order[n_last:]):
            np.random.default_rng(self.seed).shuffle(part)
        self.move(order, slice(len(order)), len(order))
        self.validation = slice(n_reserved, n_reserved + n_validation)
        self.fit = slice(self.validation.stop, len(order))
        self.history.rows.held_out[self.validation] = True
        for column, values in enumerate(self.history.rows.values[: self.booster.binning.n_columns, : len(order)]):
            self.history.rows.bins[column, : len(order)] = ~np.isnan(values)

    def admit(self) -> None:
        """Settle the newcomers that outrank settled rows, and drop the rest."""
        dropped, booster, rows = self.outranked(self.settled), self.booster, self.history.rows
        places = np.flatnonzero(dropped[: self.settled])
        newcomers = self.settled + np.flatnonzero(~dropped[self.settled :])
        np.random.default_rng(self.history.learned).shuffle(newcomers)  # they arrived in the file's order
        self.move(newcomers, places, self.settled)
        n_columns = self.booster.binning.n_columns
        step = max(8 * SLICE // max(n_columns, 1), 1)
        for first in range(0, len(places), step):
            some = places[first : first + step]
            bins = np.empty((n_columns, len(some)), np.uint8)
            values = np.ascontiguousarray(rows.values[:n_columns].take(some, axis=1).T)
            bin_rows(booster.binning.bin_edges, values, bins)
            rows.bins[:n_columns, some] = bins
        booster.rescore(places)

    def give_back(self) -> None:
        """Let the validation rows be fitted too. From now on the gate sees only whether a proposal fits them."""
        self.fit = slice(self.validation.start, self.fit.stop)

    @property
    def n_reserved(self) -> int:
        return self.validation.start

    def shrink(self, size: int) -> None:
        """Keep `size` rows, because each now takes more memory."""
        if self.settled:
            self.admit()
        kept, rows = np.flatnonzero(~self.outranked(size)), self.history.rows
        self.move(kept, slice(len(kept)), len(kept))
        for array in (*rows.bins, rows.sums, rows.held_out):
            array[: len(kept)] = array[kept]
        first, second, last = np.searchsorted(kept, [self.validation.start, self.fit.start, self.fit.stop]).tolist()
        self.validation, self.fit = slice(first, second), slice(second, last)
