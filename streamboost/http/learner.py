"""Gives requests to the run loop. Each is in the journal before it is answered.

A plain bundle is answered first, and waits in the backlog for its turn. Any other is taken before it is written, so a
request that stops the run is not in the journal, and cannot stop the next run too.
"""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import chain, compress
from threading import TIMEOUT_MAX
from typing import Final

import numpy as np

from streamboost.aliases import Column, Summary, Value
from streamboost.encoding.classes import class_key
from streamboost.encoding.columns import to_list
from streamboost.encoding.values import to_text
from streamboost.explain.wording import counted
from streamboost.http.answers import (
    MAX_ONE_BY_ONE,
    PLACE,
    Answer,
    Record,
    fill,
    predict_one_by_one,
    predict_only,
    to_batches,
    without,
)
from streamboost.http.backlog import GLANCE_SECONDS, JOB_MESSAGES, Backlog
from streamboost.http.held_labels import HeldLabels
from streamboost.http.journal import Bundle, Journal
from streamboost.http.plain import PlainWay, warm_up_drafts
from streamboost.http.settings import ServeOptions
from streamboost.kafka.cluster import Cluster
from streamboost.kernels.join.tables import EARLY, GONE
from streamboost.model.events import key_of
from streamboost.model.late_labels import statuses_of, warm_up
from streamboost.model.model import Model
from streamboost.model.shift import ShiftMonitor
from streamboost.runtime.loop import Run
from streamboost.runtime.releasing import Releases
from streamboost.runtime.scoring import BatchPredictor
from streamboost.runtime.task import TaskGuess
from streamboost.runtime.task import is_label as has_label
from streamboost.sinks.journal import SinkPosition
from streamboost.sources.batch import Position, empty_batch

log = logging.getLogger("streamboost")

BUNDLES: Final = "http_bundles"  # the key of this source's position
RECORDS_AT_ONCE = 4096
MAX_REFUSALS = 1000


