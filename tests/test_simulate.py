"""Measurements simulated from a truth."""

import math
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from bpinn_cli.errors import InputError
from bpinn_cli.problem.reader import parse_problem
from bpinn_cli.problem.simulate import Experiment, simulate

PLATE = """
domain: {x: [0, 1], y: [0, 3]}
fields: {u: [x, y]}
parameters: {a: normal(0, 1)}
truth: {a: 2, u: 1 + a*x^2}
observations:
"""


def observe(*entries, folder=Path(), **experiment):
    source = parse_problem(PLATE + "".join(f"- {{{e}}}\n" for e in entries), "p.yaml", folder)
    return simulate(source.problem, source.truth, Experiment(**experiment)).observations


@pytest.mark.parametrize("noise", ["normal", "lognormal"])
def test_the_noise_has_the_stated_law(noise):
    (seen,) = observe(f"column: u, sigma: 0.3, noise: {noise}, simulate: {{}}", n=10_000)
    errors = seen.errors(1 + 2 * seen.data.points[:, 0] ** 2)
    assert seen.data.simulated and seen.sigma == 0.3
    assert float(errors.mean()) == pytest.approx(0, abs=4 * 0.3 / 100)
    assert float(errors.std()) == pytest.approx(0.3, rel=4 / math.sqrt(20_000))


def test_an_observed_expression_uses_true_derivatives_and_parameters():
    (seen,) = observe("column: f, of: a*u_x + laplacian(u) + y, simulate: {}", sigma=1e-12)
    x, y = seen.data.points.T
    assert_close(seen.data.values, 8 * x + 4 + y)


@pytest.mark.parametrize("layout", ["grid", "random"])
def test_boundary_sensors_follow_the_faces_lengths_and_normals(layout):
    entry = f"column: q, of: normal_diff(u), simulate: {{at: boundary, layout: {layout}}}"
    (seen,) = observe(entry, n=4000, sigma=1e-12)
    on_right = (seen.data.points[:, 0] == 1).double()
    assert_close(seen.data.values, 4 * on_right)
    assert float(on_right.mean()) == pytest.approx(3 / 8, abs=0 if layout == "grid" else 0.03)


def test_relative_noise_is_a_fraction_of_the_signal_s_sd():
    (seen,) = observe("column: u, sigma: 5, simulate: {}", noise=0.1)
    assert seen.sigma == pytest.approx(0.1 * 2 * math.sqrt(1 / 5 - 1 / 9))


def test_a_design_s_size_and_noise_win_over_the_run_s():
    seen = observe(
        "column: u, sigma: 1, simulate: {}",
        "column: u, simulate: {at: boundary}",
        "column: u, simulate: {at: x = 0, n: 7, sigma: 0.5}",
        n=30,
        n_boundary=20,
        sigma=2,
    )
    assert [(len(o.data.values), o.sigma) for o in seen] == [(30, 2), (20, 2), (7, 0.5)]
    assert all(isinstance(o.sigma, float) for o in seen)


def test_the_seed_decides_the_data():
    first, again, other = (
        observe("column: u, sigma: 1, simulate: {}", seed=seed)[0].data.values for seed in (1, 1, 2)
    )
    assert torch.equal(first, again) and not torch.equal(first, other)


@pytest.mark.parametrize(
    ("entry", "experiment", "message"),
    [
        ("simulate: {}", {}, "needs a noise level"),
        ("simulate: {at: x = 0}", {"noise": 0.1}, "is constant"),
        ("simulate: {}, of: -u, noise: lognormal", {"sigma": 1.0}, "not positive and finite"),
        ("simulate: {}", {"sigma": 1.0, "n": 10**12}, "limited to"),
        ("file: data.csv", {"n": 10}, "'n' is for simulated data"),
    ],
)
def test_an_impossible_experiment_is_explained(tmp_path, entry, experiment, message):
    (tmp_path / "data.csv").write_text("x,y,u\n0,0,1\n")
    with pytest.raises(InputError, match=message):
        observe(f"column: u, {entry}", folder=tmp_path, **experiment)


def test_every_bit_of_a_seed_counts():
    entry, seeds = "column: u, sigma: 1, simulate: {n: 1}", (0, 1, 2**32, 2**32 + 1, 2**62)
    assert len({float(observe(entry, seed=seed)[0].data.values) for seed in seeds}) == len(seeds)
