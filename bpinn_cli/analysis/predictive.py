"""The law of a measurement under each posterior draw: its likelihood, and new measurements."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from numpy import ndarray
from sympy import Expr
from torch import Tensor

from bpinn_cli.analysis.prediction import DRAWS, Predictor
from bpinn_cli.noise.families import FAMILIES
from bpinn_cli.noise.rows import Rows
from bpinn_cli.numerics.memory import BUDGET, CACHE, batch_size, batches
from bpinn_cli.problem.schema import Observation

FEWEST_DRAWS = 100
"""Pareto smoothing needs some twenty draws in the tail."""
MOST_ROWS = BUDGET // FEWEST_DRAWS
MOST_SAMPLES = 8000
"""These put the ends of a 95% interval within about 0.03 sd."""


@dataclass(frozen=True)
class Expected:
    """One column of the experiment `part`, at some points. Arrays broadcast to (points, draws).

    `signal` is what is measured, without noise. `scale` and `shape` are the noise's.
    """

    observation: Observation
    part: int
    points: Tensor
    signal: ndarray
    scale: ndarray
    shape: ndarray

    @classmethod
    def at(
        cls,
        predictor: Predictor,
        observation: Observation,
        points: Tensor,
        columns: Mapping[str, Tensor],
    ) -> Expected:
        """For one of the observations of the predictor's experiment."""
        unknowns = predictor.unknowns

        def draws(value: object, name: str) -> ndarray:
            if isinstance(value, Expr):
                return predictor.reduce(value, points, lambda own: own, columns).numpy().T
            if isinstance(value, float):
                return np.full((1, 1), value)
            return unknowns[name].numpy()[None] if name else np.ones((1, 1))

        o = observation
        scale = draws(o.sigma, o.sigma_name if o.infers_sigma else "")
        shape = draws(o.shape, o.shape_name if o.shape else "")
        signal = draws(o.of, "")
        if o.name in predictor.errors:
            scale = scale * predictor.errors[o.name].sizes(signal)
        return cls(o, predictor.part, points, signal, scale, shape)

    @property
    def centre(self) -> ndarray:
        """The signal on the scale where the noise is added. Rounding may leave it just below 0."""
        is_log = self.observation.lognormal
        return np.log(self.signal.clip(min=np.finfo(float).tiny)) if is_log else self.signal

    @property
    def mean(self) -> ndarray:
        """Of a new measurement, for each draw."""
        return self.signal * (np.exp(self.scale**2 / 2) if self.observation.lognormal else 1.0)


def log_likelihood(law: Expected, values: ndarray, censored: ndarray | None) -> ndarray:
    """(points, draws) log densities of the measurements themselves, never of their logarithms."""
    is_log = law.observation.lognormal
    additive = np.log(values) if is_log else values
    family = FAMILIES[law.observation.noise]
    density = family.log_density(additive, censored, law.centre, law.scale, law.shape)
    if is_log:
        density -= (additive if censored is None else additive * (censored == 0))[:, None]
    return density


def new_measurements(law: Expected, generator: np.random.Generator, repeats: int = 1) -> ndarray:
    """(points, repeats * draws) of them. A draw that has no solution there gives NaN."""
    family = FAMILIES[law.observation.noise]
    centre, scale, shape = law.centre, law.scale, law.shape
    is_valid = np.isfinite(centre) & (scale >= 0)
    centre = np.where(is_valid, centre.clip(0, 1e15) if family.counts else centre, 1.0)
    centre = np.broadcast_to(centre, (repeats, *centre.shape))
    values = family.draw(centre, np.where(scale >= 0, scale, 1.0), shape, generator)
    values = np.where(is_valid, np.exp(values) if law.observation.lognormal else values, np.nan)
    return np.concatenate(values, axis=1)


