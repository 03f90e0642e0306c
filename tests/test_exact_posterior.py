"""Whole runs of the exact solver, against quadratures of closed forms."""

import numpy as np
import pytest
import torch
from scipy import special, stats
from support import assert_moments, inference, summary, with_data

from bpinn_cli.errors import InputError
from bpinn_cli.posteriors.exact.answer import shift_left
from bpinn_cli.problem.language.calculus import Jet
from trials.runner import Trial, run_trial

DECAY = """
domain: {t: [0, 3]}
fields: {u: [t]}
parameters: {k: "%s"}
equations: [u_t = -k*u]
conditions: [{at: t = 0, holds: u = 20}]
observations: [{file: data.csv, column: u, %s}]
"""
WIDE = "lognormal(0, 1)"
TIMES = np.linspace(0.1, 3, 30)
K = np.geomspace(0.02, 50, 8001)
CURVES = 20 * np.exp(-K[:, None] * TIMES)
TRUE = 20 * np.exp(-0.8 * TIMES)


def noise(count=30, seed=0):
    return np.random.default_rng(seed).standard_normal(count)


def moments(values, log_weights):
    weights = special.softmax(log_weights)
    mean = weights @ values
    return mean, np.sqrt(weights @ (values - mean) ** 2)


def assert_decay(result, log_likelihood):
    """Its moments, and its evidence, by a quadrature in log k."""
    log_weights = log_likelihood + stats.norm.logpdf(np.log(K))
    assert result["status"] == "ok"
    assert_moments(result["parameters"]["k"], *moments(K, log_weights))
    evidence = special.logsumexp(log_weights) + np.log(np.log(K[1] / K[0]))
    assert result["log_evidence"] == pytest.approx(evidence, abs=0.1)


@pytest.mark.parametrize(
    ("keys", "law"),
    [
        ("sigma: 4", lambda mean: stats.norm(mean, 4)),
        ("sigma: 0.1 + 0.3*u", lambda mean: stats.norm(mean, 0.1 + 0.3 * mean)),
        ("noise: lognormal, sigma: 0.5", lambda mean: stats.lognorm(0.5, scale=mean)),
        ("noise: student_t, sigma: 1, df: 2", lambda mean: stats.t(2, mean)),
        ("noise: poisson", lambda mean: stats.poisson(mean)),
        ("noise: negative_binomial, dispersion: 3", lambda mean: stats.nbinom(3, 3 / (3 + mean))),
    ],
)
def test_each_noise_family_gives_its_exact_posterior(tmp_path, keys, law):
    y = law(TRUE).rvs(random_state=1)
    result = summary(with_data(tmp_path, DECAY % (WIDE, keys), t=TIMES, u=y), errors="independent")
    each = law(CURVES)
    assert_decay(result, (each.logpmf if hasattr(each.dist, "pmf") else each.logpdf)(y).sum(1))


def test_censored_rows_count_where_dropping_them_would_mislead(tmp_path):
    y = TRUE + 3 * noise()
    cells = [f"{value:.12g}" if value > 7 else "<7" for value in y]
    result = summary(with_data(tmp_path, DECAY % (WIDE, "sigma: 3"), t=TIMES, u=cells))
    rows = np.where(y > 7, stats.norm.logpdf(y, CURVES, 3), stats.norm.logcdf(7, CURVES, 3))
    assert_decay(result, rows.sum(1))
    dropped, kept = (moments(K, own.sum(1) - np.log(K) ** 2 / 2) for own in (rows[:, y > 7], rows))
    assert abs(dropped[0] - kept[0]) > kept[1]


def test_both_modes_of_a_sign_keep_their_mass(tmp_path):
    text = (DECAY % ("normal(0.5, 1)", "sigma: 0.2")).replace("-k*u", "-k^2*u")
    y, k = TRUE + 0.2 * noise(), np.linspace(-1.2, 1.2, 20001)
    curves = 20 * np.exp(-(k[:, None] ** 2) * TIMES)
    log_weights = -np.square((curves - y) / 0.2).sum(1) / 2 - (k - 0.5) ** 2 / 2
    _, assessment = inference(with_data(tmp_path, text, t=TIMES, u=y), errors="independent").run()
    assert (assessment.summary["status"], assessment.summary["modes"]) == ("ok", 2)
    mass = float((assessment.values["k"] < 0).double().mean())
    assert mass == pytest.approx(special.softmax(log_weights)[k < 0].sum(), abs=0.04)


