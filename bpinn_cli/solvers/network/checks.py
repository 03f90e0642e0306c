"""Resolution checks on the posterior's draws, where the search for a model saw only its mode."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from bpinn_cli.numerics.memory import batches
from bpinn_cli.numerics.workers import map_in_threads
from bpinn_cli.solvers.base import TOLERATED_SHIFT
from bpinn_cli.solvers.network.calibration import Calibration, Fit
from bpinn_cli.solvers.network.conditional import Conditional
from bpinn_cli.solvers.network.model import GaussianPosterior
from bpinn_cli.solvers.network.reduction import is_averaged, with_projections
from bpinn_cli.solvers.network.refinement import Pair, Refinement, restarted
from bpinn_cli.solvers.network.system import System
from bpinn_cli.solvers.network.terms import Term
from bpinn_cli.solvers.resolution import reweighting_shift


def check_draws(
    calibration: Calibration,
    state: Refinement,
    conditional: Conditional,
    standard: Tensor,
    free: Tensor,
    are_exact: bool,
) -> tuple[float, Refinement | None]:
    """At draws of z and c: how far, in sd, a finer calculation could move the answer.

    Where that is too far and can be helped, the refinement to go on from comes with it.
    """
    if len(standard) < 2:
        return math.inf, None
    pair, shift = state.pair, _shift_with_raw_data(conditional.system, standard, free)
    if shift > TOLERATED_SHIFT >= pair.shift and is_averaged(pair.fit.model):
        return shift, replace(
            state, best=replace(pair, fit=_with_exact_data(calibration, pair.fit))
        )
    needs_finer = are_exact or pair.fit.model.basis.laplace_needs_finer
    if calibration.settings.model == "calibrated" and needs_finer:
        finer = _shift_with_finer_model(
            conditional.system.posterior, pair, conditional.modes, standard
        )
        shift = max(shift, finer)
    return shift, restarted(calibration, state, pair.finer) if shift > TOLERATED_SHIFT else None


def _with_exact_data(calibration: Calibration, fit: Fit) -> Fit:
    """The same network, with the measurements no longer averaged."""
    model = with_projections(calibration.posterior, fit.model)
    return replace(calibration.fit(model, fit.penalty, rounds=2, tune=False, steps=6), shift=0.0)


def _shift_where_solved(changes: Tensor) -> float:
    finite = changes[changes.isfinite()]
    return reweighting_shift(finite) if len(finite) > len(changes) / 2 else math.inf


def _shift_with_finer_model(
    posterior: GaussianPosterior, pair: Pair, modes: list[Fit], standard: Tensor
) -> float:
    """The finer model has other features, at fresh points."""
    if not posterior.count:
        return 0.0

    def log_density(fit: Fit) -> Tensor:
        system = System.of(posterior, fit.model)
        return Conditional(system, fit.model.basis.modes_for(fit, modes)).at_zero_noise(standard)[1]

    coarse, fine = map_in_threads(log_density, [pair.fit, pair.finer])
    return _shift_where_solved(coarse - fine)


def _shift_with_raw_data(system: System, standard: Tensor, free: Tensor) -> float:
    """Against the measurements without compression."""
    posterior = system.posterior
    numbers, ensembles = posterior.numbers(standard), system.model.ensembles(free)
    total = free.new_zeros(len(free))
    for packed, raw, sigma in zip(
        posterior.independent(system.model), posterior.data_terms(None), numbers.sigmas, strict=True
    ):

        def squares(term: Term) -> Tensor:
            values = dict(numbers.values)
            for ensemble in ensembles:
                values |= ensemble.values(term.points, term.operator.jets)
            return term.residual(values).square().sum(1) + term.rest

        if len(packed.points) < len(raw.points):
            parts = map(raw.subset, batches(len(raw.points), system.size))
            exact = torch.stack(map_in_threads(squares, parts)).sum(0)
            total += (exact - squares(packed)) / sigma[:, 0] ** 2 / 2
    return _shift_where_solved(total)
