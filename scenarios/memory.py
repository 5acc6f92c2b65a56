"""Shows that a learner can be left running: memory, speed, checkpoint size and error stay flat.

python scenarios/memory.py replay [ROWS]   peak resident memory of `streamboost replay` on ROWS / 10 and ROWS records
python scenarios/memory.py soak [ROWS]     ten stages of a drifting stream with late labels and ever new entities
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow.csv
from common import blocks, own_peak_memory, peak_memory

from streamboost.sources.batch import Batch, Origin, Position

STAGES = 10
RECORDS_PER_SECOND, MAX_DELAY = 4, 86_400  # the second in seconds
RECORDS_PER_NEW_CARD, CARDS_IN_USE = 10, 100_000


def replay_peak(rows: int, model: Path) -> float:
    """In MiB, of a process that reads CSV from a pipe."""

    def feed(pipe: BinaryIO) -> None:
        for number, block in enumerate(blocks(rows)):
            pyarrow.csv.write_csv(block, pipe, pyarrow.csv.WriteOptions(include_header=number == 0))

    return peak_memory("replay", "-", "--target", "y", "--model", model, feed=feed)


def compare_replays(rows: int, folder: Path) -> None:
    replay_peak(10_000, folder / "warm")  # the first compile takes memory of its own
    for size in (rows // 10, rows):
        print(f"{size:>12,} records: {replay_peak(size, folder / str(size)):.0f} MiB resident at the peak", flush=True)


class Stream:
    share_done = None

    def __init__(self, rows: int) -> None:
        self.rows = rows
        self.seconds = 0.0  # spent making records, which is not the learner's time

    def read(self, position: Position) -> Iterator[Batch]:
        began, random = time.perf_counter(), np.random.default_rng(1)
        for number, block in enumerate(blocks(self.rows)):
            ages = number * len(block) + np.arange(len(block))
            times = 1.7e9 + ages / RECORDS_PER_SECOND
            columns = {name: block[name].combine_chunks() for name in block.column_names} | {
                "card": ages // RECORDS_PER_NEW_CARD + random.integers(CARDS_IN_USE, size=len(block)),
                "at": times,
                "known": times + random.uniform(1, MAX_DELAY, len(block)),
            }
            self.seconds += time.perf_counter() - began
            yield Batch(columns, len(block), lambda row: Origin("the stream", b""), {}, has_header=True)
            began = time.perf_counter()


def soak(rows: int, folder: Path) -> None:
    from streamboost.runtime.loop import Run
    from streamboost.runtime.settings import ReplayOptions
    from streamboost.storage.attachments import folder_of

    stream, path = Stream(rows), folder / "model"
    last = {"records": 0, "scored": 0, "right": 0.0, "seconds": 0.0}

    def report_stage(run: Run) -> None:
        if run.new_records * STAGES // rows <= last["records"] * STAGES // rows:
            return
        run.commit()
        run.saver.wait()
        now = run.summary()
        now |= {"right": now["accuracy"] * now["scored"], "seconds": now["seconds"] - stream.seconds}
        records, scored, right, seconds = (now[key] - last[key] for key in last)
        peak = own_peak_memory()
        size = sum(each.stat().st_size for each in (path, *folder_of(path).glob("*"))) / 2**20
        print(
            f"{now['records']:>12,} {peak:>9.0f} {records / seconds:>10,.0f} {size:>15.1f} {1 - right / scored:>7.2%}"
        )
        last.update({key: now[key] for key in last})

    print(f"{'records':>12} {'peak MiB':>9} {'records/s':>10} {'checkpoint MiB':>15} {'error':>7}")
    settings = ReplayOptions(
        target="y", task="classification", model=path, label_time="known", label_wait=2 * MAX_DELAY
    )
    with Run(settings, {"time": "at", "entities": ["card", "shop"]}) as run:
        run.follow(stream, watch=report_stage)
        report_stage(run)


if __name__ == "__main__":
    stories = {"replay": (compare_replays, 10_000_000), "soak": (soak, 50_000_000)}
    if len(sys.argv) < 2 or sys.argv[1] not in stories:
        sys.exit(__doc__)
    story, default_rows = stories[sys.argv[1]]
    with tempfile.TemporaryDirectory() as name:
        story(int(sys.argv[2]) if sys.argv[2:] else default_rows, Path(name))
