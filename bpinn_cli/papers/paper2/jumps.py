"""Proposals of whole networks from the basins that a search found, with their exact density.

A basin proposes its ridges' directions from Student's t, then the coefficients from `OutputLaw`,
then B and the scales from their conditional laws. The chain carries a basin as a label, drawn in
proportion to the density of the directions, so that a state's importance weight is

    w = target / (sum over basins of share * density of directions) / density of the rest.

Most proposals have a small w, which coarse rows can tell at a fraction of the cost. So a proposal
survives with chance a = min(1, coarse w / threshold), and survivors have the exact weight w / a.
That is rejection control (Liu, Chen and Wong, 1998). It is exact however poor the coarse rows are.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from bpinn_cli.numerics.memory import batches
from bpinn_cli.numerics.random import Random
from bpinn_cli.papers.paper2.basins import FREEDOM, Basin, match, shape_of
from bpinn_cli.papers.paper2.posterior import AdaptivePosterior, OutputLaw, with_output_layer
from bpinn_cli.papers.paper2.prior import Networks
from bpinn_cli.papers.paper2.ridges import Ridges, kinds_of
from bpinn_cli.papers.paper2.rows import Rows
from bpinn_cli.papers.paper2.scale_free import CELLS, ScaleFreePrior, rescale

NEIGHBOURS = 8
"""The most basins whose densities enter a coarse weight."""
LEAST_SURVIVAL = 5e-3
"""So that jumps can leave a network which the coarse rows wrongly rule out."""


@dataclass(frozen=True)
class Position:
    """Where a network lies in a basin: the two kinds of noise that would have proposed it."""

    basin: int
    standard: Tensor
    noise: Tensor
    log_weight: float


@dataclass(frozen=True)
class Offers:
    """M proposals from one basin. Those that must be rejected have a log weight of -inf."""

    basin: int
    standard: Tensor
    noise: Tensor
    log_weights: Tensor
    networks: Networks

    def position(self, row: int) -> Position:
        weight = float(self.log_weights[row])
        return Position(self.basin, self.standard[row], self.noise[row], weight)


@dataclass(frozen=True)
class Catalogue:
    """A mixture of basins. `coarse` has the rows that each of them gives its own target."""

    basins: list[Basin]
    shares: Tensor
    coarse: Rows
    log_threshold: float = 0.0

    def _kin(self, shape: tuple[int, ...]) -> list[int]:
        return [index for index, basin in enumerate(self.basins) if basin.shape == shape]

    def _labels(
        self, indices: list[int], directions: Tensor, coefficients: Tensor
    ) -> tuple[Tensor, Tensor]:
        """log(share * density) of M networks under these basins, and each one's order of ridges."""
        basins = [self.basins[index] for index in indices]
        parts = batches(len(directions), len(basins) * directions.shape[1] ** 2)
        densities, orders = zip(
            *(match(basins, directions[part], coefficients[part]) for part in parts), strict=True
        )
        return torch.cat(densities, 1) + self.shares[indices, None].log(), torch.cat(orders, 1)

    def _log_mixture(self, indices: list[int], directions: Tensor, coefficients: Tensor) -> Tensor:
        """For proposals from the first of these basins. It is inf where that one disowns them."""
        labels, orders = self._labels(indices, directions, coefficients)
        own = labels[0].isfinite() & (orders[0].diff() == 1).all(1)
        return labels.logsumexp(0).where(own, math.inf)

    def _others(self, index: int) -> list[int]:
        return [other for other in self._kin(self.basins[index].shape) if other != index]

    def _neighbours(self, index: int) -> list[int]:
        """The other basins that are likeliest to propose this one's centre."""
        basin, others = self.basins[index], self._others(index)
        if not others:
            return []
        labels = self._labels(others, normalize(basin.centre, dim=1)[None], basin.signs[None])[0]
        best, places = labels[:, 0].sort(descending=True, stable=True)
        return [others[place] for place in places[best.isfinite()][: NEIGHBOURS - 1].tolist()]

    def coarse_weights(
        self, posterior: AdaptivePosterior, index: int, standard: Tensor, noise: Tensor
    ) -> Tensor:
        """Nearly log w, for the M networks that these two kinds of noise give in one basin."""
        basin, nearby = self.basins[index], [index, *self._neighbours(index)]
        rows = replace(self.coarse, target=basin.target, rest=basin.rest)
        coarse = replace(posterior, blocks=rows.blocks)

        def weights(part: slice) -> Tensor:
            directions = basin.directions(standard[part])
            unit = _Unit(coarse, basin, directions)
            coefficients = unit.law.outputs(noise[part])
            target = unit.prior(coefficients).log_marginal - unit.quadratic(coefficients)
            proposal = unit.law.log_density(noise[part])
            return target - proposal - self._log_mixture(nearby, directions, coefficients)

        parts = batches(len(standard), CELLS * len(basin.signs))
        log_weights = torch.cat([weights(part) for part in parts])
        return log_weights.where(log_weights.isfinite(), -math.inf)

    def log_survival(
        self, posterior: AdaptivePosterior, index: int, standard: Tensor, noise: Tensor
    ) -> Tensor:
        """log a."""
        excess = self.coarse_weights(posterior, index, standard, noise) - self.log_threshold
        return excess.clamp(math.log(LEAST_SURVIVAL), 0.0)

    def offer(
        self,
        posterior: AdaptivePosterior,
        index: int,
        standard: Tensor,
        noise: Tensor,
        random: Random,
    ) -> Offers:
        """The networks that these two kinds of noise give in one basin, with their exact log w."""
        basin, count = self.basins[index], len(standard)
        directions = basin.directions(standard)
        unit = _Unit(posterior, basin, directions)
        coefficients = unit.law.outputs(noise)
        prior = unit.prior(coefficients)
        bounds = prior.propose_bound(random.uniform(2, count))
        log_weights = unit.log_weights(coefficients, prior, bounds)
        log_weights -= self._log_mixture([index, *self._others(index)], directions, coefficients)
        log_weights = log_weights.where(log_weights.isfinite(), -math.inf)
        uniform = random.uniform(1, count, len(basin.centre))
        networks = rescale(unit.networks(coefficients), bounds, uniform)
        return Offers(index, standard, noise, log_weights, networks)

    def survivors(
        self, posterior: AdaptivePosterior, count: int, random: Random
    ) -> Iterator[tuple[Offers, Tensor]]:
        """What survives of `count` independent proposals, basin by basin, with each one's log a."""
        counts = random.numpy.multinomial(count, self.shares.cpu().numpy()).tolist()
        for index, (basin, own) in enumerate(zip(self.basins, counts, strict=True)):
            if not own:
                continue
            standard, noise = basin.draw(own, random)
            log_survival = self.log_survival(posterior, index, standard, noise)
            kept = random.accepts(log_survival)
            if kept.any():
                offers = self.offer(posterior, index, standard[kept], noise[kept], random)
                yield offers, log_survival[kept]

    def propose_near(
        self, posterior: AdaptivePosterior, here: Position, step: float, count: int, random: Random
    ) -> Offers:
        """Proposals around a hub, which is one Crank-Nicolson step from `here`.

        Given the hub, `here` has the law of the proposals, so their weights compare as those of
        independent ones do. Student's t is a Gaussian once its precision has been drawn.
        """
        size = len(here.standard)
        spread = FREEDOM + float(here.standard.square().sum())
        root = math.sqrt(random.numpy.chisquare(FREEDOM + size) / spread)
        kept, start = math.sqrt(1 - step**2), torch.cat([here.standard * root, here.noise])
        hub = kept * start + step * random.normal(len(start))
        cloud = kept * hub + step * random.normal(count, len(start))
        return self.offer(posterior, here.basin, cloud[:, :size] / root, cloud[:, size:], random)

    def locate(
        self, posterior: AdaptivePosterior, network: Networks, random: Random
    ) -> Position | None:
        """Draw B and a label for one network, unless no basin could have proposed it."""
        ridges = Ridges.of(network)
        directions, coefficients = ridges.directions[:, 1:], ridges.coefficients
        kinds = kinds_of(directions, coefficients[:, 1:].sign())[0]
        if not (kin := self._kin(shape_of(kinds, bool(coefficients[0, 0])))):
            return None
        labels, orders = (part[:, 0] for part in self._labels(kin, directions, coefficients))
        if not labels.isfinite().any():
            return None
        place = int(random.choice(labels.softmax(0)))
        basin, order = self.basins[kin[place]], orders[place]
        directions, coefficients = directions[:, order], coefficients[:, pad(1 + order, (1, 0))]
        unit = _Unit(posterior, basin, directions)
        bounds = posterior.prior.bound(network.weights, random.uniform(1))
        log_weight = unit.log_weights(coefficients, unit.prior(coefficients), bounds)
        if not log_weight.isfinite().all():
            return None
        noise = unit.law.noise(coefficients)[0].where(basin.signs != 0, random.normal(1))
        weight = float(log_weight - labels.logsumexp(0))
        return Position(kin[place], basin.standardised(directions)[0], noise, weight)


