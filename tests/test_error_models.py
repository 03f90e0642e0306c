"""Error models: their algebra against dense matrices, and what runs make of them."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, special, stats
from support import summary, with_data

from bpinn_cli.api import Result, fit
from bpinn_cli.noise.covariances import Covariances, ErrorForm
from bpinn_cli.noise.error_draws import ErrorDraws
from bpinn_cli.noise.evidence import Linear
from bpinn_cli.noise.level import Level
from bpinn_cli.noise.rows import APART, Rows
from bpinn_cli.noise.selection import select
from bpinn_cli.problem.priors import uniform
from bpinn_cli.problem.reader import read_problem

DECAY = """
domain: {t: [0, 3]}
fields: {u: [t]}
parameters: {k: "lognormal(0, 1)", a: "normal(0, 50)"}
equations: [u_t = -k*u]
conditions: [{at: t = 0, holds: u = a}]
observations: [{file: data.csv, column: u}]
"""
SOLVERS = ["exact", pytest.param("network", marks=pytest.mark.slow)]
TIMES = np.linspace(0, 3, 200)
TRUE = 20 * np.exp(-TIMES)
NOISE = np.random.default_rng(3).standard_normal(200)


def autoregressive(count, correlation):
    return correlation ** np.abs(np.arange(count) - np.arange(count)[:, None])


@pytest.fixture
def three_sensors():
    points = np.array([(t, x) for x in (0.0, 0.4, 1.0) for t in np.linspace(0, 1, 21)])
    return Covariances(Rows(points, None, 0), 1 + points[:, 0])


def test_whitening_inverts_the_stated_covariance(three_sensors):
    form = ErrorForm(0.998, 0.2, (1.0, APART), size=2.0, floor=0.5, wild=(5,), inflations=(7.0,))
    model, signal = three_sensors(form), three_sensors.signal
    within = 0.002 * np.eye(21) + 0.998 * autoregressive(21, np.exp(-0.05 / 0.2)) + 4
    scales = np.sqrt((0.5 + 0.5 * signal**2 / np.mean(signal**2)) / 5) * (
        1 + 6 * (np.arange(63) == 5)
    )
    expected = scales[:, None] * linalg.block_diag(*[within] * 3) * scales
    matrix = model.whiten(np.eye(63))
    np.testing.assert_allclose(matrix @ expected @ matrix.T, np.eye(63), atol=0.01)
    np.testing.assert_allclose(model.whiten(np.eye(63), transposed=True), matrix.T, atol=1e-12)
    assert model.log_determinant == pytest.approx(np.linalg.slogdet(matrix)[1])


def test_the_evidence_is_that_of_a_gaussian_integral(three_sensors):
    model, generator = three_sensors(ErrorForm(size=1.0, pieces=2)), np.random.default_rng(0)
    residual, slopes, centre = (generator.standard_normal(shape) for shape in (63, (63, 2), 2))
    prior = uniform("", 0.1, 10, logarithmic=True)
    verdict = Linear(residual, slopes, centre, np.eye(2), np.zeros(2), [Level(prior, 63)]).verdict(
        model
    )
    matrix = np.linalg.inv(model.whiten(np.eye(63)))
    each = [
        stats.multivariate_normal(cov=sigma**2 * matrix @ matrix.T + slopes @ slopes.T).logpdf(
            residual + slopes @ centre
        )
        for sigma in np.geomspace(0.1, 10, 400)
    ]
    # It leaves out the normal densities' constants, which no error model changes.
    expected = special.logsumexp(each) - np.log(399) + 64 * np.log(2 * np.pi) / 2
    assert verdict.log_evidence == pytest.approx(expected, abs=0.02)


def exact_sd(covariance):
    """Of k, by generalised least squares."""
    slopes = np.column_stack([-TIMES * TRUE, TRUE / 20])
    return np.linalg.inv(slopes.T @ np.linalg.solve(covariance, slopes))[0, 0] ** 0.5


@pytest.mark.parametrize(
    ("covariance", "words"),
    [
        (0.04 * np.eye(200), "no clear structure"),
        (0.04 * autoregressive(200, 0.8), "are correlated over about"),
        (np.diag(0.05 * TRUE) ** 2, "grow with the signal"),
    ],
)
@pytest.mark.parametrize("solver", SOLVERS)
def test_intervals_are_those_of_the_true_covariance(tmp_path, covariance, words, solver):
    y = TRUE + np.linalg.cholesky(covariance) @ NOISE
    result = summary(with_data(tmp_path, DECAY, t=TIMES, u=y), solver=solver)
    assert result["status"] == "ok"
    assert words in result["errors"]["u"]["sentence"]
    k = result["parameters"]["k"]
    # A drift that grows with the signal is much like a change of k, so the data hardly rule it out.
    widest = 3 if "grow" in words else 1.5
    assert 0.8 < (k["q975"] - k["q025"]) / 3.92 / exact_sd(covariance) < widest


@pytest.mark.parametrize("solver", SOLVERS)
def test_wild_rows_are_listed_by_line_and_do_not_widen_the_interval(tmp_path, solver):
    y = TRUE + 0.2 * NOISE
    y[[3, 50, 120]] += [8, -5, 300]
    result = summary(with_data(tmp_path, DECAY, t=TIMES, u=y), solver=solver)
    k = result["parameters"]["k"]
    assert result["status"] == "ok"
    assert {5, 52, 122} <= set(result["errors"]["u"]["wild_rows"])
    assert abs(k["mean"] - 1) < 3 * k["sd"] < 3 * 1.5 * exact_sd(0.04 * np.eye(200))


def test_a_wild_row_among_few_is_found_although_it_pulls_the_fit():
    t, generator = np.linspace(0.2, 3, 15), np.random.default_rng(0)
    slopes, errors = 30 * np.column_stack([t * np.exp(-t), np.exp(-t)]), NOISE[20:35].copy()
    errors[0] += 15
    residual = errors - slopes @ np.linalg.lstsq(slopes, errors)[0]
    level = Level(uniform("", 0.01, 100, logarithmic=True), 15)
    linear = Linear(residual, slopes, np.zeros(2), np.eye(2), np.zeros(2), [level])
    maker = Covariances(Rows(t[:, None], None, 0), np.exp(-t))
    form = select(linear, maker, False, 24, generator).forms[0]
    others = slopes[1:], errors[1:]
    fit, squares = np.linalg.lstsq(*others)[:2]
    assert form.wild == (0,)
    assert form.inflations == pytest.approx(
        (errors[0] - slopes[0] @ fit) / (squares / 12) ** 0.5, rel=0.05
    )


def test_a_cautious_sigma_is_not_taken_for_correlation(tmp_path):
    text = DECAY.replace("column: u", "column: u, sigma: 1")
    result = summary(with_data(tmp_path, text, t=TIMES, u=TRUE + 0.2 * NOISE))
    assert result["status"] == "ok"
    assert result["parameters"]["k"]["sd"] == pytest.approx(exact_sd(np.eye(200)), rel=0.1)


def test_a_missing_term_is_not_absorbed(tmp_path):
    y = TRUE + 3 * (1 - np.exp(-TIMES)) + 0.2 * NOISE
    result = summary(with_data(tmp_path, DECAY, t=TIMES, u=y))
    assert result["status"] == "misfit"
    assert "cannot be told from a wrong equation" in result["reasons"][0]


def test_a_row_is_scored_given_the_others(three_sensors):
    form = ErrorForm(0.6, 0.2, (1.0, 0.0), size=1.0, floor=0.2)
    errors = np.random.default_rng(0).standard_normal((63, 1))
    draws = ErrorDraws([form], three_sensors.signal, np.zeros(1, int))
    root = 2 * np.linalg.inv(three_sensors(form).whiten(np.eye(63)))
    covariance, others = root @ root.T, np.arange(63) != 9
    whole = stats.multivariate_normal(cov=covariance).logpdf(errors[:, 0])
    rest = stats.multivariate_normal(cov=covariance[others][:, others]).logpdf(errors[others, 0])
    assert draws.left_out(three_sensors.rows, errors, np.array(2.0))[9, 0] == pytest.approx(
        whole - rest
    )


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_stored_run_predicts_errors_that_grow_with_the_signal(tmp_path, solver):
    pd.DataFrame({"t": TIMES, "u": TRUE * (1 + 0.05 * NOISE)}).to_csv(tmp_path / "data.csv")
    (tmp_path / "problem.yaml").write_text(DECAY)
    fit(tmp_path / "problem.yaml", tmp_path / "run", solver=solver)
    table = Result.load(tmp_path / "run").predict(pd.DataFrame({"t": [0.0, 2.0]}), observed=True)
    widths = table["u_observed_q975"] - table["u_observed_q025"]
    ratios = widths / (2 * 1.96 * 0.05 * 20 * np.exp([0, -2]))
    assert ratios.between(0.9, 1.4).all() and ratios[0] == pytest.approx(ratios[1], rel=0.15)


def test_misplaced_sensors_are_found_beside_correlated_errors(tmp_path):
    text = """
