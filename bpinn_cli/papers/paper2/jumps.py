"""Proposals of whole networks from the basins that a search found, with their exact density.

A basin proposes its ridges' directions from Student's t, then the coefficients from `OutputLaw`,
then B and the scales from their conditional laws. Networks that differ only in the order of their
neurons are one state. The chain carries a basin as a label, drawn in proportion to the density of
the directions, so that a state's importance weight is

    target / (sum over basins of share * density of directions) / density of the rest.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import normalize

from bpinn_cli.numerics.qr import log_determinant
from bpinn_cli.numerics.random import Random
from bpinn_cli.papers.paper2.posterior import (
    AdaptivePosterior,
    OutputLaw,
    output_layer,
    with_output_layer,
)
from bpinn_cli.papers.paper2.prior import Networks
from bpinn_cli.papers.paper2.ridges import Fitter, Ridges, Slab
from bpinn_cli.papers.paper2.scale_free import ScaleFreePrior, rescale
from bpinn_cli.samplers.student import Student

FREEDOM = 12.0


@dataclass(frozen=True)
class Basin:
    """K ridges. Each direction is charted by scaling it until its `anchor` entry is +-1.

    `centre` is the mode in that chart as (K, D), and `factor` the Cholesky factor of the spread of
    its `free` entries. `signs`, `ridge` and `pull` have K + 1 entries, the constant's first.
    """

    centre: Tensor
    anchor: Tensor
    free: Tensor
    factor: Tensor
    signs: Tensor
    ridge: Tensor
    pull: Tensor

    @classmethod
    def around(cls, fitter: Fitter, mode: Ridges) -> Basin | None:
        """Laplace's approximation at one network, unless it is empty or degenerate."""
        mode = mode.compact()
        if not (mode.sizes.all() and mode.scores.isfinite().all()):
            return None
        directions, coefficients = mode.directions[0, 1:], mode.coefficients[0, 1:]
        size = directions.shape[1]
        top, anchor = directions.abs().max(1, keepdim=True)
        along = torch.zeros_like(directions).scatter(1, anchor, 1.0)
        free = (directions != 0) & (along == 0)
        slide = (directions / directions.gather(1, anchor))[..., None] * along[:, None]
        blocks = (torch.eye(size).to(slide) - slide) / (coefficients[:, None] * top)[..., None]
        chart = torch.block_diag(*blocks)[free.flatten()]
        covariance = chart @ fitter.covariance(mode)[0, size:, size:] @ chart.T
        factor, failed = torch.linalg.cholesky_ex(covariance)
        if failed or not factor.isfinite().all():
            return None
        slab = Slab.at(fitter.prior, mode.directions, mode.coefficients)
        signs = mode.coefficients[0].sign()
        return cls(directions / top, anchor, free, factor, signs, slab.ridge[0], slab.pull[0])

    @property
    def law(self) -> Student:
        return Student(len(self.factor), FREEDOM)

    @cached_property
    def _kinds(self) -> Tensor:
        return _kinds(self.centre, self.signs[1:])

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return _shape(self._kinds, bool(self.signs[0]))

    def directions(self, standard: Tensor) -> Tensor:
        """(M, K, D) unit directions, from (M, free) standardised coordinates."""
        charted = self.centre.repeat(len(standard), 1, 1)
        charted[:, self.free] += standard @ self.factor.T
        return normalize(charted, dim=2)

    def standardised(self, directions: Tensor) -> Tensor:
        charted = directions / directions.take_along_dim(self.anchor[None], 2).abs()
        offsets = (charted - self.centre)[:, self.free]
        standard: Tensor = torch.linalg.solve_triangular(self.factor, offsets.T, upper=False).T
        return standard

    def match(self, directions: Tensor, coefficients: Tensor) -> tuple[Tensor, Tensor]:
        """The log density of M networks' directions, and the order that this basin has them in.

        Each ridge belongs to the nearest of the basin's that is of its kind. Where that does not
        pair them off, the density is zero.
        """
        nearness = directions @ normalize(self.centre, dim=1).T
        alike = _kinds(directions, coefficients[:, 1:].sign())[..., None] == self._kinds
        closest, partner = nearness.masked_fill(~alike, -2.0).max(2)
        partners, order = partner.sort(dim=1, stable=True)
        ordered = directions.take_along_dim(order[..., None], 1)
        anchors = ordered.take_along_dim(self.anchor[None], 2) * self.centre.gather(1, self.anchor)
        paired = (partners == torch.arange(len(self.centre)).to(partners)) & (closest > -2)
        squares = self.standardised(ordered).square().sum(1)
        density = self.law.log_density(squares) - log_determinant(self.factor)
        # The chart stretches the sphere's area by |anchor|^-m, for m weights that are on.
        density -= ((self.free.sum(1) + 1) * anchors[..., 0].log()).sum(1)
        return density.where((paired & (anchors[..., 0] > 0)).all(1), -math.inf), order


