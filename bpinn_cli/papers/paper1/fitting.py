"""Graphs fitted together to the nodal model, and scored by Laplace's approximation.

Scores are minus log evidence, so lower is better. The posterior's valleys are thin and curved, and
a step along one ends a little way up its side. That is repaired by the next step, so a search
refuses none: it would otherwise take five times as many.
"""

import math
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from bpinn_cli.numerics.gauss_newton import CONVERGED, minimise, ridge_cholesky
from bpinn_cli.numerics.qr import log_determinant
from bpinn_cli.papers.common.spike_slab import SpikeSlab
from bpinn_cli.papers.paper1.graph import Graph
from bpinn_cli.papers.paper1.nodal import NodalModel
from bpinn_cli.papers.paper1.pool import Pool

STEPS = 5
LONGEST_STEP = 0.5
MOST_FITS = 12
WORTH_FINISHING = 25.0
"""In nats behind the best."""


@dataclass(eq=False)
class Candidate:
    """`energy` is minus the log posterior at the weights, and `decrement` is Newton's there."""

    graph: Graph
    score: float = math.inf
    energy: float = math.inf
    decrement: float = math.inf
    fits: int = 0


@dataclass(frozen=True)
class _Fits:
    """(B, S) weights, with the nodal model's residual and Jacobian there."""

    weights: Tensor
    residual: Tensor
    jacobian: Tensor

    @classmethod
    def at(cls, batch: Pool, weights: Tensor) -> _Fits:
        return cls(weights, *batch.linearise(weights))

    @property
    def energy(self) -> Tensor:
        return (self.residual.square().sum(1) + self.weights.square().sum(1)) / 2

    @property
    def gram(self) -> Tensor:
        # Single precision is enough for the rows, but not for their products.
        rows = self.jacobian.double()
        return rows @ rows.mT

    def pull(self, residual: Tensor) -> Tensor:
        return (residual[:, None] @ self.jacobian.mT)[:, 0]

    def step(self, batch: Pool, ridge: Tensor, precision: Tensor | float = 1.0) -> _Fits:
        """Levenberg-Marquardt's, under a prior of this precision, with one chord correction.

        The correction takes the residual back to where the linear model promised it.
        """
        matrix = self.gram
        matrix.diagonal(dim1=1, dim2=2).add_(precision + ridge[:, None])
        cholesky = torch.linalg.cholesky_ex(matrix).L

        def descent(gradient: Tensor, longest: Tensor | float) -> Tensor:
            right = gradient.double()[..., None]
            half = torch.linalg.solve_triangular(cholesky, right, upper=False)
            full = torch.linalg.solve_triangular(cholesky.mT, half, upper=True)[..., 0].to(gradient)
            return (full * (-longest / full.norm(dim=1, keepdim=True)).clamp(min=-1)).nan_to_num(0)

        step = descent(self.pull(self.residual) + precision * self.weights, LONGEST_STEP)
        moved, promised = self.weights + step, self.residual + (step[:, None] @ self.jacobian)[:, 0]
        error = batch.residual(moved) - promised
        return _Fits.at(batch, moved + descent(self.pull(error), step.norm(dim=1)[:, None] / 2))


def _record(prior: SpikeSlab, pool: list[Candidate], batch: Pool, end: _Fits) -> None:
    energy, cholesky = end.energy, ridge_cholesky(end.gram, torch.ones_like(end.energy))
    gradient = (end.pull(end.residual) + end.weights).double()[..., None]
    pull = torch.linalg.solve_triangular(cholesky, gradient, upper=False)
    results = [energy, energy + log_determinant(cholesky), pull.square().sum((1, 2)) / 2]
    table = torch.stack(results, 1).nan_to_num(math.inf, math.inf, math.inf)
    copies = cache(prior.log_copies)
    columns = end.weights.tolist(), table.tolist(), batch.widths[:-1].T.tolist()
    for candidate, values, result, widths in zip(pool, *columns, strict=True):
        graph = candidate.graph = dict(zip(candidate.graph, values, strict=False))
        candidate.energy, score, candidate.decrement = result
        candidate.score = score + prior.cost * len(graph) - copies(tuple(widths))
        candidate.fits += 1


@torch.inference_mode()
def fit_pool(
    model: NodalModel,
    prior: SpikeSlab,
    pool: list[Candidate],
    steps: int = STEPS,
    penalty: tuple[float, float] | None = None,
) -> None:
    """Move and score each candidate in place. The ridge is the length of the residual.

    A `penalty` (a, b) adds a log(w^2 + b^2) / 2 for each weight, by reweighting its prior.
    """
    batch = Pool(prior.network, [candidate.graph for candidate in pool], model)
    here = _Fits.at(batch, batch.weights)
    for _ in range(steps):
        precision = 1 + penalty[0] / (here.weights.square() + penalty[1] ** 2) if penalty else 1.0
        here = here.step(batch, (2 * here.energy).sqrt(), precision)
    _record(prior, pool, batch, here)


@torch.inference_mode()
def polish(model: NodalModel, prior: SpikeSlab, graphs: list[Graph]) -> list[Candidate]:
    """The graphs, fitted to convergence unless they are far behind the best.

    These steps only go downhill, and their ridge fades.
    """
    pool = candidates = [Candidate(graph) for graph in graphs]
    damping = dict.fromkeys(pool, 10.0)
    for _ in range(MOST_FITS):
        batch = Pool(prior.network, [candidate.graph for candidate in pool], model)
        end, ridges = minimise(
            _Fits.at(batch, batch.weights),
            lambda here, ridge, _, batch=batch: here.step(batch, ridge),  # type: ignore[misc]
            STEPS,
            damping=batch.weights.new_tensor([damping[candidate] for candidate in pool]),
            rates=(2.0, 3.0),
        )
        _record(prior, pool, batch, end)
        damping.update(zip(pool, ridges.tolist(), strict=True))
        limit = min(candidate.score for candidate in candidates) + WORTH_FINISHING
        if not (pool := [c for c in pool if c.decrement > max(c.score - limit, CONVERGED)]):
            break
    return candidates
