import math
import os
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import support
import torch
from support import assert_mean, assert_moments, built_in, with_data

from bpinn_cli.analysis.references import exact_posterior
from bpinn_cli.numerics.cells import averaged
from bpinn_cli.problem.reader import read_problem
from bpinn_cli.solvers.network.conditional import Conditional

inference = partial(support.inference, solver="network")
summary = partial(support.summary, solver="network")

HEAT = """
domain: {{t: [0, {time}], x: [0, pi]}}
fields: {{u: [t, x]}}
parameters: {{{parameters}}}
equations: [{equation}]
conditions: [{{at: boundary, holds: u = 0}}, {{at: t = 0, holds: u = {size}*sin(x)}}]
observations: [{{file: data.csv, column: u}}]
"""
LOGISTIC = {
    "domain": {"t": [0, 6]},
    "fields": {"u": ["t"]},
    "parameters": {"rate": "lognormal(0, 1)", "start": "uniform(0, 0.5)"},
    "equations": ["u_t = rate*u*(1 - u)"],
    "conditions": [{"at": "t = 0", "holds": "u = start"}],
    "truth": {"rate": 1.1, "start": 0.1, "u": "1/(1 + (1/start - 1)*exp(-rate*t))"},
}


def heat(
    folder, equation="u_t = a*u_xx", parameters="a: 'lognormal(0, 1)'", time=1, size=1, noise=0.02
):
    random = np.random.default_rng(0)
    t, x = random.uniform(0, 1, 200), random.uniform(0, np.pi, 200)
    u = np.sin(x) * np.exp(-t / 2) + noise * random.normal(size=200)
    text = HEAT.format(equation=equation, parameters=parameters, time=time, size=size)
    return with_data(folder, text, t=time * t, x=x, u=size * u)


def assert_exact(source, slack=0.03, doubt="", **settings):
    run = inference(source, **settings)
    outcome, assessment = run.run()
    law = exact_posterior(run.problem, run.truth, outcome.draws.standard.mean((0, 1)))
    results = assessment.summary["parameters"].values()
    for result, mean, variance in zip(results, law.mean, law.covariance.diagonal(), strict=True):
        assert_moments(result, float(mean), float(variance) ** 0.5, slack)
    assert [r for r in assessment.summary["reasons"] if not (doubt and doubt in r)] == []
    return assessment.summary


@pytest.mark.parametrize(
    ("name", "noise", "n"),
    [("heat", 0.25, 50), ("heat", 0.01, 5000), ("advection_diffusion", 0.1, 500)],
)
def test_the_posterior_is_the_closed_forms(name, noise, n):
    assert assert_exact(built_in(name), noise=noise, n=n)["reference"] == "exact"


@pytest.mark.slow
def test_a_wide_nonlinear_posterior_is_the_closed_forms():
    assert assert_exact(built_in("heat", **LOGISTIC), sigma=0.1, n=12)["sampler"] == "collapsed"


@pytest.mark.parametrize("network", [{"name": "tanh", "depth": 2, "width": 40}, {"width": 4}])
@pytest.mark.slow
def test_any_network_is_refined_until_it_gives_that_posterior(network):
    decay = {
        "equations": ["u_t = -rate*u"],
        "truth": LOGISTIC["truth"] | {"u": "start*exp(-rate*t)"},
    }
    assert_exact(built_in("heat", **LOGISTIC | decay), sigma=0.003, n=100, network=network)


def test_laplace_is_ok_only_where_it_is_right():
    source = built_in("heat", **LOGISTIC)
    assert (
        assert_exact(source, slack=0.1, sigma=0.01, n=200, sampler="laplace")["sampler"]
        == "laplace"
    )
    rough = summary(source, sigma=0.5, n=4, sampler="laplace")
    assert rough["status"] == "unconverged"
    assert "Laplace" in rough["reasons"][0]


