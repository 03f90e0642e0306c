"""A population search for the architectures with the greatest Laplace evidence.

A pool of graphs is fitted together by Levenberg-Marquardt. A fit that has settled, or that cannot
catch up, leaves the pool for the archive, and a mutant of a good and little-tried entry takes its
place. Scores are minus log evidence, so lower is better.
"""

import math
from dataclasses import dataclass
from functools import partial
from random import Random as PythonRandom

import numpy as np
import torch
from torch import Tensor

from bpinn_cli.numerics.gauss_newton import geodesic_step, minimise, ridge_cholesky
from bpinn_cli.numerics.qr import log_determinant
from bpinn_cli.numerics.random import Random
from bpinn_cli.papers.common.spike_slab import SpikeSlab
from bpinn_cli.papers.paper1.graph import BIAS, Batch, Graph, neurons, shape_of
from bpinn_cli.papers.paper1.mutations import Mutator
from bpinn_cli.papers.paper1.nodal import NodalModel

POOL = 128
STEPS = 5
FRESH_GENERATIONS = 12
MOST_GENERATIONS = 300
PATIENCE = 35
TEMPERATURE = 8.0
WORTH_FINISHING = 45.0
WORTH_KEEPING = 150.0
FINALISTS = 32


@dataclass
class Candidate:
    """`energy` is minus the log posterior at the weights, and `decrement` is Newton's there."""

    graph: Graph
    score: float = math.inf
    energy: float = math.inf
    decrement: float = math.inf
    damping: float = 1e3
    fits: int = 0
    children: int = 0


@dataclass(frozen=True)
class _Fits:
    """(B, S) weights, with the nodal model's residual and Jacobian there."""

    weights: Tensor
    residual: Tensor
    jacobian: Tensor

    @property
    def energy(self) -> Tensor:
        return (self.residual.square().sum(1) + self.weights.square().sum(1)) / 2

    def cholesky(self, damping: Tensor) -> Tensor:
        # Single precision is enough for the rows, but not for their Gram matrix.
        rows = self.jacobian.double()
        return ridge_cholesky(rows @ rows.mT, 1 + damping)


def fit_pool(model: NodalModel, prior: SpikeSlab, pool: list[Candidate], steps: int) -> None:
    """Improve each candidate in place, and score it by Laplace's approximation."""
    batch = Batch(prior.network, [candidate.graph for candidate in pool], model.target)
    residual_at = partial(batch.residual, model)

    def step(here: _Fits, damping: Tensor, _: Tensor) -> _Fits:
        linearised = here.weights, here.residual, here.jacobian
        # A shorter probe would be lost in single precision's rounding.
        moved = geodesic_step(*linearised, here.cholesky(damping), residual_at, probe=0.2)
        return _Fits(moved, *batch.linearise(model, moved))

    first = _Fits(batch.weights, *batch.linearise(model, batch.weights))
    damping = batch.weights.new_tensor([candidate.damping for candidate in pool])
    end, damping = minimise(first, step, steps, damping=damping)
    weights, energy, cholesky = end.weights, end.energy, end.cholesky(torch.zeros_like(damping))
    gradient = (end.jacobian @ end.residual[..., None] + weights[..., None]).double()
    pull = torch.linalg.solve_triangular(cholesky, gradient, upper=False)
    decrement, scores = pull.square().sum((1, 2)) / 2, energy + log_determinant(cholesky)
    results = torch.stack([energy, scores, decrement, damping], 1).nan_to_num(math.inf)
    for candidate, values, result in zip(pool, weights.tolist(), results.tolist(), strict=True):
        graph = candidate.graph = dict(zip(candidate.graph, values, strict=False))
        candidate.energy, score, candidate.decrement, candidate.damping = result
        sizes = map(len, neurons(graph, prior.network.depth)[:-1])
        candidate.score = score + prior.cost * len(graph) - prior.log_copies(sizes)
        candidate.fits += 1


