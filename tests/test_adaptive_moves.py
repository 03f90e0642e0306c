"""Every move leaves paper 2's posterior invariant. Errors are in Monte Carlo standard errors."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from arviz_stats.base import array_stats
from torch.nn.functional import normalize

from bpinn_cli.papers.paper2 import jumps, local
from bpinn_cli.papers.paper2.adaptation import anchored, surveyed
from bpinn_cli.papers.paper2.basins import Basin, match
from bpinn_cli.papers.paper2.chain import Chain, Schedule
from bpinn_cli.papers.paper2.jumps import Catalogue
from bpinn_cli.papers.paper2.posterior import AdaptivePosterior
from bpinn_cli.papers.paper2.prior import AdaptivePrior, Networks
from bpinn_cli.papers.paper2.ridges import Fitter, Ridges
from bpinn_cli.papers.paper2.rows import Rows
from bpinn_cli.samplers.base import Random

LIMIT = 4.0
DIRECT = 600_000
CLIP = 1.0
"""Low enough that the prior often reaches the cutoff."""


@pytest.fixture(autouse=True)
def mild_screening(monkeypatch):
    """The coarse rows here are wrong on purpose, so a harsh screen would make weights noisy."""
    monkeypatch.setattr(jumps, "LEAST_SURVIVAL", 0.5)


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def tiny(prior, gain=1.0):
    """Three measurements of gain (u - u_xx / 4 + u_x / 2), which are all zero."""
    points = tensor([[-0.8, 0.3], [0.1, -0.6], [0.9, 0.5]])[:, : prior.inputs]
    rest, ones = (0,) * (prior.inputs - 1), gain * torch.ones(3, dtype=torch.float64)
    coefficients = {(0, *rest): ones, (1, *rest): ones / 2, (2, *rest): -ones / 4}
    return AdaptivePosterior([Rows(points, coefficients, 0 * ones)], prior, CLIP)


def with_data(posterior, values):
    return replace(posterior, blocks=[replace(posterior.blocks[0], target=values)])


def from_prior(posterior, count, random):
    """Section 2.4, read literally. Returns the networks and their bounds."""
    prior = posterior.prior
    widths = random.numpy.poisson(prior.lambda_w, 4 * count)
    widths = torch.from_numpy(widths[widths > 0][:count])
    workspace = posterior.workspace(int(widths.max()))
    uniform = 2 * random.uniform(count, workspace.count) - 1
    slots = Networks(workspace, uniform, widths).slots(widths)
    chance = 1 / (1 + slots.sum(1, keepdim=True).double() ** prior.lambda_s)
    on = slots & (random.uniform(*slots.shape) < chance)
    bounds = random.tensor(random.numpy.exponential(1 / prior.lambda_b, count))
    return Networks(workspace, uniform * bounds[:, None] * on, widths), bounds


def fitted(posterior, networks):
    return posterior.fitted(networks.workspace, networks.weights, posterior.blocks[0])


def statistics(posterior, networks, bounds):
    """(networks, statistics), each bounded or light-tailed."""
    weights, layers = networks.weights, networks.workspace.layers(networks.weights)
    columns = [networks.widths, networks.widths == 1, (weights != 0).sum(1), bounds, bounds.log()]
    for layer in layers:
        columns += [(layer != 0).sum((1, 2)), layer.abs().sum((1, 2)) / bounds]
    columns += fitted(posterior, networks).tanh().square().T
    return torch.stack([column.double() for column in columns], 1)


def with_bounds(posterior, networks, random):
    bounds = posterior.prior.bound(networks.weights, random.uniform(len(networks.weights)))
    return statistics(posterior, networks, bounds)


def z_scores(ours, theirs):
    """Between the means of two sets of independent draws."""
    error = (ours.var(0) / len(ours) + theirs.var(0) / len(theirs)).sqrt()
    return (ours.mean(0) - theirs.mean(0)) / error


@pytest.mark.parametrize(("depth", "lambda_s"), [(1, 2.0), (1, 0.8), (2, 1.0)])
def test_without_a_likelihood_chains_forget_their_start_and_recover_the_prior(depth, lambda_s):
    posterior, random = tiny(AdaptivePrior(1, depth, 1.0, lambda_s, 1.0), gain=0.0), Random(depth)
    workspace, count = posterior.workspace(3), 600
    networks = Networks(
        workspace, torch.zeros(count, workspace.count).double(), torch.full((count,), 3)
    )
    networks.weights[:, -1] = 1.5
    for _ in range(400):
        networks = local.local_step(posterior, networks, random)
    expected = statistics(posterior, *from_prior(posterior, 20_000, random))
    assert z_scores(with_bounds(posterior, networks, random), expected)[:-3].abs().max() < LIMIT


def joint_distribution_test(depth, steps=100, count=2000):
    """Geweke's: alternate data given the network, and moves given the data, from the joint law."""
    posterior, random = tiny(AdaptivePrior(1, depth, 1.0, 0.1, 0.8), gain=2.0), Random(7, depth)
    networks, _ = from_prior(posterior, count, random)
    for step in range(steps):
        if step % 10 == 0:
            data = fitted(posterior, networks) + random.normal(count, 3)
        networks = local.local_step(with_data(posterior, data), networks, random)
    errors = (data - fitted(posterior, networks)).square()
    ours = torch.cat([with_bounds(posterior, networks, random), errors], 1)
    direct = statistics(posterior, *from_prior(posterior, 20_000, random))
    return z_scores(ours, torch.cat([direct, random.normal(len(direct), 3).square()], 1))


