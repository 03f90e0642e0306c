"""The exact solver in the plane against closed forms, with every unknown held at a given value."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special
from support import with_data

from bpinn_cli.numerics.sparse_systems import Pattern
from bpinn_cli.solvers.elements.reduced import Reduction
from bpinn_cli.solvers.exact.description import describe_solver
from bpinn_cli.solvers.exact.model import Equations, Model, Output
from bpinn_cli.solvers.exact.structure import Unsuitable

pi, exp, log, sin, cos, where, hypot = np.pi, np.exp, np.log, np.sin, np.cos, np.where, np.hypot
BOX = "domain: {x: [0, 1], y: [0, 1]}\n"
SQUARE = BOX + "fields: {u: [x, y]}\n"
WIDE = "domain: {x: [-1, 1], y: [-1, 1]}\nfields: {u: [x, y]}\n"
RING = (
    "domain: {ball: {coordinates: [x, y], radius: 1}}\nfields: {u: [x, y]}\n"
    "shapes: {bore: 'disc([0, 0], 0.3)', core: 'disc([0, 0], 0.6)', all: 'disc([0, 0], 1)'}\n"
    "holes: [bore]\n"
)
IN_TIME = "domain: {t: [0, 0.5], x: [0, 1], y: [0, 1]}\nfields: {u: [t, x, y]}\n"
LAPLACE = "equations: [laplacian(u) = 0]\n"
HUMP = "sin(pi*x)*sin(pi*y)"


def given(*pairs):
    return "conditions:\n" + "".join(f"  - at: {at}\n    holds: {holds}\n" for at, holds in pairs)


def hump(x, y):
    return sin(pi * x) * sin(pi * y)


def layers(r, k):
    """From 1 at r = 0.3, through conductivities 5 k and 2, to a film of coefficient 3 at r = 1."""
    inner, outer = log(np.minimum(r, 0.6) / 0.3) / (5 * k), log(np.maximum(r, 0.6) / 0.6) / 2
    return 1 - (inner + outer) / (log(2) / (5 * k) + log(1 / 0.6) / 2 + 1 / 3)


# Each has the parameter k, what is measured, and the answer as a function of (t, x, y, k).
STEADY = {
    "a flux through a curved edge": (
        RING + LAPLACE + given(("bore", "normal_diff(u) = k"), ("elsewhere", "u = 0")),
        "u",
        lambda t, x, y, k: -0.3 * k * log(hypot(x, y)),
    ),
    "a narrow well, in a map's coordinates": (
        "domain: {ball: {coordinates: [x, y], radius: 1000, centre: [512000, 5403000]}}\n"
        + "fields: {u: [x, y]}\nshapes: {well: 'disc([512000, 5403000], 0.1)'}\nholes: [well]\n"
        + LAPLACE
        + given(("well", "normal_diff(u) = 10*k"), ("elsewhere", "u = 0")),
        "u",
        lambda t, x, y, k: -k * log(hypot(x - 512000, y - 5403000) / 1000),
    ),
    "two layers, and a film on the outer one": (
        RING
        + "definitions: {c: 2*inside(all) + (5*k - 2)*inside(core)}\n"
        + "equations: [div(c*grad(u)) = 0]\n"
        + given(("bore", "u = 1"), ("elsewhere", "-c*normal_diff(u) = 3*u")),
        "u",
        lambda t, x, y, k: layers(hypot(x, y), k),
    ),
    "a slanted step, measured by its flux": (
        SQUARE
        + "definitions: {s: x + y/2 - 0.7, c: 1 + 4*k*step(s)}\n"
        + "equations: [div(c*grad(u)) = 0]\n"
        + given(("boundary", "u = k*s/c")),
        "c*u_x + u",
        lambda t, x, y, k: k + k * (s := x + y / 2 - 0.7) / (1 + 4 * k * (s > 0)),
    ),
    "a round step": (
        WIDE
        + "equations: ['laplacian(u) = 4*k*step(0.5 - sqrt(x^2 + y^2))']\n"
        + given(("boundary", "u = k*log(4*(x^2 + y^2))/4")),
        "u",
        lambda t, x, y, k: k * where((r := x**2 + y**2) < 0.25, r - 0.25, log(4 * r) / 4),
    ),
    "a re-entrant corner": (
        WIDE
        + "shapes: {cut: 'rectangle([0, 0], [-1, -1])'}\nholes: [cut]\n"
        + "definitions: {r: sqrt(x^2 + y^2), a: 2*atan((y - x)/(sqrt(2)*r + x + y))}\n"
        + LAPLACE
        + given(("cut", "u = 0"), ("elsewhere", "u = k*r^(2/3)*cos(2*a/3)")),
        "u",
        lambda t, x, y, k: k * (((x + 1j * y) * exp(-1j * pi / 4)) ** (2 / 3)).real,
    ),
    "a boundary layer": (
        SQUARE
        + "equations: [60*k*u_x = laplacian(u)]\n"
        + given(("x = 0", "u = 0"), ("x = 1", "u = 1"), ("elsewhere", "u_y = 0")),
        "u",
        lambda t, x, y, k: exp(60 * k * (x - 1)),
    ),
    "a narrow source": (
        WIDE
        + "equations: ['-laplacian(u) = 4e4*k*exp(-1e4*(x^2 + y^2))']\n"
        + given(("boundary", "u = -k*log(x^2 + y^2)")),
        "u",
        lambda t, x, y, k: -k * (log(r := x**2 + y**2) + special.exp1(1e4 * r)),
    ),
    "the axis of a cylinder": (
        SQUARE
        + "equations: [u_xx + u_x/x + u_yy = 0]\n"
        + given(("[x = 1, y = 0, y = 1]", "u = k*(x^2 - 2*y^2)")),
        "u",
        lambda t, x, y, k: k * (x**2 - 2 * y**2),
    ),
    "a conductivity that depends on the field, and radiation": (
        SQUARE
        + "equations: [div(u*grad(u)) = 0]\n"
        + given(
            ("x = 1", "u*u_x = k*y/2 + (1 + k*y)^2 - u^4"), ("elsewhere", "u = sqrt(1 + k*x*y)")
        ),
        "u",
        lambda t, x, y, k: np.sqrt(1 + k * x * y),
    ),
    "a flux that is nonlinear in the gradient": (
        RING
        + "equations: ['div(grad(u)/sqrt(1 + u_x^2 + u_y^2)) = 0']\n"
        + "definitions: {r: sqrt(x^2 + y^2)}\n"
        + given(("boundary", "u = k/5*log(5*r/k + sqrt((5*r/k)^2 - 1))")),
        "u",
        lambda t, x, y, k: k / 5 * np.arccosh(5 * hypot(x, y) / k),
    ),
    "elasticity, on rollers and under a traction": (
        BOX
        + "fields: {u: [x, y], v: [x, y]}\n"
        + "definitions: {sx: 3*u_x + v_y, sy: u_x + 3*v_y, s: u_y + v_x}\n"
        + "equations: ['diff(s, x) + diff(sy, y) = 0', 'diff(sx, x) + diff(s, y) = 0']\n"
        + given(
            ("x = 0", "[u = 0, s = 0]"),
            ("y = 0", "[s = 0, v = 0]"),
            ("x = 1", "[s = 0, sx = 8*k]"),
            ("y = 1", "[sy = 0, s = 0]"),
        ),
        "u + 2*v",
        lambda t, x, y, k: 3 * k * x - 2 * k * y,
    ),
    "a second derivative, and a value elsewhere": (
        SQUARE + f"equations: [laplacian(u) = k*{HUMP}]\n" + given(("boundary", "u = 0")),
        "u_xx/50 + 20*at(u, x=k*x/2)",
        lambda t, x, y, k: k * hump(x, y) / 100 - 10 * k * hump(k * x / 2, y) / pi**2,
    ),
    "integrals around a hole": (
        WIDE
        + "shapes: {bore: 'disc([0, 0], 0.3)'}\nholes: [bore]\n"
        + LAPLACE
        + given(("boundary", "u = k")),
        "integral(integral(u, x, -1, 1), y, -1, 1) + integral(at(u, y=0.1), x, -1, 0)",
        lambda t, x, y, k: k * (4 - 0.09 * pi + 1 - 0.08**0.5) + 0 * x,
    ),
}
EVOLVING = {
    "cooling": (
        IN_TIME
        + "equations: [u_t = k*laplacian(u)/5]\n"
        + given(("boundary", "u = 0"), ("t = 0", f"u = {HUMP}")),
        "u",
        lambda t, x, y, k: exp(-0.4 * pi**2 * k * t) * hump(x, y),
    ),
    "a start that clashes with the boundary": (
        IN_TIME
        + "equations: [u_t = k*laplacian(u)]\n"
        + given(("x = 0", "u = 1"), ("elsewhere", "normal_diff(u) = 0"), ("t = 0", "u = 0")),
        "at(u, t=0.1 + t/2)",
        lambda t, x, y, k: (
            1
            - sum(
                2 / m * sin(m * x) * exp(-k * m**2 * (0.1 + t / 2)) for m in pi * np.arange(0.5, 9)
            )
        ),
    ),
    "a membrane": (
        IN_TIME
        + "equations: [u_tt = k^2*laplacian(u)]\n"
        + given(("boundary", "u = 0"), ("t = 0", f"[u = {HUMP}, u_t = 0]")),
        "u",
        lambda t, x, y, k: cos(2**0.5 * pi * k * t) * hump(x, y),
    ),
    "a diffusivity that changes, and an event": (
        IN_TIME
        + "equations: [u_t = k*t*laplacian(u)]\nevents: [{times: [0.25], set: u = 2*u}]\n"
        + given(("boundary", "u = 0"), ("t = 0", f"u = {HUMP}")),
        "u",
        lambda t, x, y, k: exp(-(pi**2) * k * t**2) * hump(x, y) * (1 + (t > 0.25)),
    ),
    "a travelling front, and a field that does not diffuse": (
        IN_TIME.replace("y]}\n", "y], v: [t, x, y]}\n")
        + "definitions: {w: '(1 + exp(k*(x + y) - 10*k^2*t))^-2'}\n"
        + "equations: ['u_t = laplacian(u) + 12*k^2*u*(1 - u)', v_t = u_t]\n"
        + given(("boundary", "u = w"), ("t = 0", "[u = w, v = w]")),
        "v",
        lambda t, x, y, k: (1 + exp(k * (x + y) - 10 * k**2 * t)) ** -2,
    ),
}


def problem_of(folder, text, of="u"):
    text += "parameters: {k: 'normal(1, 0.1)'}\n"
    text += f"observations: [{{file: data.csv, column: z, of: '{of}', sigma: 0.01}}]\n"
    x, y = np.add([[0.9, 0.1], [0.1, 0.9]], np.multiply([[512000], [5403000]], "512000" in text))
    return with_data(folder, text, t=[0.1, 0.4], x=x, y=y, z=[0.0, 1.0]).problem


@pytest.mark.parametrize(
    "case",
    [*STEADY, "cooling", *(pytest.param(c, marks=pytest.mark.slow) for c in [*EVOLVING][1:])],
)
@np.errstate(all="ignore")
def test_values_and_slopes_match_a_closed_form(tmp_path, case):
    text, of, answer = (STEADY | EVOLVING)[case]
    problem = problem_of(tmp_path, text, of)
    equations, points = (
        Equations(problem),
        problem.domain.interior.sobol(3 if "integ" in of else 60),
    )
    resolution = replace(equations.first_resolution(), time_tolerance=1e-4, space_tolerance=3e-5)
    model = Model(equations, resolution, [Output(0, problem.observations[0].of, points, {})], 500)
    w = np.array([[0.3], [0.31]])
    for _ in range(4):
        before, model = model.resolution.edges, model.at(model.adapted(w[:1]))
        if model.resolution.edges == before:
            break
    *t, x, y = points.numpy().T[..., None]
    expected, moved = (answer(sum(t), x, y, 1 + 0.1 * (w[:, 0] + step)) for step in (0, 1e-6))
    values, slopes = model.linearise(w[:1], np.array([0]))
    size = np.abs(expected).max()
    np.testing.assert_allclose(values, expected[:, :1], atol=3e-4 * size)
    np.testing.assert_allclose(slopes[:, 0], (moved - expected)[:, :1] / 1e-6, atol=1e-3 * size)
    np.testing.assert_allclose(model.predict(w, leader=w[0]), expected, atol=3e-4 * size)


def model_of(folder, text, of, count):
    problem = problem_of(folder, text, of)
    equations, points = Equations(problem), problem.domain.interior.sobol(count)
    resolution = replace(equations.first_resolution(), time_tolerance=1e-5)
    return Model(equations, resolution, [Output(0, problem.observations[0].of, points, {})], 500)


def assert_same(found, expected, share):
    """Values, and slopes in each unknown, whose errors no step controls."""
    for one, other, allowed in zip(found, expected, (share, 10 * share), strict=True):
        assert (np.abs(one - other).max(0) <= allowed * np.abs(other).max(0) + 1e-8).all()


@pytest.mark.parametrize(
    ("equation", "of"),
    [("div(c*grad(u)) + 9*k*u_x = -1", "u"), ("div(c*(1 + u^2)*grad(u)) = -9", "c*u_x + u^2")],
)
@np.errstate(all="ignore")
def test_adjoints_give_the_slopes_of_forward_substitutions(tmp_path, monkeypatch, equation, of):
    text = (
        BOX + f"fields: {{u: [x, y], c: {{of: [x, y], positive: true}}}}\nequations: [{equation}]\n"
    )
    text += given(("x = 0", "u = k*y"), ("[y = 0, y = 1]", "c*normal_diff(u) = -u"))
    model = model_of(tmp_path, text, f"{of} + at(u, x=k*x/2)", 4)
    z = 0.3 * np.random.default_rng(0).standard_normal((2, model.unknowns.size))
    asked = model.unknowns.centred(z), model.influences[0]
    substitutions, factor = [], Pattern.factor

    def counted(*given, **named):
        solve = factor(*given, **named)
        return lambda right: substitutions.append(right.shape[1]) or solve(right)

    monkeypatch.setattr(Pattern, "factor", counted)
    adjoint = model.linearise(*asked)
    assert max(substitutions) == 4
    monkeypatch.setattr("bpinn_cli.solvers.elements.solver.FACTORISATION", np.inf)
    assert_same(adjoint, model.linearise(*asked), 1e-6)
    assert max(substitutions) > 60


HEAT = IN_TIME + "equations: [u_t = k*laplacian(u)/5]\n"
REDUCED = {
    "a start that clashes": HEAT + given(("boundary", "u = 0"), ("t = 0", "u = k")),
    "nothing at all": HEAT + given(("[boundary, t = 0]", "u = 0")),
    "a boundary that swings, and a flux that is switched on": HEAT
    + given(
        ("x = 0", "u = y*sin(20*k*t)"),
        ("elsewhere", "normal_diff(u) = x*step(t - k/5) - u"),
        ("t = 0", "u = 0"),
    ),
    "transport, and growth": IN_TIME
    + "equations: ['u_t + 2*k*u_x = laplacian(u)/50 + 8*u + exp(-50*(x - 0.2)^2)*(1 + t)']\n"
    + given(("[x = 0, t = 0]", "u = 0"), ("elsewhere", "normal_diff(u) = 0")),
    "a small field with no rate, and one that does not diffuse": IN_TIME.replace(
        "y]}\n", "y], v: [t, x, y], w: [t, x, y]}\n"
    )
    + "equations: ['u_t = laplacian(u)/5 + 1e9*v - w_t', '1e9*laplacian(v) = k*u', 'u - w = w_t']\n"
    + given(("boundary", "[u = 0, v = 1e-9*x]"), ("t = 0", f"[u = {HUMP}, w = 0]")),
}


@pytest.mark.parametrize(
    "case", [*[*REDUCED][:2], *(pytest.param(c, marks=pytest.mark.slow) for c in [*REDUCED][2:])]
)
@np.errstate(all="ignore")
def test_a_reduced_basis_gives_the_steps_on_the_mesh(tmp_path, monkeypatch, case):
    monkeypatch.setattr(Reduction, "suits", lambda *_: True)
    model, w = model_of(tmp_path, REDUCED[case], "u", 60), np.array([[0.3], [-2.0]])
    assert not model.adapted(w).is_stiff
    whole = model.at(replace(model.resolution, is_stiff=True))
    assert_same(model.linearise(w, np.array([0])), whole.linearise(w, np.array([0])), 1e-4)


@pytest.mark.parametrize(
    ("source", "most"), [("exp(-9*(x - k*t)^2)", 300), ("k*u_t*t", 300), ("k", 4)]
)
@np.errstate(all="ignore")
def test_what_a_few_vectors_cannot_hold_is_marched_on_the_mesh(tmp_path, monkeypatch, source, most):
    monkeypatch.setattr("bpinn_cli.numerics.subspaces.MOST_VECTORS", most)
    text = IN_TIME + f"equations: [u_t = laplacian(u) + {source}]\n"
    model = model_of(tmp_path, text + given(("[boundary, t = 0]", "u = 0")), "u", 1)
    assert model.adapted(np.zeros((1, 1)), 1e-3).is_stiff


@np.errstate(all="ignore")
def test_missing_conditions_have_the_same_slopes_by_matrices(tmp_path, monkeypatch):
    model = model_of(
        tmp_path, HEAT + given(("[x = 1, y = 0, y = 1]", "normal_diff(u) + u = k")), "u", 20
    )
    model = model.at(replace(model.resolution, time_tolerance=1e-2))
    z = 0.1 * np.random.default_rng(0).standard_normal((1, model.unknowns.size))
    asked = model.unknowns.centred(z), model.influences[0][::6]
    by_matrices = model.linearise(*asked)
    monkeypatch.setattr("bpinn_cli.solvers.elements.system.FEW", np.inf)
    assert_same(by_matrices, model.linearise(*asked), 1e-6)


@pytest.mark.parametrize(
    ("text", "missing", "surplus"),
    [
        (RING + LAPLACE + given(("bore", "[u = 1, normal_diff(u) = k]")), ["u at the edge"], 1),
        (SQUARE + LAPLACE + given(("[x = 0, y = 0, y = 1]", "u = k")), ["u at x = 1"], 0),
        (IN_TIME + "equations: [u_t = k*laplacian(u)]\n", ["u at t = 0", "u at the boundary"], 0),
    ],
)
def test_missing_and_surplus_conditions_are_found(tmp_path, text, missing, surplus):
    problem = problem_of(tmp_path, text + "derived: {twice: 2*k}\n")
    (structure,) = Equations(problem).structures
    assert len(structure.surplus) == surplus
    for one, name in zip(structure.missing, missing, strict=True):
        assert one.name.startswith(name)
        assert f"  {one.name}: " in describe_solver(problem)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("equations: [u_xx = k*u_yy + u_xy]\n", "not those of diffusion"),
        ("equations: [laplacian(laplacian(u)) = k]\n", "of order 4"),
        ("equations: ['div((1 + step(x + y - k))*grad(u)) = 1']\n", "not a fixed line or circle"),
        (LAPLACE + given(("boundary", "normal_diff(u) = k*(2*x - 1)")), "fixes its level"),
        (LAPLACE + "conditions: [{periodic: x}, {at: elsewhere, holds: u = k}]\n", "periodic"),
    ],
)
def test_what_it_cannot_take_is_refused_with_the_reason(tmp_path, text, reason):
    text += "" if "conditions" in text else given(("boundary", "u = 0"))
    with pytest.raises(Unsuitable, match=reason):
        Equations(problem_of(tmp_path, SQUARE + text))
