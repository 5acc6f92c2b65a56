"""Event time that a few wrong timestamps cannot disturb."""

import math
from collections import deque
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

LOOKAHEAD = 200  # events that can show an earlier one to be out of turn
WINDOW, REVIEW = 128, 16  # the times that a clock keeps, and how often it looks at them while it doubts one


def turns(times: np.ndarray, past: np.ndarray) -> np.ndarray:
    """When each event of a sequence that should be sorted takes its turn. `past` has the times just before these.

    An event's turn is the earliest of its own time and the next LOOKAHEAD, so a time far ahead holds nothing back.
    A time far behind, or a missing one, goes at once and hurries nothing:

        times  10  11  9000  12   0  13
        turns  10  11    12  12   0  13
    """
    if (times[1:] >= times[:-1]).all() and not np.isnan(times[:1]).any():
        return times
    from scipy.ndimage import median_filter, minimum_filter1d  # slow to import

    known = np.nan_to_num(np.concatenate([np.full(LOOKAHEAD, np.nan), past, times]), nan=-np.inf, neginf=-np.inf)
    usual = median_filter(known, LOOKAHEAD + 1, origin=LOOKAHEAD // 2)[-len(times) :]
    own = known[-len(times) :]
    witnesses = np.where((own < usual) | np.isnan(times), np.inf, own)
    return np.minimum(own, minimum_filter1d(witnesses, LOOKAHEAD + 1, mode="nearest", origin=-(LOOKAHEAD // 2)))


@dataclass
class EventClock:
    """The time that a stream has reached, judged without a look at later events.

    It follows an ordinary step at once. It makes any other move, forward or back, only once three quarters of the
    latest WINDOW events have made it. So a weekend passes about a hundred events late, and a wrong time never does.
    """

    now: float = -math.inf
    reach: float = 0.0  # the longest step that is ordinary
    times: list[float] = field(default_factory=list)
    events: int = 0
    doubts: bool = True  # some recent time is far from now

    def __post_init__(self) -> None:
        self.recent = deque(self.times, WINDOW)

    def save(self) -> None:
        self.times = list(self.recent)

    def observe(self, time: float, wait: float) -> None:
        """`wait` sets the scale: a tenth of it is little, and a clock that is ahead by all of it is wrong."""
        self.recent.append(time)
        self.events = events = self.events + 1
        if self.now < time <= self.now + self.reach:
            self.now = time
        elif time > self.now or time < self.now - wait:
            self.doubts = True
        if events % WINDOW == 0 or (self.doubts and (events < WINDOW or events % REVIEW == 0)):
            self._measure_reach(wait)
            self._review(wait)

    def _measure_reach(self, wait: float) -> None:
        steps = sorted(later - earlier for earlier, later in pairwise(sorted(set(self.recent))))
        # Where many events share each time, a step stands for a whole crowd, and the crowd must confirm it.
        usual = steps[(len(steps) - 1) // 2] if len(steps) >= max(3, len(self.recent) // 16) else 0.0
        self.reach = min(16 * usual, max(1.5 * usual, wait / 10))

    def _review(self, wait: float) -> None:
        times = sorted(self.recent)
        quarter = len(times) // 4
        if times[quarter] > self.now or times[-1 - quarter] < self.now - wait:
            self.now = times[quarter]
        for time in times:
            if self.now < time <= self.now + self.reach:
                self.now = time
        self.doubts = times[-1] > self.now or times[0] < self.now - wait
