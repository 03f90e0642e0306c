"""Paper 1's posterior: each chain searches for architectures by itself, then samples."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np
import torch
from torch import Tensor

from bpinn_cli.numerics.network import Network
from bpinn_cli.numerics.random import Random, spread
from bpinn_cli.numerics.workers import map_in_processes
from bpinn_cli.papers.common.searches import Searched, SearchState, Standings
from bpinn_cli.papers.common.spike_slab import SpikeSlab
from bpinn_cli.papers.paper1.chain import Chain
from bpinn_cli.papers.paper1.draws import paper_draws, paper_outcome
from bpinn_cli.papers.paper1.fitting import Candidate, fit_pool, polish
from bpinn_cli.papers.paper1.graph import Batch, Graph, graph_of, neurons, shape_of
from bpinn_cli.papers.paper1.jumps import Basin, Catalogue, describe
from bpinn_cli.papers.paper1.nodal import Interpolant, NodalModel, most_nodes, nodal_model
from bpinn_cli.papers.paper1.posterior import FINEST_LEVEL, PaperPosterior
from bpinn_cli.papers.paper1.search import FINALISTS, distinct, search
from bpinn_cli.samplers.base import Budget, Draws, Outcome
from bpinn_cli.solvers.network.fields import Ensemble

BLOCK = 400
LONGEST_SWEEP = 50
THINNING = 2
PILOT = 400
NEGLIGIBLE = 9.0
"""A basin this many nats behind the best is not proposed."""
NEAR_RIVAL = 10.0
"""In nats. The best graph with an idle weight added is further behind than this."""
CROWDED_SEARCHES = 4
"""For each chain. A network that one search in four finds then escapes 1% of runs."""
ROUGH, MOST_DETAIL = -1, 3
TOLERATED_ERROR = 6.0
"""In nats, of the search's nodal model. Its finalists span several times as much."""
LAGGING_DRAWS = 1200
USUAL_NODES = 180
"""With more, a search costs more, and the budget holds fewer of them in proportion."""


@dataclass(frozen=True)
class Finds(Searched):
    """One chain's graphs, best first, with minus their log evidence."""

    graphs: list[Graph]
    scores: list[float]
    detail: int = ROUGH

    @property
    def score(self) -> float:
        return _together(self.scores)

    @cached_property
    def by_shape(self) -> dict[int, float]:
        """The score of each architecture."""
        scores = defaultdict(list)
        for graph, score in zip(self.graphs, self.scores, strict=True):
            scores[shape_of(graph)].append(score)
        return {shape: _together(own) for shape, own in scores.items()}


def _together(scores: Iterable[float]) -> float:
    return -float(np.logaddexp.reduce(-np.fromiter(scores, float)))


class JointStandings(Standings[Finds]):
    """Chains are measured against all that they have found between them.

    Two that hold different architectures of equal evidence have each missed half the posterior.
    """

    @property
    def _scores(self) -> list[float]:
        """Of each architecture that any chain has, best first."""
        shapes = {shape for own in self.finds for shape in own.by_shape}
        return sorted(min(own.by_shape.get(s, math.inf) for own in self.finds) for s in shapes)

    @property
    def least_searches(self) -> int:
        """Where the best architecture has a near rival, an unseen one may well be nearer still."""
        scores = self._scores
        return CROWDED_SEARCHES if len(scores) > 1 and scores[1] < scores[0] + NEAR_RIVAL else 1

    def _behind(self, nats: float) -> list[int]:
        best = _together(self._scores)
        return [chain for chain, own in enumerate(self.finds) if not own.score < best + nats]


@dataclass(frozen=True, kw_only=True)
class SparseState(SearchState[Finds]):
    lag, gulf = 0.15, 2.5

    weights: Tensor | None = None
    """The draws in the workspace, as (chains, draws, P)."""

    @property
    def standings(self) -> JointStandings:
        return JointStandings(self.finds, self.lag, self.gulf)


