"""A command's result on standard output: one JSON object, or a few lines for people."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

from streamboost.explain.wording import SECONDARY, contenders, headline, metric, printable

BARS = "▁▂▃▄▅▆▇█"
COUNTS = ("records", "learned", "set_aside")
NOTES = {
    "skipped": "messages were passed over by --max-lag or --skip",
    "models_refused": "published models were refused",
    "unlabelled": "records had no label or no weight, and were not learned",
    "waiting": "records are still waiting to be learned",
    "expired": "records got no label within --label-wait",
    "untrusted": "records were not learned, because the labels of their time were lost",
    "crowded_out": "records were not learned, because too many were waiting",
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


def show(summary: dict[str, Any], as_json: bool, file: TextIO | None = None) -> None:
    print(json.dumps(summary, allow_nan=False) if as_json else "\n".join(map(printable, describe(summary))), file=file)


def describe(summary: dict[str, Any]) -> Iterator[str]:
    records, new, seconds = summary["records"], summary.get("new_records", summary["records"]), summary["seconds"]
    counts = [f"{summary[key]:,} {key.replace('_', ' ')}" for key in COUNTS if key in summary]
    pace = f"in {seconds:.1f} s ({amount(new / seconds)} a second)"
    yield f"{', '.join(counts)}; {'' if new == records else f'{new:,} of them new, '}{pace}"
    if summary.get("proposals"):
        gate = f"{summary['accepted']:,} of {summary['proposals']:,} proposals accepted"
        alarms = "" if "reserved" in summary else f"; drift alarms: {summary['alarms']:,}"
        yield f"{summary['trees']:,} trees; {gate}{alarms}"
    yield from (f"{summary[key]:,} {words}" for key, words in NOTES.items() if summary.get(key))
    if (name := headline(summary)) and summary[name] is not None:
        yield ""
        yield f"{name}, {how_measured(summary)}"
        yield from (f"  {metric(name, summary[key]):>10}  {words}" for words, key in contenders(name, summary).items())
        others = [
            f"{key} {metric(key, summary[key])}" for key in SECONDARY if key != name and summary.get(key) is not None
        ]
        yield ", ".join(others)
    if summary.get("interrupted"):
        yield "Stopped before the end of the input."


def how_measured(summary: dict[str, Any]) -> str:
    if "reserved" in summary:
        return f"on {summary['reserved']:,} reserved records that neither the trees nor the gate saw"
    if "log_density" in summary:
        return "of each record before it was learned"
    if summary["delay"] is None:
        return "test-then-train, with labels joined as they arrived"
    when = f"{summary['delay']:,} records late" if summary["delay"] else "known at once (delay 0)"
    return f"test-then-train, with labels {when}"


def amount(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def sparkline(series: Iterable[float]) -> str:
    values = list(series)
    low, high = min(values, default=0), max(values, default=0)
    return "".join(BARS[round((value - low) / ((high - low) or 1) * (len(BARS) - 1))] for value in values)
