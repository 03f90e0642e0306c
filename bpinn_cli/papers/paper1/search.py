"""A population search for the architectures with the greatest Laplace evidence.

A pool of graphs is fitted together by Levenberg-Marquardt. A fit that has settled, or that cannot
catch up, leaves the pool for the archive, and a mutant of a good and little-tried entry takes its
place. Scores are minus log evidence, so lower is better.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from random import Random as PythonRandom

import numpy as np
import torch
from torch import Tensor

from bpinn_cli.numerics.gauss_newton import CONVERGED, geodesic_step, minimise, ridge_cholesky
from bpinn_cli.numerics.qr import log_determinant
from bpinn_cli.numerics.random import Random
from bpinn_cli.papers.common.spike_slab import SpikeSlab
from bpinn_cli.papers.paper1.graph import BIAS, Graph, shape_of
from bpinn_cli.papers.paper1.mutations import Mutator
from bpinn_cli.papers.paper1.nodal import NodalModel
from bpinn_cli.papers.paper1.pool import Pool

POOL = 128
STEPS = 5
MOST_FITS = 12
FRESH_GENERATIONS = 10
MOST_GENERATIONS = 400
PATIENCE = 15
"""A search ends after this many generations without gain, and half as many as came before them."""
TEMPERATURE = 5.0
WORTH_FINISHING = 25.0
WORTH_KEEPING = 150.0
FINALISTS = 32
MOST_GROWTH = 4
"""Over the best graph. A pool is padded to its largest, and each weight costs much evidence."""
RIDGE = 1e-3
"""For each nat of energy and unit of damping, so that a poor fit takes short steps."""
RATES = (2.0, 3.0)
"""Of the damping. Long curved valleys are followed fastest when it changes slowly."""


@dataclass
class Candidate:
    """`energy` is minus the log posterior at the weights, and `decrement` is Newton's there.

    `cholesky` factors Laplace's precision. The iterators yield the children, of two
    kinds that can be listed, that it has not yet had.
    """

    graph: Graph
    score: float = math.inf
    energy: float = math.inf
    decrement: float = math.inf
    damping: float = 10.0
    fits: int = 0
    children: int = 0
    cholesky: np.ndarray = field(default_factory=lambda: np.eye(0))
    prunings: Iterator[Graph] | None = None
    shearings: Iterator[Graph] | None = None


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


@torch.inference_mode()
def fit_pool(model: NodalModel, prior: SpikeSlab, pool: list[Candidate], steps: int) -> None:
    """Improve each candidate in place, and score it by Laplace's approximation."""
    batch = Pool(prior.network, [candidate.graph for candidate in pool], model)

    def step(here: _Fits, damping: Tensor, _: Tensor) -> _Fits:
        linearised = here.weights, here.residual, here.jacobian
        cholesky = here.cholesky(RIDGE * damping * here.energy)
        # A shorter probe would be lost in single precision's rounding.
        moved = geodesic_step(*linearised, cholesky, batch.residual, probe=0.2)
        return _Fits(moved, *batch.linearise(moved))

    first = _Fits(batch.weights, *batch.linearise(batch.weights))
    damping = batch.weights.new_tensor([candidate.damping for candidate in pool])
    end, damping = minimise(first, step, steps, damping=damping, rates=RATES)
    weights, energy, cholesky = end.weights, end.energy, end.cholesky(torch.zeros_like(damping))
    gradient = (end.jacobian @ end.residual[..., None] + weights[..., None]).double()
    pull = torch.linalg.solve_triangular(cholesky, gradient, upper=False)
    decrement, scores = pull.square().sum((1, 2)) / 2, energy + log_determinant(cholesky)
    results = torch.stack([energy, scores, decrement, damping], 1).nan_to_num(math.inf)
    copies = cache(prior.log_copies)
    columns = weights.tolist(), results.tolist(), batch.widths[:-1].T.tolist()
    for candidate, factor, values, result, widths in zip(
        pool, cholesky.cpu().numpy(), *columns, strict=True
    ):
        graph = candidate.graph = dict(zip(candidate.graph, values, strict=False))
        candidate.energy, score, candidate.decrement, candidate.damping = result
        candidate.score = score + prior.cost * len(graph) - copies(tuple(widths))
        candidate.cholesky = factor[: len(graph), : len(graph)].copy()
        candidate.fits += 1


