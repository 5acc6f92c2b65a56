"""The time that a stream has reached, which a few wrong timestamps cannot disturb.

The clock follows an ordinary step at once. It makes any other move, forward or back, only once three quarters of the
latest WINDOW records have made it. So a weekend passes about a hundred records late, and a wrong time never does.
"""

from typing import Any

from streamboost.kernels.jit import helper
from streamboost.kernels.join.tables import record_of, sort_into
from streamboost.kernels.layout import Array

WINDOW, REVIEW = 128, 16  # the times that the clock keeps, and how often it looks at them while it doubts one
EVENT_CLOCK = record_of("events doubts", "now reach", recent=WINDOW)  # `reach` is the longest ordinary step


@helper
def observe_time(clock: Any, time: float, wait: float, scratch: Array) -> None:
    """`wait` sets the scale: a tenth of it is little, and a clock that is ahead by all of it is wrong."""
    clock.recent[clock.events % WINDOW] = time
    clock.events += 1
    if clock.now < time <= clock.now + clock.reach:
        clock.now = time
    elif time > clock.now or time < clock.now - wait:
        clock.doubts = True
    if clock.events % WINDOW == 0 or (clock.doubts and (clock.events < WINDOW or clock.events % REVIEW == 0)):
        size = min(clock.events, WINDOW)
        sort_into(clock.recent, size, clock.events, scratch)
        clock.reach = longest_ordinary_step(scratch[:size], scratch[WINDOW:], wait)
        follow_the_majority(clock, scratch[:size], wait)


@helper
def longest_ordinary_step(times: Array, steps: Array, wait: float) -> float:
    count = 0
    for place in range(1, len(times)):
        steps[count] = times[place] - times[place - 1]
        count += steps[count] > 0
    if count < max(3, len(times) // 16):  # many records share each time, so a crowd must confirm each step
        return 0.0
    sort_into(steps, count, 0, steps)
    usual = steps[(count - 1) // 2]
    return min(16 * usual, max(1.5 * usual, wait / 10))


@helper
def follow_the_majority(clock: Any, times: Array, wait: float) -> None:
    quarter = len(times) // 4
    if times[quarter] > clock.now or times[-1 - quarter] < clock.now - wait:
        clock.now = times[quarter]
    for time in times:
        if clock.now < time <= clock.now + clock.reach:
            clock.now = time
    clock.doubts = times[-1] > clock.now or times[0] < clock.now - wait
