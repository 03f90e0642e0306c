"""The Gaussian around the mode, corrected and checked against the exact density at a few points."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from bpinn_cli.model.gaussian import System
from bpinn_cli.samplers.base import Random
from bpinn_cli.samplers.gaussian.calibration import Fit
from bpinn_cli.samplers.gaussian.conditional import Conditional
from bpinn_cli.samplers.gaussian.mode import Linearisation
from bpinn_cli.workers import each

REACH = 2.0
"""The exact density is taken this many sd out, where an interval ends."""
BENT_DRAWS = 8


@dataclass(frozen=True)
class Laplace:
    """z = mean + root @ N(0, I). `error` estimates, in sd, how wrong an interval's end may be."""

    mean: Tensor
    root: Tensor
    error: float
    log_mass: float


def draw(
    system: System, optima: list[Fit], laplaces: list[Laplace], count: int, random: Random
) -> tuple[Tensor, Tensor]:
    """Independent draws of z and c, from each optimum's Gaussian by its mass."""
    masses = torch.tensor([laplace.log_mass for laplace in laplaces], dtype=torch.float64)
    chosen = random.tensor(random.numpy.choice(len(optima), count, p=masses.softmax(0).numpy()))
    standard, free = random.normal(count, len(laplaces[0].mean)), random.normal(count, system.size)
    for index, (fit, laplace) in enumerate(zip(optima, laplaces, strict=True)):
        rows, point = chosen == index, Linearisation(system, fit.model.free, fit.model.standard)
        standard[rows] = laplace.mean + standard[rows] @ laplace.root.T
        free[rows] = point.given(standard[rows], free[rows])
    return standard, free


def approximate(system: System, fit: Fit, random: Random) -> Laplace:
    """Fit the centre and widths along each axis, then test the result in other directions.

    The fit brings in what a single linearisation misses, such as how the volume of c changes
    with z. The test also compares the fields' linear draws with those that solve the equation.
    """
    answer, conditional = fit.answer, Conditional(system, [fit])
    count, quiet = len(answer.mean), fit.model.free.new_zeros(1, system.size)

    def log_densities(points: Tensor) -> Tensor:
        if fit.model.fields[0].is_learned and not system.posterior.is_linear:
            return torch.cat(each(lambda z: conditional.profile(z[None]), points))
        return torch.cat(each(lambda z: conditional.draw(z[None], quiet)[1], points))

    axes = REACH * torch.eye(count).to(quiet)
    offsets = torch.cat([quiet.new_zeros(1, count), axes, -axes])
    densities = log_densities(answer.mean + offsets @ answer.root.T)
    centre, ahead, behind = densities.split([1, count, count])
    curvature = (2 * centre - ahead - behind) / REACH**2
    shift = (ahead - behind) / (2 * REACH) / curvature
    mean, root = answer.mean + answer.root @ shift, answer.root / curvature.sqrt()
    peak = centre + (shift**2 * curvature).sum() / 2

    directions = torch.nn.functional.normalize(random.normal(2, count), dim=1)
    tests = directions * directions.new_tensor([[1.0], [1.5 * REACH]])
    tests = torch.cat([tests, -tests])[: 4 * bool(count)]
    # An error of d nats at r sd out moves that quantile by about d / r sd.
    radii = tests.norm(dim=1)
    errors = (
        (log_densities(mean + tests @ root.T) - peak + radii**2 / 2).abs() / radii
        if count
        else radii
    )

    steps = conditional.bending(mean, random.normal(BENT_DRAWS, system.size))
    moves = [steps[:, block] @ matrix for block, _, matrix in system.probe_basis.parts.values()]
    bent = answer.in_probe_sd(torch.stack(moves).square().mean(1).sqrt())
    error = torch.cat([errors, bent, (shift.abs() - 1).clamp(min=0)]).nan_to_num(math.inf).max()
    if not (error.isfinite() and root.isfinite().all()):
        return Laplace(answer.mean, answer.root, math.inf, fit.log_evidence)
    return Laplace(mean, root, float(error), float(peak + root.diagonal().abs().log().sum()))
