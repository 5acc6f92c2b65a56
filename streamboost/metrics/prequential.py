"""Scores each prediction when its label arrives: over the whole run, by stretch and by segment."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from streamboost.aliases import Summary
from streamboost.encoding.classes import Label, positive_codes
from streamboost.engine.arrays import Arrays, length_of, require, resized, restore
from streamboost.kernels.scoring import NUMBER, SEGMENT, TIME
from streamboost.metrics.baselines import Baselines
from streamboost.metrics.names import HIGHER_IS_BETTER, beaten_by
from streamboost.metrics.ranking import THRESHOLDS, exact_histogram, score_outcomes, threshold_table
from streamboost.metrics.series import CLASS_HISTORY, NUMBER_HISTORY, Scores, Series
from streamboost.metrics.tally import Tally, Terms, Totals
from streamboost.metrics.times import Calendar, Delays, Start

POINTS, RECENT, OUTCOMES = 256, 1000, 2000
MAX_SEGMENTS, OTHER_SEGMENTS, NO_SEGMENT = 1000, "(other)", "(missing)"
CURVE_COARSENESS, SEGMENT_COARSENESS = 8, 4  # of their histograms, against that of the whole run


@dataclass
class Context:
    """What all the metrics of one model share."""

    series: Series
    classes: list[Label] | None  # the model's own list, which grows
    baselines: Baselines
    calendar: Calendar = field(default_factory=Calendar)
    history: Sequence[str] = ()  # the baselines that the model's features give
    entities: Sequence[str] = ()  # whose history that is
    segment: str | None = None
    segments: dict[str, int] = field(default_factory=dict)  # each value's number
    positive_code: int | None = None  # if a threshold has settled it

    def positive(self) -> int | None:
        if self.classes is None or len(self.classes) != 2:
            return None
        usual = int(positive_codes(self.classes, self.baselines.label_counts))
        return usual if self.positive_code is None else self.positive_code


class Metrics:
    """Those of a model's life, or of a part of it that begins at the next record."""

    def __init__(self, context: Context, start: Start | None = None) -> None:
        self.context, self.baselines, self.series = context, context.baselines, context.series
        self.first = context.baselines.n_records
        self.headline, self.warm_up, self.delays = self.series.headline, 0, Delays()
        self.start_from(start or Start())

    def start_from(self, start: Start) -> None:
        """Forget what has been scored."""
        self.start, n_series, bins = start, len(self.series.names), self.series.bins
        self.n_scored, self.stretch = 0, 1
        self._whole, self._curve = Tally(1, n_series, bins), Tally(POINTS, n_series, bins // CURVE_COARSENESS)
        self._paired = Tally(2, n_series, bins)  # the learner and a frozen copy, on the records that both predicted
        self._recent = np.full((RECENT, n_series), np.nan)  # a ring of terms, with the weight in place of the first
        self._outcomes = np.zeros((OUTCOMES, 3))  # a ring: see `outcomes`
        self.clear_segments()

    def clear_segments(self) -> None:
        self._segments = Tally(0, len(self.series.names), self.series.bins // SEGMENT_COARSENESS)

    # Scoring

    def add(self, notes: np.ndarray, labels: np.ndarray, said: np.ndarray, terms: Terms, frozen: Terms | None) -> None:
        """A `frozen` copy has no weight where it was not asked."""
        numbers = notes[:, NUMBER] - self.first
        if not numbers.min() >= 0:  # of records that waited from before, or in a file of format 1
            numbers = np.where(numbers >= 0, numbers, 0)
        if self.start != (0, None):
            chosen = numbers >= self.start.record if self.start.time is None else notes[:, TIME] >= self.start.time
            if not chosen.all():
                notes, numbers, labels, said = notes[chosen], numbers[chosen], labels[chosen], said[chosen]
                terms, frozen = _taken(terms, chosen), frozen and _taken(frozen, chosen)
        if not len(numbers):
            return
        self._whole.add(np.zeros(len(numbers), np.int64), terms)
        self._add_to_curve(np.minimum(numbers, 2**60).astype(np.int64), terms)
        if n_segments := len(self.context.segments):
            if n_segments > len(self._segments.counts):
                self._segments.resize(n_segments)
            codes = notes[:, SEGMENT]
            self._segments.add(np.where(codes < n_segments, codes, -1).astype(np.int64), terms)
        if frozen:
            self._paired.add(np.where(frozen.weights > 0, 0, -1), terms)
            self._paired.add(np.where(frozen.weights > 0, 1, -1), frozen)
        self.n_scored += len(numbers)
        said, labels = said[-OUTCOMES:], labels[-OUTCOMES:]
        if said.ndim > 1:
            likeliest = said.argmax(axis=1)
            said, labels = said[np.arange(len(said)), likeliest], likeliest == labels
        _append(self._outcomes, self.n_scored, np.array([said, labels, terms.weights[-OUTCOMES:]]).T)
        recent = terms.values[-RECENT:].copy()
        recent[:, 0] = terms.weights[-RECENT:]
        _append(self._recent, self.n_scored, recent)

    def _add_to_curve(self, numbers: np.ndarray, terms: Terms) -> None:
        """A stretch holds consecutive records. Neighbours merge at the very label that is beyond the last of them."""
        done = 0
        while (is_beyond := numbers >= POINTS * self.stretch).any():
            groups, stop = np.full(len(numbers), -1), int(is_beyond.argmax())
            groups[done:stop], done = numbers[done:stop] // self.stretch, stop
            self._curve.add(groups, terms)
            self._curve.merge_neighbours()
            self.stretch *= 2
        groups = numbers // self.stretch
        groups[:done] = -1
        self._curve.add(groups, terms)

    # Reading

    def _finish(self, totals: Totals) -> Scores:
        return next(self._finish_each([totals]))

    def _finish_each(self, all_totals: Iterable[Totals]) -> Iterator[Scores]:
        """Without the baselines that the model has no history for."""
        lacking = tuple(f"{name}_" for name in {*CLASS_HISTORY, *NUMBER_HISTORY} - {*self.context.history})
        left_out, positive = [name for name in self.series.names if name.startswith(lacking)], self.context.positive()
        for totals in all_totals:
            scores = self.series.finish(totals, positive)
            for name in left_out:
                del scores[name]
            yield scores

    def overall(self) -> Scores:
        return self._finish(self._whole.totals())

    def recent(self) -> Scores:
        """Over the last thousand labels."""
        weights = np.where(np.isnan(self._recent), 0, self._recent[:, :1])
        with np.errstate(over="ignore", invalid="ignore"):
            sums = np.where(weights > 0, self._recent * weights, 0).sum(axis=0)
        histogram = np.zeros((2, 0))
        if self.context.positive() is not None:
            rows = self._recent[:, [*map(self.series.names.index, ("_label", "_prediction")), 0]]
            codes, second, row_weights = rows[np.isfinite(rows).all(axis=1)].T
            histogram = exact_histogram(codes > 0, second, row_weights)
        return self._finish(Totals(min(self.n_scored, RECENT), sums, weights.sum(axis=0), histogram))

    def summary(self) -> Summary:
        context, summary = self.context, Summary(self.overall())
        summary |= {"scored": self.n_scored, "warm_up": self.warm_up, "beaten_by": beaten_by(summary)}
        if self.start != (0, None):
            summary["score_from"] = (
                {"record": int(self.start.record)} if self.start.time is None else {"time": self.start.time}
            )
        if context.history:
            summary["entities"] = list(context.entities)
        if (positive := context.positive()) is not None and context.classes:
            summary |= {"positive_class": context.classes[positive], "thresholds": self.thresholds()}
        if delays := self.delays.summary():
            summary["label_delay"] = delays
        if count := int(self._paired.counts[0]):
            summary["frozen"] = {"scored": count, **self._frozen()}
        if context.segment:
            summary["segments"] = {context.segment: self.segments()}
        return summary

    def _frozen(self) -> Summary:
        """Beside the learner and the baselines, on the same records."""
        learner, frozen = (self._finish(self._paired.totals(slice(at, at + 1))) for at in range(2))
        names = (self.headline, "accuracy", "average_precision", "roc_auc", "mae")
        own = {name: frozen[name] for name in names if frozen.get(name) is not None}
        winners = beaten_by(learner | {self.headline: frozen[self.headline]})
        winners = [key for key in winners if key.endswith(self.headline)]
        return {**own, "learner": {name: learner[name] for name in own}, "beaten_by": winners}

    def thresholds(self, thresholds: tuple[float, ...] = THRESHOLDS) -> list[dict[str, float]]:
        positive = self.context.positive()
        return [] if positive is None else threshold_table(self._whole.totals().histogram, positive, thresholds)

    def segments(self) -> dict[str, Summary]:
        """Each value's metrics, worst first."""
        tally, sign = self._segments, 1 if self.headline in HIGHER_IS_BETTER else -1
        found = {
            name: {"scored": int(tally.counts[at]), **self._finish(tally.totals(slice(at, at + 1)))}
            for name, at in self.context.segments.items()
            if at < len(tally.counts) and tally.counts[at]
        }
        return dict(sorted(found.items(), key=lambda item: sign * (item[1][self.headline] or 0)))

    def curve(self, least: int = 1) -> list[Summary]:
        """The metrics of up to 256 stretches of consecutive records. With `least`, each has about so many labels."""
        counts, used = self._curve.counts, np.flatnonzero(self._curve.counts)
        if not len(used):
            return []
        step = max(int(np.ceil(least / counts[used].mean())), 1)
        edges = np.linspace(used[0], used[-1] + 1, max((used[-1] + 1 - used[0]) // step, 1) + 1).round().astype(int)
        numbers = np.minimum(self.first + edges * float(self.stretch), self.baselines.n_records)
        times, learned, points = self.times_of(numbers), self.baselines.n_labels - self.n_scored, []
        stretches = [self._curve.totals(slice(*pair)) for pair in pairwise(edges.tolist())]
        records = numbers.astype(int)
        for at, (totals, scores) in enumerate(zip(stretches, self._finish_each(stretches), strict=True)):
            if totals.n_labels:
                learned += totals.n_labels
                point = {"learned": learned, "scored": totals.n_labels, "records": records[at : at + 2].tolist()}
                points.append(point | ({} if times is None else {"times": times[at : at + 2].tolist()}) | scores)
        return points

    def times_of(self, numbers: np.ndarray) -> np.ndarray | None:
        return self.context.calendar.times_of(numbers, self.baselines.n_records, self.baselines.latest[TIME])

    def outcomes(self, positive_code: int | None = None) -> np.ndarray:
        """Rows of prediction, outcome and weight, for the latest labels.

        Among classes they are the likeliest one's probability and whether it was right. With the positive one of two,
        they are its probability and its share, for each small range of scores over the whole run.
        """
        rows = (
            self._outcomes if positive_code is None else score_outcomes(self._whole.totals().histogram, positive_code)
        )
        return rows[(rows[:, 2] > 0) & np.isfinite(rows).all(axis=1)]

    # Saving

    def to_arrays(self) -> Arrays:
        """What depends only on the records and labels, and so is the same from Python, files and topics."""
        own = {"sizes": np.array([self.stretch, self.warm_up]), "recent": self._recent, "outcomes": self._outcomes}
        tallies = self._curve.to_arrays() | self._whole.to_arrays("whole.")
        return own | tallies | self.series.to_arrays() | self.baselines.to_arrays()

    def run_arrays(self) -> Arrays:
        """The rest. The segments' tally grows a batch ahead of need, so it is cut to what is used."""
        self._segments.resize(int(np.flatnonzero(self._segments.counts).max(initial=-1)) + 1)
        return self._segments.to_arrays("segments.") | self._paired.to_arrays("paired.") | self.delays.to_arrays()

    def restore(self, saved: Mapping[str, np.ndarray]) -> None:
        if "positions" in saved:
            saved = {**saved, **self._from_first_format(saved)}
        sizes, self.first = np.zeros(2, np.int64), 0
        views = {"sizes": sizes, "recent": self._recent, "outcomes": self._outcomes} | self.series.to_arrays()
        restore(views, saved, unbounded=("recent", "outcomes", "partners"))
        self.stretch, self.warm_up = sizes.tolist()
        self._curve.restore(saved)
        self._whole.restore(saved, "whole.")
        self.baselines.restore(saved)
        self.n_scored = int(self._whole.counts[0])
        is_signed = np.isin(self.series.names, ("mean_label", "mean_prediction", "log_density"))
        sums = np.vstack([self._curve.sums, self._whole.sums, self._recent])
        require(0 < self.stretch < 2**52 and not (sums[:, ~is_signed] < -1e-6).any(), "its metrics are out of range")

    def restore_run(self, saved: Mapping[str, np.ndarray]) -> None:
        require((size := length_of(saved, "segments.counts", 1)) <= MAX_SEGMENTS + 1, "it has too many segments")
        self._segments.resize(size)
        self._segments.restore(saved, "segments.")
        self._paired.restore(saved, "paired.")
        self.delays.restore(saved)

    def _from_first_format(self, saved: Mapping[str, np.ndarray]) -> Arrays:
        """It has the first few series, with one weight for them all. The others begin now."""
        width, n_series = length_of(saved, "sums", 2, 1), len(self.series.names)
        sums, recent, count = np.zeros((POINTS, width)), np.zeros((RECENT, width)), np.zeros(1)
        whole, curve = Tally(1, n_series, self.series.bins), Tally(POINTS, n_series, 0)
        views = {"sums": sums, "recent": recent, "count": count, "histogram": whole.histograms.reshape(2, -1)}
        restore(views, saved, unbounded=("sums", "recent"))
        require(0 < width <= n_series and 0 <= count[0] < 2**52, "its metrics are out of range")
        stretch = 2 ** (max(0, int(count[0]) - 1) // POINTS).bit_length()
        curve.counts[:] = np.clip(count[0] - stretch * np.arange(POINTS), 0, stretch)
        curve.sums[:, :width], curve.weights[:, :width] = sums, sums[:, :1]
        whole.counts[0], whole.sums[0], whole.weights[0], _ = curve.totals()
        recent[:, 1:] /= np.where(recent[:, :1] > 0, recent[:, :1], np.nan)
        own = {"sizes": np.array([stretch, 0]), "recent": resized(recent, n_series, 1, np.nan)}
        return own | curve.to_arrays() | whole.to_arrays("whole.")


def _append(ring: np.ndarray, total: int, rows: np.ndarray) -> None:
    """These are the last of `total` rows so far, and no more than fit."""
    start = (total - len(rows)) % len(ring)
    n_fitting = min(len(rows), len(ring) - start)
    ring[start : start + n_fitting], ring[: len(rows) - n_fitting] = rows[:n_fitting], rows[n_fitting:]


def _taken(terms: Terms, chosen: np.ndarray) -> Terms:
    return Terms._make(each[chosen] for each in terms)
