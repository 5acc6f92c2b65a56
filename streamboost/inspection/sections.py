"""Which charts a model gets, under which headings."""

import numpy as np

from streamboost.aliases import Summary
from streamboost.encoding.classes import Label
from streamboost.explain.population import Population
from streamboost.inspection import breakdowns, charts, page, verdict
from streamboost.inspection.charts import SERIES, Canvas
from streamboost.inspection.over_time import OverTime, stretches_of
from streamboost.losses.survival import Survival
from streamboost.model.base_model import BaseModel
from streamboost.model.model import Model

TOP_FIELDS = 6
WHEN, LEARNED, FIGURES = "When it did well and badly", "What the model has learned", "The figures"
SHARES = "Importance is how far each field moves the present predictions: its share of the mean absolute contribution."
FROZEN = "A frozen predictor keeps no history and no records. For the charts, make a report of its checkpoint."


def opening(model: BaseModel, facts: Summary) -> str:
    """The verdict, and the conditions under which it was reached."""
    if not (isinstance(model, Model) and "scored" in (summary := facts["overall"] or facts["scan"] or {})):
        return ""
    sentences = [verdict.verdict(summary), verdict.failures(summary, stretches_of(model))]
    return page.opening(sentences, bool(summary["beaten_by"]), verdict.conditions(summary))


def sections(model: BaseModel, facts: Summary) -> dict[str, list[str]]:
    fields, canvas = page.paragraph(SHARES) + page.tables(facts, "fields"), Canvas()
    figures = {FIGURES: [page.tables(facts, "facts", "scores")]}
    if not isinstance(model, Model):
        return figures | {LEARNED: [fields, page.paragraph(FROZEN)]}
    summary, over_time = facts["overall"] or facts["scan"] or {}, OverTime(model, canvas)
    if model.engine.task == "density":  # a density has no explanations, and no outcomes
        scores, moves = over_time.scores(summary), over_time.moved_fields()
        return {WHEN: scores, "What came in": moves, LEARNED: over_time.learning(), **figures}
    positive = summary.get("positive_class")
    return {
        WHEN: over_time.scores(summary),
        "Where it did worst": [*breakdowns.worst_segments(summary), *breakdowns.forecasts(model, canvas, summary)],
        "Decisions": breakdowns.thresholds(model, canvas, summary),
        "How its predictions held up": _outcomes(model, canvas, positive),
        "What came in": [*breakdowns.delays(model, canvas), *over_time.moved_fields()],
        **figures,
        LEARNED: [fields, *_dependence(model, canvas, facts["importances"], positive), *over_time.learning()],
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
