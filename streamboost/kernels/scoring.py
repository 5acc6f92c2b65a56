"""The metrics' loops. Each adds a record at a time, so that batch edges alter no bit."""

import math

from streamboost.kernels.jit import helper, kernel
from streamboost.kernels.layout import HOLD, LEARN, RELEASE, Array
from streamboost.kernels.simd import u

# A record's note: what was known when it was predicted, kept until its label comes. NaN is unknown.
KNOWN = 0  # how many classes there were. In a regression, 1 once there was a label
USUAL, LAST = 1, 2  # the majority class or the mean, and the last label
SHARE = 3  # the second class's share of the labels. In a note that is due, the share of the record's own class
NUMBER, TIME = 4, 5  # how many records came before it, and when it came
SEGMENT, WATCHED = 6, 7  # its numbers among the segments and the watched entities
DECISION, FROZEN = 8, 9  # the class that a threshold chose; what a frozen copy predicted
HISTORY, N_HISTORY = 10, 5  # what its entities' own labels suggest
NOTE_WIDTH = HISTORY + N_HISTORY

BINS, REACH = 4096, 16.0  # of a histogram of log-odds, so scores within 0.008 of each other may tie
MIN_PROBABILITY = 1e-15


@kernel
def follow_notes(
    latest: Array, tallies: Array, steps: Array, n_classes: int, notes: Array, held: Array, due: Array, waits: Array
) -> None:
    """Complete each record's note, and give it back in `due` at the step that learns it, with the time it waited.

    `latest` is the note of the next record. `tallies` is (2, classes): their counts and weights. In a regression,
    where `n_classes` is -1, its first row is the count and the sum of the labels.
    """
    n_labels, n_due = 0.0, 0
    for code in range(tallies.shape[1] if n_classes >= 0 else 1):
        n_labels += tallies[0, code]
    for at in range(len(steps)):
        step = steps[at]
        note = held[step.slot] if step.action == RELEASE else notes[at]
        if step.action != RELEASE:
            latest[KNOWN] = n_classes if n_classes >= 0 else min(n_labels, 1.0)
            latest[TIME] = latest[TIME] if math.isnan(note[TIME]) else note[TIME]
            for column in range(TIME + 1):
                note[column] = latest[column]
            latest[NUMBER] += 1
        if step.action == HOLD:
            for column in range(NOTE_WIDTH):
                held[step.slot, column] = note[column]
        if step.action != LEARN and step.action != RELEASE:
            continue
        for column in range(NOTE_WIDTH):
            due[u(n_due), column] = note[column]
        waits[n_due], latest[LAST] = latest[TIME] - note[TIME], step.label
        if n_classes < 0:
            tallies[0, 0], tallies[0, 1] = tallies[0, 0] + 1, tallies[0, 1] + step.label
            latest[USUAL] = tallies[0, 1] / tallies[0, 0]
        else:
            code = int(step.label)
            if code >= note[KNOWN]:  # no model can foresee a class that it has never seen, so Laplace's rule stands in
                due[n_due, SHARE] = 1 / (n_labels + 2)
            elif note[KNOWN] <= 2 and not math.isnan(note[SHARE]):
                due[n_due, SHARE] = note[SHARE] if code else 1 - note[SHARE]
            else:  # a note has no room for the shares of many classes, so those of now are taken
                total = 0.0
                for other in range(tallies.shape[1]):
                    total += tallies[1, other]
                due[n_due, SHARE] = tallies[1, code] / total
            tallies[0, code], tallies[1, code] = tallies[0, code] + 1, tallies[1, code] + step.weight
            if latest[USUAL] < 0 or tallies[0, code] > tallies[0, int(latest[USUAL])]:
                latest[USUAL] = code
            latest[SHARE] = tallies[1, 1] / (tallies[1, 0] + tallies[1, 1])
        n_labels, n_due = n_labels + 1, n_due + 1


@helper
def likeliest(probabilities: Array, known: int) -> int:
    best = 0
    for code in range(1, known):
        best = code if probabilities[code] > probabilities[best] else best
    return best


@helper
def among_known(probabilities: Array, code: int, known: int) -> float:
    if known == len(probabilities):
        return probabilities[code]
    total = 0.0
    for other in range(known):
        total += max(probabilities[other], 1e-300)
    return max(probabilities[code], 1e-300) / total


@helper
def surprise(probability: float) -> float:
    return -math.log(max(probability, MIN_PROBABILITY))


@kernel
def class_terms(labels: Array, tracked: Array, steady: Array, notes: Array, terms: Array, cells: Array) -> None:
    """`terms` is (records, series), in the order of `series.CLASS_SERIES`. `cells` are places in a (2, BINS) histogram.

    An entity with no labels yet falls back on the stream's majority and share.
    """
    for at in range(len(labels)):
        note, own, code = notes[at], terms[at], int(labels[at])
        known = min(int(note[KNOWN]), tracked.shape[1])
        chosen = likeliest(tracked[at], known) if math.isnan(note[DECISION]) else int(note[DECISION])
        constant = surprise(note[SHARE])
        own[0], own[1] = 1.0, chosen == code
        own[2] = surprise(among_known(tracked[at], code, known)) if code < known else constant
        own[3] = likeliest(steady[at], known) == code
        own[4], own[5], own[6] = note[USUAL] == code, note[LAST] == code, constant
        for entity in range(2):
            last, share = note[HISTORY + 2 * entity], note[HISTORY + 2 * entity + 1]
            own[7 + 2 * entity] = (note[USUAL] if math.isnan(last) else last) == code
            has_share = known == 2 and code < 2 and 0 < share < 1
            own[8 + 2 * entity] = surprise(share if code else 1 - share) if has_share else constant
        second = tracked[at, 1] if known == 2 else 0.0
        own[11], own[12], own[13] = code == 1, second, chosen == 1
        own[14], own[15] = chosen == 1 and code == 1, code >= known
        cells[at] = -1
        if tracked.shape[1] == 2 and not math.isnan(second):
            odds = math.log((second + 1e-300) / (1 - second + 1e-300))
            cells[at] = min(code, 1) * BINS + int(min(max((odds + REACH) * (BINS / (2 * REACH)), 0.0), BINS - 1))


@kernel
def add_terms(
    counts: Array,
    sums: Array,
    weights: Array,
    histograms: Array,
    groups: Array,
    terms: Array,
    record_weights: Array,
    cells: Array,
) -> None:
    """Add each record to its group, unless that is negative. A term that is NaN is left out of its series alone."""
    coarseness = 2 * BINS // max(histograms.shape[1], 1)
    for at in range(len(groups)):
        group, weight = groups[at], record_weights[at]
        if group < 0:
            continue
        counts[group] += 1
        for series in range(u(terms.shape[1])):  # with no branch, so that several are added at once
            term = terms[u(at), series]
            sums[u(group), series] += weight * term if term == term else 0.0
            weights[u(group), series] += weight if term == term else 0.0
        if histograms.shape[1] and cells[at] >= 0:
            histograms[group, cells[at] // coarseness] += weight


@kernel
def merge_pairs(groups: Array) -> None:
    """Groups 0 and 1 become group 0, and so on. That leaves the second half empty."""
    for group in range(1, len(groups)):
        merged, own = groups[group // 2], groups[group]
        for at in range(u(len(own))):
            merged[at], own[at] = merged[at] + own[at], 0.0
