"""Narrates the demo."""

import logging
import sys
from collections.abc import Callable, Iterator
from itertools import pairwise
from statistics import fmean

from streamboost.aliases import Summary
from streamboost.cli.printing import describe, log, progress, show
from streamboost.commands.demo import CHANGE_AT, CONCEPT_CHANGE, DAYS, LATE_LABELS, REAL_DATA, Story

SECONDS_TO_WATCH = 4.0
EDGES = (-CHANGE_AT, -4096, -1024, 0, 128, 256, 512, 1024, 2048, 4096, CHANGE_AT)  # in records since the change
MAX_BAR_WIDTH = 36


def present_demo() -> None:
    print("1. Real data: which of seven surfaces does a patch of a photograph show?")
    print("   UCI's image segments, as bundled with River. Each is predicted, then learned.")
    print("   It is slowed down so that you can watch.\n" if sys.stderr.isatty() else "", flush=True)
    tell(REAL_DATA, describe)
    print(f"\n2. A change of concept: after {CHANGE_AT:,} made-up loan applications,")
    print("   the rule that decides them is replaced without warning.\n", flush=True)
    tell(CONCEPT_CHANGE, recovery)
    print(f"\n3. Entities and late labels: {DAYS} days of made-up payments. A fraud is reported up to two days")
    print("   late, and the others get no label. The model keeps a history of each card and terminal.\n", flush=True)
    tell(LATE_LABELS, describe)
    print("\nNext, take these payments to a live service with docs/tutorial.md.")
    print("Or try your own data: streamboost replay FILE --target COLUMN")


def tell(story: Story, in_words: Callable[[Summary], Iterator[str]]) -> None:
    log.setLevel(logging.INFO)
    story.warm_up()
    log.setLevel(logging.WARNING)  # the warm-up has logged what this run would
    with progress() as watch:
        summary = story.run(SECONDS_TO_WATCH if sys.stderr.isatty() else None, watch)
    show(summary, False, in_words)


def recovery(summary: Summary) -> Iterator[str]:
    stretches = [(CHANGE_AT + start, CHANGE_AT + stop) for start, stop in pairwise(EDGES)]
    errors = [
        fmean(1 - point["accuracy"] for point in summary["curve"] if start < point["learned"] <= stop)
        for start, stop in stretches
    ]
    yield f"{'records':>16}   error"
    for (start, stop), error in zip(stretches, errors, strict=True):
        if start == CHANGE_AT:
            yield f"{'':16}  ------ the rule changes"
        alarm = " drift alarm" if any(start < at <= stop for at in summary["alarms_at"]) else ""
        yield f"{start + 1:>6,} to {stop:>6,}  {error:6.1%} {'█' * round(MAX_BAR_WIDTH * error / max(errors))}{alarm}"
