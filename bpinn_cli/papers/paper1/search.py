"""A search for the architectures with the greatest Laplace evidence.

Good networks come in families, and no short path leads from one family to another. So many short
descents are made, each from a start of its own and judged only against itself. All that lies near
the best of them is then explored, since a family's members differ by a few nats.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from heapq import heappop, heappush
from random import Random as PythonRandom

from bpinn_cli.numerics.random import Random
from bpinn_cli.papers.common.spike_slab import SpikeSlab
from bpinn_cli.papers.paper1.fitting import MOST_FITS, WORTH_FINISHING, Candidate, fit_pool
from bpinn_cli.papers.paper1.graph import BIAS, Graph, shape_of, signature
from bpinn_cli.papers.paper1.mutations import Mutator
from bpinn_cli.papers.paper1.neighbours import Neighbours, neighbours
from bpinn_cli.papers.paper1.nodal import NodalModel
from bpinn_cli.papers.paper1.starts import thinned

DESCENTS = 20
POOL = 192
BROOD = 8
"""The most children that a descent has in the pool at once."""
PATIENCE = 16
"""A descent ends after so many children without gain."""
MOST_GENERATIONS = 200
LIKELIEST = 3
"""So many of a parent's first children are its best neighbours, whoever else has tried them."""
TRIES = 2
WINDOW = 1.6
"""In costs of a weight: how far uphill a path may go, which is enough to add one."""
CHILDREN_A_NAT = 2
"""Near the best, a graph has so many for each nat by which it is inside the horizon."""
HORIZON = 40.0
FINALISTS = 32
MOST_GROWTH = 3
"""In weights, from one random mutation."""


class Archive:
    """The best fit found in each basin of each architecture."""

    def __init__(self) -> None:
        self.by_shape: dict[int, list[Candidate]] = {}
        self.best = math.inf

    def add(self, candidate: Candidate, margin: float = 0.0) -> Candidate:
        """The fit that stands for its basin, which it displaces if better by the margin."""
        rivals = self.by_shape.setdefault(shape_of(candidate.graph), [])
        for rival in rivals:
            if _same_basin(candidate.graph, rival.graph):
                if not candidate.score < rival.score - margin:
                    return rival
                rivals.remove(rival)
                break
        rivals.append(candidate)
        self.best = min(self.best, candidate.score)
        return candidate

    @property
    def entries(self) -> list[Candidate]:
        """Best first."""
        entries = (entry for rivals in self.by_shape.values() for entry in rivals)
        return sorted(entries, key=lambda entry: entry.score)


def _same_basin(one: Graph, other: Graph) -> bool:
    sizes = zip(*(sorted(map(abs, graph.values())) for graph in (one, other)), strict=False)
    return all(abs(a - b) < 0.1 + 0.2 * max(a, b) for a, b in sizes)


@dataclass(order=True)
class _Parent:
    """Its iterators yield the children, of two kinds that can be listed, that it has not had."""

    turn: float
    fit: Candidate = field(compare=False)
    children: int = field(default=0, compare=False)
    neighbours: Neighbours | None = field(default=None, compare=False)
    shearings: Iterator[Graph] | None = field(default=None, compare=False)


@dataclass
class _Descent:
    """Parents take turns by their score, and each child puts its parent further back."""

    parents: list[_Parent] = field(default_factory=list)
    pool: list[Candidate] = field(default_factory=list)
    best: float = math.inf
    failures: float = 0
    is_merged: bool = False
    """It has come to a better graph that another descent holds."""

    brood, shearing = BROOD, 0.15

    @property
    def is_open(self) -> bool:
        return bool(self.parents) and self.failures < PATIENCE and not self.is_merged

    def next_parents(self) -> list[_Parent]:
        return self.parents[:1]

    def admit(self, fit: Candidate) -> None:
        heappush(self.parents, _Parent(fit.score, fit))
        if fit.score < self.best - 1:
            self.failures = 0
        self.best = min(self.best, fit.score)

    def delay(self, parent: _Parent, change: float) -> float:
        return parent.children + min(change, HORIZON) / 2

    def is_worth_fitting(self, fit: Candidate, hope: float, best: float) -> bool:
        """Far from the best of all, a gain is taken as it is, and the next step refines it."""
        is_gain = fit.score < self.best - 10 and fit.fits > 1
        least = 0.3 if fit.score < best + WORTH_FINISHING else 3
        return hope > max(fit.score - self.best - 15, least) and not (is_gain or self.is_merged)


class _Survey(_Descent):
    """Of everything near the best."""

    brood, shearing = POOL, 0.35

    @property
    def is_open(self) -> bool:
        return bool(self.parents) and self.parents[0].turn < self.best + HORIZON

    def next_parents(self) -> list[_Parent]:
        return [parent for parent in self.parents if parent.turn < self.best + HORIZON]

    def delay(self, parent: _Parent, change: float) -> float:
        return parent.children / CHILDREN_A_NAT

    def is_worth_fitting(self, fit: Candidate, hope: float, best: float) -> bool:
        return hope > max(fit.score - best - WORTH_FINISHING, 0.3)


