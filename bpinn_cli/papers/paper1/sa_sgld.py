"""A run of paper 1's own sampler: fit the dense network, burn in, and thin.

Nothing is Metropolis-corrected, and the chain moves slowly, so expect status `unconverged`.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from bpinn_cli.numerics.random import Random, spread
from bpinn_cli.numerics.workers import map_in_processes
from bpinn_cli.papers.common.spike_slab import SpikeSlab
from bpinn_cli.papers.paper1.draws import paper_draws, paper_outcome
from bpinn_cli.papers.paper1.langevin import Dynamics, Particle
from bpinn_cli.papers.paper1.likelihood import Likelihood, LikelihoodAt
from bpinn_cli.papers.paper1.posterior import PaperPosterior
from bpinn_cli.samplers.base import Budget, Draws, Outcome, State
from bpinn_cli.settings import Sampling
from bpinn_cli.solvers.network.fields import Ensemble

BLOCK = 10
"""The fewest draws between checkpoints."""
MOST_CHECKPOINTS = 100
KEPT = 32


@dataclass(frozen=True, kw_only=True)
class SgldState(State):
    particles: list[Particle]
    burnt: int = 0
    kept: list[Particle]


def _weights(particles: list[Particle]) -> Tensor:
    return torch.stack([particle.weights * particle.on for particle in particles])


def _largest_eigenvalue(
    likelihood: Likelihood, weights: Tensor, standard: Tensor, random: Random
) -> float:
    """The Hessian's largest eigenvalue, by power iteration. Steps above 2 / it diverge."""
    numbers, direction = likelihood.numbers(standard), random.normal(len(weights))
    here = LikelihoodAt(likelihood, weights).gradient(numbers)
    for _ in range(12):
        moved = weights + 1e-6 * direction / direction.norm()
        direction = (here - LikelihoodAt(likelihood, moved).gradient(numbers)) / 1e-6
    return float(direction.norm()) + 1


class SgldSampler:
    def __init__(
        self, posterior: PaperPosterior, prior: SpikeSlab, budget: Budget, options: Sampling
    ) -> None:
        self.posterior, self.prior, self.budget, self.options = posterior, prior, budget, options
        self.form = posterior.form(prior.network)
        self.dynamics = Dynamics(posterior, prior, options)

    def start(self) -> SgldState:
        return SgldState(stage="fitting", particles=[], kept=[])

    def _fit(self, random: Random) -> Particle:
        """A posterior mode of the dense network, from a random start."""
        network = self.prior.network
        likelihood = Likelihood(self.posterior.problem, network, self.posterior.terms)
        weights = random.normal(network.count)
        for layer in network.layers(weights):
            layer /= layer.shape[1] ** 0.5
        standard = weights.new_zeros(len(self.posterior.problem.parameters))
        optimiser = torch.optim.LBFGS(
            [weights, standard],
            max_iter=self.options.fit_steps,
            history_size=30,
            line_search_fn="strong_wolfe",
        )

        @torch.no_grad()
        def energy() -> Tensor:
            here, numbers = LikelihoodAt(likelihood, weights), likelihood.numbers(standard)
            rows = here.rows(numbers)
            weights.grad = weights - here.gradient(numbers)
            standard.grad = standard + rows[:-1] @ rows[-1]
            return torch.cat([rows[-1], weights, standard]).square().sum() / 2

        optimiser.step(energy)
        weights, standard = weights.detach(), standard.detach()
        step_size = self.options.step_size or 0.5 / _largest_eigenvalue(
            likelihood, weights, standard, random
        )
        return Particle(weights, torch.ones_like(weights, dtype=torch.bool), standard, step_size)

    def advance(self, state: SgldState, random: Random) -> SgldState:
        chains = range(self.budget.chains)
        if not state.particles:
            particles = map_in_processes(lambda chain: self._fit(random.branch(chain)), chains)
            return replace(state, stage="burning in", particles=particles)
        burning = self.options.burn_in - state.burnt
        length = self.budget.draws or self.budget.most
        count = 1 if burning else self.budget.block(state, max(BLOCK, length // MOST_CHECKPOINTS))
        stride = min(burning, BLOCK * self.options.thinning) or self.options.thinning

        paths = map_in_processes(
            lambda c: self.dynamics.path(state.particles[c], count, stride, random.branch(c)),
            chains,
        )
        state = replace(state, particles=[path[-1] for path in paths])
        if burning:
            return replace(state, burnt=state.burnt + stride)
        # A dense network is large, so only evenly spaced draws are kept.
        done = state.draws.length if state.draws else 0
        spacing = -(-length // KEPT)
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
