"""Figures of the measurements beside what the posterior expects of them."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from matplotlib.axes import Axes
from numpy import ndarray

from bpinn_cli.analysis.prediction import Predictor
from bpinn_cli.analysis.predictive import mean_and_interval, observed_bands
from bpinn_cli.problem.language.calculus import TIME
from bpinn_cli.problem.schema import Problem
from bpinn_cli.results.figures import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    Picture,
    along,
    label,
    panels,
    some,
)
from bpinn_cli.results.mosaic import Mosaic
from bpinn_cli.results.series import Series

MOST_PANELS = 9
MANY_DOTS, MOST_DOTS = 150, 800
MOST_COLUMNS = 6
LINE = 160
SAMPLES = 300_000
"""New measurements that are drawn for each panel's band."""
BINS = 20


def worst_first(series: Sequence[Series], residuals: Mapping[str, ndarray]) -> list[Series]:
    def misfit(one: Series) -> float:
        squares = residuals[one.observation.name][one.merged] ** 2
        return float(np.nan_to_num((squares - 1).sum() / len(squares) ** 0.5, nan=np.inf))

    return sorted(series, key=misfit, reverse=True)


def fit(
    predictor: Predictor, series: Sequence[Series], residuals: Mapping[str, ndarray]
) -> Picture:
    note = (
        "Dots are measurements. The line is the posterior mean, the dark band holds the true value "
        "with 95% probability, and the light band a new measurement."
    )
    if len(series) > MOST_PANELS:
        note += f" These 6 of {len(series)} series run from the worst fitted to the best."
        ranked = worst_first(series, residuals)
        series = [ranked[round(rank)] for rank in np.linspace(0, len(ranked) - 1, 6)]
    columns = 2 if len(series) == 4 else min(len(series), 3)
    figure, grid = panels(len(series), columns, 9.9 / columns, 2.9 if len(series) < 3 else 2.4)
    for axes, one in zip(grid, series, strict=True):
        _panel(axes, predictor.of_part(one.part), one)
    if any(one.axis is None for one in series):
        note += " Scattered measurements are set against their fitted values."
    if any(one.observation.data.censored is not None for one in series):
        note += " A triangle is a limit, and points to where the value lies."
    return Picture.of(figure, "fit", "The fit", note)


