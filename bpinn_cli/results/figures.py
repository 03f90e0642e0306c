"""What every figure shares: its look, a grid of panels, and being made into an image."""

import io
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter

from bpinn_cli.problem.clock import DAY
from bpinn_cli.results.text import printable

if TYPE_CHECKING:
    from bpinn_cli.problem.schema import Problem

INK = "#1c1c1c"
BLUE, ORANGE, GREEN, RED, GREY = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#666666"
COLOURS = [BLUE, ORANGE, GREEN, RED, "#cc79a7", "#56b4e9", GREY]
STYLE: dict[Any, Any] = {
    "axes.prop_cycle": matplotlib.rcsetup.cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.formatter.limits": (-3, 5),
    "axes.titlesize": 9,
    # A fixed height spares matplotlib from measuring every label to place the title.
    "axes.titley": 1.03,
    "font.size": 8.5,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    # A dollar sign in a user's name is not mathematics.
    "text.parse_math": False,
    "text.usetex": False,
}
NARROW_LEGEND: dict[str, Any] = {
    "borderaxespad": 0.2,
    "borderpad": 0,
    "fontsize": 7.5,
    "handlelength": 1,
    "handletextpad": 0.3,
}
DOTS_PER_INCH = 110
LEFT, RIGHT, BELOW, ABOVE = 0.75, 0.15, 0.52, 0.36
"""A panel's margins in inches. Automatic layout would double the time that a figure takes."""
LONGEST_LABEL = 44
_DRAWING = threading.RLock()
"""matplotlib's settings are global, so threads must take turns."""


@dataclass(frozen=True)
class Picture:
    """`name` is the stem of its file."""

    name: str
    title: str
    note: str
    png: bytes

    @classmethod
    def of(cls, figure: Figure, name: str, title: str, note: str = "") -> Picture:
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=DOTS_PER_INCH, pil_kwargs={"compress_level": 2})
        return cls(name, title, note, image.getvalue())


@contextmanager
def styled() -> Iterator[None]:
    with _DRAWING, matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "AutoDateLocator was unable")
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def panels(
    count: int,
    columns: int = 3,
    width: float = 3.3,
    height: float = 2.4,
    right: float = RIGHT,
    left: float = LEFT,
) -> tuple[Figure, list[Axes]]:
    """`count` panels of this size in inches, in rows of at most `columns`."""
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Figure((columns * width, rows * height), DOTS_PER_INCH)
    for index in range(count):
        row, column = divmod(index, columns)
        axes = figure.add_axes((
            (column + left / width) / columns,
            (rows - 1 - row + BELOW / height) / rows,
            (1 - (left + right) / width) / columns,
            (1 - (BELOW + ABOVE) / height) / rows,
        ))  # fmt: skip
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
        axes.xaxis.set_label_coords(0.5, -0.28 / (height - BELOW - ABOVE))
        axes.yaxis.set_label_coords(-0.55 / (width - left - right), 0.5)
    return figure, figure.axes


def log_log(axes: Axes) -> None:
    """Call it once the data are drawn, since the ticks depend on their range."""
    axes.set(xscale="log", yscale="log")
    low, high = axes.get_ylim()
    if high < 1.001 * low:  # Values that differ only by rounding have equal logarithms.
        axes.set_ylim(low / 2, 2 * high)
    for axis, (low, high) in ((axes.xaxis, axes.get_xlim()), (axes.yaxis, axes.get_ylim())):
        steps = (1.0,) if high > 300 * low else (1.0, 3.0) if high > 30 * low else (1.0, 2.0, 5.0)
        axis.set_major_locator(LogLocator(subs=steps) if high > 4 * low else MaxNLocator(4))
        axis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axis.set_minor_locator(NullLocator())


def along(axes: Axes, problem: Problem, axis: int) -> Callable[[np.ndarray], np.ndarray]:
    """Label the horizontal axis for a coordinate, and return the map from its values to places."""
    name, clock = problem.domain.coordinates[axis], problem.clock
    if not (clock and name == "t"):
        axes.set_xlabel(label(name))
        return lambda values: values
    inches = axes.get_position().width * axes.figure.bbox.width / DOTS_PER_INCH
    locator = AutoDateLocator(minticks=2, maxticks=max(4, int(1.2 * inches)))
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    start = date2num(clock.start.replace(tzinfo=None))
    return lambda values: start + values * clock.seconds / DAY


def label(text: str, longest: int = LONGEST_LABEL) -> str:
    """Cut in the middle, since names often differ only at their ends."""
    text, half = printable(text), longest // 2
    return text if len(text) <= longest else f"{text[: half - 1]}…{text[-half:]}"


def some(count: int, most: int) -> np.ndarray:
    """The indices of at most `most` items. An even stride could follow one line of a grid."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))