def test_a_thin_curved_ridge_is_covered_to_its_ends(tmp_path):
    text = (DECAY % (WIDE + '", m: "' + WIDE, "sigma: 0.2")).replace("-k*u", "-(k + m)*u")
    y = TRUE + 0.2 * noise()
    result = summary(with_data(tmp_path, text, t=TIMES, u=y), errors="independent")
    total, share = np.meshgrid(np.linspace(0.76, 0.84, 161), np.linspace(0.0005, 0.9995, 1000))
    fit = -np.square((20 * np.exp(-total[0][:, None] * TIMES) - y) / 0.2).sum(1) / 2
    prior = stats.lognorm(1).logpdf
    log_weights = fit + prior(total * share) + prior(total * (1 - share)) + np.log(total)
    assert result["status"] == "ok"
    assert_moments(
        result["parameters"]["k"], *moments((total * share).ravel(), log_weights.ravel())
    )


def test_an_unknown_source_gets_its_gaussian_process_posterior(tmp_path):
    text = """
    domain: {x: [0, 1]}
    fields: {u: [x], f: {of: [x], mean: 0, sd: 5, length: 0.1}}
    equations: [-u_xx = f]
    conditions: [{at: boundary, holds: u = 0}]
    observations: [{file: data.csv, column: u, sigma: 0.005}]
    """
    x, grid = np.linspace(0.03, 0.97, 25), np.linspace(0, 1, 1001)
    y = 0.1 * np.sin(2 * np.pi * x) + 0.005 * noise(25)
    green = (np.minimum(x[:, None], grid) - x[:, None] * grid) / 1000
    gaps = 5**0.5 * np.abs(grid - grid[:, None]) / 0.1
    prior = 25 * (1 + gaps + gaps**2 / 3) * np.exp(-gaps)
    gain = np.linalg.solve(green @ prior @ green.T + 0.005**2 * np.eye(25), green @ prior)
    mean, sd = y @ gain, np.sqrt(25 - (gain * (green @ prior)).sum(0))
    _, assessment = inference(with_data(tmp_path, text, x=x, u=y), errors="independent").run()
    draws = assessment.predictor.draws(
        Jet("f").symbol, torch.tensor(grid[200:801:150, None])
    ).numpy()
    assert assessment.summary["status"] == "ok"
    assert np.abs((draws.mean(0) - mean[200:801:150]) / sd[200:801:150]).max() < 0.12
    np.testing.assert_allclose(draws.std(0), sd[200:801:150], rtol=0.08)


def test_a_nonlinear_unknown_function_gets_its_exact_posterior(tmp_path):
    """Five poor measurements leave it far from Gaussian. The reference weights prior draws."""
    text = (DECAY % ("", "sigma: 9")).replace('parameters: {k: ""}\n', "")
    text = text.replace("u: [t]", "u: [t], k: {of: [t], positive: true, mean: 1, sd: 1, length: 3}")
    y = TRUE[::6] + 9 * noise(5)
    _, assessment = inference(
        with_data(tmp_path, text, t=TIMES[::6], u=y), errors="independent"
    ).run()
    run = assessment.predictor.fields[0].equations.priors.functions["k"]
    grid, sds = np.linspace(0, 3, 301), run.law(17, *np.array([[1.0], [1.0], [3.0]]))[1]
    k = np.exp(
        np.random.default_rng(0).standard_normal((40_000, 17)) * sds @ run.series(17).basis(grid).T
    )
    u = 20 * np.exp(-0.01 * (k.cumsum(1) - (k + k[:, :1]) / 2))
    log_weights = -np.square((u[:, (100 * TIMES[::6]).round().astype(int)] - y) / 9).sum(1) / 2
    draws = assessment.predictor.draws(Jet("u").symbol, torch.tensor([[1.0]]).double())
    assert assessment.summary["status"] == "ok"
    found = {"mean": float(draws.mean()), "sd": float(draws.std()), "ess": 400}
    assert_moments(found, *moments(u[:, 100], log_weights))


