"""Many small plots on one set of axes, since a set for each would take seconds."""

import numpy as np
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from numpy import ndarray

from bpinn_cli.results.figures import BLUE, DOTS_PER_INCH, GREY, INK, label

COLUMNS = 8
WIDTH, HEIGHT = 1.25, 0.95
"""Of a cell, in inches. The figure then fits a page's width."""
MOST_CELLS = 64
"""And its height."""


class Mosaic:
    """`cell` begins the next plot, and the other methods draw in it."""

    def __init__(self) -> None:
        self.texts: list[tuple[str, str]] = []
        self.lines: list[tuple[ndarray, str]] = []
        self.areas: list[ndarray] = []
        self.dots: list[ndarray] = []

    def cell(self, title: str, footer: str, low: list[float], high: list[float]) -> None:
        row, column = divmod(len(self.texts), COLUMNS)
        self.corner = np.array([column + 0.06, -row - 0.8])
        self.low, self.span = np.array(low), np.subtract(high, low)
        self.texts.append((label(title, 20), footer))
        self.lines.append((self.corner + np.array([[0, 0], [0.88, 0]]), "#bbbbbb"))

    def _placed(self, x: ndarray, y: ndarray) -> ndarray:
        unit = (np.column_stack([x, y]) - self.low) / np.where(self.span > 0, self.span, 1)
        return self.corner + unit.clip(0, 1) * [0.88, 0.58]

    def line(self, x: ndarray, y: ndarray, colour: str = BLUE) -> None:
        self.lines.append((self._placed(x, y), colour))

    def area(self, x: ndarray, low: ndarray, high: ndarray) -> None:
        self.areas.append(self._placed(np.append(x, x[::-1]), np.append(low, high[::-1])))

    def scatter(self, x: ndarray, y: ndarray) -> None:
        self.dots.append(self._placed(x, y))

    def figure(self) -> Figure:
        rows = -(-len(self.texts) // COLUMNS)
        figure = Figure((COLUMNS * WIDTH, rows * HEIGHT), DOTS_PER_INCH)
        axes = figure.add_axes((0, 0, 1, 1), xlim=(0, COLUMNS), ylim=(-rows, 0))
        axes.set_axis_off()
        axes.add_collection(PolyCollection(self.areas, color=BLUE, alpha=0.35, linewidth=0))
        lines, colours = zip(*self.lines, strict=True)
        axes.add_collection(LineCollection(lines, colors=colours, linewidths=0.9))
        if self.dots:
            axes.plot(*np.concatenate(self.dots).T, ".", color=INK, markersize=2.5)
        for index, (title, footer) in enumerate(self.texts):
            row, column = divmod(index, COLUMNS)
            axes.text(column + 0.06, -row - 0.18, title, fontsize=8)
            axes.text(column + 0.06, -row - 0.93, footer, fontsize=7, color=GREY)
        return figure
