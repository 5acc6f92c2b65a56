"""Narrates the demo."""

import json
import sys
from collections.abc import Iterator
from itertools import pairwise
from statistics import fmean
from typing import Any

from streamboost.cli.printing import progress, show
from streamboost.commands.demo import CHANGE_AT, concept_change, demo, real_data, warm_up

SECONDS_TO_WATCH = 4.0
EDGES = (-CHANGE_AT, -4096, -1024, 0, 128, 256, 512, 1024, 2048, 4096, CHANGE_AT)  # in records since the change
MAX_BAR_WIDTH = 36


def present_demo(as_json: bool) -> None:
    if as_json:
        print(json.dumps(demo()))
        return
    warm_up()
    seconds = SECONDS_TO_WATCH if sys.stderr.isatty() else None
    print("1. Real data: which of seven surfaces does a patch of a photograph show?")
    print("   UCI's image segments, as bundled with River. Each is predicted, then learned.")
    print("   It is slowed down so that you can watch.\n" if seconds else "", flush=True)
    with progress() as watch:
        summary = real_data(seconds, watch)
    show(summary, as_json=False)
    print(f"\n2. A change of concept: after {CHANGE_AT:,} made-up loan applications,")
    print("   the rule that decides them is replaced without warning.\n", flush=True)
    with progress() as watch:
        summary = concept_change(seconds, watch)
    print("\n".join(recovery(summary)))
    print("\nNext, your own data: streamboost replay FILE --target COLUMN")


def recovery(summary: dict[str, Any]) -> Iterator[str]:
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