class _Unit:
    """Networks of one basin whose neurons have unit length, so that outputs are coefficients."""

    def __init__(self, posterior: AdaptivePosterior, basin: Basin, directions: Tensor) -> None:
        count, width, _ = directions.shape
        self.posterior, self.directions = posterior, directions
        workspace = posterior.workspace(width)
        weights = torch.cat([directions.flatten(1), directions.new_zeros(count, width + 1)], 1)
        self.hidden = Networks(workspace, weights, basin.anchor.new_full((count,), width))
        self.quadratic = posterior.quadratic(workspace, weights)
        on = (basin.signs != 0).expand(count, -1)
        self.law = OutputLaw(self.quadratic, on, basin.ridge, basin.pull)

    def networks(self, coefficients: Tensor) -> Networks:
        weights = with_output_layer(self.hidden.workspace, self.hidden.weights, coefficients)
        return replace(self.hidden, weights=weights)

    def prior(self, coefficients: Tensor) -> ScaleFreePrior:
        slots = torch.cat([torch.zeros_like(self.directions[:, :1]), self.directions], 1)
        return ScaleFreePrior(self.posterior.prior, slots, coefficients)

    def log_weights(self, coefficients: Tensor, prior: ScaleFreePrior, bounds: Tensor) -> Tensor:
        """The target over the density of all but the directions."""
        networks = self.networks(coefficients)
        potential = self.posterior.potential(networks.workspace, networks.weights, self.quadratic)
        proposal = self.law.log_density(self.law.noise(coefficients))
        return prior.log_weight(bounds) - potential - proposal
