"""The facts about a model, and how they are put to people."""

from typing import NamedTuple

from streamboost.aliases import Summary
from streamboost.encoding.classes import sorted_codes
from streamboost.inspection import verdict
from streamboost.inspection.verdict import format_metric
from streamboost.model.base_model import BaseModel
from streamboost.model.model import Model
from streamboost.model.persistence import Extra, open_model

MAX_SHOWN = 5  # of alarms and files, and twice as many classes


def inspect(model: object) -> Summary:
    """What `streamboost inspect --json` prints. `model` is an estimator, a frozen predictor, or the path of either."""
    return overview(*open_model(model))


def overview(model: BaseModel, extra: Extra) -> Summary:
    with model.lock:
        classes = model.classes
        facts = {
            "task": model.engine.task,
            "version": model.version,
            "frozen": not isinstance(model, Model),
            "classes": classes and [classes[code] for code in sorted_codes(classes)],
            "fields": model.encoder.schema.types,
            "trees": model.engine.n_trees,
            "importances": model.importances(),
        }
        return facts | _history(model, extra.json) if isinstance(model, Model) else facts


def _history(model: Model, run: Summary) -> dict[str, object]:
    counts, n_scored, position = model.counts(), model.metrics.n_scored, run.get("position", {})
    prefixes = [key.split(":")[:3] for key, _ in position.get("files", ())]  # a partition may follow
    return counts | {
        "target": run.get("target"),
        "records": model.encoder.records + run.get("set_aside", 0) + run.get("unsampled", 0),
        "set_aside": run.get("set_aside", 0),
        "acceptance_rate": counts["accepted"] / counts["proposals"] if counts["proposals"] else None,
        "alarms_at": model.engine.timeline.all_alarms(),
        "recent": model.metrics.recent() if n_scored else None,
        "overall": model.summary() if n_scored else None,
        "scan": model.reserved and model.scan_summary(model.reserved),
        "positions": {
            "files": [{"bytes": int(size), "crc32": checksum} for _, size, checksum in prefixes],
            "topics": {name: place["offsets"] for name, place in position.get("kafka", {}).items()},
        },
    }


class TextTable(NamedTuple):
    heading: list[str]
    rows: list[list[str]]
    bars: tuple[float, ...] = ()  # a length from 0 to 1 for each of the first rows
    losing: tuple[bool, ...] = ()  # which of the first rows a baseline wins


def fact_table(facts: Summary) -> TextTable:
    rows = [["task", facts["task"] + (f" of {facts['target']}" if facts.get("target") else "")]]
    if classes := facts["classes"]:
        rows.append(["classes", _some(list(map(str, classes[: 2 * MAX_SHOWN])), len(classes))])
    rows += [["version", facts["version"] + ", frozen" * facts["frozen"]], ["trees", f"{facts['trees']:,}"]]
    if facts["frozen"]:
        return TextTable([], rows)
    rows.append(["records", "{records:,} seen, {learned:,} learned, {set_aside:,} set aside".format(**facts)])
    if facts["proposals"]:
        rows.append(["proposals", "{accepted:,} of {proposals:,} accepted ({acceptance_rate:.0%})".format(**facts)])
    latest = "; ".join(f"{position:,}" for position in facts["alarms_at"][-MAX_SHOWN:])
    where = f" ({'the latest ' * (facts['alarms'] > MAX_SHOWN)}after {latest} labels)" if latest else ""
    rows.append(["drift alarms", f"{facts['alarms']:,}{where}"])
    if files := facts["positions"]["files"]:
        sizes = ["{bytes:,} bytes (CRC {crc32})".format(**each) for each in files[::-1][:MAX_SHOWN]]
        rows.append(["files read", _some(sizes, len(files))])
    for topic, offsets in facts["positions"]["topics"].items():
        rows.append(["topic", f"{topic}, next offsets by partition: {', '.join(map(str, offsets))}"])
    return TextTable([], rows)


def _some(shown: list[str], total: int) -> str:
    return ", ".join(shown) + (f" and {total - len(shown):,} more" if total > len(shown) else "")


def score_table(facts: Summary) -> TextTable:
    """The model beside the baselines, then its other metrics."""
    periods = {"last 1,000": facts.get("recent"), "whole run": facts.get("overall")}
    if scan := facts.get("scan"):
        periods[f"{scan['reserved']:,} reserved by the scan"] = scan
    known = {words: scores for words, scores in periods.items() if scores}
    merged = {key: value for scores in known.values() for key, value in scores.items() if value is not None}
    if not (names := verdict.shown_metrics(merged)):
        return TextTable([], [])
    rows = []
    for name in names:
        columns = [
            verdict.comparison({"entities": merged.get("entities")} | scores, [name]) for scores in known.values()
        ]
        for words in columns[-1]:
            cells = (format_metric(name, column.get(words, [None])[0]) for column in columns)
            rows.append([name if words == "streamboost" else f"  {words}", *cells])
    rows += [
        [key, *(format_metric(key, each.get(key)) for each in known.values())] for key in verdict.other_metrics(merged)
    ]
    return TextTable(["streamboost and baselines", *known], rows)


def field_table(facts: Summary, most: int) -> TextTable:
    shares = facts["importances"]
    rows = [
        [name, facts["fields"].get(name, "made by the model"), f"{share:.1%}"]
        for name, share in list(shares.items())[:most]
    ]
    if rest := list(shares.values())[most:]:
        rows.append([f"({len(rest):,} more)", "", f"{sum(rest):.1%}"])
    greatest = max(shares.values(), default=0) or 1
    return TextTable(["field", "type", "importance"], rows, tuple(each / greatest for each in shares.values())[:most])
