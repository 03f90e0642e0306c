"""The prior along the directions that the data cannot see.

Multiplying a ReLU^3 neuron's m incoming weights by s, and dividing its o outgoing ones by s^3,
leaves the function as it was. Given B, log s has a density proportional to s^(m - 3o) wherever
every weight stays within B. With one hidden layer that integrates out, which leaves for each
neuron a unit direction v and a coefficient c, in u = c_0 + sum(c max(v.x, 0)^3).
"""

import math
from dataclasses import replace
from itertools import pairwise

import torch
from torch import Tensor

from bpinn_cli.papers.paper2.prior import AdaptivePrior, Networks

CELLS = 24


def rescale(networks: Networks, bounds: Tensor, uniform: Tensor) -> Networks:
    """Draw every neuron's scale given B, a layer at a time, from (depth, B, K) uniform numbers."""
    weights = networks.weights.clone()
    for (into, after), shares in zip(
        pairwise(networks.workspace.layers(weights)), uniform, strict=True
    ):
        out_of = after[..., :-1]
        entering, leaving = (into != 0).sum(2), (out_of != 0).sum(1)
        high = (bounds[:, None] / into.abs().amax(2)).log()
        low = (out_of.abs().amax(1) / bounds[:, None]).log() / 3
        power = (entering - 3 * leaving).to(weights)
        below = torch.log1p(shares * torch.expm1(-power.abs() * (high - low))) / power
        log_scale = torch.where(power > 0, high + below, low + below)
        log_scale = torch.where(power == 0, low + shares * (high - low), log_scale)
        scale = log_scale.exp().masked_fill(entering + leaving == 0, 1.0)
        into *= scale[:, :, None]
        out_of /= scale[:, None] ** 3
    return replace(networks, weights=weights)


def bound_power(directions: Tensor, coefficients: Tensor) -> Tensor:
    """About how many factors of 1/B the prior has, once the scales are integrated out."""
    entering = (directions[:, 1:] != 0).sum(2).to(coefficients)
    return (4 / 3 * entering).clamp(max=4).sum(1) + (coefficients[:, 0] != 0)


class ScaleFreePrior:
    """The prior of B unordered sets of live neurons in one hidden layer with none to spare.

    Directions are (B, K + 1, D) and coefficients (B, K + 1). Slot 0 is the output's bias, and a
    zero direction is an empty slot. Densities are in c and in the area of each v's sphere. The
    bound is written as least (1 - x)^-stretch for x in (0, 1), which is cut into equal cells.
    """

    def __init__(self, prior: AdaptivePrior, directions: Tensor, coefficients: Tensor) -> None:
        self.prior = prior
        self.entering = (directions[:, 1:] != 0).sum(2)
        self.log_top = directions[:, 1:].abs().amax(2).log()
        self.log_size = coefficients[:, 1:].abs().log()
        neurons = (self.entering > 0).sum(1)
        self.active = self.entering.sum(1) + neurons + (coefficients[:, 0] != 0)
        orderings = (neurons + 1).to(coefficients).lgamma()
        self.log_pattern = prior.log_architecture(neurons.clamp(min=1), self.active) + orderings
        least = ((self.log_size + 3 * self.log_top) / 4).amax(1)
        self.log_least = least.maximum(coefficients[:, 0].abs().log()).clamp(min=-20)
        decay = bound_power(directions, coefficients) + prior.lambda_b * self.log_least.exp()
        self.stretch = (3 + neurons.to(decay).sqrt() / 2) / decay.clamp(min=1)
        middles = (torch.arange(CELLS).to(coefficients) + 0.5) / CELLS
        self.cells = self._log_density(middles.expand(len(coefficients), -1))

    def _log_bound(self, places: Tensor) -> Tensor:
        return self.log_least[:, None] - self.stretch[:, None] * torch.log1p(-places)

    def _log_density(self, places: Tensor) -> Tensor:
        """Jointly with (B, G) values of x."""
        log_bound, rate = self._log_bound(places), self.prior.lambda_b
        high = log_bound[..., None] - self.log_top[:, None]
        low = (self.log_size[:, None] - log_bound[..., None]) / 3
        power = (self.entering[:, None] - 3).to(places)
        integral = (power * low).maximum(power * high)
        integral += (-torch.expm1(-power.abs() * (high - low)) / power.abs()).log()
        integral = torch.where(power == 0, (high - low).log(), integral)
        scales = integral.masked_fill(self.entering[:, None] == 0, 0.0).sum(2)
        slab = math.log(rate) - rate * log_bound.exp()
        slab -= self.active[:, None] * (log_bound + math.log(2))
        jacobian = log_bound + (self.stretch[:, None] / (1 - places)).log()
        density = self.log_pattern[:, None] + scales + slab + jacobian
        return density.where(density.isfinite(), -1e30)

    @property
    def log_marginal(self) -> Tensor:
        """With B integrated out by the midpoint rule. Only searches use this approximation."""
        return self.cells.logsumexp(1) - math.log(CELLS)

    def propose_bound(self, uniform: Tensor) -> Tensor:
        """B from nearly its conditional law, given (2, B) uniform numbers."""
        cell = (self.cells.softmax(1).cumsum(1)[:, :-1] < uniform[0, :, None]).sum(1)
        return self._log_bound(((cell + uniform[1]) / CELLS)[:, None])[:, 0].exp()

    def log_weight(self, bounds: Tensor) -> Tensor:
        """The exact joint density with B, over that of `propose_bound`."""
        places = -torch.expm1((self.log_least - bounds.log()) / self.stretch)[:, None]
        cell = (places.nan_to_num() * CELLS).long().clamp(0, CELLS - 1)
        ratio = self._log_density(places) - self.cells.gather(1, cell)
        return ratio[:, 0] + self.log_marginal
