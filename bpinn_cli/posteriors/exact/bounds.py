"""Whether the data press a parameter against a bound of its prior, and fit far better beyond it."""

import math
from dataclasses import replace

import numpy as np
import torch
from numpy import ndarray

from bpinn_cli.posteriors.exact.density import Density
from bpinn_cli.posteriors.exact.errors import Errors
from bpinn_cli.posteriors.exact.fitting import fit
from bpinn_cli.problem.priors import Prior
from bpinn_cli.solvers.exact.model import Equations

FAR_BETTER = 6.0
"""Nats. With the truth on the bound itself, this happens by chance in one data set of 4,000."""
LEANING = 1.0
"""A mode closer than this to its prior's centre, in sds, is not against a bound."""
CLEAR = 0.2
"""The sd of z, times z, is about one over the distance to the bound in sds. Less is far."""


def pressed_bounds(density: Density, errors: Errors, mode: ndarray) -> list[tuple[str, str]]:
    """Refit with the bound removed, for each parameter whose mode leans on one."""
    leaning = {
        name: (prior, index)
        for name, prior in density.problem.parameters.items()
        if isinstance(prior, Prior)
        and not prior.is_located
        and abs(mode[index := density.unknowns.index[name]]) > LEANING
        and index in density.active
        and math.isfinite(prior.bounds[int(mode[index] > 0)])
    }
    if not leaning:
        return []
    upper = density.quadratic(mode[None], math.inf, 0.0, False)[0].upper[0].numpy()
    sds = dict(zip(density.active, np.linalg.norm(np.linalg.pinv(upper), axis=1), strict=True))
    return [
        (
            "misfit",
            f"the data press {name} against its prior's {'upper' if mode[index] > 0 else 'lower'} "
            f"bound, {prior.bounds[int(mode[index] > 0)]:.6g}, and fit far better beyond it. "
            "Widen the prior, or check the equation and the units.",
        )
        for name, (prior, index) in leaning.items()
        if sds[index] * abs(mode[index]) > CLEAR
        and _gain_beyond(density, errors, mode, name, prior) > FAR_BETTER
    ]


def _gain_beyond(density: Density, errors: Errors, mode: ndarray, name: str, prior: Prior) -> float:
    """In log posterior, leaving out this parameter's prior."""
    index = density.unknowns.index[name]
    bound, link = prior.bounds[int(mode[index] > 0)], math.log if prior.logarithmic else float
    value, middle = prior.value(torch.tensor([mode[index], 0.0], dtype=torch.float64)).tolist()
    width = 3 * abs(link(bound) - link(middle))
    wide = Prior(prior.text, "normal", link(value), width, logarithmic=prior.logarithmic)
    problem = replace(density.problem, parameters={**density.problem.parameters, name: wide})
    # The error models of the bounded fit may have taken the misfit for correlation.
    free = Density(Equations(problem, density.equations.typical), density.resolution)
    start = mode[None].copy()
    start[0, index] = 0.0
    beyond = fit(free, start, 8).at.w.numpy()
    if (
        not len(beyond)
        or (float(wide.value(torch.from_numpy(beyond)[0, index])) - bound) * mode[index] <= 0
    ):
        return 0.0
    selections = errors.select(free, beyond[0], np.random.default_rng(0))
    energies = []
    for own, w in ((density, mode[None]), (free, beyond)):
        at = fit(own.with_errors(errors.alternatives(selections)), w, 4).at
        energies.append(float((at.energy - at.w[:, index] ** 2 / 2).sum()))
    return energies[0] - energies[1]
