"""The measurements' predictions and residuals."""

from collections.abc import Callable

import numpy as np
import sympy
import torch
from sympy import Expr
from torch import Tensor

from bpinn_cli.analysis.prediction import DRAWS, Predictor
from bpinn_cli.noise.families import FAMILIES, NORMAL
from bpinn_cli.numerics.memory import BUDGET, CACHE, batch_size
from bpinn_cli.problem.schema import Observation


def at_measurements(
    predictor: Predictor,
    merged: Observation,
    wanted: Callable[[Observation], Expr],
    reduction: Callable[[Tensor], Tensor],
) -> Tensor:
    """An expression of each experiment's own observation, at all the rows of a column."""
    found = [
        predictor.of_part(index).reduce(wanted(o), o.data.points, reduction, o.data.columns)
        for index, part in enumerate(predictor.problem.parts)
        for o in part.observations
        if o.name == merged.name
    ]
    return torch.cat(found, -1)


def standardised_residuals(predictor: Predictor, means: dict[str, float]) -> dict[str, Tensor]:
    """Measurement minus posterior mean, over sigma, or for other laws the normal equivalent.

    `means` supplies what is inferred of the noise.
    """
    problem = predictor.problem
    # With many measurements, every draw is close to the mean on the scale of the noise.
    count = min(DRAWS, max(4, batch_size(problem.size, BUDGET // 2)))
    predictor = predictor.thinned(count, batch_size(problem.size, CACHE))
    residuals = {}
    for o in problem.observations:
        fitted = at_measurements(predictor, o, lambda own: own.link(own.of), lambda v: v.nanmean(0))
        scale = fitted.new_tensor(o.stated_sigma or means.get(o.sigma_name, 1.0))
        if isinstance(o.sigma, Expr):
            scale = at_measurements(
                predictor, o, lambda own: sympy.S(own.sigma), lambda v: v.mean(0)
            )
        family, censored = FAMILIES[o.noise], o.data.censored
        if family is NORMAL and censored is None:
            residuals[o.name] = (o.additive - fitted) / scale
            continue
        shape = np.array(means.get(o.shape_name, o.shape) if o.shape else 1.0)
        limits = None if censored is None else censored.numpy()
        own = family.deviates(o.additive.numpy(), limits, fitted.numpy(), scale.numpy(), shape)
        residuals[o.name] = torch.from_numpy(own)
    return residuals
