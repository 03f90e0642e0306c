import math

import mpmath
import pytest
import torch
from scipy import stats
from support import built_in, inference

from bpinn_cli.analysis.diagnostics import Convergence, convergence_doubts, diagnose, verdict
from bpinn_cli.analysis.distances import Law, distances, normal_nodes
from bpinn_cli.analysis.metrics import parameter_metrics
from bpinn_cli.analysis.references import exact_posterior
from bpinn_cli.noise.patterns import structure
from bpinn_cli.papers.paper1.losses import limit_law
from bpinn_cli.problem.schema import Truth
from bpinn_cli.samplers.base import Draws, Random


def doubles(*values):
    return torch.tensor(values, dtype=torch.float64)


def test_distances_between_gaussians_match_their_closed_forms():
    found = distances(0.4 + 1.5 * normal_nodes(8192, 1), Law.normal("", doubles(0), doubles([1])))
    grid = torch.linspace(-12, 12, 20001).double()
    overlap = (3 / 3.25) ** 0.5 * math.exp(-0.16 / 13)
    assert found == pytest.approx(
        {
            "w2": 0.41**0.5,
            "w2_squared": 0.4**2 + 0.5**2,
            "tvd": abs(stats.norm.pdf(grid, 0.4, 1.5) - stats.norm.pdf(grid)).sum() * 24 / 40000,
            "tvd_lower": 1 - overlap,
            "tvd_upper": ((math.log(1.5) + 1.16 / 4.5 - 0.5) / 2) ** 0.5,
        },
        abs=1e-3,
    )


def test_distances_and_rmse_of_a_vector():
    draws = normal_nodes(8192, 2) + doubles(0.3, 0.4)
    reference = Law.normal("", doubles(0, 0), torch.eye(2).double())
    found = parameter_metrics(
        dict(zip("ab", draws.T, strict=True)), Truth({"a": 0, "b": 0}, {}), reference
    )
    assert found["w2"] == pytest.approx(0.5, abs=2e-3)
    assert found["tvd"] == pytest.approx(2 * stats.norm.cdf(0.25) - 1, abs=2e-3)
    assert found["rmse"] == pytest.approx(1.5, abs=2e-3)
    assert found["rmse_a"] == pytest.approx(1.09**0.5, abs=2e-3)


def test_the_limit_law_averages_over_the_domain():
    run = inference(built_in("heat"), n=5000)
    law = limit_law(run.problem, run.truth, [5000.0] * 4)
    precision = 5000 * (1 - math.exp(-1)) / 2 + 1
    assert float(law.gaussian.covariance_matrix) == pytest.approx(1 / precision)


def test_the_exact_posterior_matches_a_plain_grid():
    run = inference(built_in("heat", parameters={"theta": "lognormal(0, 1)"}), n=20, noise=0.5)
    (observation,) = run.problem.observations
    (t, x), theta = observation.data.points.T, torch.linspace(1e-4, 3, 30000).double()
    errors = (
        x.sin() * torch.exp(-theta[:, None] * t) - observation.data.values
    ) / observation.sigma
    weights = (-errors.square().sum(1) / 2 - theta.log() - theta.log() ** 2 / 2).softmax(0)
    law = exact_posterior(run.problem, run.truth, doubles(0))
    assert float(law.mean) == pytest.approx(float(weights @ theta), rel=1e-3)
    assert float(law.covariance) == pytest.approx(
        float(theta.cov(aweights=weights, correction=0)), rel=5e-3
    )


def status(draws):
    return verdict(convergence_doubts(diagnose(draws, ["theta"]), len(draws.standard)))[0]


def test_status_looks_beyond_the_parameters():
    random, apart = Random(0), doubles(0, 0, 0, 1)[:, None]
    theta, probes = random.normal(4, 500, 1), random.normal(4, 500, 3)
    assert status(Draws(theta, {"u": probes})) == "ok"
    assert status(Draws(theta[:, :50], {"u": probes[:, :50]})) == "unconverged"
    assert status(Draws(theta[:1], {"u": probes[:1]})) == "unconverged"
    assert status(Draws(theta, {"u": probes + apart[..., None]})) == "unconverged"
    assert status(Draws(theta, {"u": probes}, {"mean": probes[..., 0] + apart})) == "unconverged"
    assert not Convergence.of(torch.ones(4, 500)).passes()


def test_the_first_status_that_applies_wins():
    found, reasons = verdict([("misfit", "b"), ("unresolved", "a")])
    assert (found, reasons) == ("unresolved", ["unresolved: a", "misfit: b"])


def test_structure_is_found_in_patterns_and_not_in_noise():
    random, smallest = Random(0), []
    for _ in range(150):
        points = random.uniform(400, 2)
        smallest.append(min(structure(points, random.normal(400))))
    # Three p-values, so about 15% of the smallest are under 0.05.
    assert sum(p < 0.05 for p in smallest) < 0.15 * 150 + 4 * (0.15 * 150) ** 0.5
    assert min(structure(points, random.normal(400) + 0.8 * (5 * points[:, 0]).sin())) < 1e-6
    assert min(structure(points, random.normal(400) + 2 * (30 * points[:, 0]).sin())) < 1e-6


@pytest.mark.parametrize("sizes", [(100, 1e-8, 2), (1e-8, 1e6, 1e-12), (1, 2, 3)])
def test_w2_is_right_when_parameters_differ_greatly_in_scale(sizes):
    scale, random = doubles(*sizes), Random(0)
    law = Law.normal("", scale, scale * scale[:, None] * (0.9 + 0.1 * torch.eye(3).double()))
    draws = law.nodes[random.integers(len(law.nodes), 500)] * doubles(1, 1.5, 0.5)
    with mpmath.workdps(120):
        one, other = (mpmath.matrix(c.tolist()) for c in (draws.T.cov(), law.covariance))
        factor = mpmath.cholesky(one, tol=0)
        cross = sum(map(mpmath.sqrt, mpmath.eigsy(factor.T * other * factor, eigvals_only=True)))
        bures = float(sum(one[i, i] + other[i, i] for i in range(3)) - 2 * cross)
    expected = bures + float((draws.mean(0) - law.mean).square().sum())
    found = distances(draws, law)
    assert found["w2_squared"] == pytest.approx(expected, rel=1e-9)
    assert all(map(math.isfinite, [*found.values(), *distances(draws[:2], law).values()]))
