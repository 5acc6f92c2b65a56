"""What each part of the learner is worth: the error without it, on a folder of streams and on River's.

It switches parts off from outside, so that the library needs no option for them.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pandas as pd
from benchmark import folder_streams, ours, river_streams
from common import after, geometric_mean, parser_of, show

from streamboost.engine import recipe, stream
from streamboost.engine.booster import Booster
from streamboost.engine.drift import DriftAlarm, Snapshots
from streamboost.engine.engine import BoostedEngine
from streamboost.engine.tracker import Tracker
from streamboost.kernels import layout
from streamboost.kernels.tracker.blend import HESSIAN

SIGNALS = {
    "the fast terms": ["FAST_TERM", "FASTER_TERM"],
    "the linear model": ["LINEAR"],
    "last labels and recent errors": [
        "LAST_LABEL",
        "LAST_LABEL_LINKED",
        "LAST_RESIDUAL",
        "SLOW_MEAN_RESIDUAL",
        "FAST_MEAN_RESIDUAL",
    ],
    "the terms for ids": ["ID_TERMS"],
}


@contextlib.contextmanager
def without_signals(names: list[str]) -> Iterator[None]:
    def pin(_: None, engine: BoostedEngine) -> None:
        for place in (getattr(layout, name) for name in names):
            engine.tracker.arrays.blend[HESSIAN + place, place] = 1e200  # a weight so stiff stays at 0

    with after(BoostedEngine, "reshape", pin):
        yield


def accept_anyway(
    found: tuple[float, float], booster: Booster, increment: Any, intercept: Any, _: slice
) -> tuple[float, float]:
    if not found[0] > 0:
        booster.accept(increment, intercept)
    return found


def parts() -> Iterator[tuple[str, Any]]:
    yield "the tracker", after(Tracker, "apply_options", lambda _, tracker: setattr(tracker.counters, "tracking", 0))
    for name, signals in SIGNALS.items():
        yield f"… {name}", without_signals(signals)
    yield "… the neighbours", patch.object(recipe, "neighbour_window", lambda *_: 0)
    yield "MARS terms", patch.object(recipe, "trust", lambda *_: 0.0)
    yield "the alarm", after(DriftAlarm, "__init__", lambda _, alarm, *rest: setattr(alarm.counters, "alarming", 0))
    yield "snapshots", patch.object(Snapshots, "take", lambda *_: None)
    yield "the decay", patch.object(stream, "DECAY", 0.0)
    yield "shrinking by significance", after(recipe, "growth", lambda growth, *_: growth._replace(significance=0.0))
    yield "the gate", after(Booster, "estimate", accept_anyway)


def main() -> None:
    parser = parser_of(__doc__)
    parser.add_argument("folder", type=Path, nargs="?", metavar="FOLDER")
    folder, groups = parser.parse_args().folder, {"River's": river_streams()}
    if folder:
        groups = {folder.name: folder_streams(folder)} | groups

    def errors() -> dict[str, pd.Series]:
        return {
            group: pd.Series({name: ours(data)["error"] for name, data in each.items()})
            for group, each in groups.items()
        }

    whole, rows = errors(), []
    for part, switched_off in parts():
        with switched_off:
            ratios = {group: each / whole[group] for group, each in errors().items()}
        worst = pd.concat(ratios.values()).nlargest(1)
        means = {group: f"{geometric_mean(each) - 1:+.1%}" for group, each in ratios.items()}
        rows.append({"Without": part, **means, "Most": f"{worst.iloc[0] - 1:+.0%} on `{worst.index[0]}`"})
    show("Change in error", rows)


if __name__ == "__main__":
    main()
