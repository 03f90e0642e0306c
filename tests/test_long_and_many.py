"""Long linear records, and many experiments, against closed forms and quadratures."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from support import assert_moments, inference, with_data

from bpinn_cli.posteriors.exact import drawing
from bpinn_cli.posteriors.exact.density import Density
from bpinn_cli.solvers.exact.model import Equations

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
K = "parameters: {k: 'normal(1, 0.1)'}\nobservations: [{file: data.csv, column: u, sigma: 1}]\n"


def density_of(source, tolerance=1e-3):
    equations = Equations(source.problem)
    resolution = replace(equations.first_resolution(), time_tolerance=tolerance)
    return Density(equations, resolution, reported=False)


def assert_solves(density, answer, error):
    w = np.array([[0.3], [-1.1]])
    expected, moved = (answer(1 + 0.1 * (w[:, 0] + step)) for step in (0, 1e-6))
    values, slopes = density.linearise(w)
    np.testing.assert_allclose(values, expected, atol=error)
    np.testing.assert_allclose(slopes[:, 0], (moved - expected) / 1e-6, atol=3 * error)
    np.testing.assert_allclose(density.predict(w, leader=w[0]), expected, atol=error)


def test_an_oscillator_faster_than_its_long_input_is_followed(tmp_path):
    knots, t = np.arange(600.0), np.linspace(0.4, 599, 50)
    force = np.random.default_rng(0).standard_normal(600)
    pd.DataFrame({"t": knots, "f": force}).to_csv(tmp_path / "f.csv", index=False)
    text = """domain: {t: [0, 600]}\nfields: {u: [t]}\ninputs: {f: {file: f.csv, between: hold}}
equations: ['u_tt + 2*u_t + (1 + (9*k)^2)*(u - f) = 0']
conditions: [{at: t = 0, holds: [u = 0, u_t = 0]}]\n"""
    density = density_of(with_data(tmp_path, text + K, t=t, u=0 * t), 1e-5)

    def answer(k):
        since = (t[:, None, None] - knots).clip(0)
        phase = 9 * k[:, None] * since
        steps = 1 - np.exp(-since) * (np.cos(phase) + np.sin(phase) / (9 * k[:, None]))
        return steps @ np.diff(force, prepend=0)

    assert density.model.solvers[0].invariant
    assert_solves(density, answer, 3e-4)


def test_a_slab_with_a_logged_face_and_a_source_is_solved(tmp_path):
    knots, t = np.linspace(0, 5, 101), np.linspace(0.13, 5, 30)
    x, face = np.arange(30) * 0.37 % 1, np.random.default_rng(0).standard_normal(101).cumsum() / 9
    face -= face[0]
    pd.DataFrame({"t": knots, "f": face}).to_csv(tmp_path / "f.csv", index=False)
    text = """domain: {t: [0, 5], x: [0, 1]}\nfields: {u: [t, x]}\ninputs: {f: {file: f.csv}}
equations: [u_t = k*u_xx + sin(pi*x)]
conditions: [{at: t = 0, holds: u = 0}, {at: x = 0, holds: u = f}, {at: x = 1, holds: u = 0}]\n"""
    density = density_of(with_data(tmp_path, text + K, t=t, x=x, u=0 * t), 1e-6)

    def answer(k):
        waves, bends = np.pi * np.arange(1, 300), np.diff(np.diff(face) / 0.05, prepend=0)
        rates, since = k[:, None] * waves**2, (t[:, None] - knots[:-1]).clip(0)
        lags = np.expm1(-rates[..., None] * since[:, None, None]) @ bends * 2 / waves / rates
        lags[..., 0] -= np.expm1(-rates[:, 0] * t[:, None]) / rates[:, 0]
        straight = np.interp(t, knots, face) * (1 - x)
        return straight[:, None] + (lags * np.sin(waves * x[:, None, None])).sum(2)

    assert density.model.solvers[0].invariant
    assert_solves(density, answer, 3e-4)


def test_a_long_step_that_the_error_estimate_cannot_see_is_refused(tmp_path):
    """The first step is a 96th of the interval, and so lands on a zero of the estimate."""
    text = "domain: {t: [0, 96]}\nfields: {u: [t]}\nequations: [u_t = -5.6543307*k*u]\n"
    text += "conditions: [{at: t = 0, holds: u = 1}]\n"
    density = density_of(with_data(tmp_path, text + K, t=[0.5, 1], u=[0, 0]))
    expected = np.exp(-5.6543307 * np.array([0.5, 1]))
    np.testing.assert_allclose(density.predict(np.zeros((1, 1)))[:, 0], expected, rtol=1e-3)


def test_experiments_that_are_solved_together_keep_their_own_numbers(tmp_path):
    doses = pd.DataFrame(
        {"who": list("aabbccd"), "t": [0, 2, 0.5, 3, 1, 1.5, 2], "dose": [2, 3, 4, 5, 6, 7, 8]}
    )
    weights = pd.DataFrame({"who": list("abcd"), "weight": [0.5, 2, 4000, 3]})
    doses.to_csv(tmp_path / "doses.csv", index=False)
    weights.to_csv(tmp_path / "weights.csv", index=False)
    text = """domain: {t: [0, 5]}\nexperiments: who\nfields: {u: [t]}
