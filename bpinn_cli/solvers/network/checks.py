"""Resolution checks on the posterior's draws, where the search for a model saw only its mode.

Each returns the sd over draws of the change in log density that a finer calculation makes. That
bounds, in posterior sd, how far reweighting by it could move any mean.
"""

import math

import torch
from torch import Tensor

from bpinn_cli.numerics.memory import batches
from bpinn_cli.numerics.workers import map_in_threads
from bpinn_cli.solvers.network.calibration import Fit
from bpinn_cli.solvers.network.conditional import Conditional
from bpinn_cli.solvers.network.model import GaussianPosterior
from bpinn_cli.solvers.network.system import System
from bpinn_cli.solvers.network.terms import Term


def _sd(changes: Tensor) -> float:
    finite = changes[changes.isfinite()]
    return float(finite.std()) if len(finite) > len(changes) / 2 else math.inf


def shift_with_finer_model(
    posterior: GaussianPosterior, fit: Fit, finer: Fit, modes: list[Fit], standard: Tensor
) -> float:
    """At (draws, unknowns) z. The finer model has other features, at fresh points."""
    if not posterior.count:
        return 0.0

    def log_density(own: Fit) -> Tensor:
        conditional = Conditional(
            System.of(posterior, own.model), [own] if own.model.is_learned else modes
        )
        return conditional.draw(standard, standard.new_zeros(len(standard), len(own.model.free)))[1]

    coarse, fine = map_in_threads(log_density, [fit, finer])
    return _sd(coarse - fine)


def shift_with_raw_data(system: System, standard: Tensor, free: Tensor) -> float:
    """At draws of z and c, against the measurements without compression."""
    posterior = system.posterior
    numbers, ensembles = posterior.numbers(standard), system.model.ensembles(free)
    total = free.new_zeros(len(free))
    for packed, raw, sigma in zip(
        system.data, posterior.data_terms(None), numbers.sigmas, strict=True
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
    return _sd(total)
