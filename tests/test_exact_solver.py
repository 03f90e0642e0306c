"""The exact solver against closed forms, with every unknown held at a given value."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import special
from support import with_data

from bpinn_cli.solvers.exact.description import describe_solver
from bpinn_cli.solvers.exact.model import Equations, Model, Output
from bpinn_cli.solvers.exact.structure import Unsuitable

T = "domain: {t: [0, 2]}\nfields: {u: [t]}\n"
TT = "domain: {t: [0, 2]}\nfields: {u: [t], v: [t]}\n"
X = "domain: {x: [0, 1]}\nfields: {u: [x]}\n"
TX = "domain: {t: [0, 2], x: [0, 1]}\nfields: {u: [t, x]}\n"
pi, exp, sin, cos, where = np.pi, np.exp, np.sin, np.cos, np.where


def start(*holds):
    return f"conditions: [{{at: t = 0, holds: {list(holds)}}}]\n"


def ends(left, right, first=None):
    first = f", {{at: t = 0, holds: {first}}}" if first else ""
    return f"conditions: [{{at: x = 0, holds: {left}}}, {{at: x = 1, holds: {right}}}{first}]\n"


# Each has the parameter k, what is measured, and the answer as a function of (t, x, k).
CASES = {
    "growth from almost nothing": (
        T + "equations: [u_t = 20*k*u]\n" + start("u = 1e-20"),
        "log(u)",
        lambda t, x, k: np.log(1e-20) + 20 * k * t,
    ),
    "nonlinear diffusion, with a stated flux": (
        TX
        + "equations: ['u_t = diff(k*u*u_x, x)']\n"
        + ends("u = 1/(6*k*(3 - t))", "u*u_x = 4/(3*k*(3 - t))^2", "u = (1 + x)^2/(18*k)"),
        "u",
        lambda t, x, k: (1 + x) ** 2 / (6 * k * (3 - t)),
    ),
    "a stiff start": (
        T + "equations: [u_t = 1e6*(k - u)]\n" + start("u = 0"),
        "at(u, t=t/1e6)",
        lambda t, x, k: k * (1 - exp(-t)),
    ),
    "second order, measured by its rate": (
        T + "equations: [u_tt = -(9*k)^2*u]\n" + start("u = 1", "u_t = 0"),
        "u_t",
        lambda t, x, k: -9 * k * sin(9 * k * t),
    ),
    "an algebraic field": (
        TT + "equations: [v_t = -k*v, u^3 + u = v^3 + v]\n" + start("v = 2"),
        "u",
        lambda t, x, k: 2 * exp(-k * t),
    ),
    "a start at equilibrium": (
        T + "equations: [u_t = k + t - u]\n" + start("u_t = 0"),
        "u",
        lambda t, x, k: k + t - 1 + exp(-t),
    ),
    "a switch at an unknown time": (
        T + "equations: [u_t = step(t - k) - u]\n" + start("u = 0"),
        "u",
        lambda t, x, k: where(t > k, 1 - exp(k - t), 0),
    ),
    "a narrow smooth pulse": (
        T + "equations: [u_t = k*1e5*exp(-((t - 0.9)*1e5)^2)]\n" + start("u = 1"),
        "u",
        lambda t, x, k: 1 + k * pi**0.5 * (t > 0.9),
    ),
    "a square wave": (
        T + "equations: ['u_t = sign(sin(7*k*t))']\n" + start("u = 0"),
        "u",
        lambda t, x, k: np.arccos(cos(7 * k * t)) / (7 * k),
    ),
    "events, one at the start and one at an unknown time": (
        T + "equations: [u_t = -u]\nevents: [{times: [0, k], set: u = u + k}]\n" + start("u = 0"),
        "u",
        lambda t, x, k: k * exp(-t) * (t > 0) + k * exp(k - t) * (t > k),
    ),
    "a running integral": (
        T + "equations: [u_t = -40*k*u]\n" + start("u = 1"),
        "integral(u, t, 0, t)",
        lambda t, x, k: (1 - exp(-40 * k * t)) / (40 * k),
    ),
    "a periodic steady state": (
        T + "equations: [u_t = cos(pi*t) - k*u]\nconditions: [periodic: t]\n",
        "u",
        lambda t, x, k: (k * cos(pi * t) + pi * sin(pi * t)) / (k**2 + pi**2),
    ),
    "a thin layer": (
        X + "equations: [u_xx = (200*k)^2*u]\n" + ends("u = 1", "u = 0"),
        "u",
        lambda t, x, k: exp(-200 * k * x),
    ),
    "a nonlinear conductivity": (
        X + "equations: ['diff(u^2*u_x, x) = 0']\n" + ends("u = 1", "u = 3*k"),
        "u",
        lambda t, x, k: (1 + (27 * k**3 - 1) * x) ** (1 / 3),
    ),
    "an interface at an unknown place": (
        X + "equations: ['diff((1 + 9*step(x - k/2))*u_x, x) = 0']\n" + ends("u = 0", "u_x = 0.1"),
        "u",
        lambda t, x, k: where(x < k / 2, x, k / 2 + (x - k / 2) / 10),
    ),
    "a stepped beam": (
        X
        + "equations: ['diff((1 + k*step(x - 0.5))*u_xx, x, 2) = 0']\n"
        + ends("[u = 0, u_x = 0]", "[u_xx = 1/(1 + k), u_xxx = 0]"),
        "u_x",
        lambda t, x, k: where(x < 0.5, x, 0.5 + (x - 0.5) / (1 + k)),
    ),
    "an axis with no condition": (
        X + "equations: [u_xx + u_x/x = k^2*u]\nconditions: [{at: x = 1, holds: u = 1}]\n",
        "u",
        lambda t, x, k: special.i0(k * x) / special.i0(k),
    ),
    "heat after a jump at the boundary": (
        TX + "equations: [u_t = k/200*u_xx]\n" + ends("u = 1", "u = 0", "u = 0"),
        "at(u, t=0.1 + 0.9*t)",
        lambda t, x, k: special.erfc(x / np.sqrt(k / 50 * (0.1 + 0.9 * t))),
    ),
    "the heat in a bar": (
        TX + "equations: [u_t = k/9*u_xx]\n" + ends("u = 0", "u = 0", "u = sin(pi*x)"),
        "integral(u, x, 0, x)",
        lambda t, x, k: (1 - cos(pi * x)) / pi * exp(-k / 9 * pi**2 * t),
    ),
    "a string": (
        TX + "equations: [u_tt = k^2*u_xx]\n" + ends("u = 0", "u = 0", "[u = sin(pi*x), u_t = 0]"),
        "u",
        lambda t, x, k: sin(pi * x) * cos(k * pi * t),
    ),
    "a periodic dispersive wave": (
        TX
        + "equations: [u_t + k/100*u_xxx = 0]\n"
        + "conditions: [periodic: x, {at: t = 0, holds: u = sin(2*pi*x)}]\n",
        "u",
        lambda t, x, k: sin(2 * pi * x + k / 100 * (2 * pi) ** 3 * t),
    ),
    "transport to the left": (
        TX
        + "equations: [u_t = k*u_x]\n"
        + "conditions: [{at: x = 1, holds: u = sin(1 + k*t)}, {at: t = 0, holds: u = sin(x)}]\n",
        "u",
        lambda t, x, k: sin(x + k * t),
    ),
    "a tank at the end of a bar": (
        "domain: {t: [0, 2], x: [0, 1]}\nfields: {u: [t, x], c: [t]}\n"
        "equations: [u_t = k*u_xx, c_t = -k*c]\n"
        + ends("u = c", "u_x = -tan(1)*u", "[u = cos(x), c = 1]"),
        "u + c",
        lambda t, x, k: (cos(x) + 1) * exp(-k * t),
    ),
    "an event in space": (
        TX
        + "equations: [u_t = k/9*u_xx]\nevents: [{times: [0.7], set: u = u + sin(pi*x)}]\n"
        + ends("u = 0", "u = 0", "u = 0"),
        "u",
        lambda t, x, k: (t > 0.7) * sin(pi * x) * exp(-k / 9 * pi**2 * (t - 0.7)),
    ),
}


def problem_of(folder, text, of="u", answer=lambda t, x, k: 1 + t + x):
    t, x = np.linspace(0, 2, 23), np.linspace(0, 1, 23)[np.arange(23) * 7 % 23] ** 2
    text += "parameters: {k: 'normal(1, 0.1)'}\n"
    text += f"observations: [{{file: data.csv, column: y, of: '{of}', sigma: 1}}]"
    return with_data(folder, text, t=t, x=x, y=answer(t, x, 1.0)).problem, t, x


@pytest.mark.parametrize("case", CASES)
@np.errstate(all="ignore")
def test_values_and_slopes_match_a_closed_form(tmp_path, case):
    text, of, answer = CASES[case]
    problem, t, x = problem_of(tmp_path, text, of, answer)
    equations, (observation,) = Equations(problem), problem.observations
    resolution = replace(equations.first_resolution(), time_tolerance=1e-5, space_tolerance=1e-5)
    model = Model(
        equations, resolution, [Output(0, observation.of, observation.data.points, {})], 500
    )
    w = np.array([[0.3], [-1.1], [0.31]])
    for _ in range(4 * any(resolution.edges)):
        model = model.at(model.adapted(w))
    k = 1 + 0.1 * w[:, 0]
    expected, moved = (answer(t[:, None], x[:, None], k + 0.1 * step) for step in (0, 1e-6))
    values, slopes = model.linearise(w, np.array([0]))
    size = np.abs(expected).max()
    np.testing.assert_allclose(values, expected, atol=1e-4 * size)
    np.testing.assert_allclose(slopes[:, 0], (moved - expected) / 1e-6, atol=1e-3 * size)
    np.testing.assert_allclose(model.predict(w, leader=w[0]), expected, atol=5e-4 * size)


@np.errstate(all="ignore")
def test_a_front_far_thinner_than_an_element_is_stable_and_keeps_its_mass(tmp_path):
    text = TX + "equations: ['u_t = diff(1e-4*exp(9*u)*u_x, x)']\n"
    text += ends("1e-4*exp(9*u)*u_x = -k/4", "u_x = 0", "u = 0")
    problem, t, _ = problem_of(tmp_path, text, "integral(u, x, 0, 1)", lambda t, x, k: k * t / 4)
    equations, (observation,) = Equations(problem), problem.observations
    outputs = [Output(0, observation.of, observation.data.points, {})]
    mass = Model(equations, equations.first_resolution(), outputs, 500).predict(np.zeros((1, 1)))
    np.testing.assert_allclose(mass[:, 0], t / 4, atol=1e-3)


@np.errstate(all="ignore")
def test_a_blow_up_spoils_only_its_own_later_values(tmp_path):
    problem, t, _ = problem_of(tmp_path, T + "equations: [u_t = k*u^2]\n" + start("u = 1"))
    equations, (observation,) = Equations(problem), problem.observations
    outputs = [Output(0, observation.of, observation.data.points, {})]
    values = Model(equations, equations.first_resolution(), outputs, 500).predict(
        np.array([[0.5], [-8.0]])
    )
    np.testing.assert_allclose(values[:, 1], 1 / (1 - 0.2 * t), rtol=1e-4)
    assert (np.isnan(values[:, 0]) == (t > 1 / 1.05)).all()


@pytest.mark.parametrize(("source", "is_finite"), [("u^2", False), ("9*u", True)])
def test_on_a_mesh_a_blow_up_is_left_early_and_mere_growth_is_not(tmp_path, source, is_finite):
    text = TX + f"equations: [u_t = k*u_xx + {source}]\n" + ends("u_x = 0", "u_x = 0", "u = 1")
    equations = Equations(problem_of(tmp_path, text)[0])
    model = Model(equations, equations.first_resolution(), [], 500)
    batch = equations.batch(0, model.unknowns.values(np.zeros((1, 1, 1))), (1, 1))
    solution = model.solvers[0].solve(batch, model.resolution, np.inf, 500, False)
    last = solution.steps.nodes[-1, -1].mean()
    assert solution.reach == pytest.approx(2 if is_finite else 1, rel=0.01)
    assert last == pytest.approx(exp(18), rel=0.01) if is_finite else last < 1e6


@pytest.mark.parametrize(
    ("text", "missing", "surplus"),
    [
        (T + "equations: [u_tt = -k*u]\n" + start("u_t = 0"), ["u at t = 0"], 0),
        (TT + "equations: [u_t = -k*u, u + v = 1]\n" + start("u = 1", "v = 0"), [], 1),
        (X + "equations: [u_xx = k]\n" + ends("u_x = 0", "u_x = 1"), ["u at x = 1"], 1),
        (
            X + "equations: [u_xxxx = k]\n" + ends("u = 0", "u = 0"),
            ["u_x at x = 0", "u_x at x = 1"],
            0,
        ),
        (TX + "equations: [u_t = -k*u_x]\n", ["u at t = 0", "u at x = 0"], 0),
        (TX + "equations: [u_t = k*u_x]\n", ["u at t = 0", "u at x = 1"], 0),
        (
            TX + "equations: [u_t = k*u_xx]\nconditions: [{at: x = 0, holds: [u = 0, u_x = 1]}]\n",
            ["u at t = 0", "u at x = 1"],
            1,
        ),
    ],
)
def test_missing_and_surplus_conditions_are_found(tmp_path, text, missing, surplus):
    problem = problem_of(tmp_path, text)[0]
    (structure,) = Equations(problem).structures
    assert [one.name for one in structure.missing] == missing
    assert len(structure.surplus) == surplus
    assert all(f"  {name}: " in describe_solver(problem) for name in missing)


def test_what_it_cannot_take_is_refused_with_the_reason(tmp_path):
    text = (
        "domain: {t: [0, 2], x: [0, 1]}\nfields: {u: [t, x], c: [t, x]}\nequations: [u_t = "
        "k*c*u_xx]\n"
    )
    problem = problem_of(tmp_path, text)[0]
    with pytest.raises(Unsuitable, match="c is an unknown function of more than one coordinate"):
        Equations(problem)
    assert "network, since" in describe_solver(problem)


def test_an_unknown_functions_prior_has_materns_covariance(tmp_path):
    text = "domain: {x: [0, 1]}\nfields: {u: [x], f: {of: [x], mean: 3, sd: 2, length: 0.1}}\n"
    problem = problem_of(tmp_path, text + "equations: [u_xx = k*f]\n" + ends("u = 0", "u = 0"))[0]
    function = Equations(problem).priors.functions["f"]
    means, sds = function.law(200, *torch.tensor([[3.0], [2.0], [0.1]]).double().numpy())
    basis, gaps = (
        function.series(200).basis(np.linspace(0.4, 0.7, 7)),
        np.linspace(0, 3, 7) * 5**0.5,
    )
    np.testing.assert_allclose(basis @ means, 3)
    np.testing.assert_allclose(
        basis * sds**2 @ basis[0], 4 * (1 + gaps + gaps**2 / 3) * exp(-gaps), atol=1e-3
    )
