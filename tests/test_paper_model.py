import math

import pytest
import torch
from support import built_in, inference

from bpinn_cli.errors import InputError
from bpinn_cli.numerics.network import Network
from bpinn_cli.papers.paper1.nodal import Interpolant, nodal_model
from bpinn_cli.papers.paper1.posterior import PaperPosterior
from bpinn_cli.samplers.base import Random
from bpinn_cli.settings import Physics

NETWORK = Network((2, 3, 2, 1))
WEIGHTS = 0.6 * Random(0).normal(3, NETWORK.count)


def heat(**physics):
    problem = inference(built_in("heat"), model="paper", n=2000, noise=0.25).problem
    return PaperPosterior(problem, Physics(**physics))


def direct_terms(posterior, weights):
    """The data's misfit, and the pieces of (4.3) by autograd on a fine midpoint grid."""

    def u(t, x):
        return NETWORK(weights[None], torch.stack([t, x])).output()[0]

    middles = (torch.arange(300, dtype=torch.float64) + 0.5) / 300
    t, x = (
        a.flatten().requires_grad_()
        for a in torch.meshgrid(middles, math.pi * middles, indexing="ij")
    )
    u_t, u_x = torch.autograd.grad(u(t, x).sum(), (t, x), create_graph=True)
    (u_xx,) = torch.autograd.grad(u_x.sum(), x)
    zero, along = 0 * middles, math.pi * middles
    edges = [u(zero, along) - along.sin(), u(middles, zero), u(middles, zero + math.pi)]
    (observation,) = posterior.problem.observations
    errors = (u(*observation.data.points.T) - observation.data.values) / observation.sigma
    return errors.square().sum() / 2, u_t.detach(), u_xx, sum(e.square().mean() for e in edges)


@pytest.mark.parametrize(("alpha1", "alpha2", "weight"), [(1.0, 1.0, 2000.0), (0.5, 3.0, 70.0)])
def test_quadrature_and_compression_give_the_direct_posterior(alpha1, alpha2, weight):
    posterior = heat(alpha1=alpha1, alpha2=alpha2, weight="auto" if weight == 2000 else weight)
    conditional = posterior.conditional(NETWORK, WEIGHTS)
    for index, weights in enumerate(WEIGHTS):
        misfit, u_t, u_xx, edges = direct_terms(posterior, weights)
        strength = weight * alpha1
        precision = strength * u_xx.square().mean() + 1
        mean = strength * (u_t * u_xx).mean() / precision
        physics = strength * (u_t - mean * u_xx).square().mean() + weight * alpha2 * edges
        potential = misfit + (physics + mean**2 + precision.log()) / 2
        assert float(conditional.potential[index]) == pytest.approx(float(potential), abs=0.05)
        assert float(conditional.mean[index]) == pytest.approx(float(mean), abs=1e-4)
        assert float(conditional.upper[index] ** 2) == pytest.approx(float(precision), rel=1e-4)


def test_theta_is_drawn_from_its_gaussian():
    problem = inference(built_in("advection_diffusion"), model="paper", n=500).problem
    count = 4000
    conditional = PaperPosterior(problem, Physics()).conditional(NETWORK, WEIGHTS[:1])
    white = (conditional.draw(Random(1).normal(count, 2)) - conditional.mean) @ conditional.upper[
        0
    ].T
    assert white.mean(0).abs().max() < 4 / count**0.5
    assert (white.T.cov() - torch.eye(2)).abs().max() < 4 * (2 / count) ** 0.5


def test_without_the_pde_only_the_data_weigh_the_network():
    posterior, both = heat(enabled=False), heat().conditional(NETWORK, WEIGHTS)
    alone = posterior.conditional(NETWORK, WEIGHTS)
    assert float(alone.potential[0]) == pytest.approx(
        float(direct_terms(posterior, WEIGHTS[0])[0]), abs=0.05
    )
    torch.testing.assert_close(alone.mean, both.mean)


def test_monte_carlo_points_approach_the_quadrature():
    exact = heat().conditional(NETWORK, WEIGHTS)
    sampled = heat(collocation="monte_carlo").conditional(NETWORK, WEIGHTS)
    torch.testing.assert_close(sampled.upper, exact.upper, rtol=0.05, atol=0)
    assert not torch.equal(sampled.upper, exact.upper)


def test_monte_carlo_points_are_not_the_sensors_and_both_ends_share_their_times():
    posterior = heat(collocation="monte_carlo")
    inside, start, left, right = (points for points, _ in posterior.rules)
    sensors = posterior.problem.observations[0].data.points
    assert [*map(len, (inside, start, left, right))] == [10_000, 128, 128, 128]
    assert not torch.isin(inside, sensors).any()
    assert torch.equal(left[:, 0], right[:, 0])
    assert not torch.allclose(left[:, 0] * math.pi, start[:, 1])


def test_a_sharp_network_is_seen_to_be_unresolved():
    near = WEIGHTS[0] + 1e-3 * Random(2).normal(16, NETWORK.count)
    assert heat().shift_on_refining(NETWORK, near) < 0.01
    assert heat().shift_on_refining(NETWORK, 25 * near) > 0.3


def test_the_nodal_model_follows_the_potential_near_its_reference():
    posterior = heat(enabled=False)
    model = nodal_model(Interpolant(posterior, detail=1), (NETWORK, WEIGHTS[0]))
    near = WEIGHTS[0] + 1e-3 * Random(2).normal(8, NETWORK.count)
    nodal = (NETWORK(near, model.nodes).output() @ model.matrix - model.target).square().sum(1) / 2
    exact = posterior.conditional(NETWORK, near).potential
    assert float((nodal - exact).std()) < 1e-3 * float(exact.std())


@pytest.mark.parametrize(
    ("change", "need"),
    [
        ({"equations": ["u_t = theta^2*u_xx"]}, "linear in the parameters"),
        ({"parameters": {"theta": "lognormal(0, 1)"}}, "normal priors"),
    ],
)
def test_problems_outside_the_papers_class_are_refused(change, need):
    with pytest.raises(InputError, match=need):
        inference(built_in("heat", **change), model="paper").run()