class SparseSampler:
    def __init__(
        self, posterior: PaperPosterior, prior: SpikeSlab, budget: Budget, searches: int
    ) -> None:
        self.at_level = cache(posterior.at_level)
        self.interpolant = cache(lambda level, detail: Interpolant(self.at_level(level), detail))
        self.prior, self.budget, self.searches = prior, budget, searches
        self.like = torch.zeros(0, dtype=torch.float64, device=posterior.device)

    def start(self) -> SparseState:
        return SparseState(stage="searching", finds=[Finds([], [])] * self.budget.chains)

    def advance(self, state: SparseState, random: Random) -> SparseState:
        posterior = self.at_level(state.level)
        nodes = most_nodes(posterior, max(finds.detail for finds in state.finds))
        allowed = math.ceil(self.searches * min(1, USUAL_NODES / nodes))
        searched = state.searched(
            state.standings.least_searches, allowed, partial(self._search, posterior), random
        )
        return searched or self._sample(state, posterior, random)

    def _model(self, posterior: PaperPosterior, finds: Finds) -> NodalModel:
        interpolant = self.interpolant(posterior.level, finds.detail)
        if not finds.graphs or len(finds.graphs[0]) <= self.prior.network.depth:
            return nodal_model(interpolant, None)
        best = Batch(self.prior.network, finds.graphs[:1], self.like)
        return nodal_model(interpolant, (best.network, best.dense(best.weights)[0]))

    def _search(self, posterior: PaperPosterior, finds: Finds, random: Random) -> Finds:
        """With more nodes and new starts, for as long as the nodes prove too few.

        They rise one step at a time, since it is often a poor family that needs very many.
        """
        graphs = search(self._model(posterior, finds), self.prior, finds.graphs, random)
        most = min(finds.detail + 1, MOST_DETAIL)
        found = self._rank(posterior, replace(finds, graphs=graphs + finds.graphs), most)
        return self._search(posterior, found, random) if finds.detail < found.detail else found

    def _rank(self, posterior: PaperPosterior, finds: Finds, most: int = MOST_DETAIL) -> Finds:
        """Refit at more nodes than the search had, and score by the true potential.

        The search's nodes are too few if they misjudge the contenders' differences, or the place
        of any one contender's mode. Then `detail` rises, up to `most`, and they are scored again.
        """
        finer = self._model(posterior, replace(finds, detail=finds.detail + 1))
        candidates = distinct(polish(finer, self.prior, finds.graphs))
        batch = Batch(self.prior.network, [candidate.graph for candidate in candidates], self.like)
        potential = posterior.conditional(batch.network, batch.dense(batch.weights)).potential
        true_energy = potential + batch.weights.square().sum(1) / 2
        scores = true_energy + potential.new_tensor([c.score - c.energy for c in candidates])
        order = scores.argsort()[:FINALISTS].tolist()
        ranked = replace(
            finds, graphs=[candidates[i].graph for i in order], scores=scores[order].tolist()
        )

        seen = [Candidate(graph) for graph in ranked.graphs]
        fit_pool(self._model(posterior, ranked), self.prior, seen, 0)
        is_contender = scores[order] < scores.min() + 2 * NEGLIGIBLE
        errors = (true_energy[order] - scores.new_tensor([c.energy for c in seen]))[is_contender]
        displacement = seen[0].decrement - candidates[order[0]].decrement
        worst = max(float((errors - errors[0]).abs().max()), displacement)
        if worst > TOLERATED_ERROR and finds.detail < most:
            return self._rank(posterior, replace(ranked, detail=finds.detail + 1), most)
        return ranked

    def _workspace(self, state: SparseState) -> Network:
        graphs = [graph for finds in state.finds for graph in finds.graphs]
        sizes = Batch(self.prior.network, graphs, self.like).network.sizes[1:-1]
        return self.prior.network.with_widths(min(size + 2, self.prior.width) for size in sizes)

    def _catalogue(self, posterior: PaperPosterior, finds: Finds) -> Catalogue:
        model = self._model(posterior, replace(finds, detail=max(finds.detail, 0) + 1))
        scores = self.like.new_tensor(finds.scores)
        kept = int((scores < scores[0] + NEGLIGIBLE).sum())
        graphs = [polished.graph for polished in polish(model, self.prior, finds.graphs[:kept])]
        # Flatter than the Laplace evidence, which can be wrong by a nat or two.
        shares = (-0.7 * scores[:kept]).softmax(0)
        return Catalogue([Basin(model, self.prior.network, graph) for graph in graphs], shares)

    def _sample(self, state: SparseState, posterior: PaperPosterior, random: Random) -> SparseState:
        workspace, count = self._workspace(state), self.budget.block(state, BLOCK)
        # Only local moves reach weights that are on but idle, and the prior has q^-u of those.
        sweep = min(
            LONGEST_SWEEP,
            1 + int(math.exp(min(self.prior.cost, 50)) / self.prior.network.count / 8),
        )

        def run(index: int) -> tuple[Tensor, Draws]:
            stream = random.branch(index)
            catalogue = self._catalogue(posterior, state.finds[index])
            start = None if state.weights is None else state.weights[index, -1]
            sweeps = -(-count * THINNING // sweep) + (start is None)
            chain = Chain(posterior, self.prior, workspace, catalogue)
            chain.tune(min(count, PILOT), stream)
            weights, accepted = (
                part.flip(0)[::THINNING][:count].flip(0)
                for part in chain.run(start, sweeps, sweep, stream)
            )
            draws = paper_draws(posterior, workspace, weights, stream)
            return weights, replace(draws, stats=draws.stats | {"accepted": accepted[None]})

        chains, blocks = zip(*map_in_processes(run, range(self.budget.chains)), strict=True)
        weights = torch.stack(chains)
        if state.weights is not None:
            weights = torch.cat([state.weights, weights], 1)
        else:
            some = weights.flatten(0, 1)[spread(count * len(weights), 48)]
            state = replace(state, shift=posterior.shift_on_refining(workspace, some))
            if state.needs_refining and state.level < FINEST_LEVEL:
                finer = self.at_level(state.level + 1)
                finds = map_in_processes(lambda finds: self._rank(finer, finds), state.finds)
                return replace(state, stage="refining", level=state.level + 1, finds=finds)
        return replace(state, weights=weights).sampled(self.budget, blocks, 0, LAGGING_DRAWS)

    def conclude(self, state: SparseState) -> Outcome:
        assert state.draws is not None and state.weights is not None
        posterior, workspace = self.at_level(state.level), self._workspace(state)
        weights = state.weights.flatten(0, 1)
        kept = spread(len(weights), 400)
        ensemble = Ensemble(posterior.form(workspace), weights[kept])
        standard = state.draws.standard.flatten(0, 1)[kept]
        outcome = paper_outcome(posterior, state.draws, ensemble, standard, state.shift)
        outcome.doubts.extend(state.standings.doubts(self.searches))
        outcome.details["searches"] = [finds.searches for finds in state.finds]
        outcome.details["architectures"] = _architectures(posterior, workspace, weights)
        return outcome


def _architectures(posterior: PaperPosterior, workspace: Network, weights: Tensor) -> list[dict]:
    """The architectures that the chains visited, with their shares of the draws."""
    masks, counts = (weights != 0).unique(dim=0, return_counts=True)
    visits: Counter[int] = Counter()
    examples = {}
    for mask, count in zip(masks, counts.tolist(), strict=True):
        graph = graph_of(workspace, mask)
        visits[shape_of(graph)] += count
        examples[shape_of(graph)] = graph
    return [
        {
            "probability": count / len(weights),
            "weights": len(examples[shape]),
            "widths": [len(layer) for layer in neurons(examples[shape], workspace.depth)[:-1]],
            "edges": describe(tuple(examples[shape]), posterior.problem.domain.coordinates),
        }
        for shape, count in visits.most_common(10)
    ]
