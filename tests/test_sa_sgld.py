import math

import pytest
import torch
from support import assert_mean, built_in, inference, summary

from bpinn_cli.numerics.network import Network
from bpinn_cli.papers.common.spike_slab import SpikeSlab
from bpinn_cli.papers.paper1 import langevin
from bpinn_cli.papers.paper1.langevin import Particle, switch_on_probability
from bpinn_cli.papers.paper1.likelihood import LikelihoodAt
from bpinn_cli.papers.paper1.replay import recorded
from bpinn_cli.samplers.base import Random

SMALL = {"model": "paper", "n": 200, "noise": 0.1, "network": {"depth": 1, "width": 8}, "chains": 2}
SGLD = {"name": "sa_sgld", "fit_steps": 60, "burn_in": 0, "thinning": 1}


def test_a_stuck_chain_is_unconverged_although_theta_looks_independent():
    result = summary(built_in("heat"), **SMALL, sampler=SGLD, draws=250)
    assert result["parameters"]["theta"]["sd"] > 0.05
    assert result["diagnostics"]["theta_conditional_mean"]["rhat"] > 1.1
    assert result["status"] == "unconverged"


def test_sa_sgld_switches_by_the_papers_formula():
    prior = SpikeSlab(Network((2, 64, 64, 64, 64, 1)))
    weight, gradient = 0.03, 120.0
    exponent = 2 * math.log(12_737) + math.log(1e4) / 2 + (1 - 1e4) * weight**2 / 2
    exponent -= weight * gradient + (weight * gradient) ** 2 / 2
    found = switch_on_probability(prior, *torch.tensor([weight, gradient], dtype=torch.float64))
    assert float(found) == pytest.approx(1 / (1 + math.exp(exponent)))


def test_sa_sgld_recovers_the_prior_when_the_likelihood_is_off():
    sampler = SGLD | {"step_size": 0.05, "block_fraction": 1.0, "burn_in": 60}
    off = {"sigma": 1e6, "physics": {"enabled": False}, "prior": {"u": 0.0, "rho0": 1.5}}
    shape = {"depth": 1, "width": 1}
    run = inference(
        built_in("heat"),
        model="paper",
        n=20,
        network=shape,
        chains=2,
        draws=400,
        sampler=sampler,
        **off,
    )
    assert_mean(run.run()[0].draws.stats["active_weights"], 5 / (1 + 5))


def test_minibatch_gradients_are_unbiased():
    sampler = inference(built_in("heat"), **SMALL, sampler=SGLD | {"batch_size": 16}).sampler
    dynamics, random = sampler.dynamics, Random(0)
    weights = 0.5 * random.normal(sampler.prior.network.count)
    theta = dynamics.likelihood.numbers(random.normal(1))
    batches = (dynamics.minibatch(16, random) for _ in range(200))
    draws = torch.stack([LikelihoodAt(batch, weights).gradient(theta) for batch in batches])
    error = draws.mean(0) - LikelihoodAt(dynamics.likelihood, weights).gradient(theta)
    assert (error.abs() < 4.5 * draws.std(0) / len(draws) ** 0.5).all()


