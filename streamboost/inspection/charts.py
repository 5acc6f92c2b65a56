"""Matplotlib charts as inline SVG, whose text stays text at a size that can be read."""

import io
import itertools
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

import matplotlib.style
import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from streamboost.encoding.classes import Label
from streamboost.encoding.values import CALENDAR_PARTS, CATEGORY, DAY, NUMBER
from streamboost.explain.population import Dependence
from streamboost.explain.rules import format_value
from streamboost.explain.wording import printable
from streamboost.inspection.page import figure
from streamboost.inspection.verdict import are_dates

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, *_ = SERIES = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#f0e442"
RED, GREY, INK = "#b3261e", "#aab1bb", "#525c6b"
STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eceef1",
    "xtick.color": INK,
    "ytick.color": INK,
    "lines.linewidth": 1.8,
}
WIDE, NARROW, HEIGHT = 10.4, 3.5, 2.2  # inches
LEFT, RIGHT, BOTTOM, TOP = 0.72, 0.22, 0.48, 0.1
Draw = Callable[[Axes], None]

MAX_LABEL_LENGTH, MAX_CATEGORIES, GROUPS = 12, 9, 10
ASPECTS = {"hour": "hour (UTC)", "weekday": "weekday (Monday is 0)", "day": "day of the month"}


class Canvas:
    def __init__(self) -> None:
        self.numbers = itertools.count()

    def small(self, draw: Draw, left: float = LEFT) -> str:
        return self._svg(draw, NARROW, left)

    def full_width(self, draw: Draw) -> str:
        """Twice, since a wide chart's labels would be tiny on a phone. The page shows the one that fits."""
        return f'<div class="wide">{self._svg(draw, WIDE, LEFT)}</div><div class="narrow">{self.small(draw)}</div>'

    def _svg(self, draw: Draw, width: float, left: float) -> str:
        with self._styled():
            figure, output = Figure((width, HEIGHT)), io.StringIO()
            box = left / width, BOTTOM / HEIGHT, 1 - (left + RIGHT) / width, 1 - (BOTTOM + TOP) / HEIGHT
            axes = figure.add_axes(box)
            for axis, n_ticks in ((axes.xaxis, int(width) + 1), (axes.yaxis, 5)):
                axis.set_major_locator(MaxNLocator(n_ticks, steps=[1, 2, 5, 10]))
                axis.set_major_formatter(FuncFormatter(lambda value, _: short(value)))
            draw(axes)
            figure.savefig(output, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
        return "<svg" + output.getvalue().partition("<svg")[2]

    @contextmanager
    def _styled(self) -> Iterator[None]:
        # Each chart needs ids of its own: a clip path is not found in a hidden twin.
        style = STYLE | {"svg.hashsalt": str(next(self.numbers))}
        with matplotlib.style.context(style, after_reset=True), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "AutoDateLocator was unable")  # it then takes the nearest interval
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text, in its own fonts
            yield


def as_percent(*axes: Axis) -> None:
    for axis in axes:
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:.4g}%"))


def as_times(axes: Axes) -> None:
    """The horizontal axis holds epoch seconds, unless they are too small to be."""
    if not are_dates(limits := axes.get_xlim()):
        axes.set_xlabel("time")
        return
    is_wide = axes.figure.bbox.width / axes.figure.dpi > NARROW
    locator = dates.AutoDateLocator(UTC, minticks=4 if is_wide else 2, maxticks=14 if is_wide else 5)
    first, last = (datetime.fromtimestamp(each, UTC) for each in limits)
    days = np.array(locator.tick_values(first, last), float)
    days = days[(days * DAY >= limits[0]) & (days * DAY <= limits[1])]
    formats = ["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%H:%M:%S"]
    zeros = ["%Y", "%Y", "%d %b", "%d %b", *formats[4:]]
    formatter = dates.ConciseDateFormatter(locator, UTC, formats, zero_formats=zeros)
    axes.set_xticks(days * DAY, formatter.format_ticks(days.tolist()) if len(days) else [])
    axes.set_xlabel(f"{first:%Y-%m-%d}" + f" to {last:%Y-%m-%d}" * (first.date() < last.date()) + " (UTC)")


def short(value: float) -> str:
    for least, unit, suffix in ((1e12, 1, ""), (1e9, 1e9, "G"), (1e6, 1e6, "M"), (2500, 1e3, "k")):  # not years
        if abs(value) >= least:
            return f"{value / unit:.5g}{suffix}"
    return f"{value:.5g}"