def test_laplace_is_not_ok_where_the_field_bends_with_a_gaussian_parameter(tmp_path):
    """The data say nothing of the rate, so its law is Gaussian, but exp(-rate t) is not."""
    text = """
    domain: {t: [0, 2]}
    fields: {u: [t]}
    parameters: {rate: "normal(1, 0.5)"}
    equations: [u_t = -rate*u]
    conditions: [{at: t = 0, holds: u = 1}]
    observations: [{file: data.csv, column: u, sigma: 0.1}]
    """
    result = summary(with_data(tmp_path, text, t=[0.0, 0.0], u=[0.9, 1.1]), sampler="laplace")
    assert result["status"] == "unconverged"
    assert "Laplace" in result["reasons"][0]


def test_failed_solves_are_recorded_and_are_a_doubt(monkeypatch):
    exact = Conditional.draw

    def failing(self, standard, noise):
        free, log_density = exact(self, standard, noise)
        return free, log_density.masked_fill(noise[:, 0] > 0.5, -math.inf)

    monkeypatch.setattr(Conditional, "draw", failing)
    run = inference(built_in("heat", **LOGISTIC), sigma=0.1, n=30, chains=1, draws=200)
    outcome, _ = run.run()
    failed, accepted = (outcome.draws.stats[name] for name in ("failed_solve", "accepted"))
    assert 0.2 < failed.double().mean() < 0.45 and not (failed & accepted).any()
    assert any("could not be solved" in reason for _, reason in outcome.doubts)


@pytest.mark.slow
def test_a_long_run_keeps_a_bounded_number_of_networks():
    states = []
    inference(built_in("heat", **LOGISTIC), sigma=0.1, n=30, chains=2, draws=2100).run(
        on_step=states.append
    )
    assert 120 <= len(states[-1].kept.free) <= 130 < 2 * 2100 / states[-1].moves


@pytest.mark.parametrize(("depth", "draws"), [(1, 1000), (2, 400)])
def test_paper_1s_unnormalised_prior_is_sampled_exactly(tmp_path, depth, draws):
    """Against importance sampling of all the weights from their prior."""
    text = """
    domain: {x: [-1, 1]}
    fields: {u: [x]}
    parameters: {theta: "normal(0, 1)"}
    equations: [u_x = theta*u]
    observations: [{file: data.csv, column: u, sigma: 0.5}]
    """
    x, y = torch.tensor([[-0.8, 0.1, 0.9], [0.5, 1.0, 1.9]]).double()
    options = {
        "prior": {"name": "gaussian", "output_scale": 1.0},
        "network": {"depth": depth, "width": 2},
    }
    run = inference(with_data(tmp_path, text, x=x, u=y), model="paper", draws=draws, **options)
    outcome, _ = run.run()

    generator = torch.Generator().manual_seed(0)

    def normal(*shape):
        return torch.randn(200_000, *shape, generator=generator).double()

    nodes, weights = map(torch.from_numpy, np.polynomial.legendre.leggauss(12))
    values, slopes = torch.cat([nodes, x])[None], torch.ones(1, 15).double()
    for layer in range(depth):
        matrix = normal(2, 2) / 2**0.5 if layer else normal(2, 1)
        values = torch.tanh(matrix @ values + normal(2, 1) * (2**-0.5 if layer else 0.8))
        slopes = (1 - values**2) * (matrix @ slopes)
    output, theta = normal(1, 2) / 2**0.5, normal(1)
    field = (output @ values)[:, 0] + normal(1) / 2**0.5
    residual, fitted = ((output @ slopes)[:, 0] - theta * field)[:, :12], field[:, 12:]
    chance = (-2 * (fitted - y).square().sum(1) - 3 / 4 * residual**2 @ weights).softmax(0)
    for power in (1, 2):
        expected = float(chance @ theta[:, 0] ** power)
        assert_mean(outcome.draws.standard[..., 0] ** power, expected, slack=0.01)


