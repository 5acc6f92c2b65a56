"""A summary in words, alike on a terminal and in a page. Importing this is cheap."""

import time
from collections.abc import Iterator, Mapping, Sequence

from streamboost.aliases import Summary
from streamboost.explain.wording import counted
from streamboost.metrics.names import (
    CLEAR_NATS,
    HIGHER_IS_BETTER,
    MIN_LABELS,
    OF_A_QUANTILE,
    baselines_of,
    is_better,
    is_rare,
    leading,
    loss_name,
)

SECONDARY = ("log_loss", "roc_auc", "average_precision", "share_below", "coverage", "interval_width", "rmse", "mae")
PERCENTAGES = ("accuracy", "precision", "recall", "alert_rate", "positive_rate", "predicted_rate", "error_rate")
WORDS = {
    "constant": "always the classes' usual shares",
    "majority": "always the majority class",
    "mean": "always the mean",
    "last_label": "repeating the last label",
    "entity_last": "each {0}'s last label",
    "entity_mean": "each {0}'s own average",
    "second_entity_last": "each {1}'s last label",
    "second_entity_mean": "each {1}'s own average",
    "last_day": "{whose} last label at the same hour",
    "last_week": "{whose} last label on the same weekday and hour",
    "last_year": "{whose} last label in the same week of the year",
}
UNITS = {"d": 86_400, "h": 3600, "min": 60, "s": 1}
FIRST_DATE, LAST_DATE = 10**8, 10**11  # times outside these are counts of something, and no dates
NARROW = 0.01  # a gain below this share of a baseline's loss is no win to speak of
MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split()  # noqa: SIM905
MIN_SAMPLE = 5000
LONGEST_NAME = 40  # of a segment in a table


def format_metric(name: str, value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.2%}" if name in PERCENTAGES else f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"


def spoken(name: str) -> str:
    return (name.upper() if name in ("rmse", "mae", "roc_auc") else name).replace("_", " ")


def shortened(name: str) -> str:
    """Both ends are kept, since paths and addresses differ at either."""
    return name if len(name) <= LONGEST_NAME else f"{name[: LONGEST_NAME // 2]}…{name[1 - LONGEST_NAME // 2 :]}"


def duration(seconds: float) -> str:
    unit = next((unit for unit, size in UNITS.items() if seconds >= size), "s")
    return f"{seconds / UNITS[unit]:.3g} {unit}" if seconds < 1000 * UNITS["d"] else f"{seconds / UNITS['d']:,.0f} d"


def are_dates(times: Sequence[float] | None) -> bool:
    return times is not None and all(FIRST_DATE <= abs(each) < LAST_DATE for each in times)


def moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.gmtime(seconds)) if are_dates([seconds]) else f"{seconds:,.10g}"


def period(point: Summary) -> str:
    """Of a stretch of a run, in UTC: 7–13 Mar 2013, 26 Nov – 3 Dec 2014, or 7 Apr 2018 17:14–23:00."""
    if not are_dates(times := point.get("times")) or not times:
        return f"records {point['records'][0] + 1:,}–{point['records'][1]:,}"
    first, last = map(time.gmtime, times)
    start, end = (f"{each.tm_mday} {MONTHS[each.tm_mon - 1]} {each.tm_year}" for each in (first, last))
    if 0 < (span := times[1] - times[0]) < UNITS["d"]:
        since, until = (time.strftime("%H:%M" if span > 600 else "%H:%M:%S", each) for each in (first, last))
        return f"{start} {since}–{until}" if start == end else f"{start} {since} – {end.rpartition(' ')[0]} {until}"
    if first[:2] == last[:2]:
        return f"{first.tm_mday}–{end}" if span else end
    return f"{start.removesuffix(f' {last.tm_year}')} – {end}"


def baseline_words(baseline: str, summary: Summary) -> str:
    entities = summary.get("entities") or ()
    if baseline == "constant" and "positive_rate" in summary:
        return "always the usual rate"
    if baseline == "mean" and (name := loss_name(summary)) in OF_A_QUANTILE:
        return f"always the recent labels' {'median' if name == 'mae' else 'quantile'}"
    return WORDS[baseline].format(*entities, "entity", "entity", whose=f"each {entities[0]}'s" if entities else "the")


def best_baseline(scores: Summary) -> str | None:
    return next(iter(baselines_of(scores, loss_name(scores) or "")), None)


def gain(scores: Summary, baseline: str | None) -> float | None:
    """The share of a baseline's loss that the model saves."""
    name = loss_name(scores) or ""
    own, other = scores.get(name), scores.get(f"{baseline}_{name}")
    if own is None or not other:
        return None
    return (own / other - 1) * (1 if name in HIGHER_IS_BETTER else -1)


