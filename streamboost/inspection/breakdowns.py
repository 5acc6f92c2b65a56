"""The parts of a report that say where a model failed, and what it had to work with."""

from collections.abc import Mapping, Sequence
from itertools import islice

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator, FuncFormatter

from streamboost.aliases import Summary
from streamboost.inspection import page, verdict
from streamboost.inspection.charts import BLUE, GREEN, INK, ORANGE, RED, Canvas, as_percent, as_times
from streamboost.inspection.overview import TextTable
from streamboost.metrics.names import is_rare
from streamboost.metrics.prequential import MAX_SEGMENTS, OTHER_SEGMENTS
from streamboost.model.model import Model

STRETCHES_SHOWN, SEGMENTS_SHOWN, THRESHOLDS_SHOWN = 5, 10, 7
MIN_FORECASTS, MIN_ALERTS = 5, 30
FINE_THRESHOLDS = tuple((1 / (1 + np.exp(-np.arange(-9, 7, 1 / 16)))).tolist())
NO_SEGMENTS = "Run with --segment FIELD to see the error for each value of a field."


def _table(title: str, note: str, heading: str, parts: Mapping[str, Summary], summary: Summary) -> str:
    first, *rows = verdict.breakdown_rows(heading, parts, summary)
    losing = tuple(verdict.has_lost(each, verdict.best_baseline(summary)) for each in parts.values())
    drawn = page.table("parts counted", TextTable(first, rows, losing=losing))
    note += " Where it clearly won, the row is red." * any(losing)
    return page.figure(title, note, {}, f'<div class="scrolls">{drawn}</div>')


def worst_stretches(summary: Summary, stretches: Sequence[Summary]) -> list[str]:
    if len(stretches) < 2 or not (best := verdict.best_baseline(summary)):
        return []
    parts = dict(islice(verdict.weakest(verdict.by_period(stretches), best).items(), STRETCHES_SHOWN))
    return [_table("The worst stretches", "Against the best baseline.", "when", parts, summary)]


def worst_segments(summary: Summary) -> list[str]:
    (field, segments), best = verdict.large_segments(summary), verdict.best_baseline(summary)
    if not segments:
        return [page.paragraph(NO_SEGMENTS)] if "reserved" not in summary and summary else []
    n_values = len(summary["segments"][field])
    note = f"Of {n_values:,} values" + (f", {len(segments):,} have enough labels." if len(segments) < n_values else ".")
    note += f" Those after the first {MAX_SEGMENTS:,} are together in {OTHER_SEGMENTS}." * (n_values > MAX_SEGMENTS)
    note += f" The baseline is {verdict.baseline_words(best, summary)}." if best else ""
    greatest = dict(islice(segments.items(), SEGMENTS_SHOWN))
    tables = [_table(f"The greatest errors by {field}", note, field, greatest, summary)]
    weakest = dict(islice(verdict.weakest(segments, best).items(), SEGMENTS_SHOWN // 2))
    if best and weakest.keys() - greatest.keys():
        note = "A large error may only be a hard case. These are the weakest against the baseline."
        tables.append(_table(f"The least gain by {field}", note, field, weakest, summary))
    return tables


def forecasts(model: Model, canvas: Canvas, summary: Summary) -> list[str]:
    """Of the watched entities: those with the greatest, the middle and the least error, leaving out flat ones."""
    found = {name: rows for name, rows in model.scorecard.watchlist.forecasts().items() if len(rows) >= MIN_FORECASTS}
    found = {name: rows for name, rows in found.items() if np.ptp(rows[:, 2])} or found
    ranked = sorted(found, key=lambda name: -np.abs(found[name][:, 2] - found[name][:, 3]).mean())
    places = {"greatest": 0, "middle": len(ranked) // 2, "least": -1}
    shown = {ranked[at]: rank for rank, at in places.items() if ranked}

    def chart(name: str, rank: str) -> str:
        numbers, times, labels, predictions = found[name].T
        is_timed = bool(np.isfinite(times).all() and np.ptp(times))

        def draw(axes: Axes) -> None:
            axes.plot(times if is_timed else numbers, labels, INK, linewidth=1)
            axes.plot(times if is_timed else numbers, predictions, BLUE, linewidth=1.4)
            axes.set_xlabel("record")
            axes.margins(x=0)
            if is_timed:
                as_times(axes)

        title = f"Forecasts for {' '.join(summary.get('entities', ())[:1])} {name}"
        note = f"Its last {len(labels)} labels."
        note += f" It has the {rank} error of {len(found)} that were watched." * (len(found) > 2)
        return page.figure(title, note, {BLUE: "predicted", INK: "actual"}, canvas.full_width(draw))

    return [chart(*each) for each in shown.items()]


def thresholds(model: Model, canvas: Canvas, summary: Summary) -> list[str]:
    metrics = model.metrics if model.metrics.n_scored else model.reserved
    if not (metrics and (table := verdict.threshold_rows(summary, THRESHOLDS_SHOWN))):
        return []
    least = min(MIN_ALERTS / summary["scored"], 0.01)
    rows = [row for row in metrics.thresholds(FINE_THRESHOLDS) if row["alert_rate"] >= least]
    places, colours = [row["threshold"] for row in rows], {"precision": BLUE, "recall": ORANGE, "alert_rate": GREEN}

    def draw(axes: Axes) -> None:
        formatter = axes.xaxis.get_major_formatter()
        for name, colour in colours.items():
            axes.plot(places, [row[name] for row in rows], colour)
        if "threshold" in summary:
            axes.axvline(summary["threshold"], color=RED, linestyle="dashed", linewidth=1)
        if is_rare(summary):
            axes.set_xscale("log")
            axes.xaxis.set(major_locator=FixedLocator([0.001, 0.01, 0.1, 1]), major_formatter=formatter)
            axes.minorticks_off()
        axes.set(xlim=(0.001 * is_rare(summary), 1), ylim=(0, 1.02), xlabel="threshold")
        as_percent(axes.yaxis)

    legend = {colour: verdict.spoken(name) for name, colour in colours.items()}
    legend |= {RED: "the threshold now"} if "threshold" in summary else {}
    positive, drawing = summary["positive_class"], f'<div class="half">{canvas.small(draw)}</div>'
    note = f"If every record whose probability of {positive} reached the threshold had raised an alert."
    chart = page.figure("Precision and recall by threshold", note, legend, drawing)
    return [f'<div class="pair">{chart}<div>{page.table("parts", TextTable(table[0], table[1:]))}</div></div>']


def delays(model: Model, canvas: Canvas) -> list[str]:
    found = model.metrics.delays
    if not (summary := found.summary()):
        return []
    median, longest = (verdict.duration(summary[key]) for key in ("median", "max"))
    if np.count_nonzero(found.counts) == 1:
        return [page.figure("Label delays", f"Every label came {median} after its record.", {}, "")]
    used = found.counts > 0
    unit = next((unit for unit, size in verdict.UNITS.items() if summary["p99"] >= 2 * size), "s")

    def draw(axes: Axes) -> None:
        shares = found.counts[used].cumsum() / found.counts.sum()
        axes.step([0, *found.longest[used] / verdict.UNITS[unit]], [0, *shares], BLUE, where="post")
        axes.set(xlim=(0, 1.1 * summary["p99"] / verdict.UNITS[unit] or 1), ylim=(0, 1.02), xlabel="delay")
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g} {unit}"))
        as_percent(axes.yaxis)

    note = f"The share of labels that had come. Half took at most {median}, and the slowest {longest}."
    return [page.figure("Label delays", note, {}, canvas.full_width(draw))]
