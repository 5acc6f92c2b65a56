"""Two short runs on data that ships with River, so that they need no network."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from river.datasets import ImageSegments
from river.datasets.synth import Agrawal

from streamboost.runtime.loop import Run
from streamboost.runtime.settings import ReplayOptions
from streamboost.sources.batch import Batch, Origin, Position
from streamboost.sources.json_records import to_columns
from streamboost.sources.prefetch import paced

BATCH_RECORDS = 64
CHANGE_AT = 8192


@dataclass
class Examples:
    """River's (x, y) pairs as a source."""

    pairs: Iterable[tuple[dict[Any, Any], Any]]
    size: int
    seconds: float | None  # to spread them over, for someone who is watching
    share_done: float = 0.0

    def read(self, position: Position) -> Iterator[Batch]:
        return paced(self._batches(), self.size / self.seconds) if self.seconds else self._batches()

    def _batches(self) -> Iterator[Batch]:
        pairs = iter(self.pairs)
        while records := [x | {"label": y} for x, y in islice(pairs, BATCH_RECORDS)]:
            self.share_done += len(records) / self.size
            yield Batch(to_columns(records), len(records), lambda row: Origin("the demo", b""), {})


def real_data(seconds: float | None = None, watch: Callable[[Run], None] | None = None) -> dict[str, Any]:
    segments = list(ImageSegments())
    return _learn(Examples(segments, len(segments), seconds), watch)


def concept_change(seconds: float | None = None, watch: Callable[[Run], None] | None = None) -> dict[str, Any]:
    """Loan applications, judged by one rule and then suddenly by another."""
    halves = (Agrawal(classification_function=rule, seed=rule).take(CHANGE_AT) for rule in (2, 4))
    return _learn(Examples(chain(*halves), 2 * CHANGE_AT, seconds), watch) | {"change_at": CHANGE_AT}


def warm_up() -> None:
    """Compile what both runs need, so that neither stalls or counts that time against its rate."""
    for pairs in (ImageSegments(), Agrawal(seed=0)):
        _learn(Examples(pairs.take(BATCH_RECORDS), BATCH_RECORDS, None), None)


def demo() -> dict[str, dict[str, Any]]:
    """The summaries of both runs."""
    return {"real_data": real_data(), "concept_change": concept_change()}


def _learn(source: Examples, watch: Callable[[Run], None] | None) -> dict[str, Any]:
    with Run(ReplayOptions(target="label", task="classification"), {}) as run:
        summary = run.follow(source, watch=watch)
    if summary["interrupted"]:
        raise KeyboardInterrupt
    assert run.model is not None
    return summary | {"alarms_at": list(map(int, run.model.engine.timeline.alarms))}
