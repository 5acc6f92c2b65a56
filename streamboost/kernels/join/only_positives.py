"""Notices labels that are sent only for positives, which would teach a model to always answer so."""

from typing import Any

from streamboost.kernels.jit import helper
from streamboost.kernels.join.tables import record_of
from streamboost.kernels.layout import Array

MIN_STREAK = 10
STRAYS = 0.05  # such as reports that turned out false
# The latest labels, for as long as nearly all are alike. `unlabelled` counts the records that are known, meanwhile,
# to get none. While that is only suspected the join `holds` labels back, and once it is known the run is `refused`.
STREAK = record_of("label length strays unlabelled holds refused", "longest_delay")


@helper
def extend_streak(streak: Any, label: float, delay: float) -> None:
    if streak.length and label == streak.label:
        streak.length, streak.longest_delay = streak.length + 1, max(streak.longest_delay, delay)
        return
    streak.strays += 1
    if streak.strays > STRAYS * streak.length + (streak.length >= MIN_STREAK):
        streak.label, streak.length, streak.longest_delay = int(label), 1, delay
        streak.strays = streak.unlabelled = streak.holds = 0


@helper
def is_most_of(streak: Any, n_labels: int) -> bool:
    """If not, labels have varied, and a blank in a file's last rows may only be a slower class that has yet to come."""
    return n_labels < 2 * streak.length + MIN_STREAK


@helper
def is_outnumbered(streak: Any, reportable: Array, unlabelled: int) -> bool:
    return MIN_STREAK <= streak.length < unlabelled and reportable[streak.label]
