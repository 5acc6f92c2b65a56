"""What a learner has acknowledged and has yet to learn, and the thread that learns it.

The model belongs to that thread while it has a job, and otherwise to the event loop, which alone starts jobs. All long
work is in a job: growing trees, choosing bins, moving tables, copying a checkpoint. The loop waits only briefly.
"""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait

from streamboost.http.journal import Bundle

PATIENCE_SECONDS = 0.003  # from a job's start. Most end sooner, and waiting leaves them the interpreter's lock
GLANCE_SECONDS = 0.001  # that a job gets after that, for a request that cannot do without the model
JOB_MESSAGES = 512
MAX_MESSAGES, MAX_BYTES = 32_768, 2**24  # since the model last had all


class Backlog:
    """Only the event loop calls this."""

    def __init__(self, take: Callable[[list[Bundle]], object], pool: ThreadPoolExecutor) -> None:
        self.take, self.pool = take, pool
        self.bundles: list[Bundle] = []
        self.n_messages = self.n_bytes = 0
        self.job: Future[None] | None = None
        self.awaited_until, self.is_late = 0.0, False
        self.chores: Callable[[], None] | None = None  # for the end of the next job

    @property
    def is_full(self) -> bool:
        return self.n_messages >= MAX_MESSAGES or self.n_bytes >= MAX_BYTES

    def add(self, bundle: Bundle, n_bytes: int) -> None:
        self.bundles.append(bundle)
        self.n_messages += len(bundle.records)
        self.n_bytes += n_bytes

    def is_idle(self) -> bool:
        """Raises whatever ended a job."""
        if self.job and self.job.done():
            self.job.result()
            self.job = None
        return self.job is None

    def push(self) -> None:
        """Start the next job, unless one is running."""
        if self.is_idle() and (self.bundles or self.chores):
            count = size = 0
            while count < len(self.bundles) and size < JOB_MESSAGES:
                count, size = count + 1, size + len(self.bundles[count].records)
            some, self.bundles, chores, self.chores = self.bundles[:count], self.bundles[count:], self.chores, None
            self.job = self.pool.submit(self._work, some, chores)
            # A request that has sat out one job should not sit out another as long, and only the last is worth a wait.
            patience = 0.0 if self.bundles else PATIENCE_SECONDS / (2 if self.is_late else 1)
            self.awaited_until = time.monotonic() + patience

    def _work(self, bundles: list[Bundle], chores: Callable[[], None] | None) -> None:
        if bundles:
            self.take(bundles)
        if chores:
            chores()

    def catch_up(self, least_wait: float = 0.0) -> bool:
        """Whether the model now has everything, and is the loop's to use."""
        self.push()
        now = time.monotonic()
        deadline = max(self.awaited_until, now + least_wait)
        while self.job:
            if now >= deadline or not wait([self.job], deadline - now).done:
                self.is_late = True
                return False
            self.push()
            now = time.monotonic()
        self.n_messages, self.n_bytes, self.is_late = 0, 0, False
        return True