@pytest.mark.parametrize("depth", [1, 2])
def test_local_moves_keep_the_joint_distribution(depth):
    assert joint_distribution_test(depth).abs().max() < LIMIT


def test_the_joint_distribution_test_sees_a_missing_proposal_ratio(monkeypatch):
    def careless(networks, scale, random):
        proposal = local.switch(networks, scale, random)
        return replace(proposal, log_ratio=0 * proposal.log_ratio)

    monkeypatch.setattr(local, "MOVES", (careless,) * 3)
    assert joint_distribution_test(1, steps=30).abs().max() > 2 * LIMIT


def test_rescaling_keeps_the_function_and_the_bound():
    posterior, random = tiny(AdaptivePrior(2, 2, 2.0, 0.1)), Random(0)
    networks, bounds = from_prior(posterior, 200, random)
    moved = local.rescale(networks, bounds, random.uniform(2, 200, networks.room))
    assert not torch.allclose(moved.weights, networks.weights)
    assert (moved.weights.abs() <= bounds[:, None]).all()
    torch.testing.assert_close(fitted(posterior, moved), fitted(posterior, networks))


def basin(centre, spread, signs):
    centre, signs = tensor(centre), tensor(signs)
    anchor = centre.abs().argmax(1, keepdim=True)
    free = (centre != 0).scatter(1, anchor, False)
    factor = spread * (torch.eye(int(free.sum())) + 0.2).tril().double()
    # These coarse rows have nothing to do with the data, which must cost efficiency alone.
    target = tensor([0.8, 0.2, -0.5])
    return Basin(centre, anchor, free, factor, signs, 0.6 + 0 * signs, 0.3 * signs, target, 0.0)


class Confined(AdaptivePosterior):
    """Positive hidden weights, away from the tails where importance weights have no variance."""

    def potential(self, workspace, weights, quadratic=None):
        neurons, outputs = workspace.layers(weights)
        sizes = outputs[:, 0, :-1].abs() * neurons.norm(dim=2) ** 3
        outside = ((sizes < 0.1) | (sizes > 2)).any(1)
        outside |= ((neurons != 0) & (normalize(neurons, dim=2) < 0.3)).any((1, 2))
        return super().potential(workspace, weights, quadratic).masked_fill(outside, math.inf)


def screening(posterior, basins, shares):
    """A catalogue whose threshold is a low weight of its last basin, so that many survive."""
    catalogue = Catalogue(basins, tensor(shares), tiny(posterior.prior, gain=0.5).blocks[0])
    weights = catalogue.coarse_weights(posterior, len(basins) - 1, *basins[-1].draw(400, Random(0)))
    return replace(catalogue, log_threshold=float(weights[weights.isfinite()].quantile(0.6)))


