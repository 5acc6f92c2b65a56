"""The join, which puts records and their labels in the order of their arrival. The rules are in `kernels/join/`."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from streamboost.kernels.join.pairing import DAY, end_input, join_events
from streamboost.kernels.join.tables import BY_COUNT, BY_MESSAGE, COUNTS, EVENT, SPILLED
from streamboost.model.join_store import JoinStore
from streamboost.options import MAX_WAITING

log = logging.getLogger("streamboost")

ENTRY_BYTES = 400  # of a waiting record in the tables, with their room to grow
PAGED_BUDGET = 512  # events between two pagings out, since each may map pages of its own
LOSSES = {  # each is logged at the first, the tenth, the hundredth, ...
    "overdue_labels": "labels came after --label-wait (%d so far) and were dropped. Raise it to learn them.",
    "repeated_records": "records had the --id of an earlier one (%d so far), and were predicted but not learned again.",
}
NO_EVENTS = np.zeros(0, EVENT)


@dataclass(frozen=True)
class JoinRules:
    mode: int = BY_COUNT
    delay: int = 0  # in records
    max_waiting: int = MAX_WAITING
    checks_positives: bool = False
    wait: float = 0.0  # in seconds; 0 is a day, or as long as promised labels take
    default: float = math.nan  # the label of a record that gets none


class Join:
    def __init__(self) -> None:
        self.store = JoinStore()
        tables = self.store.tables
        self.totals, self.flow, self.streak = tables.totals[0], tables.flow[0], tables.streak[0]
        self.totals["automatic_wait"], self.flow["cluster"], self.flow["bucket_bits"] = DAY, 1, 2
        tables.clock["now"], tables.clock["doubts"], self.flow["caught_up_time"] = -math.inf, True, -math.inf
        self.follow(JoinRules())
        self._max_halvings = 0  # that has been logged
        watched = {name: tables.flow[name] for name in ("announced", "n_announced", "n_new_normals")}
        watched |= {name: tables.totals[name] for name in ("own_overruled", "halvings", *LOSSES)}
        self._watched = {name: count.data for name, count in (watched | {"holds": tables.streak["holds"]}).items()}

    def follow(self, rules: JoinRules) -> None:
        """Promises that were made under another mode or delay must have been kept first."""
        self.rules, self.store.tables.rules[0] = rules, tuple(vars(rules).values())
        self.totals["wait"] = rules.wait or self.totals["automatic_wait"]
        self.streak["holds"] *= rules.checks_positives

    @property
    def waiting(self) -> int:
        return int(self.totals["waiting"])

    @property
    def has_spilled(self) -> bool:
        return bool(self.totals["n_spilled"])

    @property
    def n_slots(self) -> int:
        """Those in memory."""
        return int(self.totals["n_slots"])

    def order(self, events: np.ndarray, reportable: np.ndarray | None = None, resident: int = SPILLED) -> np.ndarray:
        """The engine's steps for these events. Records are spilled rather than take more slots than `resident`."""
        self.totals["resident"] = resident
        return self._steps(events, reportable)

    def accept_rate(self) -> None:
        """If labels have become rare, take that as usual."""
        self._steps(NO_EVENTS, accepts_rate=True)

    def end(self, reportable: np.ndarray) -> Iterator[np.ndarray]:
        """The input has ended. Promised labels arrive, a burst at a time, and other records go on waiting."""
        now = self.store.tables.clock["now"][0]
        dues = (some["due"] for _, some in self.store.rows("promises"))  # one that is far ahead shows nothing
        last_heard = float(
            max([now, *(each.max(initial=now, where=each <= now + self.totals["wait"]) for each in dues)])
        )
        while True:
            self.totals["released"] = 0
            yield self._steps(NO_EVENTS, reportable, last_heard=last_heard)
            if self.totals["released"] < self.totals["burst"]:
                return

    def _steps(
        self,
        events: np.ndarray,
        reportable: np.ndarray | None = None,
        accepts_rate: bool = False,
        last_heard: float | None = None,
    ) -> np.ndarray:
        store, totals, is_timed, ends = self.store, self.totals, self.rules.mode != BY_COUNT, last_heard is not None
        store.make_room(len(events))
        store.pass_over_settled()
        if reportable is not None and reportable.tobytes() != store.tables.reportable.tobytes():
            store.tables = store.tables._replace(reportable=reportable)
        before = self._news() if is_timed else None
        first, budget = int(totals["records"]), PAGED_BUDGET if store.journal else 2**62
        while (done := join_events(store.tables, events, first, budget, accepts_rate, ends)) >= 0:
            events = events[done:]
            store.page_out()
        if last_heard is not None and is_timed and not totals["n_promises"]:
            store.pass_over_settled()
            end_input(store.tables, last_heard)
        steps, totals["n_steps"] = store.tables.steps[: totals["n_steps"]].copy(), 0
        if before:
            store.page_out()
            if self._news() != before:
                self._log_news(before)
        return steps

    def counts(self) -> dict[str, int]:
        if self.rules.mode == BY_COUNT:
            return {"waiting": self.waiting}
        unmatched = int(self.totals["unwanted"] + self.totals["early"] - self.totals["matched"]) - self.store.n_early
        counts = {name: int(self.totals[name]) for name in COUNTS.split()}
        return {"waiting": self.waiting, **counts, "unmatched_labels": unmatched}

    @property
    def trouble(self) -> str | None:
        if self.streak["holds"] and self.rules.mode == BY_MESSAGE:
            return "the latest labels are all alike, and most records have none"
        return self._outage if self.flow["announced"] and self.rules.mode != BY_COUNT else None

    @property
    def _outage(self) -> str:
        if not (usual := self.flow["usual"]):
            return "labels are not coming, or match no record"
        return f"labels have stopped, or fallen far below the usual {usual:.2%} of records"

    def _news(self) -> dict[str, int]:
        return {name: count[0] for name, count in self._watched.items()}

    def _log_news(self, before: dict[str, int]) -> None:
        """Kernels cannot log, so this tells what they have counted since `before`."""
        if news := self.flow["n_announced"] > before["n_announced"]:
            defaults = (
                "" if math.isnan(self.rules.default) else ", and no record gets a default label until they are back"
            )
            log.warning("%s. Predictions go on%s.", self._outage, defaults)
        if self.flow["n_new_normals"] > before["n_new_normals"]:
            log.warning("from now on it is taken as usual that %.2f%% of records get a label", 100 * self.flow["usual"])
        elif (news or before["announced"]) and not self.flow["announced"]:
            log.info("labels are back, so learning goes on")
        if self.streak["holds"] > before["holds"]:
            log.warning("%s, so they are held back until others come", self.trouble)
        if self.totals["own_overruled"] > before["own_overruled"]:
            log.warning("a record that brought a label got another, so from now on such records wait for theirs")
        for name, message in LOSSES.items():
            if len(str(10 * self.totals[name])) > len(str(10 * before[name])):
                log.warning(message, self.totals[name])
        if self.totals["halvings"] > self._max_halvings:
            self._max_halvings = int(self.totals["halvings"])
            log.warning(
                "too many records are waiting for labels, so only 1 in %d is learned. All are still predicted. "
                "To learn from more, raise %s or lower --label-wait.",
                2**self._max_halvings,
                "--max-waiting" if self.totals["capacity"] == self.rules.max_waiting else "--memory-mb",
            )
