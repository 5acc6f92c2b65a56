"""One HTML file that tells a model's story, and needs nothing else to open."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from streamboost.checkpoint import open_model
from streamboost.encoding.labels import Label
from streamboost.errors import OptionError
from streamboost.explain.dependence import Population
from streamboost.inspection import page, shapes
from streamboost.inspection.canvas import SERIES, Canvas
from streamboost.inspection.over_time import OverTime
from streamboost.inspection.overview import overview
from streamboost.model import Model
from streamboost.storage.files import PathLike

TOP_FIELDS = 6
FROZEN = "A frozen predictor keeps no history and no records. For the charts, make a report of its checkpoint."


def report(model: Any, output: PathLike = "report.html") -> Path:
    """Write the report of an estimator, a frozen predictor, or the path of either. It needs the `plot` extra."""
    output, is_path = Path(output), isinstance(model, str | os.PathLike)
    if output.suffix.lower() not in (".html", ".htm") or (is_path and output.resolve() == Path(model).resolve()):
        raise OptionError(f"the report needs a file of its own that ends in .html, not {output}")
    opened, extra = open_model(model)
    with opened.lock:
        facts, canvas = overview(opened, extra), Canvas()
        opening, fields = page.tables(facts, "facts", "scores"), page.tables(facts, "fields")
        if isinstance(opened, Model):
            positive = (facts["overall"] or facts["scan"] or {}).get("positive_class")
            sections = {
                "What happened over the run": OverTime(opened, canvas).charts(),
                "What the model has learned": [fields, *_dependence(opened, canvas, facts["importances"], positive)],
                "How its predictions held up": _outcomes(opened, canvas, positive),
            }
        else:
            sections = {"What the model has learned": [fields, page.paragraph(FROZEN)]}
    title = f"streamboost report: {Path(model).name if is_path else facts['version']}"
    output.write_text(page.document(title, opening, sections), encoding="utf-8")
    return output


def _dependence(model: Model, canvas: Canvas, importances: dict[str, float], positive: Label | None) -> list[str]:
    if not importances:
        return []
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
    if metrics is None or not model.engine.loss.traits.labelled or not len(outcomes := metrics.outcomes(code)):
        return []
    loss: Any = model.engine.loss
    if loss.traits.censored:  # martingale residuals, under the present baseline hazard
        risks, times, weights = outcomes.T
        expected = -risks * np.log(loss.curves(np.ones(1), np.abs(times))[0].clip(1e-300))
        events = np.column_stack([expected, times > 0, weights])
        charts = shapes.residual_charts(canvas, events, "events", "expected events")
    elif model.classes is None:
        charts = shapes.residual_charts(canvas, outcomes, "label", "prediction")
    else:
        event = "the likeliest class was right" if positive is None else f"the class was {positive}"
        charts = shapes.calibration_charts(canvas, outcomes, event)
    size = len(outcomes) if positive is None else metrics.judged
    source = "records, each predicted before it was learned" if streams else "records that the scan kept in reserve"
    return [page.paragraph(f"On {'the last ' * (size < metrics.judged)}{size:,} {source}."), page.grid(charts)]
