"""Chaotic records, against SciPy's solutions and an importance sampler of this file's own."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from scipy.integrate import solve_ivp
from support import assert_moments, with_data

from bpinn_cli import api
from bpinn_cli.posteriors.exact.density import Density
from bpinn_cli.solvers.exact.chaos import can_be_chaotic, growth_rate, tracked
from bpinn_cli.solvers.exact.model import Equations

LORENZ = """
domain: {t: [0, %s]}
fields: {x: [t], y: [t], z: [t]}
parameters:
  s: lognormal(log(7), 1)
  r: lognormal(log(20), 1)
  b: lognormal(log(2), 1)
  x0: normal(0, 20)
  y0: normal(0, 20)
  z0: normal(25, 20)
equations: [x_t = s*(y - x), y_t = x*(r - z) - y, z_t = x*y - b*z]
conditions:
  - {at: t = 0, holds: x = x0}
  - {at: t = 0, holds: y = y0}
  - {at: t = 0, holds: z = z0}
observations:
  - {file: data.csv, column: x, sigma: 1}
  - {file: data.csv, column: y, sigma: 1}
  - {file: data.csv, column: z, sigma: 1}
"""
NAMES = ("s", "r", "b", "x0", "y0", "z0")
TRUE = np.array([10, 28, 8 / 3, -4.9, -3.7, 24.7])
CENTRES, WIDTHS = np.array([*np.log([7, 20, 2]), 0, 0, 25]), np.array([1, 1, 1, 20, 20, 20])
SPACING = 0.1


def rates(u, s, r, b):
    return np.array([s * (u[1] - u[0]), u[0] * (r - u[2]) - u[1], u[0] * u[1] - b * u[2]])


def standard(values):
    return (np.concatenate([np.log(values[..., :3]), values[..., 3:]], -1) - CENTRES) / WIDTHS


def solved(numbers, start, times):
    span = (times[0], times[-1])
    found = solve_ivp(
        lambda t, u: rates(u, *numbers), span, start, "DOP853", times, rtol=1e-10, atol=1e-10
    )
    return found.y


def lorenz(folder, end):
    t = np.linspace(0, end, round(end / SPACING) + 1)
    data = solved(TRUE[:3], TRUE[3:], t) + np.random.default_rng(0).normal(size=(3, len(t)))
    return with_data(folder, LORENZ % end, t=t, **dict(zip("xyz", data, strict=True))), data.T


def density_of(source):
    equations = Equations(source.problem)
    return Density(equations, equations.first_resolution(), reported=False)


def test_growth_rate_is_the_lyapunov_exponent_and_zero_without_chaos(tmp_path):
    model = density_of(lorenz(tmp_path, 20)[0]).model
    assert can_be_chaotic(model)
    assert growth_rate(model, standard(TRUE), 20, 20) == pytest.approx(0.906, rel=0.3)
    for r, end in ((10, 20), (350, 4)):  # A stable focus, and a limit cycle.
        assert growth_rate(model, standard(np.array([10, r, *TRUE[2:]])), end, end) == 0


def test_an_epidemic_from_a_small_start_is_not_chaos(tmp_path):
    text = """
    domain: {t: [0, 100]}
    fields: {S: [t], E: [t], I: [t]}
    parameters: {beta: "lognormal(0, 1)"}
    equations: [S_t = -beta*S*I, E_t = beta*S*I - E/3, I_t = E/3 - I/5]
    conditions:
      - {at: t = 0, holds: S = 1}
      - {at: t = 0, holds: E = 1e-9}
      - {at: t = 0, holds: I = 0}
    observations: [{file: data.csv, column: I}]
    """
    t = np.linspace(1, 100, 30)
    model = density_of(with_data(tmp_path, text, t=t, I=np.exp(-np.square(t / 9 - 8)) / 4)).model
    assert growth_rate(model, np.zeros(2), 100, 100) == 0


@pytest.mark.slow
def test_a_solve_on_a_track_is_a_true_solution_that_stays_near_it(tmp_path):
    density, w = density_of(lorenz(tmp_path, 12)[0]), standard(TRUE)
    density = density.at(replace(density.resolution, time_tolerance=1e-6))
    both, times = np.array([w, w + 4e-4]), np.linspace(0, 12, 41)[1:]
    assert np.abs(np.diff(density.predict(both))).max() > 10

    track = tracked(density.model, w, 2e-3 * np.eye(6), times, 12)[0]
    batch = density.equations.batch(0, density.unknowns.values(both[None, 1:]), (1, 1))
    gaps = []
    for passes in (1, 8):
        resolution = replace(density.resolution, track=replace(track, passes=passes))
        paths = density.at(resolution).predict(both)
        assert 0.01 < np.abs(np.diff(paths)).max() < 3
        # Across several nodes, with the parameters that the solve took, SciPy goes the same way.
        true = density.model.solvers[0].solve(batch, resolution, 12, 9000, False).batch
        numbers, t = [true.values[name].item() for name in NAMES[:3]], SPACING * np.arange(11)
        pieces = [paths[:, 1].reshape(3, -1)[:, first : first + 11] for first in range(0, 111, 10)]
        gaps.append(max(np.abs(solved(numbers, own[:, 0], t) - own).max() for own in pieces))
    assert gaps[1] < min(0.02, gaps[0] / 10)


def marched(points, rows):
    """Runge and Kutta's method, for (6, count) points at once."""
    u, h, found = points[3:], SPACING / 8, []
    for _ in range(rows):
        found.append(u)
        for _ in range(8):
            a = rates(u, *points[:3])
            b = rates(u + h / 2 * a, *points[:3])
            c = rates(u + h / 2 * b, *points[:3])
            u = u + h / 6 * (a + 2 * b + 2 * c + rates(u + h * c, *points[:3]))
    return np.array(found)


