"""Figures of the fields beside the data. Their cost does not grow with n."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.collections import Collection
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from matplotlib.tri import Triangulation

from bpinn_cli.analysis.prediction import Predictor, summarise
from bpinn_cli.problem.language.calculus import TIME, Jet
from bpinn_cli.problem.schema import Problem, Truth
from bpinn_cli.problem.simulate import is_known, true_values
from bpinn_cli.results.figures import (
    BLUE,
    COLOURS,
    GREY,
    NARROW_LEGEND,
    RED,
    Picture,
    along,
    label,
    panels,
    some,
)
from bpinn_cli.results.plane_fields import nodes_of, own_mesh
from bpinn_cli.results.series import place
from bpinn_cli.solvers.exact.draws import SolvedDraws
from bpinn_cli.solvers.exact.unknowns import qualified

SIDE, LINE = 44, 200
QUARTERS = [[0, 3, 5], [3, 1, 4], [5, 4, 2], [3, 4, 5]]
MOST_DOTS = 800
MOST_EXPERIMENTS = 6
NEAR = 0.06
"""Data this close to a slice, as a share of each coordinate's range, are drawn on it."""


@dataclass(frozen=True)
class _View:
    """One field in the predictor's experiment, on slices through the middle of the domain."""

    name: str
    predictor: Predictor
    truth: Truth
    points: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, name: str, predictor: Predictor, truth: Truth) -> _View:
        part = predictor.problem.parts[predictor.part]
        truth = truth.experiments.get(_experiment(predictor), truth)
        own = [o.data for o in part.observations if o.of == Jet(name).symbol]
        points = [
            np.empty((0, len(part.domain.coordinates))),
            *(rows.points.numpy() for rows in own),
        ]
        values = [np.empty(0), *(rows.values.numpy() for rows in own)]
        return cls(name, predictor, truth, np.concatenate(points), np.concatenate(values))

    @property
    def problem(self) -> Problem:
        return self.predictor.problem.parts[self.predictor.part]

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
        """NaN outside the domain."""
        found = self.predictor.reduce(Jet(self.name).symbol, points, summarise).numpy()
        return np.where(self.outside(points), np.nan, found)

    def outside(self, points: torch.Tensor) -> np.ndarray:
        domain = self.problem.domain
        if domain.plane and not set(domain.plane.axes) <= set(self.axes):
            domain = domain.unshaped
        return domain.outside(points).any(1).numpy()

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
        for own, colour in zip(shown_parts(predictor), COLOURS, strict=False):
            _profile(_View.of(name, own, truth), axes, colour)
    if labels := list(predictor.problem.experiments)[:MOST_EXPERIMENTS]:
        lines = [Line2D([], [], color=colour) for colour in COLOURS]
        grid[0].legend(lines[: len(labels)], [label(own, 16) for own in labels], **NARROW_LEGEND)
    note = "The posterior mean and its 95% band. A dashed line is the truth, where it is known."
    return Picture.of(figure, "functions", "Unknown functions", note + _left_out(predictor))


def conditions(missing: Sequence[tuple[Predictor, str, str]]) -> Picture:
    """Those of `missing_functions`."""
    columns = 2 if len(missing) in (1, 2, 4) else 3
    figure, grid = panels(len(missing), columns, 9.9 / columns)
    for axes, (predictor, name, coordinate) in zip(grid, missing, strict=True):
        view = _View.of(name, predictor, Truth({}, {}))
        axis = view.problem.domain.coordinates.index(coordinate)
        _band(view, axes, axis, BLUE)
        axes.set_title(label(qualified(name, _experiment(predictor))))
    note = "The problem leaves these out, so they were inferred: the mean and its 95% band."
    return Picture.of(figure, "conditions", "Inferred conditions", note + _left_out(missing[0][0]))


def missing_functions(predictor: Predictor) -> list[tuple[Predictor, str, str]]:
    """The conditions that the exact solver infers along a coordinate, each with that."""
    if not isinstance(draws := predictor.fields[0], SolvedDraws):
        return []
    return [
        (own, missing.name, missing.along)
        for own in shown_parts(predictor)
        for missing in draws.equations.structures[own.part].missing
        if isinstance(missing.along, str) and missing.along in own.problem.domain.coordinates
    ]


def shown_parts(predictor: Predictor) -> list[Predictor]:
    return list(map(predictor.of_part, range(min(len(predictor.problem.parts), MOST_EXPERIMENTS))))