def mean_and_interval(draws: ndarray) -> ndarray:
    """The mean and the 2.5% and 97.5% points (3, points) of (points, draws), without any NaN.

    Each end is one of the draws, so that those of counts are whole numbers.
    """
    ordered, counts = np.sort(draws), (draws == draws).sum(1)
    tail = np.maximum(np.round(0.025 * (counts + 1)).astype(int) - 1, 0)
    ends = np.take_along_axis(ordered, np.stack([tail, counts - 1 - tail], 1), 1)
    with np.errstate(invalid="ignore"):
        return np.vstack([np.nansum(draws, 1) / counts, ends.T])


def observed_bands(
    predictor: Predictor,
    observation: Observation,
    points: Tensor,
    columns: Mapping[str, Tensor],
    samples: int = MOST_SAMPLES,
) -> ndarray:
    """(2, 3, points): the mean and the 95% interval of the signal, then of a new measurement."""
    repeats, generator = max(samples // len(predictor.standard), 1), np.random.default_rng(0)
    bands = np.empty((2, 3, len(points)))
    for rows in batches(len(points), repeats * len(predictor.standard), BUDGET):
        own = {name: values[rows] for name, values in columns.items()}
        law = Expected.at(predictor, observation, points[rows], own)
        bands[0, :, rows] = mean_and_interval(law.signal)
        bands[1, :, rows] = mean_and_interval(new_measurements(law, generator, repeats))
        bands[1, 0, rows] = mean_and_interval(law.mean)[0]
    return bands


@dataclass(frozen=True)
class Pointwise:
    """By column: the indices of the `rows` that are kept, and (rows, draws) arrays for them."""

    standard: Tensor
    rows: dict[str, ndarray]
    log_likelihood: dict[str, ndarray]
    replicated: dict[str, ndarray]


def pointwise(predictor: Predictor) -> Pointwise:
    """Where the data are many, the draws are thinned first, and then the rows."""
    problem, generator = predictor.problem, np.random.default_rng(0)
    count = min(DRAWS, max(FEWEST_DRAWS, batch_size(problem.size, BUDGET // 4)))
    predictor = predictor.thinned(count, max(FEWEST_DRAWS, batch_size(problem.size, CACHE // 4)))
    is_kept = {
        o.name: np.random.default_rng(0).random(len(o.data.values)) < MOST_ROWS / problem.size
        for o in problem.observations
    }
    starts = dict.fromkeys(is_kept, 0)
    empty = np.empty((0, len(predictor.standard)))
    likelihoods, replicated = ({name: [empty] for name in is_kept} for _ in range(2))
    laws: dict[str, list[Expected]] = {name: [] for name in is_kept}
    # An experiment at a time, since a solver remembers only its last solution.
    for index, part in enumerate(problem.parts):
        for o in part.observations:
            data, start = o.data, starts[o.name]
            starts[o.name] += len(data.values)
            if not (rows := torch.from_numpy(is_kept[o.name][start : starts[o.name]])).any():
                continue
            columns = {name: values[rows] for name, values in data.columns.items()}
            law = Expected.at(predictor.of_part(index), o, data.points[rows], columns)
            laws[o.name].append(law)
            censored = None if data.censored is None else data.censored[rows].numpy()
            likelihoods[o.name].append(log_likelihood(law, data.values[rows].numpy(), censored))
            replicated[o.name].append(new_measurements(law, generator))
    for o in problem.observations:
        # Rows that were thinned lie too far apart for their correlation to matter.
        if (errors := predictor.errors.get(o.name)) and is_kept[o.name].all():
            centre = np.concatenate([law.centre for law in laws[o.name]])
            scale = np.concatenate([law.scale / errors.sizes(law.signal) for law in laws[o.name]])
            layout, values = Rows.of(problem, o), o.additive.numpy()[:, None]
            likelihoods[o.name] = [
                errors.left_out(layout, values - centre, scale) - values * o.lognormal
            ]
    return Pointwise(
        predictor.standard,
        {name: np.flatnonzero(kept) for name, kept in is_kept.items()},
        {name: np.concatenate(parts) for name, parts in likelihoods.items()},
        {name: np.concatenate(parts) for name, parts in replicated.items()},
    )
