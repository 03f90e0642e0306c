"""Sparse asynchronous stochastic gradient Langevin dynamics, the sampler of paper 1 (section 4.1).

The target is the joint law of the switches L, the weights W and theta. With l the log likelihood
of the network W * L, one iteration is (Atchadé and Wang, 2023):

1. W <- W + h (grad l - W) + sqrt(2 h) noise where L is on, and W ~ N(0, 1 / rho0) where it is off.
2. A random block J is switched off, and G = grad l is taken there. Each j in J is switched on with
   probability 1 / (1 + exp(a + (1 - rho0) W_j^2 / 2 - W_j G_j - W_j^2 G_j^2 / 2)), where
   a = (u + 1) log q + log(rho0) / 2.
3. theta is drawn from (4.4).

Step 3's pass through the network serves the next step 1 too. Where the weights do not feel theta,
only the draws of it that are kept are computed.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from bpinn_cli.numerics.linear_gaussian import LinearGaussian
from bpinn_cli.numerics.memory import CACHE
from bpinn_cli.numerics.random import Random
from bpinn_cli.papers.common.spike_slab import SpikeSlab
from bpinn_cli.papers.paper1.likelihood import Likelihood, LikelihoodAt
from bpinn_cli.papers.paper1.posterior import PaperPosterior
from bpinn_cli.papers.paper1.replay import recorded
from bpinn_cli.settings import Sampling
from bpinn_cli.solvers.network.terms import Term

ROUNDING = 0.01
"""The error that the residuals may have, in sd."""


@dataclass(frozen=True)
class Particle:
    weights: Tensor
    on: Tensor
    standard: Tensor
    step_size: float


def switch_on_probability(prior: SpikeSlab, weights: Tensor, gradient: Tensor) -> Tensor:
    gain = weights * gradient
    offset = prior.cost + math.log(prior.rho0) / 2
    return torch.sigmoid(gain + gain**2 / 2 - offset - (1 - prior.rho0) * weights**2 / 2)


def _precision(terms: list[Term]) -> torch.dtype:
    """Of the gradients: single, where its rounding is small beside the noise.

    An error of e sd in the residuals adds at most e^2 / 4 of the variance of a step's own noise.
    """
    size = math.hypot(*(float(term.target.norm()) for term in terms))
    return torch.float32 if size * torch.finfo(torch.float32).eps < ROUNDING else torch.float64


def _draw(law: LinearGaussian, noise: Tensor) -> Tensor:
    """As by the Cholesky factor, whatever signs the QR factor happens to have."""
    return law.draw(noise * law.upper.diagonal(dim1=1, dim2=2).sign())[0]


class _Oracle:
    """The likelihood at `weights` and `standard`, which are changed in place."""

    def __init__(self, likelihood: Likelihood, weights: Tensor, standard: Tensor) -> None:
        self.likelihood, self.weights, self.standard = likelihood, weights, standard
        self.noise, self.origin = torch.zeros_like(standard), likelihood.numbers(0 * standard)
        self.evaluate: Callable[[], None] = self._evaluate
        self.gradient: Callable[[], Tensor] = self._gradient
        self.draw: Callable[[], Tensor] = self._draw

    def record(self) -> None:
        self.evaluate, self.gradient = recorded(self._evaluate), recorded(self._gradient)
        if self.likelihood.has_parameters:
            self.draw = recorded(self._draw)

    def _evaluate(self) -> None:
        self.here = LikelihoodAt(self.likelihood, self.weights)

    def _gradient(self) -> Tensor:
        return self.here.gradient(self.likelihood.numbers(self.standard))

    def _draw(self) -> Tensor:
        return _draw(self.here.parameter_law(self.origin), self.noise)


class Dynamics:
    def __init__(self, posterior: PaperPosterior, prior: SpikeSlab, options: Sampling) -> None:
        self.posterior, self.prior, self.options = posterior, prior, options
        terms = replace(posterior, is_raw=bool(options.batch_size)).terms
        rounded = [term.to(posterior.device, _precision(terms)) for term in terms]
        self.likelihood = Likelihood(posterior.problem, prior.network, rounded)

    def minibatch(self, size: int, random: Random) -> Likelihood:
        terms = [
            term.subset(random.integers(len(term.points), size)).scaled(
                (len(term.points) / size) ** 0.5
            )
            if size < len(term.points) and term.weights.dim() == 1
            else term
            for term in self.likelihood.terms
        ]
        return Likelihood(self.posterior.problem, self.prior.network, terms)

    def _can_record(self) -> bool:
        """A cutoff branches, a minibatch changes the points, and large arrays gain nothing."""
        points = sum(len(term.points) for term in self.likelihood.terms)
        is_fixed = not (self.prior.network.clip or self.options.batch_size)
        return is_fixed and self.posterior.device == "cpu" and points * self.prior.width < CACHE

    @torch.inference_mode()
    def path(self, start: Particle, count: int, stride: int, random: Random) -> list[Particle]:
        """The state after every `stride` iterations, `count` times."""
        weights, on, standard = start.weights, start.on.to(start.weights), start.standard.clone()
        step, network, batch_size = start.step_size, self.prior.network, self.options.batch_size
        size = math.ceil(self.options.block_fraction * network.count)
        masked = weights * on
        oracle = _Oracle(self.likelihood, masked, standard)
        if self._can_record():
            oracle.record()
        feels_theta = self.likelihood.has_parameters
        shares_pass = feels_theta and self.posterior.physics.enabled and not batch_size
        path = []
        for iteration in range(1, count * stride + 1):
            if batch_size:
                oracle.likelihood = self.minibatch(batch_size, random)
            if iteration == 1 or not shares_pass:
                oracle.evaluate()
            drift, noise = oracle.gradient().sub_(weights), random.normal(network.count)
            langevin = weights.add(drift, alpha=step).add_(noise, alpha=math.sqrt(2 * step))
            weights = noise.mul_(self.prior.rho0**-0.5).lerp_(langevin, on)

            block = random.tensor(random.numpy.choice(network.count, size, replace=False))
            torch.mul(weights, on.index_fill_(0, block, 0), out=masked)
            oracle.evaluate()
            chances = switch_on_probability(self.prior, weights[block], oracle.gradient()[block])
            on[block] = (random.uniform(size) < chances).to(on)
            torch.mul(weights, on, out=masked)

            is_kept = iteration % stride == 0
            oracle.noise.copy_(random.normal(len(standard)))
            if shares_pass:
                oracle.evaluate()
                standard.copy_(oracle.draw())
            elif feels_theta or is_kept:
                law = self.posterior.conditional(network, masked[None])
                standard.copy_(_draw(law, oracle.noise))
            if is_kept:
                path.append(Particle(weights, on.bool(), standard.clone(), step))
        return path
