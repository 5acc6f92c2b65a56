"""The small charts: partial dependence, calibration and residuals."""

from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from streamboost.encoding.dates import PARTS
from streamboost.encoding.kinds import CATEGORY, NUMBER
from streamboost.encoding.labels import Label
from streamboost.explain.population import Dependence
from streamboost.explain.rules import spelled
from streamboost.explain.wording import printable
from streamboost.inspection.canvas import BLUE, GREY, ORANGE, SERIES, Canvas, as_percent
from streamboost.inspection.page import figure

LONGEST_LABEL, MAX_CATEGORIES, GROUPS = 12, 9, 10
ASPECTS = {"hour": "hour (UTC)", "weekday": "weekday (Monday is 0)", "day": "day of the month"}


def dependence_chart(canvas: Canvas, found: Dependence, shown: list[Label], limits: tuple[float, float]) -> str:
    """`shown` are the classes to draw. Charts that share their `limits` can be compared."""
    is_category = found.aspect == CATEGORY.name

    def draw(axes: Any) -> None:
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
        elif found.aspect in PARTS:
            axes.set_xlabel(ASPECTS.get(found.aspect, found.aspect))
        elif found.aspect != NUMBER.name:
            axes.xaxis.set_major_locator(MaxNLocator(3, prune="upper"))
            axes.xaxis.set_major_formatter(lambda value, _: spelled(value, found.aspect).replace(" ", "\n"))

    return figure(found.field, "", {}, canvas.small(draw, 1.15) if is_category else canvas.small(draw))


def lines_of(found: Dependence, shown: list[Label]) -> np.ndarray:
    if not found.classes:
        return found.predictions[None]
    return found.predictions.T[[found.classes.index(each) for each in shown]]


def _shortened(name: str) -> str:
    name = printable(name)
    return name if len(name) <= LONGEST_LABEL else f"{name[: LONGEST_LABEL - 4]}…{name[-3:]}"


def group_means(outcomes: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, ...]:
    """The number, mean prediction, mean outcome and share of the weight, of each group that has any."""
    said, seen, weights = outcomes.T
    used = (totals := np.bincount(groups, weights)).nonzero()[0]
    means = (np.bincount(groups, each * weights)[used] / totals[used] for each in (said, seen))
    return used, *means, totals[used] / totals.sum()


def calibration_charts(canvas: Canvas, outcomes: np.ndarray, event: str) -> list[str]:
    # By probability and not by rank, or the few confident predictions of a rare class would be lost in a crowd.
    groups, said, seen, shares = group_means(outcomes, np.clip(outcomes[:, 0] * GROUPS, 0, GROUPS - 1).astype(int))

    def reliability(axes: Any) -> None:
        axes.plot([0, 1], [0, 1], color=GREY, linewidth=1)
        axes.plot(said, seen, "o-", color=BLUE, markersize=4)
        axes.set(xlabel="predicted probability", ylabel="observed")
        as_percent(axes.xaxis, axes.yaxis)

    def spread(axes: Any) -> None:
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

    def scatter(axes: Any) -> None:
        axes.plot(*points[near].T, ".", color=BLUE, markersize=4, alpha=0.3, markeredgewidth=0)
        axes.axhline(0, color=GREY, linewidth=1)
        axes.plot(*means, color=ORANGE)
        axes.set(xlabel="prediction", ylabel=name)

    def spread(axes: Any) -> None:
        shares = outcomes[near, 2] / outcomes[:, 2].sum()
        edges = np.linspace(low[1], high[1], 41) if high[1] > low[1] else 1
        axes.hist(points[near, 1], edges, weights=shares, color=BLUE, histtype="stepfilled")
        axes.set(xlabel=name, ylabel="share of records")
        as_percent(axes.yaxis)

    left_out = "" if near.all() else f"The {(~near).sum():,} most extreme are not drawn."
    return [
        figure("Residuals", "", {BLUE: "a record", ORANGE: "their mean"}, canvas.small(scatter)),
        figure("Their distribution", left_out, {}, canvas.small(spread)),
    ]
