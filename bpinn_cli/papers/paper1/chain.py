"""One Markov chain on paper 1's posterior: jumps between known basins, and local moves."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from bpinn_cli.numerics.network import Network
from bpinn_cli.numerics.random import Random
from bpinn_cli.papers.common.single_weight import local_move
from bpinn_cli.papers.common.spike_slab import SpikeSlab
from bpinn_cli.papers.paper1.graph import Batch, graph_of, neurons
from bpinn_cli.papers.paper1.jumps import Basin, Catalogue
from bpinn_cli.papers.paper1.posterior import PaperPosterior
from bpinn_cli.samplers.base import independence_chain


@dataclass(frozen=True)
class Chain:
    posterior: PaperPosterior
    prior: SpikeSlab
    workspace: Network
    catalogue: Catalogue

    def log_density(self, weights: Tensor) -> Tensor:
        """Of (B, P) weights of the workspace."""
        potential = self.posterior.conditional(self.workspace, weights).potential
        return self.prior.log_density(self.workspace, weights) - potential

    def _log_weights(self, graph: dict, weights: Tensor, origin: Basin | None) -> Tensor:
        """log(target / proposal), with all copies of a network counted as one state."""
        proposal = self.catalogue.log_density(tuple(graph), weights, origin)
        if not proposal.isfinite().any():
            return -proposal
        batch = Batch(self.workspace, [graph], weights)
        sizes = map(len, neurons(graph, self.workspace.depth)[:-1])
        prior = (self.prior.log_slab(weights) - self.prior.cost).sum(1) + self.prior.log_copies(
            sizes
        )
        potential = self.posterior.conditional(batch.network, batch.dense(weights)).potential
        return prior - potential - proposal

    def propose(self, count: int, random: Random) -> tuple[Tensor, Tensor]:
        """Workspace weights (count, P), and their log importance weights."""
        shares = self.catalogue.shares
        chosen = random.choice(shares, count)
        weights = shares.new_zeros(count, self.workspace.count)
        log_weights = shares.new_full((count,), -math.inf)
        for index in chosen.unique().tolist():
            basin, rows = self.catalogue.basins[index], (chosen == index).nonzero()[:, 0]
            proposed = basin.propose(len(rows), random)
            solved = ~proposed.isnan().any(1)
            if solved.any():
                graph, rows = dict.fromkeys(basin.edges, 0.0), rows[solved]
                placed = Batch(self.workspace, [graph], shares, narrow=False)
                weights[rows] = placed.dense(proposed[solved])
                log_weights[rows] = self._log_weights(graph, proposed[solved], basin)
        return weights, log_weights.nan_to_num(-math.inf, -math.inf, -math.inf)

    def tune(self, count: int, random: Random) -> None:
        """Fit the basins that carry weight to a pilot sample of their own."""
        for basin, share in zip(self.catalogue.basins, self.catalogue.shares, strict=True):
            if share > 0.15:
                pilot = basin.propose(count, random)
                pilot = pilot[~pilot.isnan().any(1)]
                if len(pilot):
                    log_weights = self._log_weights(dict.fromkeys(basin.edges, 0.0), pilot, basin)
                    basin.adapt(pilot, log_weights)

    def _log_weight(self, weights: Tensor) -> float:
        graph = graph_of(self.workspace, weights)
        return float(self._log_weights(graph, weights.new_tensor([[*graph.values()]]), None))

    def run(
        self, weights: Tensor | None, sweeps: int, jumps: int, random: Random
    ) -> tuple[Tensor, Tensor]:
        """The states after each jump, and whether it was accepted. Each sweep ends in a local move.

        A chain that has no state yet takes its first proposal.
        """
        proposals, log_weights = self.propose(sweeps * jumps, random)
        current = -math.inf if weights is None else self._log_weight(weights)
        weights = proposals[log_weights.argmax()] if weights is None else weights
        states, accepted = [], []
        for offered, scores in zip(proposals.split(jumps), log_weights.split(jumps), strict=True):
            path = torch.tensor(independence_chain(current, scores, random))
            states.append(torch.cat([offered, weights[None]])[path])
            accepted.append(path == torch.arange(jumps))
            current = float(scores[path[-1]]) if path[-1] >= 0 else current
            weights = local_move(states[-1][-1:], self.log_density, random)[0]
            if not torch.equal(weights, states[-1][-1]):
                current = self._log_weight(weights)
                states[-1][-1] = weights
        return torch.cat(states), torch.cat(accepted)