def weighed(data, mean, covariance, count, generator):
    """Five coordinates from Student's law. Along the sixth, which grows, each draw is fitted."""
    nudged = marched(mean[:, None] + 1e-7 * np.eye(6, 4, -2) * [0, 1, 1, 1], 35)
    axes = np.eye(6)
    axes[3:, 3:] = np.linalg.svd((nudged[..., 1:] - nudged[..., :1]).reshape(-1, 3))[2][::-1].T
    centre, spread, thin = axes.T @ mean, axes.T @ covariance @ axes, axes[:, 5:]
    law = stats.multivariate_t(centre[:5], 1.5 * spread[:5, :5], df=6, seed=generator)
    five = law.rvs(count)
    sixth = centre[5] + (five - centre[:5]) @ np.linalg.solve(spread[:5, :5], spread[:5, 5])
    points, sd = axes @ np.vstack([five.T, sixth]), np.ones(count)
    for rows in [*range(12, len(data), 4), *[len(data)] * 3]:
        here, there = np.split(marched(np.hstack([points, points + thin * 1e-4 * sd]), rows), 2, 2)
        slopes = (there - here) / (1e-4 * sd)
        sd = np.square(slopes).sum((0, 1)) ** -0.5
        pull = sd * ((data[:rows, :, None] - here) * slopes).sum((0, 1))
        points += thin * sd * pull.clip(-4, 4)
    points += thin * sd * (off := generator.standard_t(5, count))
    log_weights = (
        stats.norm.logpdf(data[..., None] - marched(points, len(data))).sum((0, 1))
        + stats.norm.logpdf(standard(points.T)).sum(1)
        - np.log(points[:3].prod(0) * WIDTHS.prod())
        - (law.logpdf(five) + stats.t.logpdf(off, 5) - np.log(sd))
    )
    return np.nan_to_num(points), np.nan_to_num(log_weights, nan=-np.inf)


@pytest.mark.slow
def test_a_chaotic_posterior_and_its_evidence_are_exact_and_predict_from_the_folder(tmp_path):
    data, generator = lorenz(tmp_path, 9)[1], np.random.default_rng(0)
    (tmp_path / "problem.yaml").write_text(LORENZ % 9)
    result = api.fit(tmp_path / "problem.yaml", tmp_path / "run", errors="independent")
    # So wide a posterior can have a tail that the draws miss, although this one has none.
    (reason,) = result.summary["reasons"]
    assert result.status == "unconverged"
    assert "too wide to be nearly normal" in reason

    mean, covariance = TRUE, np.diag([0.2, 0.1, 0.02, 0.5, 0.2, 0.2]) ** 2
    for count in (1500, 500, 500, 2000):
        with np.errstate(all="ignore"):
            points, log_weights = weighed(data, mean, covariance, count, generator)
        weights = special.softmax(log_weights)
        mean, covariance = points @ weights, np.cov(points, aweights=weights**0.7)
    assert 1 / (weights @ weights) > 400
    for name, own, centre in zip(NAMES, points, mean, strict=True):
        sd = np.sqrt(weights @ (own - centre) ** 2)
        assert_moments(result.summary["parameters"][name], centre, sd, slack=0.05)
    evidence = special.logsumexp(log_weights) - np.log(count)
    assert result.summary["log_evidence"] == pytest.approx(evidence, abs=0.25)

    late = api.Result.load(tmp_path / "run").predict(pd.DataFrame({"t": [8.9]}))
    x, weights = marched(points[:, weights > 1e-9], 90)[-1, 0], weights[weights > 1e-9]
    sd = np.sqrt(weights @ (x - weights @ x) ** 2)
    assert late["x_mean"].item() == pytest.approx(weights @ x, abs=0.3 * sd)
    assert late["x_sd"].item() == pytest.approx(sd, rel=0.2)
