"""Many measurements as a few rows, for a model with learned features."""

from dataclasses import replace

import torch
from torch import Tensor

from bpinn_cli.numerics.cells import averaged
from bpinn_cli.numerics.compression import Compression, compress_on
from bpinn_cli.numerics.memory import map_batches
from bpinn_cli.problem.language.calculus import inputs_in
from bpinn_cli.problem.schema import Observation
from bpinn_cli.solvers.network.model import GaussianPosterior, Model
from bpinn_cli.solvers.network.system import System
from bpinn_cli.solvers.network.terms import Term, observation_term

CELLS = 4096
"""The tangent model holds a dense matrix, so an observation with many more rows is averaged."""


def with_cells(posterior: GaussianPosterior, model: Model) -> Model:
    """With the measurements averaged around the model's present fields."""
    parameters = posterior.numbers(model.standard[None]).values

    def cells(raw: Term) -> Compression:
        def fit(part: slice) -> Tensor:
            term = raw.subset(part)
            return term.value(model.values(term.points, term.operator.jets) | parameters)[0]

        fitted = torch.cat(map_batches(fit, len(raw.points), 4 * model.width))
        # A network that is not trained yet may lie outside a logarithm's domain.
        fitted = fitted.nan_to_num(0.0, 0.0, 0.0)
        return averaged(raw.points.cpu(), fitted.cpu(), (raw.target - fitted).cpu(), CELLS)

    terms = posterior.data_terms(None)
    # An input may change within a cell, however small.
    pooled = [len(t.points) > 1.5 * CELLS and not inputs_in(t.operator.expression) for t in terms]
    pairs = zip(terms, pooled, strict=True)
    return replace(model, cells=tuple(cells(t) if is_pooled else None for t, is_pooled in pairs))


def is_averaged(model: Model) -> bool:
    return any(cells and cells.mixing.dim() == 1 for cells in model.cells)


def with_projections(posterior: GaussianPosterior, model: Model) -> Model:
    """With each average replaced by a projection on the tangent space.

    This is exact where the physics leaves the field free to vary within a cell, but it needs the
    Jacobian at every measurement.
    """
    numbers = posterior.numbers(model.standard[None])
    numbers = replace(numbers, sigmas=[model.free.new_ones(1, 1)])

    def projected(observation: Observation, cells: Compression) -> Compression:
        def slopes_and_value(points: Tensor) -> Tensor:
            ones = torch.ones_like(points[:, 0])
            plain = Compression(points, ones, 0 * ones, 0.0)
            term = observation_term(posterior.problem, observation, plain).to(posterior.device)
            system = System(posterior, model, [], [term])
            return system.rows(model.free[None], numbers, True)[1][0, :, -len(points) :].cpu()

        points, values = observation.data.points, observation.additive
        return compress_on(slopes_and_value, points, values, cells.nodes.cpu())

    pairs = zip(posterior.problem.observations, model.cells, strict=True)
    return replace(model, cells=tuple(cells and projected(own, cells) for own, cells in pairs))
