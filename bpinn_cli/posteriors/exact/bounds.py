"""Whether the data press a parameter against a bound of its prior, and fit far better beyond it."""

import math
from dataclasses import replace

import numpy as np
import torch
from numpy import ndarray

from bpinn_cli.posteriors.exact.density import Density
from bpinn_cli.posteriors.exact.fitting import fit
from bpinn_cli.problem.priors import Prior
from bpinn_cli.solvers.exact.model import Equations

FAR_BETTER = 6.0
"""Nats. With the truth on the bound itself, this happens by chance in one data set of 4,000."""
LEANING = 1.0
"""A mode closer than this to its prior's centre, in sds, is not against a bound."""


def pressed_bounds(density: Density, mode: ndarray) -> list[tuple[str, str]]:
    """Refit with the bound removed, for each parameter whose mode leans towards one."""
    doubts = []
    for name, prior in density.problem.parameters.items():
        index = density.unknowns.index[name]
        z = float(mode[index])
        if (
            not isinstance(prior, Prior)
            or abs(z) < LEANING
            or index not in density.active
            or prior.is_located
        ):
            continue
        if (
            math.isfinite(bound := prior.bounds[z > 0])
            and _gain_beyond(density, mode, name, prior, bound) > FAR_BETTER
        ):
            reason = (
                f"the data press {name} against its prior's {'upper' if z > 0 else 'lower'} "
                f"bound, {bound:.6g}, and fit far "
                "better beyond it. Widen the prior, or check the equation and the units."
            )
            doubts.append(("misfit", reason))
    return doubts


def _gain_beyond(density: Density, mode: ndarray, name: str, prior: Prior, bound: float) -> float:
    index, w = density.unknowns.index[name], mode[None].copy()
    at, _ = density.quadratic(w, math.inf, 0.0, False)
    own = int(np.searchsorted(density.active, index))
    # Near a bound, z can move only by about 1 / |z| for each sd of the data, and so stays wide.
    if (
        float(
            torch.linalg.solve_triangular(
                at.upper[0], torch.eye(len(density.active)).double(), upper=True
            )[own].norm()
        )
        * abs(w[0, index])
        < 0.2
    ):
        return 0.0
    link = math.log if prior.logarithmic else float
    value, middle = (
        float(prior.value(torch.tensor(z, dtype=torch.float64))) for z in (w[0, index], 0.0)
    )
    wide = Prior(
        prior.text,
        "normal",
        link(value),
        3 * abs(link(bound) - link(middle)),
        logarithmic=prior.logarithmic,
    )
    problem = replace(density.problem, parameters={**density.problem.parameters, name: wide})
    free = Density(
        Equations(problem, density.equations.typical), density.resolution, density.errors
    )
    before = float(at.energy[0]) - w[0, index] ** 2 / 2
    w[0, index] = 0.0
    descent = fit(free, w, 8)
    if not len(descent.starts):
        return 0.0
    z = descent.at.w[0, index]
    is_beyond = (float(wide.value(z)) - bound) * mode[index] > 0
    return is_beyond * (before - float(descent.at.energy[0] - z**2 / 2))