def single_ridges(gain):
    """Two basins that reach all confined networks of one ridge, and the prior's draws of those."""
    free = tiny(AdaptivePrior(1, 1, 0.3, 0.1, 0.8), gain=gain)
    posterior = Confined(free.blocks, free.prior, CLIP)
    basins = [basin([[1, 0.7]], 0.9, [0, 1]), basin([[0.4, 1]], 0.5, [0, 1])]
    networks, bounds = from_prior(posterior, DIRECT, Random(3))
    networks, narrow = networks.with_room(1), networks.widths == 1
    reached = narrow & (networks.weights[:, :3] > 0).all(1) & (networks.weights[:, 3] == 0)
    networks, bounds = networks[reached], bounds[reached]
    inside = posterior.potential(networks.workspace, networks.weights).isfinite()
    return posterior, screening(posterior, basins, [0.3, 0.7]), networks[inside], bounds[inside]


def test_without_a_likelihood_jumps_recover_the_prior():
    (posterior, catalogue, networks, bounds), random = single_ridges(0.0), Random(4)
    _, draws = Chain(networks[:1], Schedule(30, 20, 0, 0, 0), catalogue).run(posterior, 40, random)
    ours = with_bounds(posterior, draws, random)[:, [3, 4, 6, 8]]
    theirs = statistics(posterior, networks, bounds)[:, [3, 4, 6, 8]]
    errors = tensor(array_stats.mcse(ours.numpy()[None], chain_axis=0, draw_axis=1))
    assert (errors < 0.1 * theirs.std(0)).all()
    error = (errors**2 + theirs.var(0) / len(theirs)).sqrt()
    assert ((ours.mean(0) - theirs.mean(0)) / error).abs().max() < LIMIT


def test_an_adapted_catalogue_measures_the_evidence():
    posterior, catalogue, networks, _ = single_ridges(1.0)
    expected = (-posterior.potential(networks.workspace, networks.weights)).exp().sum() / DIRECT
    survey = surveyed(posterior, catalogue, 3000, Random(8))
    assert not torch.equal(survey.catalogue.basins[0].centre, catalogue.basins[0].centre)
    assert abs(survey.log_evidence - math.log(expected)) < 0.3


def test_jumps_and_steps_within_basins_keep_the_joint_distribution():
    """Geweke's, with one sweep from each of many draws of the network and the data."""
    (posterior, catalogue, networks, bounds), random, count = single_ridges(1.0), Random(5), 200
    data, moved = fitted(posterior, networks[:count]) + random.normal(count, 3), []
    for row in range(count):
        chain = Chain(networks[row : row + 1], Schedule(1, 20, 1, 4, 0), catalogue)
        moved.append(chain.run(with_data(posterior, data[row]), 1, random)[0].network)
    after = Networks.join(moved)
    assert (after.weights != networks.weights[:count]).any(1).double().mean() > 0.5
    errors = (data - fitted(posterior, after)).square()
    ours = torch.cat([with_bounds(posterior, after, random), errors], 1)
    direct = statistics(posterior, networks, bounds)
    direct = torch.cat([direct, random.normal(len(direct), 3).square()], 1)
    assert z_scores(ours, direct).nan_to_num().abs().max() < LIMIT


def test_anchored_rows_have_the_exact_potential_and_gradient():
    random, prior = Random(6), AdaptivePrior(2)

    def rows(count):
        gains = {(0, 0): 30 + random.normal(count), (2, 0): 30 + random.normal(count)}
        return Rows(random.normal(count, 2), gains, random.normal(count), 2.0)

    exact, coarse = rows(200), rows(60)
    network = Ridges(normalize(random.normal(1, 3, 3), dim=2), random.normal(1, 3), tensor([0.0]))
    target, rest = anchored(coarse, [exact], network)
    fitters = [Fitter(own, prior) for own in (exact, replace(coarse, target=target, rest=rest))]
    torch.testing.assert_close(*(fitter.misfit(network) for fitter in fitters))
    slopes = [
        f.rows.gradients(network.directions)[0] @ (f.rows.target - f.fitted(network)[0])
        for f in fitters
    ]
    assert (slopes[0] - slopes[1]).norm() < 0.01 * slopes[0].norm()


