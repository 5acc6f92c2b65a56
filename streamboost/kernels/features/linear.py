"""A hashed linear model on ids, categories and text.

Each weight is a Gaussian belief, updated as by a Kalman filter that ignores correlations. A rare token therefore
learns much from its first label and a common one little, with no learning rate. A weight's precision is its prior's,
1, plus what is stored, so that a table of zeros knows nothing. Class k's weight is k places after the token's own.
Of two classes only the second has weights, as has a regression.
"""

from streamboost.kernels.features.layout import DIGEST, MAX_SCORES, FeatureState, Traces
from streamboost.kernels.features.text import add_text_tokens
from streamboost.kernels.jit import helper
from streamboost.kernels.layout import Array
from streamboost.kernels.simd import clip, exp, mix, u

MEAN, GAINED = 0, 1
INTERCEPT_STRENGTH, KEY_STRENGTH, CATEGORY_STRENGTH = 3.0, 0.5, 0.25  # the priors' standard deviations
MAX_GAINED = 1000.0  # so that a common token can still drift
MIN_CURVATURE = 0.1  # times the error: a confident mistake must not cause a huge step


@helper
def gather_tokens(state: FeatureState, traces: Traces, at: int) -> int:
    """Into the scratch, with the intercept's first. Returns how many there are."""
    state.tokens[0], state.strengths[0], count = 0, INTERCEPT_STRENGTH, 1
    for number in range(len(state.groups)):
        group = state.groups[number]
        if traces.keys[at, number] and group.n_parts and (state.repeats[number] or not group.on_trial):
            state.tokens[count], state.strengths[count] = traces.keys[at, number] >> u(8), KEY_STRENGTH
            count += 1
    for number in range(len(state.categories)):
        if traces.categories[at, number]:
            state.tokens[count] = mix(-1 - number, traces.categories[at, number])
            state.strengths[count] = CATEGORY_STRENGTH
            count += 1
    for text in range(len(state.texts)):
        count = add_text_tokens(state, text, traces.digests[at, text * DIGEST :], count)
    return count


@helper
def add_up(state: FeatureState, count: int) -> None:
    n_classes, mask = state.counters[0].n_classes, u(len(state.weights) - 1)
    state.scores[0] = 0.0
    for k in range(n_classes <= 2, max(n_classes, 2)):
        total = 0.0
        for at in range(count):
            total += state.strengths[at] * state.weights[(state.tokens[at] + u(k)) & mask, MEAN]
        state.scores[k] = total


@helper
def write_scores(state: FeatureState, row: Array) -> None:
    """One score leaves out the intercept, whose drift would tell the trees the date. Many are each class's lead."""
    counters, scores = state.counters[0], state.scores
    if counters.n_classes <= 2:
        row[counters.score_columns[0]] = scores[1] - INTERCEPT_STRENGTH * state.weights[1, MEAN]
        return
    best = second = 0
    for k in range(1, counters.n_classes):
        if scores[k] > scores[best]:
            best, second = k, best
        elif scores[k] > scores[second] or second == best:
            second = k
    row[counters.likeliest_column] = best
    for k in range(min(counters.n_classes, MAX_SCORES)):
        row[counters.score_columns[k]] = scores[k] - scores[second if k == best else best]


@helper
def update_weights(state: FeatureState, count: int, label: float, weight: float) -> None:
    """After `add_up`. In a regression the unit of variance is the noise, and the score is added to the mean."""
    counters, scores, weights, mask = state.counters[0], state.scores, state.weights, u(len(state.weights) - 1)
    width, top, total = max(counters.n_classes, 2), scores[0], 0.0
    for k in range(width):
        top = max(top, scores[k])
    for k in range(width):
        total += exp(scores[k] - top)
    for k in range(width <= 2, width):
        chance = exp(scores[k] - top) / total
        error = (label == k) - chance if counters.n_classes else label - counters.mean - scores[k]
        curvature = max(chance * (1 - chance), MIN_CURVATURE * abs(error)) if counters.n_classes else 1.0
        if width > 2 and abs(error) < 0.1 / width:
            continue
        variance = 0.0
        for at in range(count):
            variance += state.strengths[at] ** 2 / (1 + weights[(state.tokens[at] + u(k)) & mask, GAINED])
        step = weight * error / (1 + weight * curvature * variance)
        for at in range(count):
            place, strength = (state.tokens[at] + u(k)) & mask, state.strengths[at]
            precision = 1.0 + weights[place, GAINED]
            weights[place, MEAN] = clip(weights[place, MEAN] + step * strength / precision, 1e30)
            of_others = variance - strength**2 / precision
            gain = weight * curvature * strength**2 / (1 + weight * curvature * max(of_others, 0.0))
            weights[place, GAINED] = min(precision - 1 + gain, MAX_GAINED)