def verdict(summary: Summary) -> str:
    """One sentence, or none where there is no baseline."""
    name, best = loss_name(summary) or "", best_baseline(summary)
    if summary.get(name) is None or best is None:
        return ""
    if summary.get("scored", MIN_LABELS) < MIN_LABELS:
        return "There are too few labels for a verdict."
    if summary.get("positive_rate") in (0, 1) or summary.get("majority_accuracy") == 1:
        return "There is no verdict, because all the labels that were scored are of one class."
    winner = next(iter(summary.get("beaten_by") or ()), None)
    if winner and not winner.endswith(name):
        name, best = "accuracy", winner.removesuffix("_accuracy")
    own, other = (format_metric(name, summary[key]) for key in (name, f"{best}_{name}"))
    words, saved = baseline_words(best, summary), gain(summary, best) or 0
    if winner:
        return f"A baseline wins: {words} has {spoken(name)} {other}, against streamboost's {own}."
    figures = f"{spoken(name)} {own}, against {other} for the best of them, {words}"
    if is_rare(summary) and summary.get(ranking := leading(summary)[0]) is not None:
        chance = 0.5 if ranking == "roc_auc" else summary["positive_rate"]
        figures = f"{spoken(ranking)} {summary[ranking]:.3g} ({chance:.2g} by chance) and {figures}"
    is_clear = saved >= NARROW and (name != "log_loss" or -excess(summary, best) > CLEAR_NATS)
    return f"streamboost {'beats every baseline' if is_clear else 'is no better than the baselines'}: {figures}."


def comparison(summary: Summary, names: Sequence[str]) -> dict[str, list[float | None]]:
    """From the words for the model and each baseline to its values of these metrics."""
    rows = {"streamboost": [summary.get(name) for name in names]}
    for baseline in dict.fromkeys(each for name in sorted(names, reverse=True) for each in baselines_of(summary, name)):
        values = [summary.get(f"{baseline}_{name}") for name in names]
        if baseline == "constant" and "average_precision" in names:
            values[names.index("average_precision")] = summary.get("positive_rate")
        # A season that the data do not have only repeats the last label.
        last = summary.get(f"entity_last_{names[0]}", summary.get(f"last_label_{names[0]}"))
        if baseline not in ("last_day", "last_year") or is_better(names[0], values[0] or 0, last or 0):
            rows[baseline_words(baseline, summary)] = values
    return rows


def shown_metrics(summary: Summary) -> list[str]:
    return sorted(leading(summary), key=lambda name: name == "accuracy")


def other_metrics(summary: Summary) -> list[str]:
    return [name for name in SECONDARY if name not in leading(summary) and summary.get(name) is not None]


def conditions(summary: Summary) -> Iterator[str]:
    """What the scores leave out, and the delays and the frozen predictor that go with them."""
    if summary.get("warm_up"):
        records = f"{summary['warm_up']:,} records" if summary["warm_up"] > 1 else "record"
        yield f"Warm-up, which is not scored: the first {records} came before any label."
    if start := summary.get("score_from"):
        yield (
            f"Scored from {moment(start['time'])}." if "time" in start else f"Scored after record {start['record']:,}."
        )
    if delay := summary.get("label_delay"):
        median, p90, longest = (duration(delay[key]) for key in ("median", "p90", "max"))
        spread = f": half within {median}, 90% within {p90}, and all within {longest}"
        yield f"Label delay{f': {median}' if median == longest else spread}."
    if frozen := summary.get("frozen"):
        names = [name for name in shown_metrics(summary) if frozen.get(name) is not None]
        pairs = (
            f"{spoken(n)} {format_metric(n, frozen[n])} (the learner {format_metric(n, frozen['learner'][n])})"
            for n in names
        )
        age = f", at most {duration(frozen['oldest_seconds'])} old" if frozen["oldest_seconds"] else ""
        copies = counted(frozen["copies"], "copies") + age
        records = "a sample of " * frozen["sampled"] + counted(frozen["scored"], "records")
        is_few = frozen["sampled"] and frozen["scored"] < MIN_SAMPLE and frozen["oldest_seconds"] is not None
        advice = " So small a sample is rough: replay --publish-seconds scores every record." * is_few
        for key in () if is_few else frozen["beaten_by"][:1]:
            winner = baseline_words(key.removesuffix(f"_{loss_name(summary)}"), summary)
            advice = f" On those, a baseline beats it: {winner}."
        yield f"Frozen predictor, on {records} ({copies}): {', '.join(pairs)}.{advice}"
    if "threshold" in summary and summary.get("alert_rate") is not None:
        shares = (
            f"{spoken(n)} {summary[n]:.2%}" for n in ("alert_rate", "precision", "recall") if summary[n] is not None
        )
        yield f"Decisions, with the threshold now at {summary['threshold']:.3g}: {', '.join(shares)}."


