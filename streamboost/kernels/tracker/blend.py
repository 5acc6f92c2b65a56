"""The blend of the tracker's signals.

The tracked score is the steady score plus a weighted sum of the signals. The weights are learned online, by Newton's
method with forgetting. Each record adds its quadratic to a recent loss, of which only the HESSIAN and the SLOPES at
the present COEFFICIENTS are kept, as the rows of one array. With one signal, squared error and no ridge:

    signal   label - steady   correction   gradient   slope         Hessian     move    coefficient
      2            1           2 * 0          -1      0 - 1 * 2     0 + 2 * 2   2 / 4      0.5
      2            2           2 * 0.5        -1      0 - 1 * 2     4 + 2 * 2   2 / 8      0.75

That is least squares on both records, though neither was kept. With many signals no matrix is inverted: each record
moves a few of the coefficients, one by one. The ridge holds the weight of a useless signal near 0.

`inputs` are lanes as wide as a row of the array.
"""

from typing import Any

from streamboost.kernels.counters import Counters
from streamboost.kernels.drift import HALF_LATE
from streamboost.kernels.jit import helper
from streamboost.kernels.layout import (
    RECEIPT,
    SIGNALS,
    STEADY_SCORE,
    Array,
    Outputs,
)
from streamboost.kernels.loss import CompiledLoss, count_outputs, pick, target, to_means
from streamboost.kernels.simd import count, group_sums, lane, load, store, u

COEFFICIENTS, SLOPES, HESSIAN = 0, 1, 2
TURNS, MAX_TURNS = 3, 11  # records in which each coefficient moves once: at first, and when they have settled


@helper
def evaluate(model: Array, inputs: Any) -> float:
    return lane(group_sums(load(model, COEFFICIENTS, inputs) * inputs, 1), 0)


@helper
def observe(model: Array, inputs: Any, values: Array, gradient: float, hessian: float, keep: float) -> None:
    """Add one record's quadratic to the recent loss. `values` are the inputs that are in use, as an array."""
    width, scaled = count(inputs), inputs * hessian
    store(model, u(SLOPES) * width, load(model, u(SLOPES) * width, inputs) * keep + inputs * gradient)
    for row in range(u(len(values))):
        at = (u(HESSIAN) + row) * width
        store(model, at, load(model, at, inputs) * keep + scaled * values[row])


@helper
def turns_of(counters: Counters) -> int:
    return min(TURNS + counters.tracker.tracked // 512, MAX_TURNS)


@helper
def descend(model: Array, like: Any, size: int, turn: int, turns: int, ridge: float) -> None:
    """Minimise along some of the coordinates. What that leaves undone stays in the slopes, for later turns."""
    width = count(like)
    slopes = load(model, u(SLOPES) * width, like)
    for row in range(u(turn) % u(turns), u(size), u(turns)):
        stiffness = model[u(HESSIAN) + row, row] * 1.0001 + ridge
        if stiffness > 0:
            move = (lane(slopes, row) + ridge * model[COEFFICIENTS, row]) * (-1 / stiffness)
            model[COEFFICIENTS, row] += move
            slopes = slopes + load(model, (u(HESSIAN) + row) * width, like) * move
    store(model, u(SLOPES) * width, slopes)


BLEND_MEMORY, BLEND_RIDGE = 2500.0, 8.0  # the first in labels
BLEND_DELAYS = 200  # within one delay a signal is right or wrong for all records at once, so it is judged over many
TURBULENT = 3.0  # times the usual squared error
SETTLED = 0.005  # among many classes, those with a gradient below this are skipped


@helper
def blended(blend: Array, receipt: Array, output: int) -> float:
    return receipt[output, STEADY_SCORE] + evaluate(blend, load(receipt, u(output) * u(RECEIPT), SIGNALS))


@helper
def noise_of(counters: Counters) -> float:
    """A ridge is a multiple of this, so that the unit of a regression does not matter."""
    own = counters.tracker
    return own.squares / own.curvature if counters.labels.translates and own.curvature > 0 else 1.0


@helper
def calmness(counters: Counters) -> float:
    """A weight. A holiday's errors are many times the usual ones, but if its labels are late they are one lesson."""
    own = counters.tracker
    is_turbulent = counters.slots.lag > HALF_LATE and own.squares > TURBULENT * own.usual_squares > 0
    return TURBULENT * own.usual_squares / own.squares if is_turbulent else 1.0


@helper
def bounded_derivatives(loss: CompiledLoss, counters: Counters, wanted: float, mean: float) -> tuple[float, float]:
    """The gradient and Hessian, such that one surprise cannot cause a huge Newton step."""
    gradient, hessian = loss.gradient(wanted, mean), loss.hessian(wanted, mean)
    return gradient, hessian if counters.labels.translates else max(hessian, 0.1 * abs(gradient))


@helper
def update_blend(
    loss: CompiledLoss,
    outputs: Outputs,
    counters: Counters,
    blend: Array,
    receipt: Array,
    means: Array,
    label: float,
    weight: float,
) -> None:
    """Learn from the signals on the receipt, so that those which help only with instant labels lose their weight.

    All classes share one set of weights.
    """
    width, own = count_outputs(outputs, receipt), counters.tracker
    memory = BLEND_MEMORY + min(BLEND_DELAYS * counters.slots.lag, counters.stream.horizon)
    keep = 1 - 1 / memory
    for k in range(width):
        means[k] = blended(blend, receipt, k)
    to_means(loss, outputs, means, 1, width)
    if not counters.labels.classifies:
        rate = max(1 / own.tracked, 0.002) if own.curvature > 0 else 1.0
        own.squares += rate * (loss.gradient(label, means[0]) ** 2 - own.squares)
        own.curvature += rate * (loss.hessian(label, means[0]) - own.curvature)
        usual = min(own.squares, 2 * TURBULENT * own.usual_squares) if rate < 1 and own.usual_squares else own.squares
        own.usual_squares += max(rate / (1 + counters.slots.lag / 50), 1 / own.tracked) * (usual - own.usual_squares)
        own.usual_squares = max(own.usual_squares, own.squares / 1000)  # labels may have been constant until now
    for k in range(width):
        wanted = target(outputs, label, k)
        gradient, hessian = bounded_derivatives(loss, counters, wanted, means[k])
        if not pick(outputs, 0, 1) or wanted or gradient > SETTLED:
            signals = load(receipt, k * u(RECEIPT), SIGNALS)
            observe(blend, signals, receipt[k, :SIGNALS], weight * gradient, weight * hessian, keep)
            keep = 1.0
    ridge = BLEND_RIDGE * noise_of(counters) * memory / BLEND_MEMORY
    descend(blend, load(receipt, 0, SIGNALS), SIGNALS, counters.history.learned, turns_of(counters), ridge)
