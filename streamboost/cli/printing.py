"""What a command prints: its progress on standard error, and its result, as JSON or for people, on standard output."""

import json
import logging
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import TYPE_CHECKING, Protocol, TextIO

from streamboost.aliases import Summary
from streamboost.explain.wording import counted, printable
from streamboost.inspection import verdict
from streamboost.inspection.verdict import format_metric
from streamboost.metrics.names import is_rare, leading, loss_name

if TYPE_CHECKING:
    from rich.live import Live

log = logging.getLogger("streamboost")

LIVE_SECONDS, LOG_SECONDS = 0.2, 10.0
TREND_POINTS, THRESHOLDS_SHOWN, SEGMENTS_SHOWN, FIELDS_SHOWN = 48, 7, 10, 30
SHOWN_COUNTS = {
    "trees": "trees",
    "alarms": "drift alarms",
    "waiting": "waiting",
    "set_aside": "set aside",
    "lag": "lag",
}
BARS = "▁▂▃▄▅▆▇█"
COUNTS = ("records", "learned", "set_aside")
NOTES = {
    "skipped": "messages were passed over by --max-lag or --skip",
    "models_refused": "published models were refused",
    "models_held_back": "models were held back by the release gate",
    "unlabelled": "records had no label or no weight, and were not learned",
    "waiting": "records are still waiting to be learned",
    "expired": "records got no label within --label-wait",
    "untrusted": "records were not learned, because the labels of their time got lost",
    "crowded_out": "records were not learned, for lack of room to wait",
    "stray_times": "records had a time far ahead of the others, which was not believed",
    "repeated_records": "records repeated an id, and were not learned",
    "repeated_labels": "labels came second, and were dropped",
    "overdue_labels": "labels came after --label-wait, and were dropped",
    "unmatched_labels": "labels matched no record",
    "fields_appeared": "fields appeared",
    "fields_missing": "times an important field was missing",
    "fields_vanished": "fields vanished",
    "fields_changed_type": "fields changed type",
}
DEFAULTED = "records were learned with the default label, {default_label}"
LEFT_OUT = {
    "before_start": "before --score-from",
    "unlabelled": "with no label",
    "repeated": "with a repeated id",
    "unpredicted": "that a model did not predict",
}


def show(
    result: Summary, as_json: bool, in_words: Callable[[Summary], Iterable[str]], file: TextIO | None = None
) -> None:
    print(json.dumps(result, allow_nan=False) if as_json else "\n".join(map(printable, in_words(result))), file=file)


def describe(summary: Summary) -> Iterator[str]:
    records, new, seconds = summary["records"], summary.get("new_records", summary["records"]), summary["seconds"]
    counts = [counted(summary[key], key.replace("_", " ")) for key in COUNTS if key in summary]
    pace = f"in {seconds:.1f} s ({amount(new / seconds)} a second)"
    yield f"{', '.join(counts)}; {'' if new == records else f'{new:,} of them new, '}{pace}"
    if summary.get("proposals"):
        gate = f"{summary['accepted']:,} of {counted(summary['proposals'], 'proposals')} accepted"
        alarms = "" if "reserved" in summary else f"; drift alarms: {summary['alarms']:,}"
        yield f"{counted(summary['trees'], 'trees')}; {gate}{alarms}"
    notes = NOTES | ({"expired": DEFAULTED.format(**summary)} if "default_label" in summary else {})
    yield from (counted(summary[key], words) for key, words in notes.items() if summary.get(key))
    yield from describe_scores(summary)
    if summary.get("interrupted"):
        yield "Stopped before the end of the input."


