"""The network is right, or not ok."""

import numpy as np
import pytest
from support import inference, summary, with_data

from bpinn_cli.analysis.agreement import gap, held
from bpinn_cli.posteriors.network.sampler import GaussianSampler
from bpinn_cli.solvers.base import TOLERATED_SHIFT

SQUARE = """
domain: {{x: [0, 1], y: [0, 1]}}
fields: {{u: [x, y]}}
parameters: {{a: "{prior}"}}
equations: [laplacian(u) = 4*a]
conditions: [{{at: boundary, holds: u = x^2 + y^2}}{more}]
observations: [{{file: data.csv, column: u, sigma: 0.01}}]
"""


def test_a_gap_shows_a_shift_a_width_or_a_missing_mode_and_forgives_chance():
    generator = np.random.default_rng(0)
    ours, theirs = generator.normal(size=(400, 16)), generator.normal(size=(2000, 16))
    error = (1 / 400 + 1 / 2000) ** 0.5
    assert gap(ours, theirs, error, 0.0) < TOLERATED_SHIFT
    for wrong in (ours + 0.5, 0.7 * ours, 1.4 * ours):
        assert gap(wrong, theirs, error, 0.0) > TOLERATED_SHIFT
    assert gap(ours, np.vstack([theirs, theirs[:100] + 6]), error, 0.0) > TOLERATED_SHIFT
    assert held(2 * ours, theirs) > 0.99 and held(ours / 2, theirs) < 0.7


def test_a_pulse_that_the_network_misses_is_unresolved(tmp_path):
    text = """
    domain: {t: [0, 10]}
    fields: {u: [t]}
    parameters: {k: "lognormal(log(0.4), 0.5)"}
    equations: [u_t = -k*u + 5000*step(t - 7)*step(7.001 - t)]
    conditions: [{at: t = 0, holds: u = 5}]
    observations: [{file: data.csv, column: u, sigma: 0.1}]
    """
    t = np.linspace(0.2, 5, 20)
    u = 5 * np.exp(-t / 2) + np.random.default_rng(0).normal(0, 0.1, 20)
    result = summary(with_data(tmp_path, text, t=t, u=u), solver="network", chains=2, draws=100)
    assert any("exact solver disagrees" in reason for reason in result["reasons"])


@pytest.mark.parametrize(
    ("prior", "more", "expected"),
    [
        ("uniform(0, 2)", "", None),
        ("uniform(0, 0.8)", "", "press a against its prior's upper bound, 0.8"),
        ("normal(1, 1)", ", {at: x = 0, holds: u_x = 1}", "does not hold"),
    ],
)
def test_bounds_and_conditions_are_judged_in_two_dimensions(
    tmp_path, monkeypatch, prior, more, expected
):
    monkeypatch.setattr("bpinn_cli.solvers.network.refinement.MOST_FEATURES", 0)
    monkeypatch.setattr("bpinn_cli.solvers.network.refinement.MOST_RESTARTS", 0)
    monkeypatch.setattr("bpinn_cli.solvers.network.learning.STAGES", ())
    x, y, noise = np.random.default_rng(0).uniform(0, 1, (3, 100))
    text = SQUARE.format(prior=prior, more=more)
    source = with_data(tmp_path, text, x=x, y=y, u=x**2 + y**2 + 0.03 * (noise - 0.5))
    monkeypatch.setattr("bpinn_cli.methods.Equations.is_slower_than_network", True)
    run = inference(source, sampler="laplace", network={"width": 32}, chains=2, draws=8)
    assert isinstance(run.sampler, GaussianSampler)
    reasons = " ".join(reason for _, reason in run.run()[0].doubts)
    assert expected in reasons if expected else not ("press" in reasons or "hold" in reasons)
