"""Figures of the draws: marginals, intervals, pairs and traces."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from xarray import DataArray

from bpinn_cli.results.figures import BLUE, GREY, RED, Picture, label, panels, some
from bpinn_cli.results.mosaic import Mosaic

MOST_MARGINALS = 12
MOST_PAIRED = 10
MOST_NAMED = 25
MOST_DOTS = 600
LONGEST_TRACE = 300
MOST_CHAINS = 8
MARGINALS = (
    "The posterior is blue, the prior grey and a known truth red. The densities are on one scale, "
    "so a prior much wider than the posterior lies along the axis."
)
NARROWEST = 1e-11
"""A range, as a share of its ends, that still has enough floats in it for bins and ticks."""


def _window(draws: np.ndarray, truth: float | None) -> tuple[float, float]:
    """A range that holds nearly all of the draws, and the truth."""
    ends = [*np.quantile(draws, [0.001, 0.999]), *([] if truth is None else [truth])]
    margin = max(0.08 * np.ptp(ends), NARROWEST * np.abs(ends).max()) or 1.0
    return min(ends) - margin, max(ends) + margin


def _finite(draws: DataArray) -> np.ndarray:
    values = draws.to_numpy().ravel()
    return values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)


def _marginal(draws: DataArray, truth: float | None) -> tuple[np.ndarray, ...]:
    """A histogram's density and edges, then places and the prior's density there."""
    values = _finite(draws)
    bins = int(np.clip(len(values) ** 0.5, 5, 40))
    density, edges = np.histogram(values, bins, _window(values, None), density=True)
    places = np.linspace(*_window(values, truth), 200)
    at, prior = (draws.attrs.get(key, [np.nan]) for key in ("prior_at", "prior_density"))
    known = np.interp(places, at, prior, 0, 0) if "prior" in draws.attrs else places * np.nan
    return density, edges, places, known


def marginals(parameters: Mapping[str, DataArray], truth: Mapping[str, float]) -> Picture:
    columns = 3 if len(parameters) in (1, 2, 3, 5, 6) else 4
    figure, grid = panels(len(parameters), columns, 9.9 / columns, 1.9, right=0.3, left=0.3)
    for axes, (name, draws) in zip(grid, parameters.items(), strict=True):
        density, edges, places, prior = _marginal(draws, truth.get(name))
        axes.stairs(density, edges, fill=True, color=BLUE, alpha=0.6)
        axes.plot(places, prior, color=GREY)
        if name in truth:
            axes.axvline(truth[name], color=RED, linestyle="--")
        top = 1.25 * density.max()
        axes.set(xlim=places[[0, -1]], ylim=(-0.02 * top, top), yticks=[])
        axes.spines["left"].set_visible(False)
        axes.set_title(label(name, 100 // columns))
        if columns > 3:
            axes.locator_params("x", nbins=3)
        axes.set_xlabel(label(draws.attrs.get("prior", "derived"), 140 // columns), color=GREY)
    return Picture.of(figure, "marginals", "Prior against posterior", MARGINALS)


def small_marginals(
    parameters: Mapping[str, DataArray], truth: Mapping[str, float], page: int
) -> Picture:
    mosaic = Mosaic()
    for name, draws in parameters.items():
        density, edges, places, prior = _marginal(draws, truth.get(name))
        (low, high), top = places[[0, -1]], 1.1 * density.max()
        mosaic.cell(name, f"{low:.3g} to {high:.3g}", [low, 0], [high, top])
        mosaic.area(edges.repeat(2)[1:-1], np.zeros(2 * len(density)), density.repeat(2))
        mosaic.line(places, prior, GREY)
        if name in truth:
            mosaic.line(np.full(2, truth[name]), np.array([0, top]), RED)
    if page:
        title = "Prior against posterior, continued"
        return Picture.of(mosaic.figure(), f"marginals_{page + 1}", title)
    return Picture.of(mosaic.figure(), "marginals", "Prior against posterior", MARGINALS)


def intervals(families: Mapping[str, Mapping[str, Mapping[str, Any]]]) -> Picture:
    """For statistics by name and then by experiment."""
    count = max(map(len, families.values()))
    columns = 2 if len(families) > 1 and count < MOST_NAMED else 1
    figure, grid = panels(len(families), columns, 9.9 / columns, 2.1)
    for axes, (name, members) in zip(grid, families.items(), strict=True):
        keys, places = ("mean", "q025", "q975"), np.arange(len(members))
        mean, low, high = np.array([[p[k] for k in keys] for p in members.values()], float).T
        axes.vlines(places, low, high, BLUE)
        axes.plot(places, mean, ".", color=BLUE)
        labels = [label(text, 12) for text in members]
        room = 100 // columns // (max(map(len, labels)) + 1)
        step = -(-len(labels) // min(room, MOST_NAMED))
        axes.set_xticks(places[::step], labels[::step])
        axes.set_title(label(name))
    note = "The mean and the 95% interval in each experiment."
    return Picture.of(figure, "experiments", "Each experiment's values", note)


def pairs(parameters: Mapping[str, DataArray], truth: Mapping[str, float]) -> Picture:
    """All cells share one set of axes, since a set for each pair would take seconds."""
    names = list(parameters)[:MOST_PAIRED]
    cells = len(names) - 1
    draws = np.stack([parameters[name].to_numpy().ravel() for name in names])
    low, high = np.array([_window(_finite(parameters[n]), truth.get(n)) for n in names]).T
    dots = (draws[:, some(draws.shape[1], MOST_DOTS)].T - low) / (high - low)
    dots[(dots < 0) | (dots > 1)] = np.nan
    marks = (np.array([truth.get(name, np.nan) for name in names]) - low) / (high - low)
    with np.errstate(invalid="ignore", divide="ignore"):
        correlation = np.corrcoef(draws)

    side = min(1.0 + 1.2 * cells, 8.0)
    whole = side + 0.9
    figure = Figure((whole, whole))
    axes = figure.add_axes((0.7 / whole, 0.7 / whole, side / whole, side / whole))
    rows, columns = np.tril_indices(len(names), -1)
    bottoms = cells - rows
    axes.plot((dots[:, columns] + columns).ravel(), (dots[:, rows] + bottoms).ravel(), ".",
              color=BLUE, alpha=0.35, markersize=3, markeredgewidth=0)  # fmt: skip
    axes.plot(marks[columns] + columns, marks[rows] + bottoms, "+", color=RED, markersize=9)
    steps = np.arange(1, cells + 1)
    axes.hlines(steps, 0, cells + 1 - steps, GREY, linewidth=0.5)
    axes.vlines(steps, 0, cells + 1 - steps, GREY, linewidth=0.5)
    for row, column in zip(rows, columns, strict=True):
        axes.text(column + 0.04, cells - row + 0.96, f"{correlation[row, column]:.2f}", va="top")
    joint = " to " if cells < 5 else "\nto "
    ranges = [
        f"{label(name, 100 // max(cells, 5))}\n{a:.4g}{joint}{b:.4g}"
        for name, a, b in zip(names, low, high, strict=True)
    ]
    axes.set(xlim=(0, cells), ylim=(0, cells))
    axes.set_xticks(steps - 0.5, ranges[:-1])
    axes.set_yticks(steps - 0.5, ranges[:0:-1], rotation=90, va="center", ma="center")
    axes.tick_params(length=0)
    note = "Each cell gives the correlation, and a cross marks the truth where it is known."
    note += f" These are the first {len(names)} parameters." * (len(names) < len(parameters))
    return Picture.of(figure, "pairs", "Pairs", note)


def traces(chains: Mapping[str, np.ndarray]) -> Picture:
    """For (chains, draws) by name."""
    figure, grid = panels(len(chains), height=1.9)
    for axes, (name, values) in zip(grid, chains.items(), strict=True):
        kept = np.arange(0, values.shape[1], -(-values.shape[1] // LONGEST_TRACE))
        axes.plot(kept, values[:MOST_CHAINS, kept].T, linewidth=0.6, alpha=0.8)
        axes.set_title(label(name), loc="right")
        axes.set_xlabel("draw")
    note = "One colour a chain. A field is shown at the probe point where its chains differ most."
    return Picture.of(figure, "traces", "Traces", note)