class Archive:
    """The best fit found in each basin of each architecture."""

    def __init__(self) -> None:
        self.entries: list[Candidate] = []
        self.by_shape: dict[int, list[int]] = {}
        self.best, self.best_size = math.inf, 0

    def add(self, candidate: Candidate) -> None:
        if not candidate.score < self.best + WORTH_KEEPING:
            return
        if candidate.score < self.best:
            self.best, self.best_size = candidate.score, len(candidate.graph)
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
        """Good entries, passing over those that have already had many children.

        Entries larger than the best are many and mostly alike, so each is allowed fewer.
        """
        scores = np.array([entry.score for entry in self.entries])
        children = np.array([entry.children for entry in self.entries])
        is_larger = np.array([len(entry.graph) for entry in self.entries]) > self.best_size
        rank = scores / TEMPERATURE + np.log1p(children * np.where(is_larger, 0.75, 0.25)) ** 1.5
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


def _child(parent: Candidate, best_size: int, mutator: Mutator) -> Candidate:
    """A parent that is larger than the best is mostly pruned."""
    if len(parent.graph) > mutator.depth:
        parent.prunings = parent.prunings or mutator.prunings(parent.graph, parent.cholesky)
        parent.shearings = parent.shearings or mutator.shearings(parent.graph)
        to_prune = 0.7 if len(parent.graph) > best_size else 0.2
        for chance, listed in ((to_prune, parent.prunings), (0.6, parent.shearings)):
            if mutator.random.random() < chance and (graph := next(listed, None)):
                return Candidate(graph)
    size = min(len(parent.graph), best_size) if best_size > mutator.depth else len(parent.graph)
    return Candidate(mutator.mutate(parent.graph, max(size + MOST_GROWTH, len(parent.graph))))


def search(
    model: NodalModel, prior: SpikeSlab, known: list[Graph], random: Random, afresh: bool = True
) -> list[Graph]:
    """Search from scratch until that stalls, if `afresh`, and then from `known` if no worse."""
    network, model = prior.network, model.single()
    seed = int(random.numpy.integers(2**62))
    mutator = Mutator(network.sizes[0], network.depth, prior.width, PythonRandom(seed))
    archive = Archive()

    def evolve(pool: list[Candidate], fresh: int) -> None:
        improved = fresh
        for generation in range(MOST_GENERATIONS):
            if generation > 1.5 * improved + PATIENCE:
                break
            room = max(POOL - len(pool), 0)
            if archive.entries and generation >= fresh:
                parents = archive.parents(room, random)
                pool += [_child(parent, archive.best_size, mutator) for parent in parents]
            elif fresh or not pool:
                pool += [Candidate(mutator.fresh()) for _ in range(room)]
            best = archive.best
            pool = _unfinished(model, prior, pool, archive)
            if archive.best < best - 0.5:
                improved = max(improved, generation)

    if afresh:
        evolve([Candidate({}), Candidate({(network.depth, 0, BIAS): 0.0})], FRESH_GENERATIONS)
    if known:
        pool = [Candidate(graph) for graph in known]
        fit_pool(model, prior, pool, STEPS)
        if min(candidate.score for candidate in pool) < archive.best + TEMPERATURE:
            evolve(pool, 0)
    return archive.finalists()


def _unfinished(
    model: NodalModel, prior: SpikeSlab, pool: list[Candidate], archive: Archive
) -> list[Candidate]:
    """After one more fit. The others go to the archive."""
    before, unfinished = [candidate.energy for candidate in pool], []
    fit_pool(model, prior, pool, STEPS)
    for candidate, energy in zip(pool, before, strict=True):
        hope = min(candidate.decrement, 3 * (energy - candidate.energy))
        behind = candidate.score - archive.best - WORTH_FINISHING
        if candidate.fits <= MOST_FITS and hope > max(behind, 0.1):
            unfinished.append(candidate)
        else:
            archive.add(candidate)
    return unfinished


def polish(model: NodalModel, prior: SpikeSlab, graphs: list[Graph]) -> list[Candidate]:
    """The graphs, fitted to convergence unless they are far behind the best."""
    pool = candidates = [Candidate(graph, damping=1.0) for graph in graphs]
    for _ in range(MOST_FITS):
        fit_pool(model, prior, pool, STEPS)
        limit = min(candidate.score for candidate in candidates) + WORTH_FINISHING
        if not (pool := [c for c in pool if c.decrement > max(c.score - limit, CONVERGED)]):
            break
    return candidates


def distinct(candidates: list[Candidate]) -> list[Candidate]:
    """The best candidate of each basin."""
    archive = Archive()
    for candidate in sorted(candidates, key=lambda candidate: candidate.score):
        archive.add(candidate)
    return archive.entries
