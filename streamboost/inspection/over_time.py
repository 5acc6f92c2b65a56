"""The charts that span a whole run."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator

from streamboost.aliases import Summary
from streamboost.explain.contributions import TreeExplainer
from streamboost.inspection import breakdowns, page, verdict
from streamboost.inspection.charts import BLUE, GREY, INK, ORANGE, RED, SERIES, Canvas, Draw, as_percent, as_times
from streamboost.inspection.moved_fields import Move, moved_fields
from streamboost.metrics.names import HIGHER_IS_BETTER, leading, loss_name
from streamboost.model.model import Model

MIN_LABELS, MIN_POSITIVES = 200, 50  # for each stretch, unless the run is very short
MIN_STRETCHES, MAX_STRETCHES = 8, 60
MANY_ALARMS, MOVES_SHOWN = 30, 6
PALE, PALE_RED = "#e4e7eb", "#efb9b5"


def stretches_of(model: Model) -> Sequence[Summary]:
    """Few enough that each has the labels to be judged by."""
    metrics = model.metrics
    rate = metrics.overall().get("positive_rate") or 0.5
    least = max(MIN_LABELS, MIN_POSITIVES / max(min(rate, 1 - rate), 1e-9), metrics.n_scored / MAX_STRETCHES)
    return metrics.curve(least=int(min(least, metrics.n_scored / MIN_STRETCHES)))


class OverTime:
    """They share their horizontal axis, which is the records' time or else their number, and mark the drift alarms."""

    def __init__(self, model: Model, canvas: Canvas) -> None:
        timeline, self.canvas, self.model, self.metrics = model.engine.timeline, canvas, model, model.metrics
        self.milestones, self.stride, n_records = timeline.milestones, timeline.stride, self.metrics.baselines.n_records
        self.streams = n_records > 0  # a scan makes most of its proposals after the last record
        times = self.metrics.times_of(np.array([0, n_records]))
        self.is_timed = times is not None and times[1] > times[0]
        self.alarms, self.places = np.empty(0), 1.0 + self.stride * np.arange(len(self.milestones))
        self.limits = 0.0, float(timeline.n_proposals)
        if self.streams:
            positions = timeline.all_alarms(), [each.proposal.position for each in self.milestones]
            self.alarms, self.places = (
                self._at(self.metrics.context.calendar.records_at(np.array(each, float))) for each in positions
            )
            self.limits = tuple(self._at(np.array([0, n_records])).tolist())

    def _at(self, records: np.ndarray) -> np.ndarray:
        times = self.metrics.times_of(records) if self.is_timed else None
        return records if times is None else times

    def scores(self, summary: Summary) -> list[str]:
        if not (stretches := stretches_of(self.model)):
            return []
        drawn = [self.error(summary, stretches)]
        if "average_precision" in leading(summary):
            lines = {"streamboost": "average_precision", "by chance": "positive_rate"}
            note = "How well it put the positives first. Higher is better."
            drawn.append(self._stairs("Average precision", note, stretches, lines, False))
        if "predicted_rate" in summary:
            lines = {"predicted": "predicted_rate", "actual": "positive_rate"}
            note = f"The share of the class {summary['positive_class']}."
            drawn.append(self._stairs("Predicted and actual", note, stretches, lines, True))
        if "mean_prediction" in summary:
            lines = {"predicted": "mean_prediction", "actual": "mean_label"}
            drawn.append(self._stairs("Predicted and actual", "The mean of each stretch.", stretches, lines, False))
        return drawn + breakdowns.worst_stretches(summary, stretches)

    def moved_fields(self) -> list[str]:
        if (moves := moved_fields(self.model)) is None:
            return []
        against = "the first quarter of the run"
        note = f"Against {against}, in a sample of its records." if moves else f"None has, against {against}."
        others = [move.field for move in moves[MOVES_SHOWN:]]
        note += f" These moved less: {', '.join(others)}." * bool(others)
        return [page.figure("Fields that have moved", note, {}, ""), page.grid(map(self._move, moves[:MOVES_SHOWN]))]

    def _move(self, move: Move) -> str:
        places, (line, *band) = self._at(move.records.ravel().astype(float)), move.lines.repeat(2, axis=1)
        onset = self._at(move.onset.astype(float))
        began = verdict.period({"records": move.onset.tolist(), "times": onset.tolist() if self.is_timed else None})

        def draw(axes: Axes) -> None:
            axes.plot(places, line, BLUE)
            axes.axvspan(onset[0], onset[1], color=PALE_RED, alpha=0.6, linewidth=0)
            if band:
                axes.fill_between(places, band[0], band[1], color=BLUE, alpha=0.15, linewidth=0)
            else:
                as_percent(axes.yaxis)
            self._label(axes)

        note = f"It began to move in the shaded period, {began}, and by up to {move.shift:.0%} of records."
        legend = {BLUE: move.measure + ", with the middle 80%" * bool(band)}
        return page.figure(move.field, note, legend, self.canvas.small(draw))

    def _label(self, axes: Axes) -> None:
        axes.set(xlim=self.limits, xlabel="record" if self.streams else "proposal")
        if self.is_timed:
            as_times(axes)

    def learning(self) -> list[str]:
        if not self.milestones:
            return []
        return [self.gate()] if self.model.engine.task == "density" else [self.importance(), self.gate()]

    def _figure(self, title: str, note: str, legend: dict[str, str], draw: Draw, marks_alarms: bool = True) -> str:
        alarms = self.alarms if marks_alarms else self.alarms[:0]

        def draw_all(axes: Axes) -> None:
            draw(axes)
            # A thicket of alarms would hide the chart, so they become ticks along its top.
            foot = 0.94 if len(alarms) > MANY_ALARMS else 0
            axes.vlines(alarms, foot, 1, RED, "dashed", linewidth=1, transform=axes.get_xaxis_transform())
            self._label(axes)

        legend = legend | ({RED: "drift alarm"} if len(alarms) else {})
        return page.figure(title, note, legend, self.canvas.full_width(draw_all))

    def _steps(self, stretches: Sequence[Summary], *keys: str) -> list[np.ndarray]:
        """The places of each stretch's two ends, and then each metric's value at both."""
        values = (np.array([each.get(key) for each in stretches], float).repeat(2) for key in keys)
        return [self._at(np.array([each["records"] for each in stretches], float).ravel()), *values]

    def _stairs(
        self, title: str, note: str, stretches: Sequence[Summary], lines: dict[str, str], are_shares: bool
    ) -> str:
        places, own, other = self._steps(stretches, *lines.values())

        def draw(axes: Axes) -> None:
            axes.plot(places, other, INK, linewidth=1)
            axes.plot(places, own, BLUE)
            if are_shares:
                as_percent(axes.yaxis)

        return self._figure(title, note, dict(zip((BLUE, INK), lines, strict=True)), draw, marks_alarms=False)

    def error(self, summary: Summary, stretches: Sequence[Summary]) -> str:
        name, best = loss_name(summary) or "", verdict.best_baseline(summary)
        places, own, other = self._steps(stretches, name, f"{best}_{name}")
        is_losing = np.array([verdict.has_lost(each, best) for each in stretches])
        is_late = places[0] - self.limits[0] > 0.005 * (self.limits[1] - self.limits[0])

        def draw(axes: Axes) -> None:
            for start, stop in places.reshape(-1, 2)[is_losing]:
                axes.axvspan(start, stop, color=PALE_RED, alpha=0.6, linewidth=0)
            if is_late:
                axes.axvspan(self.limits[0], places[0], color=PALE, linewidth=0)
            axes.plot(places, other, INK, linewidth=1)
            axes.plot(places, own, BLUE)
            if name not in HIGHER_IS_BETTER and len(known := np.append(own, other)[np.isfinite(np.append(own, other))]):
                # One wild stretch would flatten all the others.
                axes.set_ylim(0, min(1.05 * known.max(), 3 * np.quantile(known, 0.9)) or 1)
            axes.set_ylabel(verdict.spoken(name))

        legend = {BLUE: "streamboost"}
        legend |= {INK: f"the best baseline: {verdict.baseline_words(best, summary)}"} if best else {}
        legend |= {PALE_RED: "the baseline won"} if is_losing.any() else {}
        legend |= {PALE: "not scored"} if is_late else {}
        better = "Higher" if name in HIGHER_IS_BETTER else "Lower"
        note = f"Each record was predicted before its label came. {better} is better."
        return self._figure("Error" if better == "Lower" else name.replace("_", " ").capitalize(), note, legend, draw)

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
        places, shares = np.append(self.places, self.limits[1]), np.column_stack([shares, shares[:, -1]])
        spans = np.diff(places) / (self.limits[1] - self.limits[0])
        means = shares[:, :-1] @ spans
        interest = means / 4 + np.abs(shares[:, :-1] - means[:, None]) @ spans  # above all, the fields that changed
        top = [field for field in np.argsort(-interest, kind="stable")[: len(SERIES)] if interest[field] > 0]
        legend = {colour: explainer.fields[field] for field, colour in zip(top, SERIES, strict=False)}
        rest = np.delete(shares, top, axis=0).sum(axis=0)

        def draw(axes: Axes) -> None:
            axes.stackplot(places, [*shares[top], rest], colors=[*SERIES[: len(top)], GREY], alpha=0.85, linewidth=0)
            axes.set_ylim(0, 1)
            as_percent(axes.yaxis)

        note = "Each field's share of the recent trees' gain. Chance gives every field some, so watch the changes."
        legend |= {GREY: "all other fields"} if rest.any() else {}
        return self._figure("Importance over time", note, legend, draw)
