"""Figures of the fields beside the data. Their cost does not grow with n."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bpinn_cli.analysis.prediction import Predictor, summarise
from bpinn_cli.problem.language.calculus import TIME, Jet
from bpinn_cli.problem.schema import Problem, Truth
from bpinn_cli.problem.simulate import is_known, true_values
from bpinn_cli.results.figures import (
    BLUE,
    GREY,
    NARROW_LEGEND,
    RED,
    Picture,
    along,
    label,
    panels,
    some,
)
from bpinn_cli.results.series import place

SIDE, LINE = 44, 200
MOST_DOTS = 800
NEAR = 0.06
"""Data this close to a slice, as a share of each coordinate's range, are drawn on it."""


@dataclass(frozen=True)
class _View:
    """One field in the first experiment, on slices through the middle of the domain."""

    name: str
    predictor: Predictor
    truth: Truth
    points: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, name: str, predictor: Predictor, truth: Truth) -> _View:
        part = predictor.problem.parts[0]
        own = [o.data for o in part.observations if o.of == Jet(name).symbol]
        points = [
            np.empty((0, len(part.domain.coordinates))),
            *(rows.points.numpy() for rows in own),
        ]
        values = [np.empty(0), *(rows.values.numpy() for rows in own)]
        return cls(name, predictor, truth, np.concatenate(points), np.concatenate(values))

    @property
    def problem(self) -> Problem:
        return self.predictor.problem.parts[0]

    @property
    def axes(self) -> list[int]:
        return self.predictor.problem.space.columns(self.name)

    def grid(self, free: Sequence[int], side: int) -> torch.Tensor:
        domain = self.problem.domain
        ticks = [np.linspace(domain.lower[axis], domain.upper[axis], side) for axis in free]
        points = domain.centre.repeat(side ** len(free), 1)
        points[:, free] = torch.from_numpy(np.stack(np.meshgrid(*ticks), -1).reshape(-1, len(free)))
        return points

    def statistics(self, points: torch.Tensor) -> np.ndarray:
        return self.predictor.reduce(Jet(self.name).symbol, points, summarise).numpy()

    def data_near(self, free: Sequence[int], most: int) -> tuple[np.ndarray, np.ndarray]:
        domain, held = self.problem.domain, [a for a in self.axes if a not in free]
        unit = domain.to_unit(torch.from_numpy(self.points)).numpy()
        (near,) = (np.abs(unit[:, held]) <= 2 * NEAR).all(1).nonzero()
        chosen = near[some(len(near), most)]
        return self.points[chosen][:, free], self.values[chosen]

    def title(self, what: str, free: Sequence[int]) -> str:
        domain = self.problem.domain
        centre = domain.centre.tolist()
        held = [place(self.problem, a, centre[a]) for a in self.axes if a not in free]
        return label(f"{what} at {', '.join(held)}" if held else what)


def curves(names: Sequence[str], predictor: Predictor, truth: Truth) -> Picture:
    """The fields that have one argument."""
    columns = 2 if len(names) in (1, 2, 4) else 3
    figure, grid = panels(len(names), columns, 9.9 / columns)
    for axes, name in zip(grid, names, strict=True):
        _profile(_View.of(name, predictor, truth), axes)
    note = "The posterior mean and its 95% band. A dashed line is the truth, where it is known."
    return Picture.of(figure, "functions", "Unknown functions", note + _whose(predictor))


def field(name: str, index: int, predictor: Predictor, truth: Truth) -> Picture:
    view = _View.of(name, predictor, truth)
    figure, (mean, spread, band) = panels(3, width=3.7, height=2.7, right=0.7)
    _maps(view, mean, spread)
    _profile(view, band)
    band.legend(loc="upper left", bbox_to_anchor=(1, 1), **NARROW_LEGEND)
    note = "Dots are measurements of the field itself, thinned, and on a slice only those near it."
    note = note * bool(len(view.values)) + _whose(predictor)
    return Picture.of(figure, f"field_{index + 1}", f"The field {name}", note)


def _whose(predictor: Predictor) -> str:
    labels = list(predictor.problem.experiments)
    return f" This is the experiment {labels[0]}." if labels else ""


def _profile(view: _View, axes: Axes) -> None:
    """Draw the field along its last argument."""
    problem, free = view.problem, view.axes[-1:]
    points, scale = view.grid(free, LINE), along(axes, problem, free[0])
    places, (mean, _, low, high) = scale(points[:, free[0]].numpy()), view.statistics(points)
    at, values = view.data_near(free, MOST_DOTS)
    if len(values):
        axes.plot(scale(at[:, 0]), values, ".", color=GREY, markersize=3, alpha=0.5, label="data")
    axes.fill_between(places, low, high, color=BLUE, alpha=0.3, linewidth=0, label="95% band")
    axes.plot(places, mean, color=BLUE, label="mean")
    if is_known(symbol := Jet(view.name).symbol, problem, view.truth):
        true = true_values(symbol, points, problem, view.truth).numpy()
        axes.plot(places, true, "--", color=RED, linewidth=1, label="truth")
    axes.set_title(view.title(view.name, free))


def _maps(view: _View, mean_axes: Axes, sd_axes: Axes) -> None:
    """Draw the mean and the sd over the field's last two arguments."""
    domain = view.problem.domain
    free = sorted(view.axes[-2:], key=lambda axis: domain.coordinates[axis] != TIME)
    points = view.grid(free, SIDE)
    mean, sd = np.where(domain.outside(points).any(1), np.nan, view.statistics(points)[:2])
    across, up = (points[:, axis].numpy().reshape(SIDE, SIDE) for axis in free)
    for axes, what, values, colours in (
        (mean_axes, "mean", mean, "viridis"),
        (sd_axes, "sd", sd, "magma"),
    ):
        scale = along(axes, view.problem, free[0])
        mesh = axes.pcolormesh(scale(across), up, values.reshape(SIDE, SIDE), cmap=colours)
        axes.figure.colorbar(mesh, axes.inset_axes((1.03, 0, 0.04, 1)), ticks=MaxNLocator(4))
        axes.set_title(view.title(f"{what} of {view.name}", free))
        axes.set_ylabel(label(domain.coordinates[free[1]]))
        if axes is mean_axes:
            at, data = view.data_near(free, MOST_DOTS // 4)
            axes.scatter(
                scale(at[:, 0]),
                at[:, 1],
                12,
                mesh.to_rgba(data),
                edgecolors="white",
                linewidths=0.4,
            )