class AnswerSink:
    """Meets `PredictionSink`. Its flush is the moment of a checkpoint."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.answers: list[Answer] | None = None  # None while nobody waits for any

    def open(self, position: SinkPosition) -> None:
        """There is nothing to restore."""

    def write(self, columns: dict[str, Column]) -> None:
        if self.answers is not None:
            fill(self.answers, columns)

    def flush(self) -> SinkPosition:
        self.journal.end_file()
        return {}

    def close(self) -> None:
        """The journal closes itself."""


class Learner:
    """Meets `queue.Service`."""

    takes_labels, trouble = True, None

    def __init__(self, run: Run[ServeOptions], cluster: Cluster | None, held: ExitStack) -> None:
        assert run.path
        self.run, self.settings, self.held, run.shift = run, run.settings, held, ShiftMonitor()
        self.journal = journal = held.enter_context(Journal(run.path.resolve(), run.position.get(BUNDLES, 0)))
        self.sink, self.scorer = AnswerSink(journal), BatchPredictor(run.settings)
        run.layout.as_lists = self.scorer.layout.as_lists = True
        self.lookahead = run.connect(self.sink, None, lambda position: journal.forget(position.get(BUNDLES, 0)))
        self.releases = Releases(run, run.settings, cluster)
        self.model: Model | None = None  # until the task is known
        self.doubt: str | None = None  # why the labels so far do not show the task
        self.backlog = Backlog(self._take_written, ThreadPoolExecutor(1, "learner"))
        self.backlog_keys: set[int] = set()  # of the records that have been answered since the model last had all
        self.is_behind = False  # whether the model lacks more than those records, or has changed since they came
        self.refusals: dict[int, tuple[Record, str]] = {}  # by key, which is negative for a label
        self.shape, self.n_retried, self.n_by_stand_in = (0, 0), 0, 0
        self.held_labels, self.n_classes = HeldLabels(run.state), 0
        choice = self.lookahead.choice
        warm_up(
            run.options, choice.task if choice else "classification", len(run.model.labels.seen if run.model else ())
        )
        warm_up_drafts(run.options)
        if choice:
            self._begin()
        else:
            for bundle in journal.unsaved():
                self._glance(bundle)

    @property
    def note(self) -> str | None:
        return self.run.reader.trouble if self.run.reader else self.doubt

    # Starting

    def _glance(self, bundle: Bundle, is_last: bool = False) -> None:
        for batch in to_batches(bundle.records, np.zeros(len(bundle.records)), np.array(bundle.is_label, bool)):
            doubt = self.lookahead.glance(self.run.unified(batch), is_last)
            if doubt and not self.doubt:
                log.warning("nothing is learned yet, and requests are kept: %s", doubt)
            self.doubt = doubt

    def _begin(self) -> None:
        """Take what the journal holds beyond the checkpoint."""
        assert self.lookahead.choice
        reader = self.run.begin(self.lookahead.choice, self.held)
        self.model = model = reader.model
        if model.classes is not None:
            model.labels.probation.guessed = self.run.state.evidence is not None
        self.guess, reader.guess = reader.guess, TaskGuess(None)
        self.held.enter_context(self.backlog.pool)  # a job must end before the sinks close
        self.plain = PlainWay(self.run, model)
        self._take_written(self.journal.unsaved())
        if n_bundles := self.journal.count - self.journal.saved:
            log.info("took %s of requests from the journal", counted(n_bundles, "bundles"))
        self._admit_held_labels(model)
        self.plain.restart()

    def _take_written(self, bundles: Iterable[Bundle]) -> None:
        """Nobody waits for their answers."""
        assert self.model
        for group in _grouped(bundles):
            self._take(list(self._without_retries(group, self.model)))

    def _without_retries(self, bundles: list[Bundle], model: Model) -> Iterator[Bundle]:
        seen = set[int]()
        for bundle in bundles:
            if bundle.may_repeat:
                keys, is_new = self._keys(bundle.records), []
                for key, status, is_label in zip(keys, statuses_of(model, keys), bundle.is_label, strict=True):
                    is_new.append(is_label or (status in (GONE, EARLY) and key not in seen))
                    seen.add(0 if is_label else key)
                self.n_retried += is_new.count(False)
                bundle = Bundle(
                    bundle.time, list(compress(bundle.records, is_new)), list(compress(bundle.is_label, is_new))
                )
            yield bundle

    def _keep(self, bundle: Bundle) -> list[Answer]:
        """With no task there is no model, so requests wait in the journal, as Kafka's would in their topic."""
        settings = self.settings
        values = {name: self._values(bundle.records, str(name)) for name in (*settings.copied, settings.target)}
        answers, unknown = list[Answer](), dict.fromkeys(("prediction", "model_version"))
        for row, is_label in enumerate(bundle.is_label):
            if not to_text(values[settings.id][row]):
                answers.append(f"the message has no id in {settings.id!r} (--id)")
            elif not is_label:
                answers.append({name: values[name][row] for name in settings.copied} | unknown)
            else:
                answers.append(None if has_label(values[settings.target][row]) else f"no label in {settings.target!r}")
        is_kept = [not isinstance(each, str) for each in answers]
        kept = Bundle(
            bundle.time, list(compress(bundle.records, is_kept)), list(compress(bundle.is_label, is_kept)), True
        )
        self.journal.append(kept)
        self._glance(kept)
        if self.lookahead.choice:
            self._begin()
        return answers

    # A plain bundle

    def answer_at_once(self, records: list[Record], is_label: list[bool], is_crowd: bool) -> list[Answer] | None:
        """A lone request gets the very answer of a backtest. So does a crowd, unless it would have to wait long."""
        if self.model is None or self.run.former_target or (self.backlog.is_full and not self._catch_up()):
            return None
        labels = list(compress(records, is_label))
        asked = [each for each, flag in zip(records, is_label, strict=True) if not flag] if labels else records
        if labels and not self.plain.are_plain_labels(labels):
            return None
        if (made := self._predict_ahead(asked, self.model, is_crowd) if asked else []) is None or not labels:
            return made
        self._put_off(Bundle(time.time(), labels, [True] * len(labels)))
        self._fall_behind()
        answers = iter(made)
        return [None if flag else next(answers) for flag in is_label]

    def _predict_ahead(self, records: list[Record], model: Model, is_crowd: bool) -> list[Answer] | None:
        plain, known = self.plain, self.backlog_keys
        if not plain.takes_records or len(records) > RECORDS_AT_ONCE:
            return None
        is_current = not self.is_behind or self._catch_up()
        is_exact = is_current and plain.foresees(len(known) + len(records))
        if not (is_exact or is_crowd) or not (ids := plain.ids(records)) or not (rows := plain.read(records)):
            return None
        keys = list(map(key_of, ids))
        statuses = set(statuses_of(model, keys)) if is_current else {GONE}
        if statuses != {GONE} or len(set(keys) - known) < len(keys):
            return None  # one is a retry, or its label is here already
        answers = plain.predict(rows, len(known) if is_current else None)
        self._put_off(Bundle(time.time(), records, [False] * len(records), may_repeat=not is_current))
        known.update(keys)
        self.n_by_stand_in += 0 if is_current else len(records)
        if len(known) >= JOB_MESSAGES:
            self._fall_behind()
        return answers

    def _put_off(self, bundle: Bundle) -> None:
        self.backlog.add(bundle, self.journal.append(bundle))

    def _fall_behind(self) -> None:
        self.is_behind = True
        self.backlog.push()

    def _catch_up(self, least_wait: float = 0.0) -> bool:
        self.is_behind = not self.backlog.catch_up(least_wait)
        if self.model and not self.is_behind:
            self.backlog_keys.clear()
            self.plain.restart()
        return not self.is_behind

    def catch_up(self) -> bool:
        return self._catch_up(GLANCE_SECONDS)

    # Any bundle

    def answer(self, records: list[Record], is_label: list[bool], is_second_look: bool = False) -> list[Answer]:
        """A record whose id is known is a retry. It is only predicted, and is not even its entities' history."""
        now, answers = time.time(), list[Answer]([None] * len(records))
        if (model := self.model) is None:
            return self._keep(Bundle(now, records, is_label))
        keys, seen, refusals = self._keys(records), set[int](), self.refusals
        statuses, fresh, retried, doubled = statuses_of(model, keys), list[int](), list[int](), list[int]()
        objections = self._against_the_task(records, is_label)
        for row, key in enumerate(keys):
            if row in objections:
                answers[row] = objections[row]
            elif refusals and (refusal := refusals.get(-key if is_label[row] else key)) and refusal[0] == records[row]:
                answers[row] = refusal[1]
            elif is_label[row] and self.held_labels.has(key, records[row]):
                continue  # a retry must not make a class
            elif is_label[row] or not key:
                fresh.append(row)
            elif statuses[row] != GONE and statuses[row] != EARLY:
                retried.append(row)
            elif key in seen:
                (retried if is_second_look else doubled).append(row)
            else:
                fresh.append(row)
                seen.add(key)
        if fresh:
            bundle = Bundle(now, [records[row] for row in fresh], [is_label[row] for row in fresh])
            made = self._take_now(bundle, model)
            self.journal.append(bundle)
            for row, each in zip(fresh, made, strict=True):
                answers[row] = each
                if type(each) is str:
                    refusals[-keys[row] if is_label[row] else keys[row]] = records[row], each
            self._admit_held_labels(model)
            self.plain.restart()
        if retried:
            self.n_retried += len(retried)
            for row, each in zip(retried, self._predict_only([records[row] for row in retried], model), strict=True):
                answers[row] = each
        if doubled:  # the first of them may have been refused
            again = self.answer([records[row] for row in doubled], [False] * len(doubled), is_second_look=True)
            for row, each in zip(doubled, again, strict=True):
                answers[row] = each
        return answers

    def _keys(self, records: list[Record]) -> list[int]:
        return list(map(key_of, map(to_text, self._values(records, str(self.settings.id)))))

    def _values(self, records: list[Record], name: str) -> list[Value]:
        if None not in (values := [record.get(name) for record in records]):
            return values
        find = self.run.roles.finder.find  # it may be nested, or in another case
        return [to_list(find({key: [value] for key, value in each.items()}, name), 1)[0] for each in records]

    def _against_the_task(self, records: list[Record], is_label: list[bool]) -> dict[int, str]:
        """Labels that contradict a guessed task stop other runs. Here they are refused, and predictions go on."""
        if not (guess := self.guess).evidence:
            return {}
        target, rows = str(self.settings.target), list(compress(range(len(records)), is_label))
        labels = zip(rows, self._values([records[row] for row in rows], target), strict=True)
        return {row: f"field {target!r}: {why}" for row, label in labels if (why := guess.objection(label))}

    def _take_now(self, bundle: Bundle, model: Model) -> list[Answer]:
        """An error that persists changes what the model expects, so one bad record must not count at each retry."""
        answers = self.sink.answers = list[Answer]([None] * len(bundle.records))
        for place, reason in self._take([bundle]).items():
            answers[place] = reason.replace("the field that --target names", repr(self.settings.target))
        self.sink.answers, shape = None, (model.encoder.schema.width, len(model.labels.seen))
        if shape != self.shape or len(self.refusals) > MAX_REFUSALS:
            self.shape = shape
            self.refusals.clear()
        return answers

    def _take(self, bundles: list[Bundle]) -> dict[int, str]:
        """They must be the journal's next. Returns why records were refused, by their place among all."""
        reasons, is_heard = dict[int, str](), self.sink.answers is not None or not self.plain.takes_records
        self.run.predictions = self.sink if is_heard else None
        records = list(chain.from_iterable(each.records for each in bundles))
        times = np.repeat([each.time for each in bundles], [len(each.records) for each in bundles])
        is_label = np.fromiter(chain.from_iterable(each.is_label for each in bundles), bool, len(records))
        position: Position = {BUNDLES: self.run.position.get(BUNDLES, 0) + len(bundles)}
        for batch in to_batches(records, times, is_label) if records else [empty_batch({})]:
            batch.position = position
            refused = self.run.take(self.run.unified(batch))
            reasons |= {batch.carried[PLACE][row]: reason for row, reason in refused.items()}
        if reasons or self.held_labels.messages:
            self._hold_strays(records, np.flatnonzero(is_label).tolist(), reasons)
        return reasons

    # Classes that come late

    def _hold_strays(self, records: list[Record], places: list[int], reasons: dict[int, str]) -> None:
        """Of the labels at these places, those that are held lose their reasons."""
        assert self.model
        messages = [records[place] for place in places]
        labels = self._values(messages, str(self.settings.target))
        for place, key, message, label in zip(places, self._keys(messages), messages, labels, strict=True):
            if self.held_labels.follow(key, message, label, reasons.get(place), self.model.labels):
                del reasons[place]

    def _admit_held_labels(self, model: Model) -> None:
        """They come again as a bundle, once theirs is a class."""
        if self.n_classes == len(model.labels.seen):
            return
        self.n_classes, messages = len(model.labels.seen), self.held_labels.all()
        labels = self._values(messages, str(self.settings.target))
        if due := list(compress(messages, (class_key(each) in model.labels.numbers for each in labels))):
            bundle = Bundle(time.time(), due, [True] * len(due))
            self._take_now(bundle, model)
            self.journal.append(bundle)

    def _predict_only(self, records: list[Record], model: Model) -> list[Answer]:
        if model.features.plan.time or not self.plain.takes_records or len(records) > MAX_ONE_BY_ONE:
            return predict_only(self.scorer, model, records, time.time())
        return predict_one_by_one(self.scorer, model, records, without(self.plain.unread, records))[0]

    # Between bundles

    def tick(self, report: Callable[[], None]) -> None:
        if not self._has_begun():
            return report()

        def chores() -> None:
            self._publish_and_save()
            self.plain.freeze()
            report()

        if self.backlog.is_idle() and not self.backlog.bundles:
            self._catch_up()  # so that the stand-in stays fresh while no record comes
        self.backlog.chores = chores
        self._fall_behind()
        return None

    def _has_begun(self, is_last: bool = False) -> bool:
        if self.model is None:
            self._glance(Bundle(0, [], []), is_last)
            if self.lookahead.choice:
                self._begin()
        return self.model is not None

    def _publish_and_save(self) -> None:
        if self.run.saver.is_idle():  # or the backlog would wait for the disk, or for a broker
            self.releases.publish_if_due()
        if self.run.saver.is_idle() and self.run.saver.is_due():
            self.run.commit()

    def _counts(self) -> dict[str, int]:
        return {"retried": self.n_retried, "by_stand_in": self.n_by_stand_in} | self.releases.counts()

    def figures(self) -> Summary:
        return self.run.figures() | self._counts()

    def finish(self) -> Summary:
        if self._has_begun(is_last=True):
            self._catch_up(TIMEOUT_MAX / 2)
            self._publish_and_save()
            self.run.commit()
            self.releases.publish_last()
            self.run.saver.wait()
        return self.run.summary() | self._counts() | {"interrupted": False}


def _grouped(bundles: Iterable[Bundle]) -> Iterator[list[Bundle]]:
    """Retries are told by what the join knew before their group, so all records in it must be checked, or none."""
    group, size, may_repeat = list[Bundle](), 0, None
    for bundle in bundles:
        has_records = False in bundle.is_label
        if size >= RECORDS_AT_ONCE or (has_records and may_repeat not in (None, bundle.may_repeat)):
            yield group
            group, size, may_repeat = [], 0, None
        group.append(bundle)
        size, may_repeat = size + len(bundle.records), bundle.may_repeat if has_records else may_repeat
    if group:
        yield group
