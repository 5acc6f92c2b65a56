"""Which charts a model gets, under which headings."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator

from streamboost.encoding.classes import Label
from streamboost.explain.contributions import TreeExplainer
from streamboost.explain.population import Population
from streamboost.explain.wording import compared_keys, headline
from streamboost.inspection import charts, page
from streamboost.inspection.charts import BLUE, GREEN, GREY, ORANGE, RED, SERIES, SKY, Canvas, Draw, as_percent
from streamboost.losses.survival import Survival
from streamboost.model.base_model import BaseModel
from streamboost.model.model import Model

TOP_FIELDS = 6
OVER_TIME, LEARNED = "What happened over the run", "What the model has learned"
SHARES = "Importance is how far each field moves the present predictions: its share of the mean absolute contribution."
FROZEN = "A frozen predictor keeps no history and no records. For the charts, make a report of its checkpoint."

MIN_LABELS = 200  # for each point of a line, unless the run is very short
MANY_ALARMS = 30


def sections(model: BaseModel, facts: dict[str, Any]) -> dict[str, list[str]]:
    fields, canvas = page.paragraph(SHARES) + page.tables(facts, "fields"), Canvas()
    if not isinstance(model, Model):
        return {LEARNED: [fields, page.paragraph(FROZEN)]}
    if model.engine.task == "density":  # a density has no explanations, and no outcomes
        return {OVER_TIME: OverTime(model, canvas).draw()}
    positive = (facts["overall"] or facts["scan"] or {}).get("positive_class")
    return {
        OVER_TIME: OverTime(model, canvas).draw(),
        LEARNED: [fields, *_dependence(model, canvas, facts["importances"], positive)],
        "How its predictions held up": _outcomes(model, canvas, positive),
    }


def _dependence(model: Model, canvas: Canvas, importances: dict[str, float], positive: Label | None) -> list[str]:
    population = Population(model)
    found = [population.dependence(name) for name, share in list(importances.items())[:TOP_FIELDS] if share > 0]
    if not (found := [each for each in found if each.values]):
        return []
    classes, label_counts = model.classes or [], model.metrics.baselines.label_counts
    commonest = [classes[code] for code in (-label_counts[: len(classes)]).argsort(kind="stable")[: len(SERIES)]]
    shown = commonest if positive is None else [positive]
    legend = {colour: f"probability of {label}" for label, colour in zip(shown, SERIES, strict=False)}
    heights = np.concatenate([charts.lines_of(each, shown).ravel() for each in found])
    margin = 0.06 * np.ptp(heights) or max(abs(heights[0]), 1) / 100
    limits = heights.min() - margin, heights.max() + margin
    note = f"The mean prediction for {len(population.rows):,} of the records that the model holds, as one field varies."
    drawn = page.grid(charts.dependence_chart(canvas, each, shown, limits) for each in found)
    return [page.figure("Partial dependence", note, legend, ""), drawn]


def _outcomes(model: Model, canvas: Canvas, positive: Label | None) -> list[str]:
    streams = model.metrics.n_scored > 0
    metrics = model.metrics if streams else model.reserved
    code = None if positive is None else model.labels.classes.index(positive)
    if metrics is None or not len(outcomes := metrics.outcomes(code)):
        return []
    if isinstance(loss := model.engine.loss, Survival):  # martingale residuals, under the present baseline hazard
        risks, times, _ = outcomes.T
        residuals = (times > 0) + risks * np.log(loss.curves(np.ones(1), np.abs(times))[0].clip(1e-300))
        drawn = charts.residual_charts(canvas, outcomes, residuals, "event − expected")
    elif model.classes is None:
        drawn = charts.residual_charts(canvas, outcomes, outcomes[:, 1] - outcomes[:, 0], "label − prediction")
    else:
        event = "the likeliest class was right" if positive is None else f"the class was {positive}"
        drawn = charts.calibration_charts(canvas, outcomes, event)
    size = len(outcomes) if positive is None else metrics.n_scored
    source = "records, each predicted before it was learned" if streams else "records that the scan kept in reserve"
    return [page.paragraph(f"On {'the last ' * (size < metrics.n_scored)}{size:,} {source}."), page.grid(drawn)]


class OverTime:
    """The charts that span the whole run. They share their horizontal axis, and mark the drift alarms."""

    def __init__(self, model: Model, canvas: Canvas) -> None:
        timeline, self.canvas, self.model = model.engine.timeline, canvas, model
        self.milestones, self.stride, self.alarms = timeline.milestones, timeline.stride, timeline.all_alarms()
        self.streams = model.metrics.n_scored > 0  # a scan makes most of its proposals after the last record
        positions = [each.proposal.position for each in self.milestones]
        self.places = np.array(positions) if self.streams else 1 + self.stride * np.arange(len(positions))
        self.end = model.engine.learned if self.streams else timeline.n_proposals

    def draw(self) -> list[str]:
        drawn: list[Callable[[], str]] = [self.error] * self.streams + [self.gate] * bool(self.milestones)
        drawn += [self.importance] * bool(self.milestones and self.model.engine.task != "density")
        return [chart() for chart in drawn]

    def _figure(self, title: str, note: str, legend: dict[str, str], draw: Draw) -> str:
        def draw_all(axes: Axes) -> None:
            draw(axes)
            # A thicket of alarms would hide the chart, so they become ticks along its top.
            foot = 0.94 if len(self.alarms) > MANY_ALARMS else 0
            axes.vlines(self.alarms, foot, 1, RED, "dashed", linewidth=1, transform=axes.get_xaxis_transform())
            axes.set(xlim=(0, self.end), xlabel="labels learned" if self.streams else "proposal")

        alarm = {RED: "drift alarm"} if self.alarms else {}
        return page.figure(title, note, legend | alarm, self.canvas.full_width(draw_all))

    def error(self) -> str:
        metrics = self.model.metrics
        curve = metrics.curve(least=min(MIN_LABELS, metrics.n_scored // 20))
        name = headline(curve[0]) or ""
        keys = compared_keys(name, metrics.summary())
        lines = {_colour(key, name): np.array([point[key] for point in curve], float) for key in keys.values()}
        lines = {colour: 1 - each for colour, each in lines.items()} if name == "accuracy" else lines

        def draw(axes: Axes) -> None:
            for colour, values in reversed(lines.items()):
                axes.plot([point["learned"] for point in curve], values, colour, linewidth=1.8 if colour == BLUE else 1)
            # The first predictions know no scale, and one wild stretch would flatten all the others.
            usual = max((np.nanquantile(each, 0.9) for each in lines.values()), default=0)
            if name != "log_density":
                axes.set_ylim(0, min(axes.get_ylim()[1], 3 * usual or np.inf))
            axes.set_ylabel("error rate" if name == "accuracy" else name)
            if name == "accuracy":
                as_percent(axes.yaxis)

        better = "Higher" if name in ("concordance", "log_density") else "Lower"
        note = f"Each record was predicted before it was learned. {better} is better."
        return self._figure(
            "Error" if better == "Lower" else name.replace("_", " ").capitalize(),
            note,
            dict(zip(lines, keys, strict=True)),
            draw,
        )

    def gate(self) -> str:
        _, rises, _, accepted = np.array([each.proposal for each in self.milestones]).T
        sizes = np.abs(rises[rises != 0]) if rises.any() else np.ones(1)
        least, most = np.floor(np.log10(np.quantile(sizes, 0.25))), np.ceil(np.log10(sizes.max()))
        powers = 10 ** np.arange(least, most + 1, max(np.ceil((most - least + 1) / 3), 1))

        def draw(axes: Axes) -> None:
            formatter = axes.yaxis.get_major_formatter()
            axes.set_yscale("symlog", linthresh=powers[0], linscale=max((most - least) / 3, 1))
            axes.yaxis.set(major_locator=FixedLocator([*-powers[::-1], 0, *powers]), major_formatter=formatter)
            axes.minorticks_off()
            for chosen, colour in ((accepted > 0, BLUE), (accepted == 0, ORANGE)):
                axes.plot(self.places[chosen], rises[chosen], ".", color=colour, markersize=4, alpha=0.8, clip_on=False)

        note = "ΔJ is how much a proposed tree lowered the loss on held-out records. The scale is logarithmic."
        sample = f" One proposal in {self.stride:,} is shown." if self.stride > 1 else ""
        return self._figure("ΔJ of proposals", note + sample, {BLUE: "accepted", ORANGE: "rejected"}, draw)

    def importance(self) -> str:
        explainer = TreeExplainer(self.model)
        shares = np.array([explainer.shares(each.columns, each.importance) for each in self.milestones]).T
        places, shares = np.append(self.places, self.end), np.column_stack([shares, shares[:, -1]])
        spans = np.diff(places) / self.end
        means = shares[:, :-1] @ spans
        interest = means / 4 + np.abs(shares[:, :-1] - means[:, None]) @ spans  # above all, the fields that changed
        top = [field for field in np.argsort(-interest, kind="stable")[: len(SERIES)] if interest[field] > 0]
        legend = {colour: explainer.fields[field] for field, colour in zip(top, SERIES, strict=False)}
        rest = np.delete(shares, top, axis=0).sum(axis=0)

        def draw(axes: Axes) -> None:
            axes.stackplot(places, [*shares[top], rest], colors=[*legend, GREY], alpha=0.85, linewidth=0)
            axes.set_ylim(0, 1)
            as_percent(axes.yaxis)

        note = "Each field's share of the recent trees' gain. Chance gives every field some, so watch the changes."
        return self._figure(
            "Importance over time", note, legend | ({GREY: "all other fields"} if rest.any() else {}), draw
        )


def _colour(key: str, name: str) -> str:
    return BLUE if key == name else SKY if "tracker" in key else GREEN if "last_label" in key else GREY
