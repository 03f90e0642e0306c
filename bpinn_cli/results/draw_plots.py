"""Figures of the draws: marginals, pairs and traces."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from xarray import DataArray

from bpinn_cli.results.figures import BLUE, GREY, NARROW_LEGEND, RED, Picture, label, panels, some

MOST_PAIRED = 12
MOST_DOTS = 600
LONGEST_TRACE = 300
MOST_CHAINS = 8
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


def marginals(parameters: Mapping[str, DataArray], truth: Mapping[str, float]) -> Picture:
    figure, grid = panels(len(parameters), 3 if len(parameters) < 7 else 4)
    for axes, (name, draws) in zip(grid, parameters.items(), strict=True):
        values = _finite(draws)
        low, high = _window(values, truth.get(name))
        bins = int(np.clip(len(values) ** 0.5, 5, 40))
        density, edges = np.histogram(values, bins, _window(values, None), density=True)
        axes.stairs(density, edges, fill=True, color=BLUE, alpha=0.6, label="posterior")
        places = np.linspace(low, high, 200)
        prior = np.interp(places, draws.attrs["prior_at"], draws.attrs["prior_density"], 0, 0)
        axes.plot(places, prior, color=GREY, label="prior")
        if name in truth:
            axes.axvline(truth[name], color=RED, linestyle="--", label="truth")
        top = 1.25 * density.max()
        axes.set(xlim=(low, high), ylim=(-0.02 * top, top), yticks=[])
        axes.set_title(label(f"{name} ~ {draws.attrs['prior']}"))
    grid[0].legend(loc="upper right", bbox_to_anchor=(0, 1), **NARROW_LEGEND)
    note = "Densities on one scale: a prior much wider than the posterior lies along the axis."
    return Picture.of(figure, "marginals", "Marginals", note)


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

    side = min(2.4 * cells, 9.0)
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
    joint = " to " if cells < 6 else "\nto "
    ranges = [
        f"{label(name)}\n{a:.4g}{joint}{b:.4g}" for name, a, b in zip(names, low, high, strict=True)
    ]
    axes.set(xlim=(0, cells), ylim=(0, cells))
    axes.set_xticks(steps - 0.5, ranges[:-1])
    axes.set_yticks(steps - 0.5, ranges[:0:-1], rotation=90, va="center", ma="center")
    axes.tick_params(length=0)
    note = "Each cell gives the correlation, and a cross marks the truth where it is known."
    return Picture.of(figure, "pairs", "Pairs", note)


def traces(chains: Mapping[str, np.ndarray]) -> Picture:
    """For (chains, draws) by name."""
    figure, grid = panels(len(chains), 3 if len(chains) < 7 else 4, height=1.9)
    for axes, (name, values) in zip(grid, chains.items(), strict=True):
        kept = np.arange(0, values.shape[1], -(-values.shape[1] // LONGEST_TRACE))
        axes.plot(kept, values[:MOST_CHAINS, kept].T, linewidth=0.6, alpha=0.8)
        axes.set_title(label(name), loc="right")
        axes.set_xlabel("draw")
    note = "One colour a chain. A field is shown at the probe point where its chains differ most."
    return Picture.of(figure, "traces", "Traces", note)
