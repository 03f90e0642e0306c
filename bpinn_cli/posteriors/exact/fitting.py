"""Fits of many points at once, and the hyperparameters and series that suit one."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from bpinn_cli.noise.level import level_sd
from bpinn_cli.numerics.gauss_newton import Quadratic
from bpinn_cli.posteriors.exact.density import Density
from bpinn_cli.posteriors.exact.linearised import Linearised
from bpinn_cli.problem.priors import Prior
from bpinn_cli.samplers.modes import Descent, descend
from bpinn_cli.solvers.exact.unknowns import SMOOTHNESS

INFORMED = 0.2
"""A series is long enough when the data say less of its last third than this times the prior,"""
BANDWIDTH = 6.0
"""and its top frequency times its length scale is above this, which leaves out 1% of the prior."""
SCORING_STEPS = 15
MOST_TERMS = 600
LONG_SERIES, FAR_TOO_SHORT = 80, 1.7
"""A search lengthens a series of this many terms only if it is this much too short. More would go
to following the errors, whose correlation is not known yet."""
ALIKE = 4.0
"""Posterior sds, within which two tunings are of one mode."""


@dataclass(frozen=True)
class Fit(Quadratic):
    """With the whole points w, whose noise levels may have been profiled."""

    w: Tensor


def fit(
    density: Density,
    w: ndarray,
    trials: int,
    *,
    hits: ndarray | None = None,
    anchors: ndarray | None = None,
    until: ndarray | float = math.inf,
    patience: int = 4,
    damping: float = 0.3,
    apart: bool = False,
    rougher: Density | None = None,
) -> Descent[Fit]:
    """Noise levels are profiled, unless inner unknowns could then fit the noise itself.

    Points that are kept `apart` are not compared, so none is merged or given up. A `rougher`
    density may lend its slopes.
    """
    active, (location, scale) = density.active, density.unknowns.law(w)
    location, scale, until = location[:, active], scale[:, active], until + np.zeros(len(w))
    centres = np.zeros_like(scale) if anchors is None else anchors[:, active]
    first = torch.from_numpy((w[:, active] - location) / scale)

    # A whole track on a mesh is nearly linear, and its slopes are most of the cost.
    is_chord = density.resolution.track and any(density.resolution.edges) and np.isinf(until).all()
    slopes = (rougher or density).linearise(w)[1] if is_chord else None

    def evaluate(x: Tensor, starts: Tensor) -> Fit:
        own = starts.numpy()
        points, is_moved = w[own], not torch.equal(x, first[starts])
        if is_moved:
            points[:, active] = location[own] + scale[own] * x.numpy()
        known = slopes[..., own] if slopes is not None and (is_moved or rougher) else None
        at, points = density.quadratic(
            points, until[own], centres[own], not len(density.unknowns.inner), known
        )
        return Fit(x, at.upper, at.pull, at.energy, torch.from_numpy(points))

    counts = torch.ones(len(w), dtype=torch.long) if hits is None else torch.from_numpy(hits)
    kinds = torch.arange(len(w)) if apart else torch.from_numpy(until)
    return descend(evaluate, first, counts, trials, patience, kinds, damping)


def outer_roots(density: Density, at: Fit) -> ndarray:
    """(count, outer, outer) roots of the covariance, with any hyperparameters held fixed."""
    unknowns, w = density.unknowns, at.w.numpy()
    roots = np.zeros((len(w), unknowns.size, unknowns.size)) + np.eye(unknowns.size)
    identity = torch.eye(len(density.active), dtype=torch.float64)
    roots[:, density.active[:, None], density.active] = torch.linalg.solve_triangular(
        at.upper, identity, upper=True
    )
    for column in density.columns:
        for part, prior, index in column.inferred:
            roots[:, index, index] = level_sd(prior, w[:, index], column.noise[part].count)
    return np.linalg.qr(roots[:, unknowns.outer].mT, mode="r").mT


@dataclass(frozen=True)
class Tuned:
    """Laplace's approximation for the outer unknowns, with the inner ones integrated out."""

    linearised: Linearised
    centre: ndarray
    root: ndarray
    log_mass: float

    @classmethod
    def of(cls, density: Density, w: ndarray, until: float = math.inf) -> Tuned:
        return cls.each(density, w[None], until)[0]

    @classmethod
    def each(cls, density: Density, w: ndarray, until: float = math.inf) -> list[Tuned]:
        predicted, slopes = density.linearise(w, until)
        linearised = (
            Linearised(density, point, until, (predicted[..., [index]], slopes[..., [index]]))
            for index, point in enumerate(w)
        )
        return [cls(one, *one.laplace(SCORING_STEPS)) for one in linearised]

    def applied(self, w: ndarray) -> ndarray:
        """These points, with the hyperparameters and the noise levels that were found."""
        density, w = self.linearised.density, w.copy()
        is_passive = ~np.isin(density.unknowns.outer, density.active)
        w[:, density.unknowns.outer[is_passive]] = self.centre[is_passive]
        return w

    def wanted_terms(self) -> dict[str, int]:
        """For each unknown function. A Matérn spectrum says where the data's share would fade."""
        unknowns, given = self.linearised.density.unknowns, self.linearised.given(self.centre[None])
        variances = np.ones(unknowns.size)
        variances[unknowns.inner] = torch.cholesky_inverse(given.lower[0]).diagonal().numpy()
        values, wanted = unknowns.values(given.z[0]), {}
        is_search = not self.linearised.density.outputs.fields
        for name, function in unknowns.priors.functions.items():
            count, stated = unknowns.terms[name], function.length
            left = variances[unknowns.coefficients[name]][-count // 3 :].mean()
            length = float(values[f"length of {name}"] if isinstance(stated, Prior) else stated)
            factor = max(
                (max(1 - left, 0) / left / INFORMED) ** (1 / (2 * SMOOTHNESS + 1)),
                BANDWIDTH / (function.series(count).frequencies[-1] * length),
            )
            is_short = factor > (FAR_TOO_SHORT if is_search and count >= LONG_SERIES else 1)
            longer = (
                2 * round(count * np.clip(1.15 * factor, 1.3, 2.5) / 2) + 1 if is_short else count
            )
            wanted[name] = min(longer, MOST_TERMS + 1)
        return wanted

    def lengthened(self, w: ndarray) -> tuple[Density, ndarray]:
        density = self.linearised.density
        longer = density.at(replace(density.resolution, terms=self.wanted_terms()))
        return longer, longer.unknowns.adopt(w, density.unknowns)


def has_population(density: Density) -> bool:
    """Whether modes may differ in hyperparameters that say where the inner unknowns lie."""
    return bool(density.unknowns.pooled) and not density.unknowns.coefficients


def retuned(density: Density, w: ndarray, until: float = math.inf) -> tuple[Tuned, ndarray]:
    """The first point's tuning, and the points with it, or with their own in a population."""
    if not has_population(density):
        return (tuned := Tuned.of(density, w[0], until)), tuned.applied(w)
    each, points = Tuned.each(density, w, until), []
    for index, own in enumerate(each):
        # Points can meet, and be counted as one mode, only under the very same hyperparameters.
        alike = (
            other
            for other in each[:index]
            if np.linalg.norm(np.linalg.solve(other.root, own.centre - other.centre)) < ALIKE
        )
        each[index] = next(alike, own)
        points.append(each[index].applied(w[[index]]))
    return each[0], np.vstack(points)
