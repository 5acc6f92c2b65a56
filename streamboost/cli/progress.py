"""Shows how a run is going on standard error: a live view on a terminal, and log lines off one."""

import logging
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol

from streamboost.cli.results import amount, sparkline
from streamboost.explain.wording import headline, metric

log = logging.getLogger("streamboost")

LIVE_SECONDS, LOG_SECONDS = 0.2, 10.0
TREND_POINTS = 48
COUNTS = {"trees": "trees", "alarms": "drift alarms", "waiting": "waiting", "set_aside": "set aside", "lag": "lag"}


class Watched(Protocol):
    def figures(self) -> dict[str, Any]: ...


@contextmanager
def progress(hidden: bool = False) -> Iterator[Callable[[Watched], None]]:
    """A function to pass as `watch`."""
    with ExitStack() as stack:
        yield (lambda run: None) if hidden else Progress(stack).watch


class Progress:
    def __init__(self, stack: ExitStack) -> None:
        self.stack = stack
        self.live: Any = None  # started at the first drawing, so that a short run never imports rich
        self.is_live = sys.stderr.isatty()
        self.interval = LIVE_SECONDS if self.is_live else LOG_SECONDS
        self.due = time.monotonic() + self.interval
        self.counts: deque[tuple[float, int]] = deque([(0.0, 0)], maxlen=10 if self.is_live else 2)
        self.trend: deque[float] = deque(maxlen=TREND_POINTS)

    def watch(self, run: Watched) -> None:
        if time.monotonic() >= self.due:
            self.due = time.monotonic() + self.interval
            (self._draw if self.is_live else self._log)(run.figures())

    def _parts(self, figures: dict[str, Any]) -> tuple[str, str, str]:
        """The pace, the recent error and the model's counts."""
        self.counts.append((figures["seconds"], figures["new_records"]))
        (then, before), (now, count) = self.counts[0], self.counts[-1]
        pace = f"{figures['records']:,} records, {amount((count - before) / max(now - then, 1e-9))} a second"
        recent, error = figures.get("recent", {}), ""
        if (name := headline(recent)) and recent[name] is not None:
            self.trend.append(recent[name])
            error = f"recent {name} {metric(name, recent[name])}"
        counts = [f"{words} {figures[key]:,}" for key, words in COUNTS.items() if figures.get(key)]
        if figures.get("proposals"):
            counts.insert(1, f"accepted {figures['accepted']:,} of {figures['proposals']:,} proposals")
        return pace, error, ", ".join(counts)

    def _log(self, figures: dict[str, Any]) -> None:
        share = figures.get("share_done")
        log.info("%s", "; ".join(filter(None, ["" if share is None else f"{share:.0%}", *self._parts(figures)])))

    def _draw(self, figures: dict[str, Any]) -> None:
        from rich.console import Console, Group
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        pace, error, counts = self._parts(figures)
        share = figures.get("share_done")
        top = Table.grid(padding=(0, 1))
        top.add_row(
            ProgressBar(total=None if share is None else 1, completed=share or 0, width=24),
            Text("" if share is None else f"{share:4.0%}"),
            Text(pace),
        )
        trend = Text.assemble((error, "bold"), " ", (sparkline(self.trend), "cyan"), no_wrap=True, overflow="crop")
        view = Group(top, *([trend] if error else []), *([Text(counts)] if counts else []))
        if self.live is None:
            live = Live(console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False)
            self.live = self.stack.enter_context(live)
        self.live.update(view, refresh=True)
