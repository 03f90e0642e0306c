"""Paper 2's losses, for constant fields whose losses are known in closed form."""

import math
from pathlib import Path

import pytest
import torch

from bpinn_cli.analysis.prediction import Predictor
from bpinn_cli.numerics.network import Network
from bpinn_cli.papers.paper2.losses import pinn_metrics
from bpinn_cli.problem.reader import parse_problem
from bpinn_cli.problem.schema import Truth
from bpinn_cli.problem.simulate import Experiment, simulate
from bpinn_cli.settings import Settings
from bpinn_cli.solvers.network.fields import Ensemble, Form

PROBLEM = """
domain: %s
fields: {u: %s}
observations:
  - {column: f, of: -laplacian(u) + 2*u, sigma: 1, simulate: {at: interior}}
  - {column: g, of: u, sigma: 1, simulate: {at: boundary}}
truth: {u: x}
"""
DISC = ("{ball: {coordinates: [x, y], radius: 1}}", "[x, y]")
LINE = ("{x: [0, 2]}", "[x]")


def metrics_of(domain, levels, known=True):
    source = parse_problem(PROBLEM % domain, "test", Path())
    problem = simulate(source.problem, source.truth, Experiment(n=50, n_boundary=30))
    network = Network((len(problem.domain.coordinates), 1, 1), "relu3")
    weights = torch.zeros(len(levels), network.count, dtype=torch.float64)
    weights[:, -1] = torch.tensor(levels)
    ensemble = Ensemble(Form.raw("u", problem.space, network), weights)
    predictor = Predictor(problem, [ensemble], weights[:, :0])
    truth = source.truth if known else Truth({}, {})
    return problem, pinn_metrics(problem, truth, Settings(), predictor)


def test_population_losses_on_the_disc():
    _, metrics = metrics_of(DISC, [-1.0, 1.0])
    # The integral of (c - x)^2 is pi (c^2 + 1/4) inside, and pi (2 c^2 + 1) on the circle.
    assert metrics["pinn_loss_interior"] == pytest.approx(5 * math.pi, rel=1e-3)
    assert metrics["pinn_loss_boundary"] == pytest.approx(3 * math.pi, rel=1e-3)
    assert metrics["pinn_loss"] == pytest.approx(8 * math.pi, rel=1e-3)
    assert metrics["pinn_loss_of_mean"] == pytest.approx(2 * math.pi, rel=1e-3)


def test_the_boundary_of_an_interval_is_its_two_ends():
    _, metrics = metrics_of(LINE, [0.5, 0.5])
    assert metrics["pinn_loss_boundary"] == pytest.approx(0.5**2 + 1.5**2)


@pytest.mark.parametrize(
    ("domain", "squared"),
    # On the disc the mean of 1 / distance is 16 / (3 pi), and cos^2 averages a half.
    [(LINE, 8 / 3 + 4), (DISC, math.pi / 4 + 8 * math.pi / 3)],
)
def test_half_norm_of_a_linear_error(domain, squared):
    # The Monte Carlo standard error is under 2%.
    assert metrics_of(domain, [0.0, 0.0])[1]["h_half_error"] ** 2 == pytest.approx(
        squared, rel=0.07
    )


def test_the_empirical_loss_needs_no_truth():
    problem, metrics = metrics_of(DISC, [-1.0, 2.0], known=False)
    f, g = (observation.data.values for observation in problem.observations)
    losses = [
        math.pi * (2 * c - f).square().mean() + 2 * math.pi * (c - g).square().mean()
        for c in (-1.0, 2.0)
    ]
    assert metrics == {"empirical_pinn_loss": pytest.approx(float(sum(losses)) / 2)}
