"""Records that cannot be used: each is counted, reported and kept, and too many of them stop the run."""

import logging
from bisect import bisect_left

import msgspec

from streamboost.errors import InputError
from streamboost.sinks import DeadLetterSink
from streamboost.sinks.text_sinks import DeadLetterFile
from streamboost.sources.batch import Batch, Rejected
from streamboost.storage.disk import PathLike

log = logging.getLogger("streamboost")

MIN_REJECTS = 100  # bad records, before the input has ended
MAX_BURST = 5_000  # bad records, which show that a long good stream has turned bad
ALWAYS_LOGGED = 5


def dead_letter_file(path: PathLike | None, model: PathLike | None = None) -> DeadLetterSink | None:
    """The file at `path`, or else one beside the model."""
    path = path or (model and f"{model}.dead-letters.jsonl")
    return DeadLetterFile(path) if path else None


def merge_rejected(batch: Batch, bad_rows: list[tuple[int, str]]) -> list[Rejected]:
    """What the batch had rejected already, and its `bad_rows`, in input order and placed among the good rows."""
    if not bad_rows:
        return batch.rejected
    rows = [row for row, _ in bad_rows]
    later = [Rejected(batch.origin(row), reason, row) for row, reason in bad_rows]
    ordered = sorted(batch.rejected + later, key=lambda each: each.before_row)
    return [each._replace(before_row=each.before_row - bisect_left(rows, each.before_row)) for each in ordered]


class RejectCounts(msgspec.Struct):
    """What a stream is judged by. A checkpoint keeps it, so that it makes no difference where restarts fall.

    A burst starts at a bad record, and is over once good ones have brought its share of bad ones down to the limit.
    """

    records: int = 0  # good and bad
    bad: int = 0
    burst_start: int = 0  # the records before the latest burst
    burst_bad: int = 0


class RejectHandler:
    """It judges at each bad record, so batch edges make no difference. `records` and `count` are of this run alone."""

    advice = " To go on regardless, pass --max-set-aside 1."

    def __init__(
        self,
        max_share: float,
        dead_letters: DeadLetterSink | None = None,
        quiet: bool = False,
        tally: RejectCounts | None = None,
    ) -> None:
        self.max_share, self.dead_letters, self.quiet = max_share, dead_letters, quiet
        self.tally = tally or RejectCounts()  # changed in place
        self.records = 0  # good and bad
        self.count = 0
        self.example = ""

    def add_batch(self, batch: Batch, bad_rows: list[tuple[int, str]]) -> int:
        """Count a batch of which `bad_rows` proved unusable, and return how many of its records are set aside."""
        self.add(batch.size - len(bad_rows), merge_rejected(batch, bad_rows))
        return len(batch.rejected) + len(bad_rows)

    def add(self, good: int, rejected: list[Rejected]) -> None:
        """Count a batch. `rejected` is in input order, and its `before_row` counts good rows only."""
        if rejected and self.dead_letters:
            self.dead_letters.write(rejected)
        for earlier, (origin, reason, before_row) in enumerate(rejected):
            self.count += 1
            self.example = f"{origin.place}: {reason}"
            if not self.quiet and (self.count <= ALWAYS_LOGGED or self.count.bit_count() == 1):
                log.warning("set aside (%d so far) %s", self.count, self.example)
            self._note_bad(self.tally.records + before_row + earlier)
        self.records += good + len(rejected)
        self.tally.records += good + len(rejected)

    def _note_bad(self, before: int) -> None:
        tally = self.tally
        if tally.burst_bad <= self.max_share * (before - tally.burst_start):
            tally.burst_start, tally.burst_bad = before, 0
        tally.bad += 1
        tally.burst_bad += 1
        if tally.burst_bad >= MIN_REJECTS:
            self._judge(tally.bad, before + 1)
        if tally.burst_bad >= MAX_BURST:
            self._judge(tally.burst_bad, before + 1 - tally.burst_start)

    def figures(self) -> dict[str, int]:
        return {"records": self.records, "new_records": self.records, "set_aside": self.count}

    def end(self) -> None:
        """Judge a short input too, if this run's records made it worse."""
        if self.count > self.max_share * self.records:
            self._judge(self.tally.bad, self.tally.records)

    def _judge(self, bad: int, among: int) -> None:
        if bad > self.max_share * among:
            raise InputError(
                f"{bad:,} of the last {among:,} records could not be used, so the run has stopped. "
                f"The latest was {self.example}.{self.advice}"
            )