def field(name: str, index: int, predictor: Predictor, truth: Truth) -> Picture:
    view = _View.of(name, predictor, truth)
    figure, (mean, spread, band) = panels(3, width=3.7, height=2.7, right=0.7)
    _maps(view, mean, spread)
    _profile(view, band)
    band.legend(loc="upper left", bbox_to_anchor=(1, 1), **NARROW_LEGEND)
    note = "Dots are measurements of the field itself, thinned, and on a slice only those near it."
    note = note * bool(len(view.values)) + _left_out(predictor)
    stem = f"field_{index + 1}" + f"_{predictor.part + 1}" * bool(predictor.part)
    return Picture.of(figure, stem, f"The field {qualified(name, _experiment(predictor))}", note)


def _experiment(predictor: Predictor) -> str:
    return [*predictor.problem.experiments, ""][predictor.part]


def _left_out(predictor: Predictor) -> str:
    count = len(predictor.problem.parts)
    note = f" The first {MOST_EXPERIMENTS} of {count} experiments are drawn."
    return note * (count > MOST_EXPERIMENTS)


def _band(view: _View, axes: Axes, axis: int, colour: str) -> Callable[[np.ndarray], np.ndarray]:
    """Return the map from the coordinate's values to places."""
    points, scale = view.grid([axis], LINE), along(axes, view.problem, axis)
    places, (mean, _, low, high) = scale(points[:, axis].numpy()), view.statistics(points)
    axes.fill_between(places, low, high, color=colour, alpha=0.3, linewidth=0, label="95% band")
    axes.plot(places, mean, color=colour, label="mean")
    return scale


def _profile(view: _View, axes: Axes, colour: str = BLUE) -> None:
    """Draw the field along its last argument."""
    problem, free = view.problem, view.axes[-1:]
    points, scale = view.grid(free, LINE), _band(view, axes, free[0], colour)
    places = scale(points[:, free[0]].numpy())
    at, values = view.data_near(free, MOST_DOTS)
    if len(values):
        style: dict[str, Any] = {"color": GREY, "markersize": 3, "alpha": 0.5, "zorder": 0.5}
        axes.plot(scale(at[:, 0]), values, ".", label="data", **style)
    if is_known(symbol := Jet(view.name).symbol, problem, view.truth):
        true = true_values(symbol, points, problem, view.truth).numpy()
        true = np.where(view.outside(points), np.nan, true)
        axes.plot(places, true, "--", color=RED, linewidth=1, label="truth")
    axes.set_title(view.title(view.name, free))


def _maps(view: _View, mean_axes: Axes, sd_axes: Axes) -> None:
    """Draw the mean and the sd over two of the field's arguments: of three, not over t."""
    domain = view.problem.domain
    free = sorted(view.axes, key=lambda axis: domain.coordinates[axis] != TIME)[-2:]
    if (mesh := own_mesh(view.predictor)) and TIME not in (domain.coordinates[a] for a in free):
        points, cells = nodes_of(view.predictor, mesh)
    else:
        points, cells = view.grid(free, SIDE), None
    mean, sd = view.statistics(points)[:2]
    across, up = points[:, free].numpy().T
    for axes, what, values, colours in (
        (mean_axes, "mean", mean, "viridis"),
        (sd_axes, "sd", sd, "magma"),
    ):
        scale = along(axes, view.problem, free[0])
        image: Collection
        if cells is None:
            grids = (part.reshape(SIDE, SIDE) for part in (scale(across), up, values))
            image = axes.pcolormesh(*grids, cmap=colours)
        else:
            quarters = Triangulation(across, up, cells[:, QUARTERS].reshape(-1, 3))
            image = axes.tripcolor(quarters, values, shading="gouraud", cmap=colours)
            axes.margins(0)
        axes.figure.colorbar(image, axes.inset_axes((1.03, 0, 0.04, 1)), ticks=MaxNLocator(4))
        axes.set_title(view.title(f"{what} of {view.name}", free))
        axes.set_ylabel(label(domain.coordinates[free[1]]))
        if axes is mean_axes:
            at, data = view.data_near(free, MOST_DOTS // 4)
            axes.scatter(
                scale(at[:, 0]),
                at[:, 1],
                12,
                image.to_rgba(data),
                edgecolors="white",
                linewidths=0.4,
            )
