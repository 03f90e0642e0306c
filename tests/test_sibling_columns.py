"""Columns that measure one thing share an error model, as the sensors within a column do."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from support import summary

from bpinn_cli.api import Result, fit
from bpinn_cli.noise.covariances import Covariances, ErrorForm
from bpinn_cli.noise.evidence import Linear
from bpinn_cli.noise.level import Level
from bpinn_cli.noise.likelihoods import Independent
from bpinn_cli.noise.rows import APART, Rows
from bpinn_cli.problem.objects import problem_from
from bpinn_cli.problem.priors import uniform

SLOW = pytest.mark.slow
SOLVERS = ["exact", pytest.param("network", marks=SLOW)]
TIMES = np.linspace(0.5, 30, 50)
NOISE = np.random.default_rng(5).standard_normal((4, 50))
LAGS = np.array([[-0.7], [0.1], [0.9]])
GROWTH = {
    "domain": {"t": [0, 30]},
    "fields": {"u": ["t"]},
    "parameters": {"r": "lognormal(-1, 1)", "K": "lognormal(4, 1)"},
    "equations": ["u_t = r*u*(1 - u/K)"],
    "conditions": [{"at": "t = 0", "holds": "u = 0.5"}],
}
# The places are only labels, so that one column can hold several sensors.
PLACED = GROWTH | {"domain": {"t": [0, 30], "x": [0, 1]}}


def logistic(t, r=0.4, K=80):
    return K / (1 + (2 * K - 1) * np.exp(-r * t))


def wide(values, sections=GROWTH, **keys):
    table = pd.DataFrame({"t": TIMES} | dict(zip("abc", values, strict=True)))
    columns = [{"file": table, "column": name, "of": "u"} | keys for name in "abc"]
    for x, column in zip((0, 0.5, 1), columns, strict=True):
        column |= {"coordinates": {"x": x}} if sections is PLACED else {}
    return sections | {"observations": columns}


def long(values):
    table = pd.DataFrame({"t": np.tile(TIMES, 3), "x": np.repeat([0, 0.5, 1], 50)})
    return PLACED | {"observations": [{"file": table.assign(u=values.ravel()), "column": "u"}]}


def interval(result, name):
    """Its middle, and the sd of a normal law as wide."""
    own = result["parameters"][name]
    return (own["q025"] + own["q975"]) / 2, (own["q975"] - own["q025"]) / 3.92


@pytest.mark.parametrize(
    ("values", "trait"),
    [
        (logistic(TIMES + LAGS) + 0.7 * NOISE[:3], "lags"),
        pytest.param(logistic(TIMES) + 2 * LAGS + 0.7 * NOISE[:3], "offsets", marks=SLOW),
        pytest.param(logistic(TIMES) + 0.4 * NOISE[:3] + 0.7 * NOISE[3], "correlated", marks=SLOW),
    ],
)
def test_measurements_saved_wide_or_long_give_one_posterior(values, trait):
    results = [summary(problem_from(form)) for form in (wide(values, PLACED), long(values))]
    assert [result["status"] for result in results] == ["ok", "ok"]
    assert all(results[0]["errors"][name]["probabilities"][trait] > 0.5 for name in "abc")
    for name, truth in (("r", 0.4), ("K", 80)):
        (middle, sd), (other, other_sd) = (interval(result, name) for result in results)
        # Each column's own sigma weighs it by some 20% more or less, which moves a mean a little.
        assert abs(middle - other) < 0.5 * sd and sd == pytest.approx(other_sd, rel=0.2)
        assert abs(middle - truth) < 2.5 * sd


@pytest.mark.parametrize("solver", SOLVERS)
def test_lagged_columns_match_a_fit_of_the_lags_and_keep_their_own_sigmas(solver):
    sigmas = np.array([[0.35], [0.7], [1.4]])
    values = logistic(TIMES + LAGS) + sigmas * NOISE[:3]

    def residuals(p):
        errors = (logistic(TIMES + p[2:, None], *p[:2]) - values) / sigmas
        return np.append(errors, p[2:] / 0.7)

    best = optimize.least_squares(residuals, [0.4, 80, 0, 0, 0])
    exact_sd = np.linalg.inv(best.jac.T @ best.jac)[0, 0] ** 0.5
    result = summary(problem_from(wide(values)), solver=solver)
    middle, sd = interval(result, "r")
    # Three lags leave the sigmas such long tails that the network's few draws may misplace an end.
    assert result["status"] == "ok" or (
        solver == "network" and "network: sigma_" in result["reasons"][0]
    )
    assert abs(middle - best.x[0]) < 0.6 * exact_sd and 0.75 < sd / exact_sd < 1.35


@SLOW
@pytest.mark.parametrize("solver", SOLVERS)
def test_a_quiet_column_is_not_trusted_where_its_siblings_have_offsets(solver):
    offsets, sigmas = np.array([[1.0], [-1.8], [1.2]]), np.array([[0.3], [0.7], [0.7]])
    values = logistic(TIMES) + offsets + sigmas * NOISE[:3]
    result = summary(problem_from(wide(values)), solver=solver)
    middle, sd = interval(result, "K")
    assert result["status"] == "ok" and abs(middle - 80) < 2.5 * sd


@SLOW
@pytest.mark.parametrize("sigma", [1.6, "size"])
def test_columns_with_one_sigma_share_their_offsets_too(sigma):
    sections = GROWTH | {"parameters": GROWTH["parameters"] | {"size": "lognormal(0, 1)"}}
    values = logistic(TIMES) + 2 * LAGS + 0.7 * NOISE[:3]
    result = summary(
        problem_from(wide(values, sections if sigma == "size" else GROWTH, sigma=sigma))
    )
    assert result["status"] == "ok"
    assert all(result["errors"][name]["probabilities"]["offsets"] > 0.7 for name in "abc")


@SLOW
def test_a_column_without_noise_says_nothing_of_its_siblings_errors():
    result = summary(problem_from(wide(logistic(TIMES) + [[0], [0.7], [0.7]] * NOISE[:3])))
    assert result["status"] == "ok" and "probabilities" not in result["errors"]["a"]
    assert max(result["errors"]["b"]["probabilities"].values()) < 0.5


def test_noise_that_the_columns_have_in_common_counts_once():
    values = logistic(TIMES) + NOISE[3] + 0.2 * NOISE[:3]
    best = optimize.least_squares(lambda p: logistic(TIMES, *p) - values.mean(0), [0.4, 80])
    exact_sd = np.linalg.inv(best.jac.T @ best.jac)[1, 1] ** 0.5 * best.fun.std()
    assert 0.9 < interval(summary(problem_from(wide(values))), "K")[1] / exact_sd < 1.8


@SLOW
@pytest.mark.filterwarnings("error")
def test_files_of_any_length_are_siblings():
    tables = [
        pd.DataFrame({"t": t, "u": logistic(t + lag) + 0.7 * noise[: len(t)]})
        for t, lag, noise in zip((TIMES, TIMES[1::2], TIMES[:1]), LAGS, NOISE, strict=False)
    ]
    result = summary(
        problem_from(GROWTH | {"observations": [{"file": own, "column": "u"} for own in tables]})
    )
    assert [own["probabilities"]["lags"] > 0.5 for own in result["errors"].values()] == [True] * 3


@SLOW
def test_a_stored_run_gives_each_column_its_own_noise_and_wild_rows(tmp_path):
    values = logistic(TIMES) + np.array([[0.3], [0.7], [2.0]]) * NOISE[:3]
    values[1, 20] += 30
    result = fit(wide(values), tmp_path / "run")
    found, numbers = result.summary["errors"], result.summary["parameters"]
    assert found["b"]["wild_rows"] == [21] and "wild_rows" not in found["a"]
    table = Result.load(tmp_path / "run").predict(pd.DataFrame({"t": [20.0]}), observed=True)
    for name, sigma in zip("abc", (0.3, 0.7, 2.0), strict=True):
        assert numbers[f"sigma_{name}"]["mean"] == pytest.approx(sigma, rel=0.25)
        width = table[f"{name}_observed_q975"][0] - table[f"{name}_observed_q025"][0]
        assert width / 3.92 == pytest.approx(sigma, rel=0.35)


@pytest.mark.parametrize("metric", [(1.0,), (1.0, APART)])
def test_offsets_have_one_size_and_the_noise_has_each_columns_own(metric):
    times, ratios = np.tile(np.linspace(0, 1, 4), 2), np.array([0.5, 2.0])
    maker = Covariances(Rows(times[:, None], None, 0, [4, 4]), times, ratios)
    model, same = maker(ErrorForm(0.6, 0.5, metric, size=1.5)), np.kron(np.eye(2), np.ones((4, 4)))
    kernel = np.exp(-np.abs(times - times[:, None]) / 0.5) * (same if APART in metric else 1)
    noise = ratios.repeat(4)
    expected = noise[:, None] * (0.4 * np.eye(8) + 0.6 * kernel) * noise + 1.5**2 * same
    matrix = model.whiten(np.eye(8))
    assert model.log_determinant == pytest.approx(np.linalg.slogdet(matrix)[1])
    np.testing.assert_allclose(model.whiten(np.eye(8), transposed=True), matrix.T, atol=1e-12)
    # Each column's level is then the overall size of its errors.
    matrix /= np.sqrt(expected.diagonal())[:, None]
    np.testing.assert_allclose(matrix @ expected @ matrix.T, np.eye(8), atol=1e-9)


def test_the_evidence_with_several_levels_is_that_of_a_quadrature():
    generator, prior = np.random.default_rng(0), uniform("", 0.1, 10, logarithmic=True)
    residual, slopes, centre = (generator.standard_normal(shape) for shape in (30, (30, 2), 2))
    residual[:10] *= 3
    levels = [Level(prior, 10, "a"), Level(prior, 12, "b"), Level(0.8, 8)]
    verdict = Linear(residual, slopes, centre, np.eye(2), np.zeros(2), levels).verdict(
        Independent()
    )
    grid = np.geomspace(0.1, 10, 40)
    each = [
        stats.multivariate_normal(
            cov=np.diag(np.repeat([a, b, 0.8], [10, 12, 8]) ** 2) + slopes @ slopes.T
        ).logpdf(residual + slopes @ centre)
        for a in grid
        for b in grid
    ]
    expected = special.logsumexp(each) - 2 * np.log(39) + 32 * np.log(2 * np.pi) / 2
    assert verdict.log_evidence == pytest.approx(expected, abs=0.1)
