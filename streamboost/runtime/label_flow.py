"""Whether labels still come as they used to. A record that lacks one is a negative only while they do."""

import logging
import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from streamboost.runtime.settings import DAY

log = logging.getLogger("streamboost")

COLLAPSE = 1 / 3  # of the usual rate
# In clusters of labels that are owed at that lowest rate. By chance a steady flow owes OUTAGE about once in 10⁷ labels.
PAUSE, OUTAGE = 1.0, 6.0
STRETCH = 24  # labels that are expected in a stretch of records that is judged as one
MIN_LABELS, MIN_RECORDS = 10, 200  # to know a rate
MIN_SILENCE = 300  # records without their labels, before it is news
BUCKETS, MAX_CLUSTER = 64, 30.0
NEW_NORMAL = 30 * DAY


def is_milestone(count: int) -> bool:
    """Every count at first, then eight in each doubling, and in the end every 256th."""
    return count % (1 << min(max(count.bit_length() - 4, 0), 8)) == 0


@dataclass
class LabelRate:
    """The usual share of records that get a label.

    A label counts where its record was, so labels that come in a nightly batch look like any others. The rate is the
    median over stretches of the run, so a wave of fraud does not make the calm after it look like an outage.
    """

    usual: float = 0.0  # 0 until it is known
    labels: int = 0
    first: int = 0  # the numbers of the first and last records that have a label
    last: int = 0
    buckets: list[float] = field(default_factory=lambda: [0.0] * BUCKETS)
    bucket_size: int = 4
    gap: int = 0  # records since the last label, in their own order
    gaps: tuple[float, float, float] = (0.0, 0.0, 0.0)  # the recent ones' count, sum and sum of squares
    cluster: float = 1.0  # labels that come together, such as the lines of one order, are evidence only once

    def follow(self, has_label: bool) -> None:
        """Take the next record whose wait has ended. By renewal theory, the gaps' relative variance is the cluster."""
        self.gap += 1
        if has_label:
            count, total, squares = (0.999 * old + self.gap**power for power, old in enumerate(self.gaps))
            self.gap, self.gaps = 0, (count, total, squares)
            self.cluster = min(max(count * squares / total**2 - 1, 1.0), MAX_CLUSTER)

    def add(self, number: int, labels: float) -> None:
        while number >= BUCKETS * self.bucket_size:
            pairs = zip(self.buckets[::2], self.buckets[1::2], strict=True)
            self.buckets, self.bucket_size = [*map(sum, pairs), *[0.0] * (BUCKETS // 2)], 2 * self.bucket_size
        self.buckets[number // self.bucket_size] += labels

    def count(self, number: int) -> None:
        self.add(number, 1)
        self.labels += 1
        if number > self.last:
            self.last = number
        if number < self.first or not self.first:
            self.first = number

    def estimate(self, at_least: float = 0.0) -> None:
        buckets = self.buckets[self.first // self.bucket_size : self.last // self.bucket_size + 1]
        if sum(buckets) >= MIN_LABELS and self.last - self.first >= MIN_RECORDS:
            n_stretches = min(max(int(sum(buckets)) // MIN_LABELS, 3), 15, len(buckets))
            means = [each.mean() for each in np.array_split(np.array(buckets), n_stretches)]
            self.usual = max(float(statistics.median_low(means)) / self.bucket_size, at_least)


@dataclass
class LabelFlow:
    """A cumulative sum of the labels that are owed: each record adds to it at the age at which labels usually come.

    While much is owed, no wait ends. Once labels are back and have caught up, the records that waited meanwhile are
    judged a stretch at a time, since their labels may have been late or may be lost.
    """

    rate: LabelRate = field(default_factory=LabelRate)
    records: int = 0
    owed: float = 0.0
    delays: list[float] = field(default_factory=list)  # of the latest labels
    delay: float = 0.0
    young: list[list[float]] = field(default_factory=list)  # the time and size of each group that is not of that age
    of_age: float = 0.0  # records that have reached it, and are yet to add to what is owed
    credit: float = 0.0  # how far labels may run ahead, since a whole group comes of age at once
    starved: int = 0  # records since a wait could not end for want of any later label, while the rate is unknown
    outage: tuple[int, float] | None = None  # the record and the time at which it was clear
    silences: tuple[int, int] = (0, 0)  # the lengths of the last two long ones: a nightly batch is no news
    announced: bool = False
    oldest: int = 0  # the last record whose wait was found to be over
    doubted: int = 0  # the last record that waited through an outage
    hold: tuple[int, float] = (0, -math.inf)  # the record and the time at which labels last caught up on those
    retry: int = 0  # the record at which to look again at a stretch that was still waiting
    was_lost: bool = False  # the last stretch that was judged

    def record(self, now: float, wait: float) -> int:
        """Count a record, and return its number."""
        self.records += 1
        young = self.young
        if young and young[-1][0] <= now <= young[-1][0] + self.delay / BUCKETS:
            young[-1][1] += 1
        else:
            young.append([now, 1])
        while young and not young[0][0] <= now < young[0][0] + self.delay:
            size = young.pop(0)[1]
            self.credit = 2 * size * COLLAPSE * self.rate.usual / self.rate.cluster if size > 16 else 0.0
            self.of_age = min(self.of_age, size + 16) + size  # they add at the pace of new records
        if self.of_age:
            self.of_age -= 1
            self.owed += COLLAPSE * self.rate.usual / self.rate.cluster
        if self.outage or self.owed > OUTAGE:
            self._endure(now, wait)
        return self.records

    def label(self, number: int, age: float, now: float, wait: float) -> None:
        """Count the label of the record with this number."""
        rate = self.rate
        if number:
            rate.count(number)
        self.owed = max(self.owed - 1 / rate.cluster, -self.credit) if rate.usual else 0.0
        self.starved = 0
        if self.outage:
            if self.owed <= 0:
                self._recover(now)
        elif number <= self.doubted and age > wait and self._is_held(now, wait):
            self.hold = self.records, now
        elif is_milestone(rate.labels):
            self.delays = [*self.delays[-14:], min(age, wait)]
            self.delay = statistics.median_low(self.delays)
            self._estimate()

    def _estimate(self) -> None:
        """An outage must not lower the rate by which its own records are yet to be judged."""
        self.rate.estimate(self.rate.usual if self.oldest < self.doubted else 0.0)

    def _endure(self, now: float, wait: float) -> None:
        self.owed = min(self.owed, OUTAGE)
        first, since = self.outage = self.outage or (self.records, now)
        if not self.announced and self.records - first >= max(MIN_SILENCE, 1.5 * min(self.silences)):
            self.announced = True
            log.warning("%s. Predictions go on, and no record gets a default label until they are back.", self.news)
        if now - since > max(NEW_NORMAL, 10 * wait) and self.records % MIN_SILENCE == 0:
            self.accept_rate()

    @property
    def news(self) -> str:
        if not self.rate.usual:
            return "labels are not coming, or match no record"
        return f"labels have stopped, or fallen far below the usual {self.rate.usual:.2%} of records"

    def accept_rate(self) -> None:
        """Take the rate of labels since the outage began as the usual one, if there are enough to tell."""
        rate, bucket = self.rate, self.outage[0] // self.rate.bucket_size + 1 if self.outage else BUCKETS
        lower = LabelRate(0.0, rate.labels, bucket * rate.bucket_size, rate.last, rate.buckets, rate.bucket_size)
        lower.estimate()
        if lower.usual:
            log.warning("from now on it is taken as usual that %.2f%% of records get a label", 100 * lower.usual)
            self.rate, self.owed, self.outage, self.announced = lower, 0.0, None, False

    def _recover(self, now: float) -> None:
        if self.outage and (length := self.records - self.outage[0]) >= MIN_SILENCE:
            self.silences = self.silences[1], length
        if self.announced:
            log.info("labels are back, so learning goes on")
        self.outage, self.announced, self.doubted = None, False, self.records
        self.hold = self.records, now

    def _is_held(self, now: float, wait: float) -> bool:
        records, seconds = self.records - self.hold[0], now - self.hold[1]
        return 0 <= seconds < (wait if records < MIN_RECORDS else wait / 10)

    def end(self) -> None:
        """The input has ended, so whatever was going to catch up has."""
        self.hold, self.retry = (0, -math.inf), 0
        if self.oldest < self.doubted and not self.outage:
            self._estimate()

    def is_paused(self, oldest: int, now: float, wait: float) -> bool:
        """Whether the oldest record, whose wait is over, must go on waiting."""
        rate, self.oldest = self.rate, max(self.oldest, oldest)
        if not rate.usual and oldest > rate.last:
            self.starved += 1
            if self.starved > MIN_RECORDS + STRETCH * rate.last // max(rate.labels, 1):
                self.owed = OUTAGE + 1
            return True
        if rate.usual * (oldest - rate.last) > PAUSE / COLLAPSE * rate.cluster or self.records < self.retry:
            return True
        return self.owed > PAUSE or self.outage is not None or (oldest <= self.doubted and self._is_held(now, wait))

    def judge(self, waiting: Iterable[tuple[int, bool, bool]], now: float, wait: float) -> tuple[int, bool]:
        """How many of the oldest records can leave now, and whether their labels, or lack of one, are true.

        `waiting` has each record's number, whether it has a label, and whether its wait is over.
        """
        usual, size, labels, through_last_label, number = self.rate.usual / self.rate.cluster, 0, 0, 0, 0
        for next_number, has_label, is_over in waiting:
            if not usual:  # only that nothing was heard before the first label is known
                return 1, not 0 < next_number < min(self.rate.first, self.doubted)
            if size * usual >= STRETCH or 0 < number <= self.doubted < next_number:
                break
            if not is_over:
                if 0 < next_number <= self.doubted:
                    self.retry = self.records + int(STRETCH / usual) // 16
                    return 0, True
                break
            size, labels, number = size + 1, labels + has_label, next_number
            through_last_label = size if has_label else through_last_label
        is_lost = labels / self.rate.cluster < COLLAPSE * size * usual - 2
        if number > self.doubted and is_lost:  # as after a weekend: what is owed has had no time to show
            self.doubted = self.records
            self.hold = self.records, now
            return 0, True
        if not 0 < number <= self.doubted:
            self.was_lost = False
            return size, True
        # An outage ends within the stretch after a lost one, and may begin after a stretch's last label.
        was_lost, self.was_lost = self.was_lost, is_lost
        if is_lost or was_lost:
            self.rate.add(number, size * self.rate.usual - labels)
            return size, False
        return through_last_label or size, True
