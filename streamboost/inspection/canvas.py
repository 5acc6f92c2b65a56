"""Matplotlib charts as inline SVG, whose text stays text at a size that can be read."""

import io
import itertools
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, PINK, SKY, YELLOW = SERIES = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#f0e442"
RED, GREY, INK = "#b3261e", "#aab1bb", "#525c6b"
STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eceef1",
    "xtick.color": INK,
    "ytick.color": INK,
    "lines.linewidth": 1.8,
}
WIDE, NARROW, HEIGHT = 10.4, 3.5, 2.2  # inches
LEFT, RIGHT, BOTTOM, TOP = 0.72, 0.22, 0.48, 0.1
Draw = Callable[[Any], None]


class Canvas:
    def __init__(self) -> None:
        self.numbers = itertools.count()

    def small(self, draw: Draw, left: float = LEFT) -> str:
        return self._svg(draw, NARROW, left)

    def full_width(self, draw: Draw) -> str:
        """Twice, since a wide chart's labels would be tiny on a phone. The page shows the one that fits."""
        return f'<div class="wide">{self._svg(draw, WIDE, LEFT)}</div><div class="narrow">{self.small(draw)}</div>'

    def _svg(self, draw: Draw, width: float, left: float) -> str:
        with self._styled():
            figure, output = Figure((width, HEIGHT)), io.StringIO()
            box = left / width, BOTTOM / HEIGHT, 1 - (left + RIGHT) / width, 1 - (BOTTOM + TOP) / HEIGHT
            axes = figure.add_axes(box)
            for axis, n_ticks in ((axes.xaxis, int(width) + 1), (axes.yaxis, 5)):
                axis.set_major_locator(MaxNLocator(n_ticks, steps=[1, 2, 5, 10]))
                axis.set_major_formatter(FuncFormatter(lambda value, _: short(value)))
            draw(axes)
            figure.savefig(output, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
        return "<svg" + output.getvalue().partition("<svg")[2]

    @contextmanager
    def _styled(self) -> Iterator[None]:
        # Each chart needs ids of its own: a clip path is not found in a hidden twin.
        style: Any = STYLE | {"svg.hashsalt": str(next(self.numbers))}
        with matplotlib.style.context(style, after_reset=True), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text, in its own fonts
            yield


def as_percent(*axes: Any) -> None:
    for axis in axes:
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:.4g}%"))


def short(value: float) -> str:
    for least, unit, suffix in ((1e12, 1, ""), (1e9, 1e9, "G"), (1e6, 1e6, "M"), (2500, 1e3, "k")):  # not years
        if abs(value) >= least:
            return f"{value / unit:.5g}{suffix}"
    return f"{value:.5g}"