inputs: {weight: {file: weights.csv}}\nequations: [u_t = -k*weight*u]
conditions: [{at: t = 0, holds: u = weight/4000}]\nevents: [{file: doses.csv, set: u = u + k*dose}]
"""
    who, t = np.repeat(list("abcd"), 4), np.tile([0.2, 1.5001, 2, 4], 4)
    density = density_of(with_data(tmp_path, text + K, who=who, t=t, u=0 * t), 1e-6)

    def answer(k):
        rates = weights["weight"].to_numpy().repeat(4)[:, None] * k
        total = rates / k / 4000 * np.exp(-rates * t[:, None])
        for label, time, dose in doses.to_numpy():
            is_after = ((who == label) & (t > time))[:, None]
            total += is_after * k * dose * np.exp(-rates * np.abs(t[:, None] - time))
        return total

    assert list(density.equations.stacks) == [0, 1, 2]
    assert_solves(density, answer, 1e-4)


@pytest.mark.parametrize("method", ["sketched", "pooled"])
def test_a_population_with_one_row_each_matches_a_quadrature(tmp_path, monkeypatch, method):
    """Each subject's posterior is skewed, so that one draw of them all would have no weight."""
    monkeypatch.setattr(drawing, "POOLED", (method,))
    text = """
    domain: {t: [0, 1]}
    experiments: who
    fields: {u: [t]}
    parameters:
      usual: lognormal(0, 1)
      spread: halfnormal(1)
      k: {prior: "lognormal(log(usual), spread)", each: true}
    equations: [u_t = -k*u]
    conditions: [{at: t = 0, holds: u = 1}]
    observations: [{file: data.csv, column: u, sigma: 0.08}]
    """
    generator = np.random.default_rng(0)
    y = np.exp(-generator.lognormal(0, 0.6, 20)) + 0.08 * generator.standard_normal(20)
    source = with_data(tmp_path, text, who=np.arange(20), t=np.ones(20), u=y)
    states = []
    result = inference(source, errors="independent").run(on_step=states.append)[1].summary

    logs, spread, own = np.linspace(-1, 1, 81), np.linspace(0.1, 1.8, 86), np.linspace(-7, 7, 701)
    prior = stats.norm.pdf(own, logs[:, None, None], spread[:, None]) * 0.02
    fits = stats.norm.pdf(y, np.exp(-np.exp(own))[:, None], 0.08)
    each = prior @ fits
    total = np.log(each).sum(2) + stats.norm.logpdf(logs)[:, None] + stats.halfnorm.logpdf(spread)
    weights, lowest = special.softmax(total), int(y.argmin())
    mean = (weights * spread).sum()
    own_mean, square = (
        (weights * (prior @ (fits[:, lowest] * np.exp(own * power))) / each[..., lowest]).sum()
        for power in (1, 2)
    )
    assert (result["status"], states[-1].method) == ("ok", method)
    found = result["parameters"]
    assert_moments(found["spread"], mean, np.sqrt((weights * spread**2).sum() - mean**2))
    assert_moments(found[f"k[{lowest}]"], own_mean, np.sqrt(square - own_mean**2), slack=0.1)
    evidence = special.logsumexp(total) + np.log(0.025 * 0.02)
    assert result["log_evidence"] == pytest.approx(evidence, abs=0.15)
