"""Ten million records of 20 fields wait for their labels, which then come in random order.

    python scenarios/waiting.py [--records N] [--backtest]

It prints the peak resident memory, the pause for each checkpoint and the speed, as the table fills and empties.
"""

import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from common import blocks, own_peak_memory, parser_of

from streamboost.runtime.loop import Run
from streamboost.runtime.settings import OF_LABELS, ReplayOptions
from streamboost.sources.batch import Batch, Origin, Position

STAGES, BETWEEN_CHECKPOINTS, STRIDE = 5, 100_000, 7_654_321


class LabelMessages(ReplayOptions):
    late_roles = OF_LABELS


@dataclass
class Stream:
    records: int
    is_backtest: bool
    share_done = None

    def read(self, position: Position) -> Iterator[Batch]:
        done = 0
        for block in blocks(self.records):
            ids, done = np.arange(done, done + len(block)), done + len(block)
            columns = {name: block[name].combine_chunks() for name in block.column_names} | {"id": ids}
            if self.is_backtest:
                yield self.batch(columns | {"at": ids, "known": self.records + ids * STRIDE % self.records}, ids)
            else:
                yield self.batch({name: each for name, each in columns.items() if name != "y"}, ids, is_label=False)
        for start in range(0, 0 if self.is_backtest else self.records, 10_000):
            ids = np.arange(start, start + 10_000) * STRIDE % self.records
            yield self.batch({"id": ids, "y": ids % 2}, ids, is_label=True)

    def batch(self, columns: dict, times: np.ndarray, is_label: bool | None = None) -> Batch:
        marks = None if is_label is None else np.full(len(times), is_label)
        return Batch(columns, len(times), lambda _: Origin("the stream", b""), {}, times=times * 1.0, is_label=marks)


def main(records: int, is_backtest: bool, path: Path) -> None:
    pauses, last = [], {"events": 0, "saved": 0, "time": time.perf_counter()}

    def report(run: Run, ended: bool = False) -> None:
        counts = run.counts()
        if (events := counts["records"] + counts["learned"]) >= last["saved"] + BETWEEN_CHECKPOINTS and not ended:
            run.saver.wait()
            began = time.perf_counter()
            run.commit()
            pauses.append(time.perf_counter() - began)
            last["saved"] = events
        if events >= last["events"] + records // STAGES:
            peak = own_peak_memory()
            rate = (events - last["events"]) / (time.perf_counter() - last["time"])
            pause = 1000 * np.median(pauses) if pauses else np.nan
            print(
                f"{counts['waiting']:>11,} {counts['learned']:>11,} {peak:>9.0f} {pause:>9.0f} {rate:>9,.0f}",
                flush=True,
            )
            pauses.clear()
            last.update(events=events, time=time.perf_counter())

    print(f"{'waiting':>11} {'learned':>11} {'peak MiB':>9} {'pause ms':>9} {'events/s':>9}")
    shared = {"target": "y", "task": "classification", "id": "id", "model": path, "label_wait": 3 * records}
    settings = ReplayOptions(label_time="known", **shared) if is_backtest else LabelMessages(**shared)
    with Run(settings, {"time": "at"} if is_backtest else {}) as run:
        run.follow(Stream(records, is_backtest), watch=report)
        report(run, ended=True)


if __name__ == "__main__":
    parser = parser_of(__doc__)
    parser.add_argument("--records", type=int, default=10_000_000)
    parser.add_argument("--backtest", action="store_true", help="each record promises its label, as in `replay`")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        main(arguments.records, arguments.backtest, Path(folder, "model"))
