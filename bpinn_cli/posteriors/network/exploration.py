"""A search for other modes of the parameters, from starts spread over their prior."""

from dataclasses import replace
from itertools import combinations

import torch

from bpinn_cli.numerics.random import Random
from bpinn_cli.numerics.workers import map_in_threads
from bpinn_cli.samplers.modes import promising, spread_over_prior
from bpinn_cli.solvers.network.calibration import Calibration, Fit
from bpinn_cli.solvers.network.conditional import Conditional
from bpinn_cli.solvers.network.mode import find_mode
from bpinn_cli.solvers.network.system import System

NEGLIGIBLE = 8.0
"""A mode this many nats below the best has no weight worth sampling."""
APART = 4.0
MOST_TWINS = 8
SCREENED = 8
"""Points that are looked at for each start, which costs about as much as they do."""


def distinct_modes(calibration: Calibration, fit: Fit, starts: int, random: Random) -> list[Fit]:
    """The distinct modes that matter, best first. `fit` is among them unless it is outdone."""
    posterior, model = calibration.posterior, fit.model
    if not posterior.count:
        return [fit]
    system = System.of(posterior, model)
    guesses = _twins(system)
    if starts:
        guesses = torch.cat([_screened(system, fit, starts, random), guesses])

    def descend(guess: torch.Tensor) -> Fit | None:
        standard = torch.cat([guess, model.standard[posterior.count :]])
        point = find_mode(system, steps=16, start=standard)
        is_new = point.decrement < 0.5 and _is_apart(fit, point.moved()[1])
        return Fit.of(point, fit.penalty) if is_new else None

    found = [fit]
    others = (other for other in map_in_threads(descend, guesses) if other)
    for other in sorted(others, key=lambda other: -other.log_evidence):
        if all(_is_apart(known, other.model.standard) for known in found):
            found.append(replace(other, shift=fit.shift))
    found.sort(key=lambda other: -other.log_evidence)
    return [other for other in found if other.log_evidence >= found[0].log_evidence - NEGLIGIBLE]


def _screened(system: System, fit: Fit, starts: int, random: Random) -> torch.Tensor:
    """The most promising of many points across the prior, judged at the fit's noise levels."""
    count, mode = system.posterior.count, fit.model.standard
    points = spread_over_prior(SCREENED * starts, count, random)
    standard = torch.cat([points.to(mode), mode[count:].expand(len(points), -1)], 1)
    energies = -Conditional(system, [fit]).at_zero_noise(standard)[1].cpu()
    # A solve that fails from the known mode says nothing against a search that starts afresh.
    worst = torch.finfo(energies.dtype).max
    return points[promising(points, energies.nan_to_num(worst, worst), starts)].to(mode)


def _twins(system: System) -> torch.Tensor:
    """The mode with one or two parameters negated, where that fits as well, as in a square."""
    model, posterior, count = system.model, system.posterior, system.posterior.count
    priors = [*posterior.unknowns.values()][:count]
    negated = {i: p.standard(-p.value(model.standard[i])) for i, p in enumerate(priors)}
    signed = [index for index, z in negated.items() if z.abs() < 6]
    flips = [(), *combinations(signed, 1), *combinations(signed, 2)]
    mirrored = model.standard.repeat(len(flips), 1)
    for row, flipped in zip(mirrored, flips, strict=True):
        for index in flipped:
            row[index] = negated[index]
    residual = system.residual(model.free.expand(len(flips), -1), posterior.numbers(mirrored))
    energy = residual.square().sum(1) / 2
    return mirrored[1:, :count][energy[1:] < energy[0] + 100][:MOST_TWINS]


def _is_apart(fit: Fit, standard: torch.Tensor) -> bool:
    return bool(fit.answer.whiten(standard[None]).norm() > APART)