class PlainHeat:
    """Section 4.1 as it is written, by nested autograd, at the posterior's own points."""

    def __init__(self, sampler):
        self.prior, self.posterior = sampler.prior, sampler.posterior
        self.strength = sampler.posterior.problem.size
        (self.observation,) = self.posterior.problem.observations

    def u(self, weights, points):
        *hidden, last = self.prior.network.layers(weights)
        for layer in hidden:
            points = torch.tanh(points @ layer[:, :-1].T + layer[:, -1])
        return points @ last[0, :-1] + last[0, -1]

    def derivatives(self, weights):
        points = self.posterior.rules[0][0].clone().requires_grad_()
        (first,) = torch.autograd.grad(self.u(weights, points).sum(), points, create_graph=True)
        (second,) = torch.autograd.grad(first[:, 1].sum(), points, create_graph=True)
        return first[:, 0], second[:, 1]

    def gradient(self, weights, theta):
        weights, data = weights.clone().requires_grad_(), self.observation.data
        energy = ((self.u(weights, data.points) - data.values) / self.observation.sigma).square()
        energy = energy.sum()
        if self.posterior.physics.enabled:
            (_, inside), (start, at_start), *ends = self.posterior.rules
            u_t, u_xx = self.derivatives(weights)
            loss = inside @ (u_t - theta * u_xx).square()
            loss = loss + at_start @ (self.u(weights, start) - start[:, 1].sin()).square()
            loss = loss + sum(shares @ self.u(weights, end).square() for end, shares in ends)
            energy = energy + self.strength * loss
        return -torch.autograd.grad(energy / 2, weights)[0]

    def iterate(self, particle, size, random):
        weights, on, theta = particle.weights, particle.on.clone(), particle.standard
        step, noise = particle.step_size, random.normal(len(weights))
        moved = weights + step * (self.gradient(weights * on, theta) - weights)
        weights = torch.where(on, moved + (2 * step) ** 0.5 * noise, noise / self.prior.rho0**0.5)
        block = random.numpy.choice(len(weights), size, replace=False)
        on[block] = False
        gradient = self.gradient(weights * on, theta)[block]
        chances = switch_on_probability(self.prior, weights[block], gradient)
        on[block] = random.uniform(size) < chances
        u_t, u_xx = (part.detach() for part in self.derivatives(weights * on))
        shares = self.strength * self.posterior.rules[0][1]
        precision = shares @ u_xx.square() + 1
        theta = shares @ (u_t * u_xx) / precision + random.normal(1) / precision.sqrt()
        return Particle(weights, on, theta, step)


@pytest.mark.parametrize("with_pde", [True, False])
@pytest.mark.parametrize(("rounding", "tolerance"), [(0, 1e-11), (langevin.ROUNDING, 1e-5)])
def test_the_steps_are_those_of_a_plain_implementation(with_pde, rounding, tolerance, monkeypatch):
    monkeypatch.setattr(langevin, "ROUNDING", rounding)
    settings = SMALL | {"network": {"depth": 3, "width": 6}, "physics": {"enabled": with_pde}}
    settings |= {"noise": 1, "prior": {"u": 0.0, "rho0": 200}}
    options = SGLD | {"block_fraction": 0.03}
    sampler = inference(built_in("heat"), **settings, sampler=options).sampler
    assert sampler.dynamics.likelihood.dtype == (torch.float32 if rounding else torch.float64)
    weights = 0.4 * Random(1).normal(sampler.prior.network.count)
    start = Particle(weights, Random(2).uniform(len(weights)) < 0.7, weights[:1], 2e-5)
    path = sampler.dynamics.path(start, 12, 5, Random(0))

    plain, expected, random = PlainHeat(sampler), start, Random(0)
    for particle in path:
        for _ in range(5):
            expected = plain.iterate(expected, 4, random)
        assert torch.equal(particle.on, expected.on)
        torch.testing.assert_close(particle.weights, expected.weights, rtol=0, atol=tolerance)
        torch.testing.assert_close(particle.standard, expected.standard, rtol=0, atol=tolerance)
    switches = torch.stack([particle.on for particle in path]).int().diff(dim=0)
    assert (switches.min(), switches.max()) == (-1, 1)


@pytest.mark.parametrize(
    ("name", "network"),
    [("heat_2d", {}), ("advection_diffusion", {"name": "relu3"}), ("heat", {"clip": 0.3})],
)
def test_recording_changes_no_step(name, network, monkeypatch):
    settings = SMALL | {"network": {"depth": 2, "width": 3} | network}
    sampler = inference(built_in(name), **settings, sampler=SGLD).sampler
    weights = 0.4 * Random(1).normal(sampler.prior.network.count)
    start = Particle(
        weights, weights != 0, weights[: len(sampler.posterior.problem.parameters)], 1e-7
    )
    (fast,) = sampler.dynamics.path(start, 1, 10, Random(0))
    monkeypatch.setattr(langevin._Oracle, "record", lambda _: None)
    (plain,) = sampler.dynamics.path(start, 1, 10, Random(0))
    assert torch.equal(fast.weights, plain.weights) and torch.equal(fast.standard, plain.standard)


def test_a_recording_resets_what_it_accumulates_and_refuses_a_branch():
    x = torch.ones(3)
    again = recorded(lambda: torch.zeros_like(x).add_(x.exp())[1:] * 2)
    x.zero_()
    assert again().tolist() == again().tolist() == [2, 2]
    with pytest.raises(TypeError, match="read only once"):
        recorded(lambda: x if x.any() else -x)
