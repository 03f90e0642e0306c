"""Paper 2's prior and likelihood, against quadrature and automatic differentiation."""

import math
from pathlib import Path

import pytest
import torch
from scipy.integrate import quad

from bpinn_cli.errors import InputError
from bpinn_cli.numerics.activations import CUTOFF_KNOTS, CUTOFF_WEIGHTS
from bpinn_cli.numerics.network import Network
from bpinn_cli.papers.paper2.posterior import (
    AdaptivePosterior,
    check_adaptive_problem,
    coarsened,
    measured_rows,
)
from bpinn_cli.papers.paper2.prior import AdaptivePrior, Networks
from bpinn_cli.problem.reader import parse_problem
from bpinn_cli.problem.simulate import Experiment, simulate
from bpinn_cli.samplers.base import Random

PROBLEM = """
domain: {x: [-1, 1], y: [0, 1]}
fields: {u: [x, y]}
definitions:
  A: [[2 + x, 0.5*y], [0.5*y, 2 - x]]
observations:
  - {column: f, of: -div(A*grad(u)) + (1 + x^2)*u - y, sigma: 0.5, simulate: {at: interior}}
  - {column: g, of: u, sigma: 2, simulate: {at: boundary}}
truth: {u: sin(x + y)}
"""


def simulated(text=PROBLEM):
    source = parse_problem(text, "test", Path())
    return simulate(source.problem, source.truth, Experiment(n=30, n_boundary=20))


def potential_by_autograd(problem, network, weights):
    def field(points):
        values = points
        for index, layer in enumerate(network.layers(weights)):
            values = (values.relu() ** 3 if index else values) @ layer[:, :-1].T + layer[:, -1]
        shifted = (values / network.clip).clamp(-2, 2) - values.new_tensor(CUTOFF_KNOTS)
        return network.clip * (shifted.relu() ** 3 @ values.new_tensor(CUTOFF_WEIGHTS) - 2)

    source, boundary = (observation.data for observation in problem.observations)
    points = source.points.clone().requires_grad_()
    (x, y), u = points.T, field(points)

    def gradient(values):
        return torch.autograd.grad(values.sum(), points, create_graph=True)[0].T

    u_x, u_y = gradient(u)
    divergence = gradient((2 + x) * u_x + y / 2 * u_y)[0] + gradient(y / 2 * u_x + (2 - x) * u_y)[1]
    inside = (-divergence + (1 + x**2) * u - y - source.values) / 0.5
    outside = (field(boundary.points) - boundary.values) / 2
    return float(torch.cat([inside, outside]).detach().square().sum() / 2)


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_potential_is_the_papers_with_and_without_an_active_cutoff(depth):
    problem = simulated()
    posterior = AdaptivePosterior.of(measured_rows(problem), AdaptivePrior(2, depth), 0.6)
    network = posterior.workspace(3)
    weights = 0.5 * Random(depth).normal(12, network.count)
    reach = posterior.reach(network, weights)
    assert (reach > posterior.clip).any() and (reach < posterior.clip).any()
    expected = [potential_by_autograd(problem, network, row) for row in weights]
    assert posterior.potential(network, weights).tolist() == pytest.approx(expected, rel=1e-9)


def test_gradients_of_features_match_finite_differences():
    rows, neurons = measured_rows(simulated())[0], Random(0).normal(2, 4, 3)
    for axis, step in enumerate(1e-6 * torch.eye(3, dtype=torch.float64)):
        difference = (rows.features(neurons + step) - rows.features(neurons - step)) / 2e-6
        torch.testing.assert_close(
            rows.gradients(neurons)[:, :, axis], difference, atol=1e-6, rtol=0
        )


def test_repeated_points_merge_exactly():
    text = """
domain: {x: [0, 1]}
fields: {u: [x]}
observations: [{column: g, of: (1 + x)*u, sigma: 0.3, simulate: {at: boundary}}]
truth: {u: x}
"""
    problem = simulated(text)
    posterior = AdaptivePosterior.of(coarsened(measured_rows(problem), 0), AdaptivePrior(1), 100.0)
    weights = torch.tensor([[1.0, 0.5, 2.0, -1.0]], dtype=torch.float64)
    data = problem.observations[0].data
    x = data.points[:, 0]
    errors = ((1 + x) * (2 * (x + 0.5) ** 3 - 1) - data.values) / 0.3
    assert posterior.size == 2
    potential = float(posterior.potential(posterior.workspace(1), weights))
    assert potential == pytest.approx(float(errors.square().sum() / 2))


@pytest.mark.parametrize("depth", [1, 2, 4])
def test_weights_are_counted_from_the_layers(depth):
    counts = AdaptivePrior(3, depth).count(torch.arange(1, 5)).tolist()
    assert counts == [Network((3, *[width] * depth, 1)).count for width in range(1, 5)]


def test_architectures_have_total_probability_one():
    prior, total = AdaptivePrior(2, 1, lambda_w=1.7, lambda_s=0.8), 0.0
    for width in torch.arange(1, 25):
        count = int(prior.count(width))
        chances = prior.log_architecture(width, torch.arange(count + 1)).exp().tolist()
        total += sum(math.comb(count, active) * chance for active, chance in enumerate(chances))
    assert total == pytest.approx(1.0)


@pytest.mark.parametrize(("active", "largest"), [(0, 0), (1, 0.01), (3, 2), (4, 1200)])
def test_bound_is_integrated_out_and_drawn_exactly(active, largest):
    prior = AdaptivePrior(1, lambda_b=0.7)
    weights = torch.tensor([[-largest] * active + [0] * (4 - active)], dtype=torch.float64)
    networks = Networks(Network((1, 1, 1)), weights, torch.tensor([1]))

    def mass(start):
        """Without the factor exp(-0.7 largest), which would underflow."""

        def density(b):
            return 0.7 * math.exp(-0.7 * (b - largest)) * (2 * b) ** -active

        return quad(density, start, start + 60, epsabs=0)[0]

    slab = prior.log_density(networks) - prior.log_architecture(
        networks.widths, torch.tensor(active)
    )
    assert float(slab) == pytest.approx(math.log(mass(largest)) - 0.7 * largest, abs=1e-6)
    bound = float(prior.bound(weights, torch.tensor([0.8], dtype=torch.float64)))
    assert mass(bound) / mass(largest) == pytest.approx(0.2, abs=1e-6)


def test_a_wider_workspace_holds_the_same_function():
    workspace, random = Network((2, 3, 3, 1), "relu3"), Random(0)
    networks = Networks(workspace, random.normal(2, workspace.count), torch.tensor([3, 3]))
    wider, inputs = networks.with_room(5), random.normal(2, 7)
    expected = workspace(networks.weights, inputs).output()
    torch.testing.assert_close(wider.workspace(wider.weights, inputs).output(), expected)
    assert torch.equal(wider.slots(wider.widths), wider.weights != 0)
    assert torch.equal(wider.with_room(3).weights, networks.weights)


@pytest.mark.parametrize(
    ("old", "new", "need"),
    [
        ("of: u,", "of: u^2,", "linear in the field"),
        ("of: u,", "of: u_xxx,", "at most second order"),
        ("truth:", "equations: [u_x = u_y]\ntruth:", "observations only"),
    ],
)
def test_problems_outside_the_papers_setting_are_refused(old, new, need):
    with pytest.raises(InputError, match=need):
        check_adaptive_problem(simulated(PROBLEM.replace(old, new)))
