"""Figures of the fields beside the data, and of the residuals. Their cost does not grow with n."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bpinn_cli.analysis.prediction import Predictor, summarise
from bpinn_cli.problem.language.calculus import Jet
from bpinn_cli.problem.schema import Truth
from bpinn_cli.problem.simulate import is_known, true_values
from bpinn_cli.results.figures import (
    BLUE,
    GREY,
    NARROW_LEGEND,
    ORANGE,
    RED,
    Picture,
    label,
    panels,
    some,
)
from bpinn_cli.results.inference_data import Observed

NETWORKS, DRAWS = 48, 192
SIDE, LINE = 44, 200
MOST_DOTS = 800
NEAR = 0.06
"""Data this close to a slice, as a share of each coordinate's range, are drawn on it."""
BINS = 20


@dataclass(frozen=True)
class _View:
    """One field, on slices through the middle of the domain."""

    name: str
    predictor: Predictor
    truth: Truth
    points: np.ndarray
    values: np.ndarray

    @property
    def axes(self) -> list[int]:
        return self.predictor.problem.space.columns(self.name)

    def grid(self, free: Sequence[int], side: int) -> torch.Tensor:
        domain = self.predictor.problem.domain
        ticks = [np.linspace(domain.lower[axis], domain.upper[axis], side) for axis in free]
        points = domain.centre.repeat(side ** len(free), 1)
        points[:, free] = torch.from_numpy(np.stack(np.meshgrid(*ticks), -1).reshape(-1, len(free)))
        return points

    def statistics(self, points: torch.Tensor) -> np.ndarray:
        return self.predictor.reduce(Jet(self.name).symbol, points, summarise).numpy()

    def data_near(self, free: Sequence[int], most: int) -> tuple[np.ndarray, np.ndarray]:
        domain, held = self.predictor.problem.domain, [a for a in self.axes if a not in free]
        unit = domain.to_unit(torch.from_numpy(self.points)).numpy()
        (near,) = (np.abs(unit[:, held]) <= 2 * NEAR).all(1).nonzero()
        chosen = near[some(len(near), most)]
        return self.points[chosen][:, free], self.values[chosen]

    def title(self, what: str, free: Sequence[int]) -> str:
        domain = self.predictor.problem.domain
        held = [
            f"{domain.coordinates[a]}={domain.centre[a]:.3g}" for a in self.axes if a not in free
        ]
        return label(f"{what} at {', '.join(held)}" if held else what)


def field(
    name: str, index: int, predictor: Predictor, truth: Truth, observed: Sequence[Observed]
) -> Picture:
    domain = predictor.problem.domain
    own = [o for o in observed if o.of == name]
    points = np.concatenate([np.empty((0, len(domain.coordinates))), *(o.points for o in own)])
    values = np.concatenate([np.empty(0), *(o.values for o in own)])
    view = _View(name, predictor.thinned(DRAWS, NETWORKS), truth, points, values)
    if len(view.axes) == 1:
        figure, (band, spread) = panels(2, width=5.2, height=2.9, right=0.7)
        places, sd = _profile(view, band)
        spread.plot(places, sd, color=BLUE)
        spread.set(title=label(f"sd of {name}"), xlabel=band.get_xlabel(), ylim=(0, None))
    else:
        figure, (mean, spread, band) = panels(3, width=3.9, height=2.9, right=0.7)
        _maps(view, mean, spread)
        _profile(view, band)
    note = "Dots are measurements of the field itself, thinned, and on a slice only those near it."
    return Picture.of(figure, f"field_{index + 1}", f"The field {name}", note if own else "")


