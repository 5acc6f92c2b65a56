"""Requests that arrive together are a bundle, which is answered as one batch, since most of a batch's cost is fixed.

A service may be busy, as a learner is while it learns. It can then answer some requests at once, and the others are put
off, while the event loop goes on.
"""

import asyncio
import select
import socket
import time
from collections.abc import Callable
from functools import cached_property, partial
from typing import Protocol, TypeVar, TypeVarTuple

import msgspec

from streamboost.aliases import Record, Summary
from streamboost.http.answers import Answer
from streamboost.http.settings import ReplicaOptions
from streamboost.model.base_model import BaseModel
from streamboost.runtime.scoring import BatchPredictor

MAX_WAITING_REQUESTS, MAX_WAITING_RECORDS, MAX_WAITING_BYTES = 1024, 50_000, 2**24
MAX_SMALL_RECORDS = 100  # of a request. More are worth the way of a batch
FULL_BUNDLE = 64  # requests. Until there are so many, each pass of the loop that brings more is followed by another
LONG_BUNDLE_SECONDS, MAX_PAUSE_SECONDS = 0.005, 0.05
Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")


class Unavailable(Exception):
    """Nothing of the request was taken, and it may be sent again."""


class Service(Protocol):
    """A learner or a replica."""

    takes_labels: bool

    @property
    def settings(self) -> ReplicaOptions: ...

    @property
    def model(self) -> BaseModel | None: ...

    @property
    def scorer(self) -> BatchPredictor: ...

    @property
    def trouble(self) -> str | None:
        """Why it cannot answer."""

    @property
    def note(self) -> str | None:
        """What is wrong although it answers."""

    def answer_at_once(self, records: list[Record], is_label: list[bool], is_crowd: bool) -> list[Answer] | None:
        """None if they need `answer`. `is_crowd` says that other requests wait too, so that none has a fixed turn."""

    def catch_up(self) -> bool:
        """Whether its model may be used now, as `answer` and `figures` do. It waits for a moment at most."""

    def answer(self, records: list[Record], is_label: list[bool]) -> list[Answer]: ...

    def tick(self, report: Callable[[], None]) -> None:
        """Whatever is done by the clock. `report` is then called, by a thread that may use the model."""

    def figures(self) -> Summary: ...

    def finish(self) -> Summary:
        """The summary, once all is saved."""


class Waiter(msgspec.Struct):
    records: list[Record]
    is_label: bool
    n_bytes: int
    future: asyncio.Future[list[Answer]]


class RequestQueue:
    def __init__(self, service: Service, listener: socket.socket) -> None:
        self.service, self.listener = service, listener
        self.waiters, self.put_off = list[Waiter](), list[Waiter]()  # the second cannot be answered at once
        self.n_records = self.n_bytes = self.n_requests = self.n_overloaded = 0
        self.may_pause_until, self.n_gathered = 0.0, 0
        self.failure: BaseException | None = None  # after which the service's state cannot be trusted

    @cached_property
    def loop(self) -> asyncio.AbstractEventLoop:
        return asyncio.get_running_loop()

    def admit(self, other_bytes: int) -> None:
        """`other_bytes` are those of large bodies that are still coming."""
        if (
            len(self.waiters) + len(self.put_off) >= MAX_WAITING_REQUESTS
            or self.n_records >= MAX_WAITING_RECORDS
            or self.n_bytes + other_bytes >= MAX_WAITING_BYTES
        ):
            self.n_overloaded += 1
            raise Unavailable("too many requests are waiting")

    def submit(self, records: list[Record], are_labels: bool, n_bytes: int) -> asyncio.Future[list[Answer]]:
        if not (self.waiters or self.put_off):
            self.loop.call_soon(self._answer_all)
        self.n_records += len(records)
        self.n_bytes += n_bytes
        waiters = self.waiters if are_labels or len(records) <= MAX_SMALL_RECORDS else self.put_off
        waiters.append(Waiter(records, are_labels, n_bytes, future := self.loop.create_future()))
        return future

    async def catch_up(self) -> None:
        """After this, and until the next `await`, the service's model may be used."""
        while not self.guarded(self.service.catch_up):
            await asyncio.sleep(0)

    def _are_more_coming(self, now: float) -> bool:
        """The loop accepts one connection a pass. Between long bundles, the others would wait unseen and get no 503."""
        before, self.n_gathered = self.n_gathered, len(self.waiters)
        if before < self.n_gathered < FULL_BUNDLE:
            return True
        is_pausing = now < self.may_pause_until and self.listener.fileno() >= 0
        return is_pausing and bool(select.select([self.listener], [], [], 0)[0])

    def _answer_all(self) -> None:
        if not self._are_more_coming(began := time.monotonic()):
            try:
                self.guarded(self._answer_some)
            except Unavailable as error:
                for waiter in (*self.waiters, *self.put_off):
                    if not waiter.future.done():
                        waiter.future.set_exception(error)
                self.waiters, self.put_off, self.n_records, self.n_bytes = [], [], 0, 0
            self.n_gathered = len(self.waiters)
            if (now := time.monotonic()) > began + LONG_BUNDLE_SECONDS:
                self.may_pause_until = now + MAX_PAUSE_SECONDS
        if self.waiters or self.put_off:
            self.loop.call_soon(self._answer_all)

    def _answer_some(self) -> None:
        is_crowd = len(self.waiters) + len(self.put_off) > 1
        at_once = partial(self.service.answer_at_once, is_crowd=is_crowd)
        if self.waiters and self._answer(self.waiters, at_once):
            self.waiters = []
        if (self.waiters or self.put_off) and self.service.catch_up():
            self._answer(self.put_off + self.waiters, self.service.answer)
            self.waiters, self.put_off = [], []
        elif is_crowd:  # one odd request must not hold up the others
            self.put_off += [each for each in self.waiters if not self._answer([each], at_once)]
            self.waiters = []

    def _answer(self, waiters: list[Waiter], answer: Callable[[list[Record], list[bool]], list[Answer] | None]) -> bool:
        records = [record for each in waiters for record in each.records]
        if (answers := answer(records, [each.is_label for each in waiters for _ in each.records])) is None:
            return False
        stop = 0
        for each in waiters:
            start, stop, self.n_bytes = stop, stop + len(each.records), self.n_bytes - each.n_bytes
            if not each.future.done():
                each.future.set_result(answers[start:stop])
        self.n_records -= stop
        return True

    def guarded(self, work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        """An error stops the server, with its last checkpoint and its journal as they were."""
        if self.failure is None:
            try:
                return work(*arguments)
            except Unavailable:
                raise
            except Exception as error:
                self.failure = error
        raise Unavailable(f"the server is stopping: {self.failure}")