class _Search:
    def __init__(self, model: NodalModel, prior: SpikeSlab, mutator: Mutator) -> None:
        self.model, self.prior, self.mutator = model, prior, mutator
        self.archive, self.window = Archive(), max(WINDOW * prior.cost, WORTH_FINISHING)
        self.settled: dict[int, float] = {}
        """By signature, the best score."""

    def run(self, descents: list[_Descent]) -> None:
        tries: Counter[int] = Counter()
        for _ in range(MOST_GENERATIONS):
            if not (descents := [own for own in descents if own.pool or own.is_open]):
                break
            with_room = [own for own in descents if own.is_open and len(own.pool) < own.brood]
            if new := [p for own in with_room for p in own.next_parents() if not p.neighbours]:
                lists = neighbours(self.model, self.prior, [parent.fit.graph for parent in new])
                for parent, listed in zip(new, lists, strict=True):
                    parent.neighbours = listed
            for own in with_room:
                while own.is_open and len(own.pool) < own.brood and own.parents[0].neighbours:
                    self._breed(own, tries)
            self._fit(descents)

    def _child(self, parent: _Parent, shearing: float) -> tuple[float, Graph]:
        """Mostly a neighbour. A shear can add two weights for one, and a mutation a neuron."""
        assert parent.neighbours is not None
        graph = parent.fit.graph
        chance = self.mutator.random.random() if parent.children > LIKELIEST else 0.5
        parent.shearings = parent.shearings or self.mutator.shearings(graph)
        if chance < shearing and (sheared := next(parent.shearings, None)):
            return 0, sheared
        if chance < 0.9 and (listed := next(parent.neighbours, None)):
            return listed
        if chance < 0.5 and (sheared := next(parent.shearings, None)):
            return 0, sheared
        return 0, self.mutator.mutate(graph, len(graph) + MOST_GROWTH)

    def _breed(self, descent: _Descent, tries: Counter[int]) -> None:
        """A fit can fail for its start alone, so each signature has several tries."""
        parent = heappop(descent.parents)
        parent.children += 1
        change, graph = self._child(parent, descent.shearing)
        score, key = parent.fit.score, signature(graph)
        parent.turn = score + descent.delay(parent, change)
        heappush(descent.parents, parent)
        known = self.settled.get(key, math.inf)
        descent.is_merged |= known < descent.best - 1
        is_spent = parent.children > LIKELIEST and tries[key] >= TRIES
        if known < score + change + 3 or is_spent:
            descent.failures += 0.25
        else:
            descent.failures += 1
            descent.pool.append(Candidate(graph))
            tries[key] += 1 + (known < math.inf)

    def _fit(self, descents: list[_Descent]) -> None:
        before = {fit: fit.energy for descent in descents for fit in descent.pool}
        if before:
            fit_pool(self.model, self.prior, list(before))
        for descent in descents:
            pool, descent.pool = descent.pool, []
            for fit in pool:
                hope = min(fit.decrement, 3 * abs(before[fit] - fit.energy))
                if fit.fits < MOST_FITS and descent.is_worth_fitting(fit, hope, self.archive.best):
                    descent.pool.append(fit)
                elif fit.score < descent.best + self.window:
                    self._settle(descent, fit)

    def _settle(self, descent: _Descent, fit: Candidate) -> None:
        entry, key = self.archive.add(fit, margin=1), signature(fit.graph)
        self.settled[key] = min(entry.score, self.settled.get(key, math.inf))
        if entry is fit:
            descent.admit(fit)
        else:
            descent.is_merged |= entry.score < descent.best - 1


def search(model: NodalModel, prior: SpikeSlab, known: list[Graph], random: Random) -> list[Graph]:
    """The finalists of new descents, and of a survey around the best of them and of `known`."""
    network, model = prior.network, model.single()
    seed = int(random.numpy.integers(2**62))
    mutator = Mutator(network.sizes[0], network.depth, prior.width, PythonRandom(seed))
    state = _Search(model, prior, mutator)
    state.run([_Descent(pool=[fit]) for fit in thinned(model, prior, mutator)[:DESCENTS]])
    constants: list[Graph] = [{}, {(network.depth, 0, BIAS): 0.0}]
    survey = _Survey(pool=[Candidate(graph) for graph in known + constants])
    for entry in state.archive.entries:
        survey.admit(entry)
    state.run([survey])
    return [entry.graph for entry in state.archive.entries[:FINALISTS]]


def distinct(candidates: list[Candidate]) -> list[Candidate]:
    """The best candidate of each basin."""
    archive = Archive()
    for candidate in sorted(candidates, key=lambda candidate: candidate.score):
        archive.add(candidate)
    return archive.entries
