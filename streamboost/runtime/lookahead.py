"""Holds back the first records of a run until they show that the named fields exist, and what the task is."""

import logging
import time
from collections.abc import Callable, Iterator
from copy import copy
from itertools import chain, compress, islice

import numpy as np

from streamboost.aliases import Value
from streamboost.encoding.classes import count_labels
from streamboost.encoding.columns import to_list
from streamboost.errors import OptionError
from streamboost.options import Options
from streamboost.runtime.rejects import RejectCounts, RejectHandler
from streamboost.runtime.roles import Finder, no_such_field, warn_of_unseen
from streamboost.runtime.settings import LearningOptions
from streamboost.runtime.task import Choice, ambiguous, guess_task, is_label
from streamboost.sources.batch import Batch

log = logging.getLogger("streamboost")

LABELS_TO_GUESS, LABELS_TO_SERVE = 1000, 100
MAX_RECORDS, MAX_CELLS = 100_000, 10_000_000
PATIENCE_SECONDS = 2.0  # after which a slow stream is judged on fewer labels. `TaskGuess` stops a wrong guess.


class Lookahead:
    def __init__(
        self,
        settings: LearningOptions,
        options: Options,
        required: dict[str, str],
        choice: Choice | None,
        default_label: Value = None,
        tally: RejectCounts | None = None,
    ) -> None:
        """`required` maps options to the fields that they name."""
        self.settings, self.options, self.missing, self.choice = settings, options, dict(required), choice
        self.labels = [default_label] if is_label(default_label) else []
        self.own_labels: list[Value] = []  # that records bring, where labels come as messages
        self.own_kinds: set[Value] = set()
        self.finder = Finder()
        self.fields: dict[str, None] = {}
        self.rejects = RejectHandler(settings.max_set_aside, quiet=True, tally=copy(tally))
        self.held: list[Batch] = []
        self.cells = 0
        self.first_seen: float | None = None
        self.has_complained = False

    def read(self, batches: Iterator[Batch], ended: Callable[[], bool]) -> Iterator[Batch]:
        """Settle `choice`, and return all of `batches`. If they are stopped before that, return none."""
        if not self.missing and self.choice:
            return batches
        for batch in batches:
            self._look(batch)
            if self._is_settled(batch):
                break
        else:
            if not ended():
                self.choice = None
                return iter(())
            self.rejects.end()
            if self.rejects.records:
                self._insist()
        if self.fields:
            warn_of_unseen(self.options, self.fields)
        held, self.held = self.held[::-1], []
        return chain((held.pop() for _ in range(len(held))), batches)

    def glance(self, batch: Batch, is_last: bool = False) -> str | None:
        """For a server, which keeps the records elsewhere. Settles `choice` if it can, or says why labels do not."""
        if (labels := self.finder.find(batch.columns, self.settings.target)) is not None:
            self._note_labels(to_list(labels, batch.size), batch.is_label)
        if not self.labels:
            return None
        self.first_seen = self.first_seen or time.monotonic()
        if not (is_last or len(self.labels) >= LABELS_TO_SERVE or self._has_waited()):
            return None
        self._guess()
        return None if self.choice else str(ambiguous(str(self.settings.target), self.labels))

    def _look(self, batch: Batch) -> None:
        if self.held and not (self.held[-1].size or self.held[-1].rejected):
            self.held.pop()  # only the latest position matters
        self.held.append(batch)
        self.rejects.add(batch.size, batch.rejected)
        self.cells += batch.size * len(batch.columns)
        self.fields |= dict.fromkeys(batch.columns)
        if batch.size and self.first_seen is None:
            self.first_seen = time.monotonic()
        self.missing = {
            key: name for key, name in self.missing.items() if self.finder.find(batch.columns, name) is None
        }
        labels = self.finder.find(batch.columns, self.settings.target)
        if self.choice is None and str(getattr(labels, "type", "")).startswith("dictionary"):  # as ARFF's {1,2,3}
            self.choice = Choice("classification")
        if self.choice is None and labels is not None:
            self._note_labels(to_list(labels, batch.size), batch.is_label)

    def _note_labels(self, labels: list[Value], is_message: np.ndarray | None) -> None:
        """Beside a topic of labels, a record's own label is a placeholder until it varies, and shows no task."""
        if is_message is not None and len(self.own_kinds) < 2:
            own = list(filter(is_label, compress(labels, ~is_message)))
            self.own_kinds |= count_labels(own).keys()
            self.own_labels = (self.own_labels + own)[-LABELS_TO_GUESS // 2 :]
            labels = [*compress(labels, is_message), *(self.own_labels if len(self.own_kinds) > 1 else ())]
        self.labels += islice(filter(is_label, labels), LABELS_TO_GUESS - len(self.labels))

    def _is_settled(self, batch: Batch) -> bool:
        is_full = self.rejects.records >= MAX_RECORDS or self.cells >= MAX_CELLS
        if is_full or (batch.has_header if self.missing else len(self.labels) == LABELS_TO_GUESS):
            self._insist()
        elif self._has_waited():
            if not self.missing:
                self._guess()
            if (self.missing or self.choice is None) and not self.has_complained:
                log.warning("holding records back: %s", self._complaint())
                self.has_complained = True
        return not self.missing and self.choice is not None

    def _has_waited(self) -> bool:
        return self.first_seen is not None and time.monotonic() > self.first_seen + PATIENCE_SECONDS

    def _guess(self) -> None:
        if self.choice is None and (choice := guess_task(self.labels)):
            self.choice = choice
            log.info("task: %s, because the first labels are %s", *choice)

    def _insist(self) -> None:
        self.labels = self.labels or self.own_labels  # a placeholder is better than nothing
        if not self.missing:
            self._guess()
        if self.missing or self.choice is None:
            raise self._complaint()

    def _complaint(self) -> OptionError:
        for flag, name in self.missing.items():
            return OptionError(no_such_field(flag, name, self.fields))
        return ambiguous(str(self.settings.target), self.labels)
