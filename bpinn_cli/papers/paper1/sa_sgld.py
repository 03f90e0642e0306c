"""Sparse asynchronous stochastic gradient Langevin dynamics, the sampler of paper 1 (section 4.1).

The target is the joint law of the switches L, the weights W and theta. With l the log likelihood
of the network W * L, one iteration is (Atchadé and Wang, 2023):

1. W <- W + h (grad l - W) + sqrt(2 h) noise where L is on, and W ~ N(0, 1 / rho0) where it is off.
2. A random block J is switched off, and G = grad l is taken there. Each j in J is switched on with
   probability 1 / (1 + exp(a + (1 - rho0) W_j^2 / 2 - W_j G_j - W_j^2 G_j^2 / 2)), where
   a = (u + 1) log q + log(rho0) / 2.
3. theta is drawn from (4.4).

Nothing is Metropolis-corrected, and the chain moves slowly, so expect status `unconverged`.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from bpinn_cli.numerics.random import Random, spread
from bpinn_cli.numerics.workers import map_in_processes
from bpinn_cli.papers.common.spike_slab import SpikeSlab
from bpinn_cli.papers.paper1.draws import paper_draws, paper_outcome
from bpinn_cli.papers.paper1.posterior import PaperPosterior
from bpinn_cli.samplers.base import Budget, Draws, Outcome, State
from bpinn_cli.settings import Sampling
from bpinn_cli.solvers.network.fields import Ensemble
from bpinn_cli.solvers.network.terms import Term

BLOCK = 10
"""Draws between checkpoints."""
KEPT = 32


@dataclass(frozen=True)
class Particle:
    weights: Tensor
    on: Tensor
    standard: Tensor
    step_size: float


@dataclass(frozen=True, kw_only=True)
class SgldState(State):
    particles: list[Particle]
    burnt: int = 0
    kept: list[Particle]


def _weights(particles: list[Particle]) -> Tensor:
    return torch.stack([particle.weights * particle.on for particle in particles])


def switch_on_probability(prior: SpikeSlab, weights: Tensor, gradient: Tensor) -> Tensor:
    gain = weights * gradient
    offset = prior.cost + math.log(prior.rho0) / 2
    return torch.sigmoid(gain + gain**2 / 2 - offset - (1 - prior.rho0) * weights**2 / 2)


class SgldSampler:
    def __init__(
        self, posterior: PaperPosterior, prior: SpikeSlab, budget: Budget, options: Sampling
    ) -> None:
        self.posterior, self.prior, self.budget, self.options = posterior, prior, budget, options
        self.form = posterior.form(prior.network)
        self.terms = replace(posterior, is_raw=bool(options.batch_size)).terms

    def start(self) -> SgldState:
        return SgldState(stage="fitting", particles=[], kept=[])

    def minibatch(self, random: Random) -> list[Term]:
        size = self.options.batch_size
        return [
            term.subset(random.integers(len(term.points), size)).scaled(
                (len(term.points) / size) ** 0.5
            )
            if size and size < len(term.points) and term.weights.dim() == 1
            else term
            for term in self.terms
        ]

    def _misfit(self, terms: list[Term], weights: Tensor, standard: Tensor) -> Tensor:
        parameters = self.posterior.parameters(standard[None])
        jets = self.posterior.jets(self.prior.network, weights[None], terms)
        residuals = [
            term.residual({**own, **parameters}) for term, own in zip(terms, jets, strict=True)
        ]
        return torch.cat(residuals, 1).square().sum() / 2

    def gradient(self, terms: list[Term], weights: Tensor, standard: Tensor) -> Tensor:
        """Of the log likelihood, in the weights."""
        weights = weights.detach().requires_grad_()
        return -torch.autograd.grad(self._misfit(terms, weights, standard), weights)[0]

    def _fit(self, random: Random) -> Particle:
        """A posterior mode of the dense network, from a random start."""
        network = self.prior.network
        weights = random.normal(network.count)
        for layer in network.layers(weights):
            layer /= layer.shape[1] ** 0.5
        standard = weights.new_zeros(len(self.posterior.problem.parameters))
        unknowns = [weights.requires_grad_(), standard.requires_grad_()]
        optimiser = torch.optim.LBFGS(
            unknowns,
            max_iter=self.options.fit_steps,
            history_size=30,
            line_search_fn="strong_wolfe",
        )

        def energy() -> Tensor:
            optimiser.zero_grad()
            total = self._misfit(self.posterior.terms, weights, standard)
            total = total + (weights.square().sum() + standard.square().sum()) / 2
            total.backward()
            return total

        optimiser.step(energy)
        weights, standard = weights.detach(), standard.detach()
        step_size = self.options.step_size or 0.5 / self._largest_eigenvalue(
            weights, standard, random
        )
        return Particle(weights, torch.ones_like(weights, dtype=torch.bool), standard, step_size)

    def _largest_eigenvalue(self, weights: Tensor, standard: Tensor, random: Random) -> float:
        """The Hessian's largest eigenvalue, by power iteration. Steps above 2 / it diverge."""
        terms, direction = self.posterior.terms, random.normal(len(weights))
        here = self.gradient(terms, weights, standard)
        for _ in range(12):
            moved = weights + 1e-6 * direction / direction.norm()
            direction = (here - self.gradient(terms, moved, standard)) / 1e-6
        return float(direction.norm()) + 1

    def iterate(self, particle: Particle, random: Random) -> Particle:
        terms, count, step = self.minibatch(random), len(particle.weights), particle.step_size
        weights, on, standard = particle.weights, particle.on.clone(), particle.standard
        drift = self.gradient(terms, weights * on, standard) - weights
        noise = random.normal(count)
        langevin = weights + step * drift + math.sqrt(2 * step) * noise
        weights = torch.where(on, langevin, noise / math.sqrt(self.prior.rho0))

        size = math.ceil(self.options.block_fraction * count)
        block = random.tensor(random.numpy.choice(count, size, replace=False))
        on[block] = False
        gradient = self.gradient(terms, weights * on, standard)[block]
        on[block] = random.uniform(size) < switch_on_probability(
            self.prior, weights[block], gradient
        )

        conditional = self.posterior.conditional(self.prior.network, (weights * on)[None])
        return Particle(weights, on, conditional.draw(random.normal(1, len(standard)))[0], step)

    def advance(self, state: SgldState, random: Random) -> SgldState:
        chains = range(self.budget.chains)
        if not state.particles:
            particles = map_in_processes(lambda chain: self._fit(random.branch(chain)), chains)
            return replace(state, stage="burning in", particles=particles)
        burning = self.options.burn_in - state.burnt
        count = 1 if burning else self.budget.block(state, BLOCK)
        stride = min(burning, BLOCK * self.options.thinning) or self.options.thinning

        def run(chain: int) -> list[Particle]:
            particle, stream, path = state.particles[chain], random.branch(chain), []
            for _ in range(count):
                for _ in range(stride):
                    particle = self.iterate(particle, stream)
                path.append(particle)
            return path

        paths = map_in_processes(run, chains)
        state = replace(state, particles=[path[-1] for path in paths])
        if burning:
            return replace(state, burnt=state.burnt + stride)
        # A dense network is large, so only evenly spaced draws are kept.
        done = state.draws.length if state.draws else 0
        spacing = -(-(self.budget.draws or self.budget.most) // KEPT)
        kept = [particle for path in paths for particle in path[-done % spacing :: spacing]]
        network = self.prior.network
        blocks = [paper_draws(self.posterior, network, _weights(path), random) for path in paths]
        state = self.budget.extend(state, Draws.join(blocks, 0))
        return replace(state, stage="sampling", kept=state.kept + kept)

    def conclude(self, state: SgldState) -> Outcome:
        assert state.draws is not None
        weights = _weights(state.kept)
        standard = torch.stack([particle.standard for particle in state.kept])
        some = weights[spread(len(weights), 16)]
        shift = self.posterior.shift_on_refining(self.prior.network, some)
        ensemble = Ensemble(self.form, weights)
        outcome = paper_outcome(self.posterior, state.draws, ensemble, standard, shift)
        outcome.details["iterations"] = state.draws.length * self.options.thinning
        outcome.details["step_sizes"] = [particle.step_size for particle in state.particles]
        return outcome
