"""Work on a second thread. It only ever changes when a result is ready, never what the result is."""

import os
import sys
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from streamboost.kernels.jit import before_fork
from streamboost.options import Options

Result = TypeVar("Result")
THREAD_NAME = "streamboost-engine"


def finish_jobs() -> None:
    """A forked child would inherit a job's half-written arrays, and any lock that it holds, but not its thread."""
    for thread in threading.enumerate():
        if thread.name == THREAD_NAME and thread.is_alive():
            thread.join()


before_fork.append(finish_jobs)


def has_second_thread(options: Options) -> bool:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return (options.threads or cores) > 1


class BackgroundJob(Generic[Result]):
    """A call that starts at once, on a thread of its own if there is one.

    A pool would outlive its threads in a forked process. If this thread fails, `result` makes the call.
    """

    def __init__(self, call: Callable[[], Result], threaded: bool) -> None:
        self.call = call
        self.results: list[Result] = []
        self.thread = threading.Thread(target=self.run, name=THREAD_NAME) if threaded else None
        if self.thread:
            self.thread.start()
        else:
            self.run()

    def run(self) -> None:
        self.results.append(self.call())

    def result(self) -> Result:
        if self.thread:
            self.thread.join()
        if not self.results:
            self.run()
        return self.results[0]