def threshold_rows(summary: Summary, most: int) -> list[list[str]]:
    """Under a heading. Thresholds that alert on nearly everything are left out."""
    rows = summary.get("thresholds") or []
    rows = [row for row in rows if row["alert_rate"] < min(0.95, 20 * summary["positive_rate"])]
    for spare in (0.99, 0.95, 0.4, 0.6, 0.8, 0.001, 0.002, 0.005, 0.3, 0.02, 0.7):
        rows = [row for row in rows if len(rows) <= most or row["threshold"] != spare]
    names = ("threshold", "alert_rate", "precision", "recall")
    cells = [[format_metric(name, row[name]) for name in names] for row in rows]
    return [list(map(spoken, names)), *cells] if cells else []


def large_segments(summary: Summary) -> tuple[str, dict[str, Summary]]:
    """The field, and its values that have enough labels to judge by, worst first."""
    field, segments = next(iter(summary.get("segments", {"": {}}).items()))
    return field, {value: each for value, each in segments.items() if each["scored"] >= MIN_LABELS} or segments


def breakdown_rows(title: str, parts: Mapping[str, Summary], summary: Summary) -> list[list[str]]:
    """Under a heading: each segment or stretch, beside the baseline that is best over the whole run."""
    name, best = loss_name(summary) or "", best_baseline(summary)
    columns = {spoken(name): (name, name), **({"baseline": (name, f"{best}_{name}")} if best else {})}
    if "average_precision" in leading(summary):
        columns["avg. prec."] = "average_precision", "average_precision"
    for actual, predicted in (("positive_rate", "predicted_rate"), ("mean_label", "mean_prediction")):
        columns |= {
            words: (key, key) for words, key in (("actual", actual), ("predicted", predicted)) if key in summary
        }
    rows = [
        [
            shortened(words),
            f"{part['scored']:,}",
            *(format_metric(kind, part.get(key)) for kind, key in columns.values()),
        ]
        for words, part in parts.items()
    ]
    return [[title, "labels", *columns], *rows]


def excess(part: Summary, baseline: str | None) -> float:
    """How much worse than a baseline the model did in a segment or stretch, in all its labels together."""
    return -(gain(part, baseline) or 0) * (part.get(f"{baseline}_{loss_name(part)}") or 0) * part["scored"]


def has_lost(part: Summary, baseline: str | None) -> bool:
    """Clearly. Any smaller guess has the better log loss in a segment that happens to have no positives."""
    return (gain(part, baseline) or 0) < -NARROW and ("log_loss" not in part or excess(part, baseline) > CLEAR_NATS)


def weakest(parts: Mapping[str, Summary], baseline: str | None) -> dict[str, Summary]:
    """From the greatest loss against a baseline to the greatest gain."""
    return dict(sorted(parts.items(), key=lambda item: -excess(item[1], baseline)))


def by_period(stretches: Sequence[Summary]) -> dict[str, Summary]:
    """By their records, if their times do not tell them apart."""
    named = {period(each): each for each in stretches}
    return named if len(named) == len(stretches) else {period({"records": each["records"]}): each for each in stretches}


def failures(summary: Summary, stretches: Sequence[Summary]) -> str:
    """One sentence on when and where the model did worst against the best baseline."""
    best, (field, segments) = best_baseline(summary), large_segments(summary)
    clauses = []
    for parts, kind, word in ((by_period(stretches), "stretches", "in"), (segments, f"values of {field}", "for")):
        if best and len(parts) > 1:
            lost = {name: part for name, part in parts.items() if has_lost(part, best)}
            count = "all" if len(lost) == len(parts) else f"{len(lost) or 'none'} of"
            worst = f" (worst: {shortened(next(iter(weakest(lost, best))))})" if lost else ""
            clauses.append(f"{word} {count} {len(parts):,} {kind}{worst}")
    name = loss_name(summary) or ""
    is_named = all(key.endswith(name) for key in summary["beaten_by"][:1])  # by the verdict
    whom = "That baseline" if is_named else f"The best baseline in {spoken(name)}"
    return f"{whom} clearly won {', and '.join(clauses)}." if clauses else ""
