"""What is continuous where a coefficient jumps, and conditions that contradict each other."""

import re
from pathlib import Path

import pytest
import sympy
import yaml

from bpinn_cli.errors import InputError
from bpinn_cli.problem.language.calculus import show
from bpinn_cli.problem.reader import parse_problem


def read(equations=("u_t = u_xx",), conditions=(), **sections):
    whole = {
        "domain": {"t": [0, 1], "x": [0, 1]},
        "fields": {"u": ["t", "x"], "w": ["t", "x"]},
        "parameters": {"a": "uniform(0.1, 1)", "b": "normal(0, 1)"},
        "definitions": {"k": "1 + step(x - a)", "v": "b*step(x - 0.5)", "m": "2 + sign(x - 0.3)"},
        "equations": list(equations),
        "conditions": [{"at": at, "holds": holds} for at, holds in conditions],
        "observations": [{"column": "u", "of": "u + w", "simulate": {}}],
        "truth": {"u": 0, "w": 0},
    } | sections
    return parse_problem(yaml.safe_dump(whole, sort_keys=False), "p.yaml", Path()).problem


def meaning(text):
    return read([f"{text} = 0"]).relations[0].residual


@pytest.mark.parametrize(
    ("equation", "fluxes"),
    [
        ("u_t = diff(k*u_x, x)", ["k*u_x"]),
        ("u_t = div(k*grad(u))/m", ["k*u_x"]),
        ("u_t = diff(m*u_x, x) - v*u_x", ["m*u_x"]),
        ("u_tt + diff(k*u_xx, x, 2) = 0", ["k*u_xx", "k*u_xxx"]),
        ("x*diff(k*u_xx, x, 2) + b*u_xx = 1", ["k*u_xx", "k*u_xxx"]),
        ("u_t = diff(k*u_x, x) - diff(v*u, x)", ["k*u_x - v*u"]),
        ("u_t = diff(k*u_x, x)/m - diff(v*u, x)/m", ["k*u_x - v*u"]),
        ("u_t = a*u_xx - diff(v*u, x)", ["a*u_x - v*u"]),
        ("u_t = diff(k*u_x, x) + diff(u*u_x, x)", ["k*u_x + u*u_x"]),
        ("u_t = laplacian(k*u)", ["k*u", "k*u_x"]),
        ("u_t = diff(k*diff(m*u, x), x)", ["m*u", "k*m*u_x"]),
        ("u_xxxx + diff(k*u_x, x) = 0", ["u_xxx + k*u_x"]),
        ("u_xx = diff(step(x - a), x)", ["u_x - step(x - a)"]),
        ("u_tt = diff(k*u_x, x, t)", ["k*u_xt"]),
        ("u_t = k*u_xx", []),
        ("u_xx = diff(abs(x - 0.5), x, 2)", []),
    ],
)
def test_fluxes(equation, fluxes):
    problem = read([equation])
    found = problem.relations[0].fluxes
    assert len(found) == len(fluxes) and problem.interfaces == bool(fluxes)
    for flux, expected in zip(found, fluxes, strict=True):
        assert sympy.expand(flux - meaning(expected)) == 0, show(flux)


def test_the_residual_and_the_conditions_hold_piece_by_piece():
    problem = read(["u_t = diff(k*u_x, x)"], [("x = 0", "diff(k*u, x) = 0")])
    assert [r.residual for r in problem.relations] == [meaning("u_t - k*u_xx"), meaning("k*u_x")]
    assert problem.relations[1].fluxes == ()
    assert problem.features == {"coefficients that jump"}


def test_a_kink_in_one_field_reaches_the_equation_of_another():
    problem = read(["u_t = diff(k*u_x, x)", "w_t = w_xx + b*u_xx"])
    assert problem.relations[1].fluxes == (meaning("w_x + b*u_x"),)


@pytest.mark.parametrize(
    ("equation", "message"),
    [
        ("u_t = k_x*u_x + k*u_xx", "ambiguous"),
        ("u_t = diff(k*u_x, x) + m*u_xx", "ambiguous"),
        ("u_t = diff(k*u_x, x)^2", "ambiguous"),
        ("u_t = k_x", "no flux balances it"),
        ("diff(step(t - a)*u, t) = 0", "at its jump in time"),
        ("u_t = diff(step(u - 1)*u_x, x)", "depends on a field"),
        ("u_t = diff(step(x - t)*u_x, x)", "at a fixed x"),
    ],
)
def test_a_delta_that_has_no_one_meaning_is_refused(equation, message):
    with pytest.raises(InputError, match=rf"line \d+ \(equations\).*{re.escape(message)}"):
        read([equation])


@pytest.mark.parametrize(
    "conditions",
    [
        [("x = 0", "u = 0"), ("x = 0", "u = 1e-12")],
        [("boundary", "u = 293.15"), ("x = 1", "u = 293.2")],
        [("x = 0", "u = b"), ("x = 0", "u = b + 1")],
        [("x = 0", "a*u_x = 1"), ("x = 0", "u_x = 0")],
        [("x = 0", "u = 0"), ("x = 0", "u = a")],
        [("x = 0", "normal_diff(u) = 1"), ("x = 0", "u_x = 1")],
        [("x = 0", "u = 1"), ("x = 0", "w = 1"), ("x = 0", "u + w = 3")],
        [("t = 0", "u = sin(x)"), ("t = 0", "u = cos(x)")],
        [("t = 0", "u = x"), ("t = 0, x = 0.5", "u = 1")],
        [("x = 0, t = 0", "u = 0"), ("t = 0, x = 0", "u = 1")],
    ],
)
def test_a_contradiction_names_both_lines(conditions):
    with pytest.raises(InputError, match=r"line \d+ .* contradicts .*\(line \d+\)"):
        read(conditions=conditions)


@pytest.mark.parametrize(
    "conditions",
    [
        [("t = 0", "u = 1"), ("boundary", "u = 0")],
        [("x = 0", "u = b"), ("x = 0", "u = 1")],
        [("x = 0", "u = b"), ("x = 0", "u = 0")],
        [("x = 0", "u = 0.3"), ("x = 0", "3*u = 0.1*9")],
        [("x = 0", "u = 0"), ("x = 0", "u_x = 1")],
        [("x = 0", "normal_diff(u) = 1"), ("x = 0", "u_x = -1")],
        [("t = 0", "u = sin(pi*x)"), ("t = 0, x = 1", "u = 0")],
        [("t = 0", "u = 1/x"), ("t = 0, x = 0", "u = 0")],
        [("t = 0", "u = sin(x)^2"), ("t = 0", "u = 1 - cos(x)^2")],
    ],
)
def test_conditions_that_can_hold_are_kept(conditions):
    read(conditions=conditions)


def test_a_function_s_prior():
    k = {"of": ["x"], "positive": True, "mean": 2, "length": "lognormal(0, 1)"}
    (stated,) = read(fields={"u": ["t", "x"], "w": k}).functions.values()
    assert (stated.mean, stated.sd, stated.length.text) == (2, None, "lognormal(0, 1)")
    with pytest.raises(InputError, match=r"fields\.w\.mean.*must be positive"):
        read(fields={"u": ["t", "x"], "w": k | {"mean": 0}})