def overlapping():
    """Two basins of one shape, in other charts and another order, and one of another shape."""
    basins = [
        basin([[1, 0.9, 0.8], [0.7, 0, 1]], 0.5, [0, 1, -1]),
        basin([[1, 0, 0.7], [0.6, 0.9, 1]], 0.6, [0, -1, 1]),
        basin([[1, 0.7, 0.6], [0.6, 0.7, 1]], 0.25, [1, 1, 1]),
    ]
    weak = with_data(tiny(AdaptivePrior(2, 1, 1.0, 0.1, 1.0), gain=0.3), tensor([0.5, -0.3, 1.2]))
    posterior = Confined(weak.blocks, weak.prior, CLIP)
    return posterior, screening(posterior, basins, [0.25, 0.35, 0.4])


@pytest.fixture(scope="module")
def brute_force():
    """Prior draws with each shape's pattern, weighted by their likelihood where a basin reaches."""
    (posterior, catalogue), random, count = overlapping(), Random(0), 100_000
    weights, rows = [], []
    for shape in {basin.shape: basin for basin in catalogue.basins}.values():
        on = torch.cat([shape.centre.flatten(), shape.signs.roll(-1)]) != 0
        bounds = random.tensor(random.numpy.exponential(1.0, count))
        values = (2 * random.uniform(count, len(on)) - 1) * bounds[:, None] * on
        # Only one choice of signs in 2^signed can count, so no draw is spent on the others.
        values[:, :8] = values[:, :8].abs() * torch.cat([torch.ones(6), shape.signs[1:]])
        signed = int(on[:8].sum())
        networks = Networks(posterior.workspace(2), values, torch.full((count,), 2))
        directions = normalize(values[:, :6].view(-1, 2, 3), dim=2)
        kin = [basin for basin in catalogue.basins if basin.shape == shape.shape]
        densities = match(kin, directions, values[:, 6:].roll(1, 1))[0]
        # Two neurons with different patterns can be in either order.
        orders = len((shape.centre != 0).unique(dim=0))
        pattern = (
            posterior.prior.log_architecture(networks.widths, on.sum()).exp() * orders / 2**signed
        )
        likelihood = (-posterior.potential(networks.workspace, values)).exp()
        weights.append(pattern * likelihood * densities.isfinite().any(0) / count)
        rows.append(statistics(posterior, networks, bounds)[:, 2:])
    return torch.cat(weights), torch.cat(rows)


def weighted_mean(weights, rows):
    """With its variance."""
    mean = weights @ rows / weights.sum()
    return mean, (weights / weights.sum()).square() @ (rows - mean).square()


def test_importance_weights_of_jumps_give_the_evidence(brute_force):
    (posterior, catalogue), random, count = overlapping(), Random(1), 450_000
    expected, _ = brute_force
    ours = torch.cat([
        (offers.log_weights - log_survival).exp() / count
        for offers, log_survival in catalogue.survivors(posterior, count, random)
    ])  # fmt: skip
    assert len(ours) < 0.8 * count
    error = math.sqrt(ours.square().sum() + expected.square().sum())
    assert error < 0.03 * expected.sum()
    assert abs(ours.sum() - expected.sum()) < LIMIT * error


@pytest.mark.parametrize("jumping", [True, False])
def test_jumps_and_steps_within_basins_sample_the_posterior(jumping, brute_force):
    (posterior, catalogue), random, (weights, rows) = overlapping(), Random(2), brute_force
    # Steps within basins pass between the first two, but cannot reach the third's nine weights.
    reachable = (rows[:, 0] == 7) | jumping
    expected, variance = weighted_mean(weights * reachable, rows)
    schedule = Schedule(2, 40, 0, 0, 0) if jumping else Schedule(0, 1, 1, 24, 0)
    offers, _ = next(catalogue.survivors(posterior, 400, random))
    start = offers.networks[[int(offers.log_weights.argsort()[-5])]]
    _, draws = Chain(start, schedule, catalogue, step=0.5).run(posterior, 700, random)
    ours = with_bounds(posterior, draws, random)[50:, 2:].numpy()
    errors = array_stats.mcse(ours[None], chain_axis=0, draw_axis=1)
    error = np.sqrt(errors**2 + variance.numpy()) + 1e-9
    assert np.abs((ours.mean(0) - expected.numpy()) / error).max() < LIMIT
