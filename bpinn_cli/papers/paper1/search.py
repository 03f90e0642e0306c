"""A population search for the architectures with the greatest Laplace evidence.

A pool of graphs is fitted together by Levenberg-Marquardt. A fit that has settled, or that cannot
catch up, leaves the pool for the archive, and a mutant of a good and little-tried entry takes its
place. Scores are minus log evidence, so lower is better.
"""

import math
from dataclasses import dataclass
from random import Random as PythonRandom

import numpy as np
import torch
from torch import Tensor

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


def fit_pool(model: NodalModel, prior: SpikeSlab, pool: list[Candidate], steps: int) -> None:
    """Improve each candidate in place, by damped Gauss-Newton steps with geodesic acceleration."""
    batch = Batch(prior.network, [candidate.graph for candidate in pool], model.target)
    weights = batch.weights
    damping = weights.new_tensor([candidate.damping for candidate in pool])

    def energy_of(residual: Tensor, weights: Tensor) -> Tensor:
        return (residual.square().sum(1) + weights.square().sum(1)) / 2

    def factor(jacobian: Tensor, diagonal: Tensor) -> Tensor:
        # Single precision is enough for the rows, but not for their Gram matrix.
        rows = jacobian.double()
        gram = rows @ rows.mT
        gram.diagonal(dim1=1, dim2=2).add_(diagonal[:, None])
        cholesky: Tensor = torch.linalg.cholesky_ex(gram).L
        return cholesky

    def descend(cholesky: Tensor, gradient: Tensor) -> Tensor:
        return -torch.cholesky_solve(gradient.double()[..., None], cholesky)[..., 0].to(weights)

    def pull(jacobian: Tensor, residual: Tensor) -> Tensor:
        return (residual[:, None] @ jacobian.mT)[:, 0]

    residual, jacobian = batch.linearise(model, weights)
    energy = energy_of(residual, weights)
    for _ in range(steps):
        cholesky = factor(jacobian, 1 + damping)
        velocity = descend(cholesky, pull(jacobian, residual) + weights)
        bend = batch.residual(model, weights + velocity / 5) - residual
        bend = 25 * bend - 5 * (velocity[:, None] @ jacobian)[:, 0]
        moved = weights + velocity + descend(cholesky, pull(jacobian, bend))
        new_residual, new_jacobian = batch.linearise(model, moved)
        new_energy = energy_of(new_residual, moved)
        better = new_energy < energy
        worse = (~better).nonzero()[:, 0]
        for new, old in ((moved, weights), (new_residual, residual), (new_jacobian, jacobian)):
            new.index_copy_(0, worse, old.index_select(0, worse))
        weights, residual, jacobian = moved, new_residual, new_jacobian
        energy = torch.where(better, new_energy, energy)
        damping = torch.where(better, damping / 5, 6 * damping + 1)

    cholesky = factor(jacobian, torch.ones_like(damping))
    gradient = pull(jacobian, residual) + weights
    decrement = -(gradient * descend(cholesky, gradient)).sum(1) / 2
    volume = log_determinant(cholesky)
    results = torch.stack([energy, energy + volume, decrement, damping], 1).nan_to_num(math.inf)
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
