"""Which charts a model gets, under which headings."""

from typing import Any

import numpy as np

from streamboost.encoding.labels import Label
from streamboost.explain.population import Population
from streamboost.inspection import page, shapes
from streamboost.inspection.canvas import SERIES, Canvas
from streamboost.inspection.over_time import OverTime
from streamboost.losses.survival import Survival
from streamboost.model.base import BaseModel
from streamboost.model.model import Model

TOP_FIELDS = 6
OVER_TIME, LEARNED = "What happened over the run", "What the model has learned"
SHARES = "Importance is how far each field moves the present predictions: its share of the mean absolute contribution."
FROZEN = "A frozen predictor keeps no history and no records. For the charts, make a report of its checkpoint."


def sections(model: BaseModel, facts: dict[str, Any]) -> dict[str, list[str]]:
    fields, canvas = page.paragraph(SHARES) + page.tables(facts, "fields"), Canvas()
    if not isinstance(model, Model):
        return {LEARNED: [fields, page.paragraph(FROZEN)]}
    if model.engine.task == "density":  # a density has no explanations, and no outcomes
        return {OVER_TIME: OverTime(model, canvas).charts()}
    positive = (facts["overall"] or facts["scan"] or {}).get("positive_class")
    return {
        OVER_TIME: OverTime(model, canvas).charts(),
        LEARNED: [fields, *_dependence(model, canvas, facts["importances"], positive)],
        "How its predictions held up": _outcomes(model, canvas, positive),
    }


def _dependence(model: Model, canvas: Canvas, importances: dict[str, float], positive: Label | None) -> list[str]:
    population = Population(model)
    found = [population.dependence(name) for name, share in list(importances.items())[:TOP_FIELDS] if share > 0]
    if not (found := [each for each in found if each.values]):
        return []
    classes, tally = model.classes or [], model.metrics.naive.tally
    commonest = [classes[code] for code in (-tally[: len(classes)]).argsort(kind="stable")[: len(SERIES)]]
    shown = commonest if positive is None else [positive]
    legend = {colour: f"probability of {label}" for label, colour in zip(shown, SERIES, strict=False)}
    heights = np.concatenate([shapes.lines_of(each, shown).ravel() for each in found])
    margin = 0.06 * np.ptp(heights) or max(abs(heights[0]), 1) / 100
    limits = heights.min() - margin, heights.max() + margin
    note = f"The mean prediction for {len(population.rows):,} of the records that the model holds, as one field varies."
    charts = page.grid(shapes.dependence_chart(canvas, each, shown, limits) for each in found)
    return [page.figure("Partial dependence", note, legend, ""), charts]


def _outcomes(model: Model, canvas: Canvas, positive: Label | None) -> list[str]:
    streams = model.metrics.judged > 0
    metrics = model.metrics if streams else model.reserved
    code = None if positive is None else model.labels.classes.index(positive)
    if metrics is None or not len(outcomes := metrics.outcomes(code)):
        return []
    if isinstance(loss := model.engine.loss, Survival):  # martingale residuals, under the present baseline hazard
        risks, times, _ = outcomes.T
        residuals = (times > 0) + risks * np.log(loss.curves(np.ones(1), np.abs(times))[0].clip(1e-300))
        charts = shapes.residual_charts(canvas, outcomes, residuals, "event − expected")
    elif model.classes is None:
        charts = shapes.residual_charts(canvas, outcomes, outcomes[:, 1] - outcomes[:, 0], "label − prediction")
    else:
        event = "the likeliest class was right" if positive is None else f"the class was {positive}"
        charts = shapes.calibration_charts(canvas, outcomes, event)
    size = len(outcomes) if positive is None else metrics.judged
    source = "records, each predicted before it was learned" if streams else "records that the scan kept in reserve"
    return [page.paragraph(f"On {'the last ' * (size < metrics.judged)}{size:,} {source}."), page.grid(charts)]