def _profile(view: _View, axes: Axes) -> tuple[np.ndarray, np.ndarray]:
    """Draw the field along its last argument, and return the places and the sd there."""
    problem, free = view.predictor.problem, view.axes[-1:]
    points = view.grid(free, LINE)
    places, (mean, sd, low, high) = points[:, free[0]].numpy(), view.statistics(points)
    at, values = view.data_near(free, MOST_DOTS)
    if len(values):
        axes.plot(at[:, 0], values, ".", color=GREY, markersize=3, alpha=0.5, label="data")
    axes.fill_between(places, low, high, color=BLUE, alpha=0.3, linewidth=0, label="95% band")
    axes.plot(places, mean, color=BLUE, label="mean")
    if is_known(symbol := Jet(view.name).symbol, problem, view.truth):
        true = true_values(symbol, points, problem, view.truth).numpy()
        axes.plot(places, true, "--", color=RED, linewidth=1, label="truth")
    axes.set(title=view.title(view.name, free), xlabel=label(problem.domain.coordinates[free[0]]))
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), **NARROW_LEGEND)
    return places, sd


def _maps(view: _View, mean_axes: Axes, sd_axes: Axes) -> None:
    """Draw the mean and the sd over the field's last two arguments."""
    domain, free = view.predictor.problem.domain, view.axes[-2:]
    points = view.grid(free, SIDE)
    mean, sd = np.where(domain.outside(points).any(1), np.nan, view.statistics(points)[:2])
    across, up = (points[:, axis].numpy().reshape(SIDE, SIDE) for axis in free)
    for axes, what, values, colours in (
        (mean_axes, "mean", mean, "viridis"),
        (sd_axes, "sd", sd, "magma"),
    ):
        mesh = axes.pcolormesh(across, up, values.reshape(SIDE, SIDE), cmap=colours)
        axes.figure.colorbar(mesh, axes.inset_axes((1.03, 0, 0.04, 1)), ticks=MaxNLocator(4))
        axes.set_title(view.title(f"{what} of {view.name}", free))
        axes.set_xlabel(label(domain.coordinates[free[0]]))
        axes.set_ylabel(label(domain.coordinates[free[1]]))
        if axes is mean_axes:
            at, data = view.data_near(free, MOST_DOTS // 4)
            axes.scatter(
                at[:, 0], at[:, 1], 12, mesh.to_rgba(data), edgecolors="white", linewidths=0.4
            )


def residuals(observed: Sequence[Observed], coordinates: Sequence[str]) -> Picture:
    """A row for each observation: its histogram, then the coordinates that it varies along."""
    rows = [(o, [i for i, x in enumerate(o.points.T) if x.min() < x.max()][:5]) for o in observed]
    counts = [1 + len(varied) for _, varied in rows]
    figure, grid = panels(sum(counts), 4 if max(counts) in (2, 4) else 3, height=2.1)
    remaining = iter(grid)
    for observation, varied in rows:
        finite = np.isfinite(observation.residuals)
        values, axes = observation.residuals[finite], next(remaining)
        reach = np.abs(values).max(initial=4.0)
        counted, edges = np.histogram(values, 30, (-reach, reach))
        density = counted / (max(len(values), 1) * (edges[1] - edges[0]))
        axes.stairs(density, edges, fill=True, color=BLUE, alpha=0.6)
        places = np.linspace(-4, 4, 81)
        axes.plot(places, np.exp(-(places**2) / 2) / np.sqrt(2 * np.pi), color=GREY)
        axes.set(title=label(observation.name), xlabel="residual / sigma", yticks=[])
        for axis in varied:
            axes, along = next(remaining), observation.points[finite, axis]
            dots = some(len(values), MOST_DOTS)
            axes.plot(along[dots], values[dots], ".", color=BLUE, markersize=3, alpha=0.4)
            axes.axhline(0, color=GREY, linewidth=0.6)
            if len(values) >= 5 * BINS:
                totals, edges = np.histogram(along, BINS, weights=values)
                sizes = np.histogram(along, BINS)[0]
                centres = (edges[1:] + edges[:-1]) / 2
                axes.plot(centres[sizes > 0], totals[sizes > 0] / sizes[sizes > 0], color=ORANGE)
            axes.set(title=label(observation.name), xlabel=label(coordinates[axis]))
    note = (
        "Measurement minus posterior mean, over sigma, beside a standard normal density. "
        "An orange line is the mean in bins of all the data, and should show no pattern."
    )
    return Picture.of(figure, "residuals", "Residuals", note)
