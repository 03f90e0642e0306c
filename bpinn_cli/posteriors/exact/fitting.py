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
from bpinn_cli.samplers.laplace import laplace
from bpinn_cli.samplers.modes import Descent, descend

INFORMED = 0.1
"""A series is long enough when the data take less than this of its last third's prior variance,"""
BANDWIDTH = 6.0
"""and its top frequency times its length scale is above this, which leaves out 1% of the prior."""
MOST_TERMS = 600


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
) -> Descent[Fit]:
    """Noise levels are profiled, unless inner unknowns could then fit the noise itself."""
    active, (location, scale) = density.active, density.unknowns.law(w)
    location, scale, until = location[:, active], scale[:, active], until + np.zeros(len(w))
    centres = np.zeros_like(scale) if anchors is None else anchors[:, active]
    first = torch.from_numpy((w[:, active] - location) / scale)

    def evaluate(x: Tensor, starts: Tensor) -> Fit:
        own = starts.numpy()
        points = w[own]
        if not torch.equal(x, first[starts]):
            points[:, active] = location[own] + scale[own] * x.numpy()
        at, points = density.quadratic(
            points, until[own], centres[own], not len(density.unknowns.inner)
        )
        return Fit(x, at.upper, at.pull, at.energy, torch.from_numpy(points))

    counts = torch.ones(len(w), dtype=torch.long) if hits is None else torch.from_numpy(hits)
    return descend(evaluate, first, counts, trials, patience, torch.from_numpy(until), damping)


def outer_roots(density: Density, at: Fit) -> ndarray:
    """(count, outer, outer) roots of the covariance, with any hyperparameters held fixed."""
    unknowns, w = density.unknowns, at.w.numpy()
    roots = np.zeros((len(w), unknowns.size, unknowns.size)) + np.eye(unknowns.size)
    identity = torch.eye(len(density.active), dtype=torch.float64)
    roots[:, density.active[:, None], density.active] = torch.linalg.solve_triangular(
        at.upper, identity, upper=True
    )
    for column in density.columns:
        if isinstance(column.level, Prior):
            roots[:, column.index, column.index] = level_sd(
                column.level, w[:, column.index], len(column.likelihood.values)
            )
    return np.linalg.qr(roots[:, unknowns.outer].mT, mode="r").mT


@dataclass(frozen=True)
class Tuned:
    """Laplace's approximation for the outer unknowns, with the inner ones integrated out."""

    linearised: Linearised
    centre: ndarray
    root: ndarray
    log_mass: float

    @classmethod
    def of(
        cls, density: Density, at: Fit, index: int, until: float = math.inf, iterations: int = 12
    ) -> Tuned:
        w = at.w[index].numpy()
        linearised = Linearised(density, w, until)
        root = outer_roots(density, at)[index]
        return cls(
            linearised,
            *laplace(linearised.log_marginal, w[density.unknowns.outer], root, iterations),
        )

    def applied(self, w: ndarray) -> ndarray:
        """These points, with the hyperparameters and the noise levels that were found."""
        density, w = self.linearised.density, w.copy()
        is_passive = ~np.isin(density.unknowns.outer, density.active)
        w[:, density.unknowns.outer[is_passive]] = self.centre[is_passive]
        return w

    def too_short(self) -> list[str]:
        """The unknown functions that need more terms."""
        unknowns, given = self.linearised.density.unknowns, self.linearised.given(self.centre[None])
        variances = np.ones(unknowns.size)
        variances[unknowns.inner] = torch.cholesky_inverse(given.lower[0]).diagonal().numpy()
        values, short = unknowns.values(given.z[0]), []
        for name, function in unknowns.priors.functions.items():
            informed = (
                1 - variances[unknowns.coefficients[name]][-unknowns.terms[name] // 3 :].mean()
            )
            stated = function.length
            length = float(values[f"length of {name}"] if isinstance(stated, Prior) else stated)
            if (
                informed > INFORMED
                or function.series(unknowns.terms[name]).frequencies[-1] * length < BANDWIDTH
            ):
                short.append(name)
        return short

    def lengthened(self, w: ndarray) -> tuple[Density, ndarray]:
        density, short = self.linearised.density, self.too_short()
        terms = {
            name: min(2 * round(0.8 * count) + 1, MOST_TERMS + 1) if name in short else count
            for name, count in density.resolution.terms.items()
        }
        longer = density.at(replace(density.resolution, terms=terms))
        return longer, longer.unknowns.adopt(w, density.unknowns)
