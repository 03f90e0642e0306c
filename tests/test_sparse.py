import itertools
import math

import pytest
import torch
from support import assert_mean, built_in, inference, summary, with_data

from bpinn_cli.numerics.network import Network
from bpinn_cli.papers.common.single_weight import local_move
from bpinn_cli.papers.common.spike_slab import SpikeSlab
from bpinn_cli.papers.paper1.chain import Chain
from bpinn_cli.papers.paper1.fitting import polish
from bpinn_cli.papers.paper1.graph import BIAS
from bpinn_cli.papers.paper1.jumps import Basin, Catalogue
from bpinn_cli.papers.paper1.nodal import Interpolant, nodal_model
from bpinn_cli.papers.paper1.posterior import PaperPosterior
from bpinn_cli.problem.reader import ProblemFile
from bpinn_cli.problem.schema import Truth
from bpinn_cli.samplers.base import Random
from bpinn_cli.settings import Physics

LINE = """
domain: {x: [-1, 1]}
fields: {u: [x]}
parameters: {theta: "normal(0, 1)"}
equations: [u_x = theta]
observations: [{file: data.csv, column: u, sigma: 0.3}]
"""


@pytest.fixture
def line(tmp_path):
    x = torch.linspace(-1, 1, 12, dtype=torch.float64)
    source = with_data(tmp_path, LINE, x=x, u=0.2 + 0.62 * torch.tanh(1.5 * x))
    return PaperPosterior(source.problem, Physics(weight=2.0))


def enumerated(posterior, prior):
    """Every pattern at Sobol points of the slab, with each point's posterior probability."""
    network = prior.network
    patterns = torch.tensor(list(itertools.product((0.0, 1.0), repeat=network.count))).double()
    unit = torch.quasirandom.SobolEngine(network.count, True, 0).draw(2048, dtype=torch.float64)
    weights = (patterns[:, None] * torch.special.ndtri(unit)).flatten(0, 1)
    potential = posterior.conditional(network, weights).potential
    return weights, (-potential - prior.cost * (weights != 0).sum(1)).softmax(0)


def test_jumps_and_local_moves_keep_the_enumerated_inclusion_probabilities(line):
    prior = SpikeSlab(Network((1, 2, 1)), u=0.7)
    points, probability = enumerated(line, prior)
    one = {(0, 0, 0): 1.0, (1, 0, 0): 1.0}
    twins = one | {(0, 1, 0): 0.7, (1, 0, 1): 0.3}
    # The same basin twice, and one that is its own mirror image, must not be counted twice.
    graphs = [{}, {(1, 0, BIAS): 0.1}, one, one, one | {(1, 0, BIAS): 0.1}, twins]
    model = nodal_model(Interpolant(line), None)
    basins = [Basin(model, prior.network, fit.graph) for fit in polish(model, prior, graphs)]
    chain = Chain(line, prior, prior.network, Catalogue(basins, torch.ones(6).double() / 6))

    random = Random(0)
    chain.tune(200, random)
    weights = start = points[random.numpy.choice(len(points), 1500, p=probability.numpy())]
    for _ in range(100):
        weights = local_move(weights, chain.log_density, random)
    jumped = torch.stack([chain.run(own, 1, 6, random)[0][-1] for own in start[:200]])
    assert (jumped != start[:200]).any(1).double().mean() > 0.4

    features = {
        "output bias": lambda on: on[:, 6],
        "a live neuron": lambda on: torch.maximum(on[:, 0] * on[:, 4], on[:, 2] * on[:, 5]),
        "weights": lambda on: on.sum(1),
    }
    for feature in features.values():
        expected = float(probability @ feature((points != 0).double()))
        for draws in (weights, jumped):
            values = feature((draws != 0).double())
            assert abs(values.mean() - expected) < 4 * values.std() / len(values) ** 0.5


def test_a_long_chain_weighs_architectures_as_enumeration_does(line):
    prior = SpikeSlab(Network((1, 2, 1)), u=1.0)
    points, probability = enumerated(line, prior)
    network = {"depth": 1, "width": 2}
    source = ProblemFile("", line.problem, Truth({}, {}))
    outcome, _ = inference(
        source, model="paper", network=network, physics=line.physics, chains=2, draws=500
    ).run()
    probes, exact = outcome.draws.probes["u"], line.probes(prior.network, points)
    for is_kind in (
        lambda u: (u == 0).all(-1),
        lambda u: u.std(-1) > 1e-9,
        lambda u: u[..., 0] > 0.3,
    ):
        assert_mean(is_kind(probes), float(probability @ is_kind(exact).double()))


def test_a_narrow_workspace_recovers_the_full_networks_prior():
    prior, workspace = SpikeSlab(Network((1, 8, 1)), u=0.3), Network((1, 4, 1))
    random, weights = Random(0), torch.zeros(4000, workspace.count, dtype=torch.float64)
    for _ in range(400):
        weights = local_move(weights, lambda w: prior.log_density(workspace, w), random)
    count, on = (weights != 0).sum(1).double(), weights[weights != 0]
    expected = prior.network.count / (1 + math.exp(prior.cost))
    assert abs(count.mean() - expected) < 4 * count.std() / len(count) ** 0.5
    assert abs(on.square().mean() - 1) < 4 * (2 / len(on)) ** 0.5


def test_the_papers_setting_gives_the_papers_posterior():
    result = summary(built_in("heat"), model="paper", noise=0.25, n=1000, chains=2, seed=3)
    assert result["status"] == "ok"
    # Theorem 3.1's width, with the mean of u_xx^2 at 0.316.
    assert result["parameters"]["theta"]["sd"] == pytest.approx((0.316 * 1000) ** -0.5, rel=0.12)
    assert 9 <= result["architectures"][0]["weights"] <= 14
    assert result["metrics"]["rmse"] < 0.15


SMALL = {"model": "paper", "n": 200, "noise": 0.1, "network": {"depth": 1, "width": 8}, "chains": 2}


def test_equal_seeds_give_equal_draws_on_any_number_of_cores(monkeypatch):
    def draws(seed, threads):
        monkeypatch.setenv("OMP_NUM_THREADS", str(threads))
        settings = SMALL | {"network": {"depth": 1, "width": 2}, "sampler": {"searches": 1}}
        outcome, _ = inference(built_in("heat"), **settings, draws=20, seed=seed, data_seed=0).run()
        return outcome.draws.standard

    first = draws(1, 1)
    assert torch.equal(first, draws(1, 2))
    assert not torch.equal(first, draws(2, 1))