def test_units_do_not_matter(tmp_path):
    plain = summary(heat(tmp_path))["parameters"]
    scaled = summary(heat(tmp_path, parameters="a: 'lognormal(log(1e-6), 1)'", time=1e6, size=1e-6))
    for name, result in scaled["parameters"].items():
        assert_moments(result, 1e-6 * plain[name]["mean"], 1e-6 * plain[name]["sd"])


def test_a_wrong_equation_is_a_misfit(tmp_path):
    assert summary(heat(tmp_path, "u_t = a*u_xx + 0.3*sin(2*x)"))["status"] == "misfit"


def test_too_small_a_sigma_is_a_misfit(tmp_path):
    x = np.linspace(0, 1, 40)
    text = """
    domain: {x: [0, 1]}
    fields: {u: [x]}
    parameters: {a: "normal(0, 3)"}
    equations: [u_x = a]
    observations: [{file: data.csv, column: u, sigma: 0.05}]
    """
    result = summary(with_data(tmp_path, text, x=x, u=x + 0.1 * (-1) ** np.arange(40)))
    assert result["status"] == "misfit"
    assert "stated sigma" in result["reasons"][0]


def test_noise_free_data_give_the_right_coefficient(tmp_path):
    result = summary(heat(tmp_path, noise=0), solver="auto")
    assert result["status"] == "ok"
    assert result["parameters"]["a"]["mean"] == pytest.approx(0.5, abs=1e-4)


def test_only_what_the_data_narrow_is_identified(tmp_path):
    priors = "a: 'normal(0, 1)', b: 'normal(0, 1)', c: 'normal(0, 1)'"
    result = summary(heat(tmp_path, "u_t = -(a + b)*u + c*sin(2*x)", priors))
    assert [result["parameters"][name]["identified"] for name in "abc"] == [False, False, True]


@pytest.mark.parametrize("sampler", ["collapsed", "laplace"])
def test_both_signs_of_a_squared_parameter_are_found(tmp_path, sampler):
    source = heat(tmp_path, "u_t = a^2*u_xx", "a: 'normal(0.3, 1)'")
    outcome, assessment = inference(source, sampler=sampler).run()
    assert_mean(assessment.values["a"] > 0, 1 / (1 + math.exp(-0.6 * 0.5**0.5)), slack=0.01)
    assert outcome.details["optima"] == 2


def test_a_fast_oscillation_is_not_taken_for_noise(tmp_path):
    text = """
    domain: {t: [0, 5]}
    fields: {y: [t]}
    parameters: {k: "lognormal(log(50), 1.5)"}
    equations: [y_tt + k*y = 0]
    observations: [{file: data.csv, column: y}]
    """
    t = np.linspace(0, 5, 200)
    y = np.cos(158**0.5 * t + 0.4) + np.random.default_rng(0).normal(0, 0.05, 200)
    k = summary(with_data(tmp_path, text, t=t, y=y), sampler="laplace")["parameters"]["k"]
    # A sinusoid's frequency has variance 24 sigma^2 / (n T^2).
    assert k["sd"] == pytest.approx(2 * 158**0.5 * 0.05 * (24 / 200) ** 0.5 / 5, rel=0.2)
    assert abs(k["mean"] - 158) < 4 * k["sd"]


def test_conditions_that_fix_a_parameter_are_kept(tmp_path):
    text = """
    domain: {x: [0, 1]}
    fields: {u: [x]}
    parameters: {a: "normal(0, 5)", b: "normal(0, 5)"}
    equations: [u_xx = a + b*x]
    conditions: [{at: x = 0, holds: [u = 0, u_x = 0]}, {at: x = 1, holds: u = 1}]
    observations: [{file: data.csv, column: u, sigma: 0.05}]
    """
    x = np.linspace(0, 1, 12)
    u = x**2 / 2 + x**3 / 2 + np.random.default_rng(0).normal(0, 0.05, 12)
    # The conditions give b = 6 - 3a, which leaves a regression on a.
    slope = (x**2 - x**3) / 2
    precision = slope @ slope / 0.05**2 + 10 / 25
    mean = (slope @ (u - x**3) / 0.05**2 + 18 / 25) / precision
    result = summary(with_data(tmp_path, text, x=x, u=u), errors="independent")
    assert result["status"] == "ok"
    assert_moments(result["parameters"]["a"], mean, precision**-0.5, slack=0.05)