def describe_scores(summary: Summary) -> Iterator[str]:
    if (name := loss_name(summary)) is None or not summary.get("learned", 1):
        return
    yield ""
    if summary[name] is None:
        yield from ("No prediction could be scored.", *verdict.conditions(summary))
        return
    if sentence := verdict.verdict(summary):
        yield from (sentence, "")
    names = verdict.shown_metrics(summary)
    subject = counted(summary["scored"], "predictions") if "reserved" not in summary and "scored" in summary else name
    yield f"{subject}, {how_measured(summary)}"
    rows = verdict.comparison(summary, names)
    figures = aligned([names, *([*map(format_metric, names, values)] for values in rows.values())], 0, strips=False)
    yield from (f"  {line}  {words}".rstrip() for line, words in zip(figures, ["", *rows], strict=True))
    if others := verdict.other_metrics(summary):
        yield ", ".join(f"{key} {format_metric(key, summary[key])}" for key in others)
    yield from verdict.conditions(summary)
    if table := verdict.threshold_rows(summary, THRESHOLDS_SHOWN):
        yield from ("", f"Alerts for the class {summary['positive_class']}", *indented(table, 0))
    field, segments = verdict.large_segments(summary)
    if segments:
        worst, n_values = dict(islice(segments.items(), SEGMENTS_SHOWN)), len(summary["segments"][field])
        some = f"the worst {len(worst)} of {n_values:,} values" if len(worst) < n_values else "worst first"
        best = verdict.best_baseline(summary)
        against = f". The baseline is {verdict.baseline_words(best, summary)}" if best else ""
        yield from ("", f"By {field}, {some}{against}", *indented(verdict.breakdown_rows(field, worst, summary), 1))


def describe_comparison(result: Summary) -> Iterator[str]:
    name, loss, (reference, *others) = result["metric"], result["loss"], result["models"]
    left_out = [f"{result[key]:,} {words}" for key, words in LEFT_OUT.items() if result[key]]
    yield counted(result["compared"], "records compared") + (f"; left out: {', '.join(left_out)}" if left_out else "")
    metrics = list(result["models"][reference])
    scores = (
        [model, verdict.shortened(", ".join(result["columns"][model])), *map(format_metric, each, each.values())]
        for model, each in result["models"].items()
    )
    yield from ("", *indented([["", "read from", *metrics], *scores], 2))
    for other in others:
        found = result["differences"][other]
        outcome = {"better": "is better than", "worse": "is worse than", "unclear": "cannot be told apart from"}
        share = "" if found["relative"] is None else f" ({found['relative']:+.1%})"
        yield from ("", f"{other} {outcome[found['verdict']]} {reference}.")
        yield f"Its {loss} differs by {found['difference']:+.3g}{share}, with a 95% interval of {_interval(found)}."
        first, own = (result["models"][each].get("roc_auc") or 0 for each in (reference, other))
        if {"better": first - own, "worse": own - first}.get(found["verdict"], 0) > verdict.NARROW:
            ranks_best = reference if first > own else other
            yield f"But {ranks_best} puts the records in a better order, and may win once it is calibrated."
        tables = {"over time": verdict.by_period(found["over_time"])}
        for field, segments in found.get("segments", {}).items():
            title = field if len(segments) <= 2 * SEGMENTS_SHOWN else f"{field} (both ends of {len(segments):,})"
            ends = {*list(segments)[:SEGMENTS_SHOWN], *list(segments)[-SEGMENTS_SHOWN:]}
            tables[title] = {value: each for value, each in segments.items() if value in ends}
        for title, parts in tables.items():
            rows = [
                [
                    verdict.shortened(words),
                    f"{each['records_compared']:,}",
                    *(format_metric(name, value) for value in each[name].values()),
                    f"{each['difference']:+.3g}",
                    _interval(each),
                    each["verdict"].replace("unclear", ""),
                ]
                for words, each in parts.items()
            ]
            heading = [title, "records", f"{name}: first", "other", "difference", "95% interval", ""]
            yield from ("", *indented([heading, *rows], 1)) if len(rows) > 1 else ()


def describe_model(facts: Summary) -> Iterator[str]:
    from streamboost.inspection.overview import fact_table, field_table, score_table

    yield from aligned(fact_table(facts).rows, 2)
    for table, n_words in ((score_table(facts), 1), (field_table(facts, FIELDS_SHOWN), 2)):
        if table.rows:
            yield from ("", *aligned([table.heading, *table.rows], n_words))


def _interval(found: Summary) -> str:
    return "unknown width" if found["interval"] is None else "{:+.3g} to {:+.3g}".format(*found["interval"])


def indented(lines: list[list[str]], n_words: int) -> Iterator[str]:
    return (f"  {line}" for line in aligned(lines, n_words))


