"""Independent proposals from the basins that a search found, with their exact density.

A basin is a thin curved valley, so a Gaussian around its mode misses it. Instead, with r the nodal
residual followed by the weights and Q an orthonormal basis of its Jacobian at the mode, a proposal
solves Q'(r(w) - r(mode)) = xi for a random xi (randomise-then-optimise; Bardsley, Solonen, Haario
and Laine, 2014). Its density is that of xi times |det Q'J(w)|.

Networks that differ only by the numbering or the signs of neurons are one state here, so the
density of a state adds up every basin and every renumbering that could have proposed it.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from bpinn_cli.numerics.network import Network
from bpinn_cli.numerics.qr import log_determinant
from bpinn_cli.numerics.random import Random
from bpinn_cli.papers.paper1.graph import BIAS, Batch, Edge, Graph, matchings
from bpinn_cli.papers.paper1.nodal import NodalModel
from bpinn_cli.samplers.student import Student

NEWTON_STEPS = 12
LONGEST_STEP = 0.5
TOLERANCE = 1e-7
LOOSE = 6
FREEDOM = 30.0


class Basin:
    def __init__(self, model: NodalModel, network: Network, graph: Graph) -> None:
        self.model, self.edges = model, tuple(graph)
        self.batch = Batch(network, [graph], model.target)
        self.mode = self.batch.weights
        self.flips = network.activation == "tanh"
        self.law, self.radius = Student(len(graph), FREEDOM), len(graph) ** 0.5 + 6
        residual, jacobian = self.batch.linearise(model, self.mode)
        stacked = torch.cat([jacobian[0].T, torch.eye(len(graph)).to(jacobian)])
        basis = torch.linalg.svd(stacked, full_matrices=False).U.flip(1)
        self.centre, self.root = torch.zeros_like(self.mode[0]), torch.eye(len(graph)).to(jacobian)
        on_rows, self.on_weights = basis.split([residual.shape[1], len(graph)])
        self.projected = NodalModel(
            model.nodes,
            model.matrix @ on_rows,
            (model.target + residual[0]) @ on_rows + self.mode[0] @ self.on_weights,
        )

    def _coordinates(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        residual, jacobian = self.batch.linearise(self.projected, weights)
        return residual + weights @ self.on_weights, (jacobian + self.on_weights).mT

    def _solve(self, noise: Tensor) -> Tensor:
        """Newton's method from the mode. A failure is NaN."""
        weights = self.mode.repeat(len(noise), 1)
        moving = torch.arange(len(noise), device=noise.device)
        for _ in range(NEWTON_STEPS):
            coordinates, jacobian = self._coordinates(weights[moving])
            step = torch.linalg.solve_ex(jacobian, noise[moving] - coordinates).result
            length = step.norm(dim=1)
            weights[moving] += step * (LONGEST_STEP / length).clamp(max=1)[:, None]
            moving = moving[~(length < TOLERANCE)]
            if not len(moving):
                break
        return weights.index_fill(0, moving, math.nan)

    def propose(self, count: int, random: Random) -> Tensor:
        """(count, S) weights. A proposal that failed, and so must be rejected, is NaN."""
        noise = self.law.draw(count, random)
        weights = self._solve(self.centre + noise @ self.root.T)
        failed = (self._with_mode_signs(weights) != weights).any(1)
        failed |= noise.norm(dim=1) > self.radius
        return weights.masked_fill(failed[:, None], math.nan)

    def adapt(self, weights: Tensor, log_weights: Tensor) -> None:
        """Fit xi's law to importance samples, along the loose directions where the valley bends."""
        shares = log_weights.softmax(0)
        loose, worth = min(LOOSE, len(self.edges)), float(1 / shares.square().sum())
        if loose and worth > 2 * loose:
            noise = self._coordinates(weights)[0][:, :loose]
            covariance = torch.atleast_2d(noise.T.cov(aweights=shares))
            blend = covariance + 2 * torch.eye(loose).to(noise) / worth
            self.centre[:loose], self.root[:loose, :loose] = (
                shares @ noise,
                torch.linalg.cholesky(blend),
            )

    def _with_mode_signs(self, weights: Tensor) -> Tensor:
        """Flip each neuron so that its largest incoming weight in the mode has the mode's sign."""
        weights, mode = weights.clone(), self.mode[0].tolist()
        hidden = {edge[:2] for edge in self.edges if edge[0] < self.batch.network.depth}
        for layer, neuron in sorted(hidden) if self.flips else ():
            entering = [i for i, edge in enumerate(self.edges) if edge[:2] == (layer, neuron)]
            leaving = [i for i, e in enumerate(self.edges) if (e[0], e[2]) == (layer + 1, neuron)]
            anchor = max(entering, key=lambda i: abs(mode[i]))
            agrees = (weights[:, anchor, None] > 0) == (mode[anchor] > 0)
            weights[:, entering + leaving] *= torch.where(agrees, 1.0, -1.0)
        return weights

    def log_density(self, weights: Tensor, proposed_here: bool) -> Tensor:
        """Of weights in this basin's order of edges. Others' may lie on a branch never reached."""
        weights = self._with_mode_signs(weights)
        noise, jacobian = self._coordinates(weights)
        distance = torch.linalg.solve(self.root, (noise - self.centre).T).norm(dim=0)
        reached = distance <= self.radius
        if not proposed_here and reached.any():
            gaps = (self._solve(noise[reached]) - weights[reached]).norm(dim=1)
            reached[reached.clone()] = gaps < 1e-5
        volume = torch.linalg.slogdet(jacobian).logabsdet - log_determinant(self.root)
        density = self.law.log_density(distance**2) + volume
        return torch.where(reached, density, -math.inf)


class Catalogue:
    """A mixture of basins."""

    def __init__(self, basins: list[Basin], shares: Tensor) -> None:
        self.basins, self.shares = basins, shares

    def log_density(
        self, edges: Sequence[Edge], weights: Tensor, origin: Basin | None = None
    ) -> Tensor:
        """Of (B, S) weights on these edges, which `origin` proposed if it is given."""
        parts = [torch.full_like(weights.sum(1), -math.inf)]
        for basin, share in zip(self.basins, self.shares, strict=True):
            for order in matchings(edges, basin.edges):
                proposed_here = basin is origin and order == sorted(order)
                parts.append(share.log() + basin.log_density(weights[:, order], proposed_here))
        return torch.stack(parts).logsumexp(0)


def describe(edges: Sequence[Edge], coordinates: Sequence[str]) -> str:
    """Each layer's edges as target<source, with layers parted by bars."""
    layers: dict[int, list[str]] = {}
    for layer, target, source in sorted(edges):
        origin = "bias" if source == BIAS else coordinates[source] if layer == 0 else source
        layers.setdefault(layer, []).append(f"{target}<{origin}")
    return " | ".join(" ".join(names) for names in layers.values())