@pytest.mark.parametrize(("solver", "status"), [("auto", "ok"), ("network", "unresolved")])
def test_an_unknown_coefficient_function_is_recovered(solver, status):
    """The network's 95% band is too narrow: it holds the truth on under 80% of the domain."""
    result = summary(built_in("darcy"), n=300, seed=1, solver=solver)
    assert result["status"] == status
    assert result["metrics"]["l2_error_k"] < 0.08
    assert result["metrics"]["coverage_k"] > 0.7


def test_a_parameter_in_an_observed_expression_is_recovered():
    result = summary(built_in("yang_1d"), sigma=0.01)
    k = result["parameters"]["k"]
    assert abs(k["mean"] - 0.7) < 3.5 * k["sd"] < 0.03


@pytest.mark.parametrize(
    ("equation", "solution", "n"),
    [
        ("width*u_xx + u_x = 0", "exp(-x/width)", 150_000),
        ("width*u_xx = 2*(u - 1)*u_x", "1 - tanh(x/width)", 1000),
    ],
)
@pytest.mark.slow
def test_learned_features_resolve_a_thin_layer(monkeypatch, equation, solution, n):
    monkeypatch.setattr("bpinn_cli.solvers.network.refinement.MOST_FEATURES", 0)
    assert_layer(equation, solution, n)


@pytest.mark.slow
def test_cells_that_fail_their_check_give_way_to_an_exact_projection(monkeypatch):
    def biased(points, fitted, errors, count):
        return averaged(points, fitted, errors + 0.01, count)

    monkeypatch.setattr("bpinn_cli.solvers.network.refinement.MOST_FEATURES", 0)
    monkeypatch.setattr("bpinn_cli.solvers.network.reduction.averaged", biased)
    assert_layer("width^2*u_xx = u", "exp(-x/width)", 8000)


def assert_layer(equation, solution, n):
    layer = {
        "domain": {"x": [0, 1]},
        "fields": {"u": ["x"]},
        "parameters": {"width": "lognormal(log(0.01), 1)"},
        "equations": [equation],
        "conditions": [{"at": "x = 0", "holds": "u = 1"}, {"at": "x = 1", "holds": "u = 0"}],
        "truth": {"width": 0.004, "u": solution},
    }
    # Beyond the layer the exact band is all but zero, and the network's may be refused for that.
    doubt = "disagrees with the network: u is off"
    result = assert_exact(
        built_in("heat", **layer), 0.3, doubt, sigma=(n / 1e7) ** 0.5, n=n, network={"width": 12}
    )
    assert result["features"] == "learned"


def test_a_model_that_cannot_be_refined_enough_is_unresolved(monkeypatch):
    monkeypatch.setattr("bpinn_cli.solvers.network.refinement.MOST_FEATURES", 0)
    monkeypatch.setattr("bpinn_cli.solvers.network.learning.STAGES", ())
    result = summary(built_in("heat"), noise=0.01, n=500, network={"width": 6}, draws=8)
    assert any(reason.startswith("unresolved") for reason in result["reasons"])


@pytest.mark.skipif(
    "BPINN_REFERENCE_DATA" not in os.environ, reason="BPINN_REFERENCE_DATA is not set"
)
def test_the_measured_rod_matches_its_reference():
    result = summary(
        read_problem(Path(os.environ["BPINN_REFERENCE_DATA"]) / "rod" / "problem.yaml")
    )
    assert result["status"] == "ok"
    for name, law in {
        "flux": (-18.417, 0.159),
        "h": (0.0019145, 1.59e-5),
        "sigma_u": (0.266, 0.059),
    }.items():
        assert_moments(result["parameters"][name], *law, slack=0.02)