def _kinds(directions: Tensor, signs: Tensor) -> Tensor:
    """A number for each ridge that says which weights are on, and the coefficient's sign."""
    bits = 2 ** torch.arange(directions.shape[-1], device=directions.device)
    kinds: Tensor = ((directions != 0) * bits).sum(-1) * signs.nan_to_num().long()
    return kinds


def _shape(kinds: Tensor, has_constant: bool) -> tuple[int, ...]:
    return (has_constant, *sorted(kinds.tolist()))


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
    """A mixture of basins."""

    basins: list[Basin]
    shares: Tensor

    def _labels(self, shape: tuple[int, ...], directions: Tensor, coefficients: Tensor) -> Tensor:
        """log(share * density) of M networks of one shape, as (basins, M)."""
        labels = directions.new_full((len(self.basins), len(directions)), -math.inf)
        for index, basin in enumerate(self.basins):
            if basin.shape == shape:
                labels[index] = basin.match(directions, coefficients)[0]
        return labels + self.shares.log()[:, None]

    def _offer(
        self,
        posterior: AdaptivePosterior,
        index: int,
        standard: Tensor,
        noise: Tensor,
        random: Random,
    ) -> Offers:
        basin, count = self.basins[index], len(standard)
        directions = basin.directions(standard)
        unit = _Unit(posterior, basin, directions)
        coefficients = unit.law.outputs(noise)
        prior = unit.prior(coefficients)
        bounds = prior.propose_bound(random.uniform(2, count))
        labels = self._labels(basin.shape, directions, coefficients)
        log_weights = unit.log_weights(coefficients, prior, bounds) - labels.logsumexp(0)
        order = basin.match(directions, coefficients)[1]
        own = labels[index].isfinite() & (order.diff() == 1).all(1) & log_weights.isfinite()
        networks = rescale(unit.networks(coefficients), bounds, random.uniform(1, *order.shape))
        return Offers(index, standard, noise, log_weights.where(own, -math.inf), networks)

    def propose(
        self, posterior: AdaptivePosterior, index: int, count: int, random: Random
    ) -> Offers:
        """Independent proposals from one basin."""
        basin = self.basins[index]
        standard, noise = basin.law.draw(count, random), random.normal(count, len(basin.signs))
        return self._offer(posterior, index, standard, noise, random)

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
        return self._offer(posterior, here.basin, cloud[:, :size] / root, cloud[:, size:], random)

    def locate(
        self, posterior: AdaptivePosterior, network: Networks, random: Random
    ) -> Position | None:
        """Draw B and a label for one network, unless no basin could have proposed it."""
        network = network.with_room(int(network.widths[0]))
        neurons = network.workspace.layers(network.weights)[0]
        coefficients = output_layer(network.workspace, network.weights)
        coefficients[:, 1:] *= neurons.norm(dim=2) ** 3
        directions = normalize(neurons, dim=2)
        shape = _shape(_kinds(directions, coefficients[:, 1:].sign())[0], bool(coefficients[0, 0]))
        labels = self._labels(shape, directions, coefficients)[:, 0]
        if not labels.isfinite().any():
            return None
        index = int(random.choice(labels.softmax(0)))
        basin = self.basins[index]
        order = basin.match(directions, coefficients)[1][0]
        directions = directions[:, order]
        coefficients = torch.cat([coefficients[:, :1], coefficients[:, 1 + order]], 1)
        unit = _Unit(posterior, basin, directions)
        bounds = posterior.prior.bound(network.weights, random.uniform(1))
        log_weight = unit.log_weights(coefficients, unit.prior(coefficients), bounds)
        if not log_weight.isfinite().all():
            return None
        noise = unit.law.noise(coefficients)[0].where(basin.signs != 0, random.normal(1))
        weight = float(log_weight - labels.logsumexp(0))
        return Position(index, basin.standardised(directions)[0], noise, weight)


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