class Archive:
    """The best fit found in each basin of each architecture."""

    def __init__(self) -> None:
        self.entries: list[Candidate] = []
        self.by_shape: dict[int, list[int]] = {}
        self.best = math.inf

    def add(self, candidate: Candidate) -> None:
        if not candidate.score < self.best + WORTH_KEEPING:
            return
        self.best = min(self.best, candidate.score)
        rivals = self.by_shape.setdefault(shape_of(candidate.graph), [])
        for index in rivals:
            rival = self.entries[index]
            if candidate.score > rival.score + 10 or _same_basin(candidate.graph, rival.graph):
                if candidate.score < rival.score - 0.01:
                    candidate.children = rival.children * (candidate.score > rival.score - 1)
                    self.entries[index] = candidate
                return
        rivals.append(len(self.entries))
        self.entries.append(candidate)

    def parents(self, count: int, random: Random) -> list[Candidate]:
        """Good entries, passing over those that have already had many children."""
        scores = np.array([entry.score for entry in self.entries])
        children = np.array([entry.children for entry in self.entries])
        rank = scores / TEMPERATURE + np.log1p(children / 4) ** 1.5
        odds = np.exp(2 * (rank.min() - rank))
        parents = [
            self.entries[i] for i in random.numpy.choice(len(odds), count, p=odds / odds.sum())
        ]
        for parent in parents:
            parent.children += 1
        return parents

    def finalists(self) -> list[Graph]:
        return [entry.graph for entry in sorted(self.entries, key=lambda e: e.score)[:FINALISTS]]


def _same_basin(one: Graph, other: Graph) -> bool:
    sizes = zip(*(sorted(map(abs, graph.values())) for graph in (one, other)), strict=False)
    return all(abs(a - b) < 0.1 + 0.2 * max(a, b) for a, b in sizes)


def search(model: NodalModel, prior: SpikeSlab, known: list[Graph], random: Random) -> list[Graph]:
    """Search from scratch until that stalls, then go on with the `known` graphs added."""
    network, model = prior.network, model.single()
    seed = int(random.numpy.integers(2**62))
    mutator = Mutator(network.sizes[0], network.depth, prior.width, PythonRandom(seed))
    archive, improved = Archive(), FRESH_GENERATIONS
    pool = [Candidate({}), Candidate({(network.depth, 0, BIAS): 0.0})]
    for generation in range(MOST_GENERATIONS):
        stalled = generation > improved + PATIENCE
        if known and (stalled or generation == MOST_GENERATIONS // 2):
            pool, known, improved = pool + [Candidate(graph) for graph in known], [], generation
        elif stalled:
            break
        room = max(POOL - len(pool), 0)
        if generation < FRESH_GENERATIONS or not archive.entries:
            pool += [Candidate(mutator.fresh()) for _ in range(room)]
        else:
            pool += [Candidate(mutator.mutate(p.graph)) for p in archive.parents(room, random)]

        before, best = [candidate.energy for candidate in pool], archive.best
        fit_pool(model, prior, pool, STEPS)
        unfinished = []
        for candidate, energy in zip(pool, before, strict=True):
            hope = min(candidate.decrement, 3 * (energy - candidate.energy))
            behind = candidate.score - archive.best - WORTH_FINISHING
            if candidate.fits <= 12 and hope > max(behind, 0.1):
                unfinished.append(candidate)
            else:
                archive.add(candidate)
        pool = unfinished
        if archive.best < best - 0.5:
            improved = max(improved, generation)
    return archive.finalists()


def polish(model: NodalModel, prior: SpikeSlab, graphs: list[Graph]) -> list[Candidate]:
    """The graphs, fitted to convergence."""
    pool = [Candidate(graph, damping=1.0) for graph in graphs]
    fit_pool(model, prior, pool, 6 * STEPS)
    return pool


def distinct(candidates: list[Candidate]) -> list[Candidate]:
    """The best candidate of each basin."""
    archive = Archive()
    for candidate in sorted(candidates, key=lambda candidate: candidate.score):
        archive.add(candidate)
    return archive.entries
