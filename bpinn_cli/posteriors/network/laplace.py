"""The Gaussian around the mode, corrected and checked against the exact density at a few points."""

import math
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import normalize

from bpinn_cli.numerics.random import Random
from bpinn_cli.solvers.network.calibration import Fit
from bpinn_cli.solvers.network.conditional import Conditional
from bpinn_cli.solvers.network.mode import Regression
from bpinn_cli.solvers.network.system import System

REACH = 2.0
"""The exact density is taken this many sd out, where an interval ends."""
BENT_DRAWS = 8
CORRELATION = 0.4
"""Weights move a mean by their log's sd times its correlation with that quantity."""


@dataclass(frozen=True)
class Laplace:
    """z = mean + root @ N(0, I), and c follows `given` z.

    `error` estimates, in sd, how wrong an interval's end may be.
    """

    mean: Tensor
    root: Tensor
    given: Regression
    error: float
    log_mass: float


def draw(laplaces: list[Laplace], count: int, random: Random) -> tuple[Tensor, Tensor]:
    """Independent draws of z and c, from each mode's Gaussian by its mass."""
    masses = torch.tensor([laplace.log_mass for laplace in laplaces], dtype=torch.float64)
    chosen = random.choice(masses.softmax(0), count)
    standard = random.normal(count, len(laplaces[0].mean))
    free = random.normal(count, len(laplaces[0].given.upper))
    for index, laplace in enumerate(laplaces):
        rows = chosen == index
        standard[rows] = laplace.mean + standard[rows] @ laplace.root.T
        free[rows] = laplace.given(standard[rows], free[rows])
    return standard, free


def approximate(system: System, fit: Fit, is_thorough: bool, random: Random) -> Laplace:
    """Fit the centre and widths along each axis, then test the result in other directions.

    The fit brings in what a single linearisation misses, such as how the volume of c changes
    with z. The fields are tested too: that they are linear in z, and that their Gaussian draws
    solve the equation. A thorough test also asks that those draws have even importance weights.
    """
    answer, conditional = fit.answer, Conditional(system, [fit])
    count = len(answer.mean)
    given = conditional.starts[0].regression
    exact = partial(fit.model.basis.marginal, conditional)

    def in_probe_sd(steps: Tensor) -> Tensor:
        return answer.in_probe_sd(system.probe_changes(steps).square().mean(0).sqrt())

    axes = REACH * torch.eye(count).to(answer.mean)
    points = answer.mean + torch.cat([axes.new_zeros(1, count), axes, -axes]) @ answer.root.T
    noise = random.normal(BENT_DRAWS, system.size)
    bent, (free, densities) = conditional.bending(answer.mean, noise), exact(points)
    errors = [in_probe_sd(bent), *map(in_probe_sd, (free - given(points)).split(1))]
    if is_thorough and not system.posterior.is_linear:
        log_weights = conditional.draw(answer.mean.expand(BENT_DRAWS, -1), noise)[1]
        errors.append(CORRELATION * log_weights.std()[None])

    centre, ahead, behind = densities.split([1, count, count])
    curvature = (2 * centre - ahead - behind) / REACH**2
    shift = (ahead - behind) / (2 * REACH) / curvature
    mean, root = answer.mean + answer.root @ shift, answer.root / curvature.sqrt()
    peak = centre + (shift**2 * curvature).sum() / 2
    errors.append((shift.abs() - 1).clamp(min=0))
    if count and root.isfinite().all():
        radii = axes.new_tensor([1.0] + [1.5 * REACH] * (1 + count // 4))
        tests = radii[:, None] * normalize(random.normal(len(radii), count), dim=1)
        tests, radii = torch.cat([tests, -tests]), radii.repeat(2)
        densities = exact(mean + tests @ root.T)[1]
        # An error of d nats at r sd out moves that quantile by about d / r sd.
        errors.append((densities - peak + radii**2 / 2).abs() / radii)

    error = float(torch.cat(errors).nan_to_num(math.inf, math.inf).max())
    if not (math.isfinite(error) and root.isfinite().all()):
        return Laplace(answer.mean, answer.root, given, math.inf, fit.log_evidence)
    return Laplace(mean, root, given, error, float(peak + root.diagonal().abs().log().sum()))