domain: {t: [0, 12], x: [0, 30]}
fields: {u: [t, x]}
parameters: {v: "lognormal(log(2), 0.3)"}
equations: [u_t + v*u_x = 0]
conditions:
  - {at: t = 0, holds: u = (1 - tanh((x + 3)/3))/2}
  - {at: x = 0, holds: u = (1 - tanh((3 - v*t)/3))/2}
observations: [{file: data.csv, column: u}]
"""
    t, x = np.meshgrid(np.linspace(0, 12, 60), [8.0, 14.0, 20.0])
    errors = NOISE[:180].reshape(3, 60) @ np.linalg.cholesky(autoregressive(60, 0.9)).T
    u = (1 - np.tanh((x + [[-0.4], [0.2], [0.3]] + 3 - 2.5 * t) / 3)) / 2 + 0.005 * errors
    result = summary(with_data(tmp_path, text, t=t.ravel(), x=x.ravel(), u=u.ravel()))
    found, v = result["errors"]["u"]["probabilities"], result["parameters"]["v"]
    assert found["lags"] > 0.9 and found["correlated"] > 0.9
    assert v["q025"] < 2.5 < v["q975"]


@pytest.mark.slow
@pytest.mark.skipif(
    "BPINN_REFERENCE_DATA" not in os.environ, reason="BPINN_REFERENCE_DATA is not set"
)
def test_the_sand_column_has_lags_and_no_draw_needs_its_own_solve():
    folder = Path(os.environ["BPINN_REFERENCE_DATA"]) / "sand_column"
    result = summary(read_problem(folder / "problem.yaml"))
    assert result["status"] == "ok" and result["errors"]["u"]["probabilities"]["lags"] > 0.9
    assert 0.005 < result["parameters"]["v"]["sd"] < 0.05
    assert result["proposals"] == 0