def how_measured(summary: Summary) -> str:
    if "reserved" in summary:
        return f"on {summary['reserved']:,} reserved records that neither the trees nor the gate saw"
    if "log_density" in summary:
        return "of each record before it was learned"
    if summary["delay"] is None:
        return "test-then-train, with labels joined as they arrived"
    when = counted(summary["delay"], "records late") if summary["delay"] else "known at once (delay 0)"
    return f"test-then-train, with labels {when}"


def amount(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def sparkline(series: Iterable[float]) -> str:
    values = list(series)
    low, high = min(values, default=0), max(values, default=0)
    return "".join(BARS[round((value - low) / ((high - low) or 1) * (len(BARS) - 1))] for value in values)


def aligned(lines: list[list[str]], n_words: int, strips: bool = True) -> Iterator[str]:
    """The first `n_words` columns are set to the left, and the figures after them to the right."""
    rows = [list(map(printable, row)) for row in lines if row]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (f"{cell:{'<' if place < n_words else '>'}{widths[place]}}" for place, cell in enumerate(row))
        yield "  ".join(cells).rstrip() if strips else "  ".join(cells)


class Watched(Protocol):
    def figures(self) -> Summary: ...


@contextmanager
def progress(hidden: bool = False) -> Iterator[Callable[[Watched], None]]:
    """A function to pass as `watch`. It shows a live view on a terminal, and log lines off one."""
    with ExitStack() as stack:
        yield (lambda run: None) if hidden else Progress(stack).watch


class Progress:
    def __init__(self, stack: ExitStack) -> None:
        self.stack = stack
        self.live: Live | None = None  # started at the first drawing, so that a short run never imports rich
        self.is_live = sys.stderr.isatty()
        self.interval = LIVE_SECONDS if self.is_live else LOG_SECONDS
        self.due = time.monotonic() + self.interval
        self.counts: deque[tuple[float, int]] = deque([(0.0, 0)], maxlen=10 if self.is_live else 2)
        self.trend: deque[float] = deque(maxlen=TREND_POINTS)

    def watch(self, run: Watched) -> None:
        if time.monotonic() >= self.due:
            self.due = time.monotonic() + self.interval
            (self._draw if self.is_live else self._log)(run.figures())

    def _parts(self, figures: Summary) -> tuple[str, str, str]:
        """The pace, the recent error and the model's counts."""
        self.counts.append((figures["seconds"], figures["new_records"]))
        (then, before), (now, count) = self.counts[0], self.counts[-1]
        pace = f"{counted(figures['records'], 'records')}, {amount((count - before) / max(now - then, 1e-9))} a second"
        recent, overall, error = figures.get("recent", {}), figures.get("overall", {}), ""
        name = loss_name(recent) if is_rare(overall) else next(iter(leading(overall or recent)), None)
        if name and recent[name] is not None:
            self.trend.append(recent[name])
            error = f"recent {name} {format_metric(name, recent[name])}"
        if is_rare(overall) and overall[ranking := leading(overall)[0]] is not None:  # the latest have few positives
            error = f"{ranking} {overall[ranking]:.3g} so far, {error}"
        counts = [f"{words} {figures[key]:,}" for key, words in SHOWN_COUNTS.items() if figures.get(key)]
        if figures.get("proposals"):
            counts.insert(1, f"accepted {figures['accepted']:,} of {counted(figures['proposals'], 'proposals')}")
        return pace, error, ", ".join(counts)

    def _log(self, figures: Summary) -> None:
        share = figures.get("share_done")
        log.info("%s", "; ".join(filter(None, ["" if share is None else f"{share:.0%}", *self._parts(figures)])))

    def _draw(self, figures: Summary) -> None:
        from rich.console import Console, Group
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        pace, error, counts = self._parts(figures)
        share = figures.get("share_done")
        top = Table.grid(padding=(0, 1))
        top.add_row(
            ProgressBar(total=None if share is None else 1, completed=share or 0, width=24),
            Text("" if share is None else f"{share:4.0%}"),
            Text(pace),
        )
        trend = Text.assemble((error, "bold"), " ", (sparkline(self.trend), "cyan"), no_wrap=True, overflow="crop")
        view = Group(top, *([trend] if error else []), *([Text(counts)] if counts else []))
        if self.live is None:
            live = Live(console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False)
            self.live = self.stack.enter_context(live)
        self.live.update(view, refresh=True)
