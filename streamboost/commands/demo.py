"""Three short runs on data that ships with River or is made up, so that they need no network."""

import csv
import math
import random
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from river.datasets import ImageSegments
from river.datasets.synth import Agrawal

from streamboost.aliases import AnyRecord, Summary, Value
from streamboost.commands.replay import replay
from streamboost.model.persistence import load_model
from streamboost.runtime.loop import Run

CHANGE_AT = 8192
DAYS, PAYMENTS_A_DAY, N_CARDS, N_TERMINALS = 60, 800, 1000, 100
SKIMMED_DAYS = 14
WARM_UP_RECORDS = 2000  # more than the payments of one wait


def image_segments() -> Iterator[AnyRecord]:
    return (x | {"label": y} for x, y in ImageSegments())


def loans() -> Iterator[AnyRecord]:
    """Applications that are judged by one rule, and then suddenly by another."""
    halves = (Agrawal(classification_function=rule, seed=rule).take(CHANGE_AT) for rule in (2, 4))
    return (x | {"label": y} for x, y in chain(*halves))


def payments() -> Iterator[AnyRecord]:
    """Only frauds are reported, within two days. Thieves spend more than a card's owner, or skim a terminal."""
    draw, start = random.Random(0), datetime(2025, 1, 1)
    usual_amounts = [draw.lognormvariate(3.3, 0.7) for _ in range(N_CARDS)]
    skimmed_from = [draw.uniform(-SKIMMED_DAYS, 8 * DAYS) for _ in range(N_TERMINALS)]  # most never are

    def when(day: float) -> str:
        return (start + timedelta(day)).isoformat(timespec="seconds")

    for number in range(DAYS * PAYMENTS_A_DAY):
        day, card, terminal = number / PAYMENTS_A_DAY, draw.randrange(N_CARDS), draw.randrange(N_TERMINALS)
        channel = draw.choice(["shop", "shop", "web"])
        is_stolen = draw.random() < (0.03 if channel == "web" else 0.005)
        is_fraud = is_stolen or (0 < day - skimmed_from[terminal] < SKIMMED_DAYS and draw.random() < 0.5)
        yield {
            "id": f"p{number}",
            "paid_at": when(day),
            "card": f"c{card}",
            "terminal": f"t{terminal}",
            "channel": channel,
            "amount": round(usual_amounts[card] * draw.lognormvariate(math.log(4) * is_stolen, 0.4), 2),
            "fraud": 1 if is_fraud else None,
            "reported_at": when(day + draw.uniform(0.1, 2)) if is_fraud else None,
        }


def write_csv(records: Iterable[AnyRecord], path: Path) -> int:
    """Returns their number. A file that is there already may be the user's own, so that is an error."""
    rows = list(records)
    with path.open("x", newline="") as file:
        writer = csv.DictWriter(file, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    return len(rows)


class Story(NamedTuple):
    records: Callable[[], Iterable[AnyRecord]]
    options: Mapping[str, Value]  # of `replay`

    def run(self, seconds: float | None = None, watch: Callable[[Run], None] | None = None) -> Summary:
        """The records are spread over so many `seconds`, for someone who is watching."""
        with TemporaryDirectory(prefix="streamboost-") as folder:
            size, model = write_csv(self.records(), data := Path(folder, "demo.csv")), Path(folder, "demo.sb")
            rate = seconds and size / seconds
            summary = replay(data, task="classification", model=model, rate=rate, watch=watch, **self.options)
            if summary["interrupted"]:
                raise KeyboardInterrupt
            return summary | {"alarms_at": load_model(model)[0].engine.timeline.all_alarms()}

    def warm_up(self) -> None:
        """Compile what the run needs, so that it neither stalls nor counts that time against its rate."""
        Story(lambda: islice(self.records(), WARM_UP_RECORDS), self.options).run()


REAL_DATA, CONCEPT_CHANGE = Story(image_segments, {"target": "label"}), Story(loans, {"target": "label"})
LATE_LABELS = Story(
    payments,
    {"target": "fraud", "id": "id", "time": "paid_at", "entities": ["card", "terminal"]}
    | {"label_time": "reported_at", "label_wait": "2d", "default_label": 0},
)


def demo() -> dict[str, Summary]:
    """The summaries of the three runs."""
    change = CONCEPT_CHANGE.run() | {"change_at": CHANGE_AT}
    return {"real_data": REAL_DATA.run(), "concept_change": change, "late_labels": LATE_LABELS.run()}