def test_pooled_parameters_with_few_rows_match_a_quadrature(tmp_path):
    text = """
    domain: {t: [0, 1]}
    experiments: who
    fields: {u: [t]}
    parameters:
      spread: halfnormal(1)
      k: {prior: "lognormal(0, spread)", each: true}
    equations: [u_t = -k*u]
    conditions: [{at: t = 0, holds: u = 1}]
    observations: [{file: data.csv, column: u, sigma: 0.1}]
    """
    y = np.array([0.3, 0.45, 0.2, 0.6, 0.35])
    result = summary(with_data(tmp_path, text, who=list("abcde"), t=np.ones(5), u=y))
    spread, z = np.linspace(0.001, 4, 800), np.linspace(-6, 6, 601)
    curves = np.exp(-np.exp(spread[:, None, None] * z))
    each = special.logsumexp(-np.square((curves - y[:, None]) / 0.1) / 2 - z**2 / 2, axis=2)
    assert result["status"] == "ok"
    assert_moments(
        result["parameters"]["spread"], *moments(spread, each.sum(1) - spread**2 / 2), slack=0.03
    )


def test_data_that_press_on_a_bound_are_a_misfit_and_data_that_lean_on_it_are_not(tmp_path):
    def run(prior):
        return summary(with_data(tmp_path, DECAY % (prior, ""), t=TIMES, u=TRUE + noise()))

    assert any("upper bound, 0.68," in reason for reason in run("uniform(0.1, 0.68)")["reasons"])
    assert run("uniform(0.1, 0.79)")["status"] == "ok"


def test_a_condition_that_cannot_hold_is_unresolved(tmp_path):
    text = (DECAY % (WIDE, "sigma: 1")).replace("u = 20}", "u = 20}, {at: t = 3, holds: u = -1}")
    result = summary(with_data(tmp_path, text, t=TIMES, u=TRUE + noise()))
    assert any(
        r.startswith("unresolved: u + 1 = 0 at t = 3 does not hold") for r in result["reasons"]
    )


def test_a_fit_no_better_than_a_constant_is_never_ok(tmp_path):
    text = (DECAY % (WIDE, "")).replace("u = 20", "u = 0")
    result = summary(with_data(tmp_path, text, t=TIMES, u=np.sin(25 * TIMES)), errors="independent")
    assert any("no more than a constant" in reason for reason in result["reasons"])


def test_equations_that_have_no_solution_end_with_the_reason(tmp_path):
    text = (DECAY % (WIDE, "")).replace("-k*u", "k*sqrt(-u)")
    with pytest.raises(InputError, match="could not be solved"):
        summary(with_data(tmp_path, text, t=TIMES, u=TRUE))


def test_a_run_shows_an_estimate_before_it_samples(tmp_path):
    stages = []
    source = with_data(tmp_path, DECAY % (WIDE, ""), t=TIMES, u=TRUE + 0.01 * noise())
    inference(source).run(on_step=lambda state: stages.append(state.stage))
    assert any("k = 0.8" in stage or "k = 0.799" in stage for stage in stages[:3])


@pytest.mark.parametrize("family", ["flip_flop", "flash", "layers", "robertson", "well", "echo"])
def test_a_trial_is_ok_and_right(tmp_path, family):
    assert run_trial(Trial(family, seed=1), tmp_path).is_ok_and_right


@pytest.mark.parametrize("seed", range(3))
def test_an_sd_that_rare_draws_decide_is_right(tmp_path, seed):
    """Fast decays all fit alike, so the posterior keeps the prior's lognormal tail."""
    source = with_data(tmp_path, DECAY % (WIDE, "sigma: 3"), t=[1.0, 2.0, 3.0], u=[8.0, 3.0, 2.0])
    fitted = 20 * np.exp(-K[:, None] * [1, 2, 3])
    log_weights = stats.norm(fitted, 3).logpdf([8, 3, 2]).sum(1) + stats.norm.logpdf(np.log(K))
    k = summary(source, seed=seed)["parameters"]["k"]
    assert k["sd"] == pytest.approx(moments(K, log_weights)[1], rel=0.1)


def test_a_subjects_forecast_is_not_taken_from_the_linear_model(tmp_path):
    """This one's linear band for a concentration reaches below zero."""
    assert run_trial(Trial("population", seed=7331), tmp_path).is_ok_and_right


def test_weights_that_a_regression_leaves_show_a_shift_of_any_quantity():
    values = np.column_stack([noise(9000).reshape(-1, 3) * [1, 1e-6, 50], np.ones(3000)])
    assert shift_left(values, 0.5 * noise(2000, seed=1)) < 0.05
    # A normal law tilted by exp(z / 2) moves by half an sd.
    assert shift_left(values, values[:2000, 1] / 2e-6) == pytest.approx(0.5, abs=0.05)