def _panel(axes: Axes, predictor: Predictor, series: Series) -> None:
    part, o, axis = predictor.problem.parts[series.part], series.observation, series.axis
    rows = series.rows[some(len(series.rows), MOST_DOTS)]
    points, values = o.data.points[rows], o.data.values.numpy()[rows]
    columns = {name: own[rows] for name, own in o.data.columns.items()}
    # What depends on a file's other columns is known only at its rows.
    is_curve = axis is not None and not columns
    places = _curve(part, points, axis) if axis is not None and is_curve else points
    samples = min(SAMPLES // len(places), 2000)
    signal, measured = observed_bands(predictor, o, places, columns, samples)
    if axis is None:
        at = line = signal[0]
        axes.set_xlabel("fitted")
    else:
        scale = along(axes, part, axis)
        at, line = scale(points[:, axis].numpy()), scale(places[:, axis].numpy())
    order = line.argsort(kind="stable")
    for (_, low, high), alpha in ((measured, 0.18), (signal, 0.4)):
        axes.fill_between(line[order], low[order], high[order], color=BLUE, alpha=alpha, lw=0)
    sides = np.zeros(len(rows)) if o.data.censored is None else o.data.censored.numpy()[rows]
    is_dense = len(rows) > MANY_DOTS
    size = 3 if is_dense else 6
    for side, marker in ((0, "."), (-1, "v"), (1, "^")):
        if (own := sides == side).any():
            axes.plot(at[own], values[own], marker, color=INK, ms=size, mew=0, zorder=3)
    axes.plot(line[order], signal[0, order], color=BLUE, linewidth=1, zorder=2 + 2 * is_dense)
    # A forecast that runs away must not flatten the data.
    (bottom, top), reach = axes.get_ylim(), np.ptp(values) or np.inf
    axes.set_ylim(max(bottom, values.min() - 2 * reach), min(top, values.max() + 2 * reach))
    axes.set_title(label(series.title))


def _curve(part: Problem, points: torch.Tensor, axis: int) -> torch.Tensor:
    """Across the domain: through the measurements, and both sides of each event."""
    domain = part.domain
    low, high = domain.lower[axis], domain.upper[axis]
    if axis in domain.ball:
        low, high = float(points[:, axis].min()), float(points[:, axis].max())
    places = [np.linspace(low, high, LINE), points[:, axis].numpy()]
    if domain.coordinates[axis] == TIME and len(part.events) <= LINE:
        times = np.array([float(event.time) for event in part.events if event.time.is_number])
        places += [times, np.minimum(times + 1e-6 * (high - low), high)]
    line = np.unique(np.concatenate(places))
    curve = points[:1].repeat(len(line), 1)
    curve[:, axis] = torch.from_numpy(line)
    return curve


def overview(
    series: Sequence[Series], replicated: Mapping[str, tuple[ndarray, ndarray]], page: int
) -> Picture:
    """From each column's stored rows and new measurements (rows, draws), with nothing solved."""
    mosaic = Mosaic()
    for one in series:
        stored, draws = replicated[one.observation.name]
        (rows,) = np.isin(one.merged, stored).nonzero()
        if not len(rows := rows[some(len(rows), LINE)]):
            continue
        mean, low, high = mean_and_interval(draws[stored.searchsorted(one.merged[rows])])
        at, values = mean if one.axis is None else one.points[rows, one.axis], one.values[rows]
        bottom, top = min(low.min(), values.min()), max(high.max(), values.max())
        footer = f"{values.min():.3g} to {values.max():.3g}"
        mosaic.cell(one.title, footer, [at.min(), bottom], [at.max(), top])
        order = at.argsort()
        mosaic.area(at[order], low[order], high[order])
        mosaic.scatter(at, values)
    note = "Each has its own scale, with its range of values below. The band joins 95% intervals."
    title = "Every series, continued" if page else "Every series"
    return Picture.of(mosaic.figure(), f"series_{page + 1}", title, "" if page else note)


def residuals(problem: Problem, found: Mapping[str, ndarray]) -> Picture:
    """A row for each column: the coordinates that it varies along, and then its histogram."""
    shown = list(problem.observations)
    note = (
        "Measurement minus posterior mean, over sigma, beside a standard normal density. "
        "An orange line is the mean in bins of all the data, and should show no pattern."
    )
    if len(shown) > MOST_COLUMNS:
        note += f" These are the {MOST_COLUMNS} largest of {len(shown)} columns'."
        shown = sorted(shown, key=lambda o: -np.mean(found[o.name] ** 2))[:MOST_COLUMNS]
    rows = [(o, [i for i, x in enumerate(o.data.points.T) if x.min() < x.max()][:5]) for o in shown]
    counts = [1 + len(varied) for _, varied in rows]
    columns = 3 if max(counts) not in (2, 4) else 2 if sum(counts) == 2 else 4
    figure, grid = panels(sum(counts), columns, 9.9 / columns, 2.1)
    remaining = iter(grid)
    for observation, varied in rows:
        finite = np.isfinite(found[observation.name])
        values = found[observation.name][finite]
        for axis in varied:
            axes = next(remaining)
            places = along(axes, problem, axis)(observation.data.points.numpy()[finite, axis])
            dots = some(len(values), MOST_DOTS)
            size = 3 if len(values) > MANY_DOTS else 6
            axes.plot(
                places[dots], values[dots], ".", color=BLUE, markersize=size, alpha=0.6, mew=0
            )
            axes.axhline(0, color=GREY, linewidth=0.6)
            if len(values) >= 5 * BINS:
                totals, edges = np.histogram(places, BINS, weights=values)
                sizes = np.histogram(places, BINS)[0]
                centres = (edges[1:] + edges[:-1]) / 2
                axes.plot(centres[sizes > 0], totals[sizes > 0] / sizes[sizes > 0], color=ORANGE)
            axes.set_title(label(observation.name))
        axes, reach = next(remaining), np.abs(values).max(initial=4.0)
        counted, edges = np.histogram(
            values, 30 if len(values) > MANY_DOTS else 16, (-reach, reach)
        )
        density = counted / (max(len(values), 1) * (edges[1] - edges[0]))
        axes.stairs(density, edges, fill=True, color=BLUE, alpha=0.6)
        places = np.linspace(-4, 4, 81)
        axes.plot(places, np.exp(-(places**2) / 2) / np.sqrt(2 * np.pi), color=GREY)
        axes.set(title=label(observation.name), xlabel="residual / sigma", yticks=[])
    return Picture.of(figure, "residuals", "Residuals", note)