def dependence_chart(canvas: Canvas, found: Dependence, shown: list[Label], limits: tuple[float, float]) -> str:
    """`shown` are the classes to draw. Charts that share their `limits` can be compared."""
    is_category = found.aspect == CATEGORY.name

    def draw(axes: Axes) -> None:
        names = [_shortened(str(each)) for each in found.values[:MAX_CATEGORIES]]
        for line, colour in zip(lines_of(found, shown), SERIES, strict=False):
            if is_category:
                axes.plot(line[: len(names)], range(len(names)), "o", color=colour, markersize=5)
            else:
                axes.plot(found.values, line, color=colour, marker="." if len(line) < 15 else "")
        (axes.set_xlim if is_category else axes.set_ylim)(limits)
        if found.classes:
            as_percent(axes.xaxis if is_category else axes.yaxis)
        if is_category:
            axes.set_yticks(range(len(names)), names)
            axes.set_ylim(len(names) - 0.5, -0.5)
        elif found.aspect in CALENDAR_PARTS:
            axes.set_xlabel(ASPECTS.get(found.aspect, found.aspect))
        elif found.aspect != NUMBER.name:
            axes.xaxis.set_major_locator(MaxNLocator(3, prune="upper"))
            axes.xaxis.set_major_formatter(lambda value, _: format_value(value, found.aspect).replace(" ", "\n"))

    return figure(found.field, "", {}, canvas.small(draw, 1.15) if is_category else canvas.small(draw))


def lines_of(found: Dependence, shown: list[Label]) -> np.ndarray:
    if not found.classes:
        return found.predictions[None]
    return found.predictions.T[[found.classes.index(each) for each in shown]]


def _shortened(name: str) -> str:
    name = printable(name)
    return name if len(name) <= MAX_LABEL_LENGTH else f"{name[: MAX_LABEL_LENGTH - 4]}…{name[-3:]}"


def group_means(outcomes: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, ...]:
    """The number, mean prediction, mean outcome and share of the weight, of each group that has any."""
    predicted, observed, weights = outcomes.T
    used = (totals := np.bincount(groups, weights)).nonzero()[0]
    means = (np.bincount(groups, each * weights)[used] / totals[used] for each in (predicted, observed))
    return used, *means, totals[used] / totals.sum()


def calibration_charts(canvas: Canvas, outcomes: np.ndarray, event: str) -> list[str]:
    # By probability and not by rank, or the few confident predictions of a rare class would be lost in a crowd.
    groups, predicted, observed, shares = group_means(
        outcomes, np.clip(outcomes[:, 0] * GROUPS, 0, GROUPS - 1).astype(int)
    )

    def reliability(axes: Axes) -> None:
        axes.plot([0, 1], [0, 1], color=GREY, linewidth=1)
        axes.plot(predicted, observed, "o-", color=BLUE, markersize=4)
        axes.set(xlabel="predicted probability", ylabel="observed")
        as_percent(axes.xaxis, axes.yaxis)

    def spread(axes: Axes) -> None:
        axes.bar((groups + 0.5) / GROUPS, shares, 0.9 / GROUPS, color=BLUE)
        axes.set(xlim=(0, 1), xlabel="predicted probability", ylabel="share of records")
        as_percent(axes.xaxis, axes.yaxis)

    return [
        figure("Calibration", f"How often {event}. The grey line is perfect.", {}, canvas.small(reliability)),
        figure("Confidence", "How many records are behind each point.", {}, canvas.small(spread)),
    ]


def residual_charts(canvas: Canvas, outcomes: np.ndarray, residuals: np.ndarray, name: str) -> list[str]:
    ranks = outcomes[:, 0].argsort().argsort()
    points = np.column_stack([outcomes[:, 0], residuals])
    _, *means, _ = group_means(np.column_stack([points, outcomes[:, 2]]), ranks * GROUPS // len(ranks))
    low, high = np.quantile(points, [0.002, 0.998], axis=0, method="nearest")
    near = ((points >= low) & (points <= high)).all(axis=1)

    def scatter(axes: Axes) -> None:
        axes.plot(*points[near].T, ".", color=BLUE, markersize=4, alpha=0.3, markeredgewidth=0)
        axes.axhline(0, color=GREY, linewidth=1)
        axes.plot(*means, color=ORANGE)
        axes.set(xlabel="prediction", ylabel=name)

    def spread(axes: Axes) -> None:
        shares = outcomes[near, 2] / outcomes[:, 2].sum()
        edges = np.linspace(low[1], high[1], 41).tolist() if high[1] > low[1] else 1
        axes.hist(points[near, 1], edges, weights=shares, color=BLUE, histtype="stepfilled")
        axes.set(xlabel=name, ylabel="share of records")
        as_percent(axes.yaxis)

    left_out = "" if near.all() else f"The {(~near).sum():,} most extreme are not drawn."
    return [
        figure("Residuals", "", {BLUE: "a record", ORANGE: "their mean"}, canvas.small(scatter)),
        figure("Their distribution", left_out, {}, canvas.small(spread)),
    ]
