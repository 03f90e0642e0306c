"""The expression language, from text to values and derivatives on tensors."""

import math
import re
from contextlib import suppress

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sympy import Symbol

from bpinn_cli.errors import InputError
from bpinn_cli.problem.language.calculus import Jet, Space, is_affine, show
from bpinn_cli.problem.language.expressions import Parser, field_symbols
from bpinn_cli.problem.language.formula import evaluate
from bpinn_cli.problem.language.functions import FUNCTIONS

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)

SPACE = Space(("t", "x", "y"), {"u": ("t", "x", "y"), "v": ("t", "x", "y"), "k": ("x",)})
X = torch.linspace(0.11, 0.93, 7, dtype=torch.float64)


def parser(space=SPACE, parameters=("a",)):
    return Parser(space, field_symbols(space) | {name: Symbol(name) for name in parameters})


def on_x(text):
    return evaluate(parser().scalar(text), {"x": X}, X)


def derivatives(function, count):
    x = X.clone().requires_grad_()
    value = function(x)
    for _ in range(count):
        yield value.detach()
        # The zero term keeps the graph alive where a derivative is constant.
        (value,) = torch.autograd.grad((value + 0 * x.exp()).sum(), x, create_graph=True)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_and_four_derivatives_match_autograd(name):
    special = {"ln": torch.log, "step": lambda z: (1 + z.sign()) / 2}
    function = special.get(name) or getattr(torch, name)
    shift = 0 if name in ("log", "ln", "log10", "sqrt") else 0.4
    text = f"{name}(x^2 - {shift})"
    count = 1 if name == "step" else 5
    for order, expected in enumerate(derivatives(lambda x: function(x**2 - shift), count)):
        torch.testing.assert_close(on_x(f"diff({text}, x, {order})" if order else text), expected)
    at_a_number = function(torch.tensor(0.3, dtype=torch.float64))
    assert parser().number(f"{name}(3/10)") == pytest.approx(float(at_a_number), rel=1e-14)


@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("max(x^3, 0.2, 0.5 - x)", lambda x: (x**3).clamp(min=0.2).maximum(0.5 - x)),
        ("min(0.3, sin(x))", lambda x: x.sin().clamp(max=0.3)),
        ("2^x + x^x + x^-1.5", lambda x: 2**x + x**x + x**-1.5),
        ("abs(x - 0.5)^3", lambda x: (x - 0.5).abs() ** 3),
        ("sum(sin(j*x)/j, j, 1, 2)", lambda x: x.sin() + (2 * x).sin() / 2),
    ],
)
def test_compound_expressions_match_autograd(text, function):
    for order, expected in enumerate(derivatives(function, 3)):
        torch.testing.assert_close(on_x(f"diff({text}, x, {order})" if order else text), expected)


def test_min_and_max_are_exact_beside_very_different_sizes():
    assert torch.equal(on_x("min(x, 1e30)"), X)
    assert on_x("max(-x, 1e-30)").tolist() == [1e-30] * len(X)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("-2^2", -4),
        ("2^3^2", 512),
        ("2**-1 + 1/4", 0.75),
        ("1e-3 + 1.E2 + .5", 100.501),
        ("2\u00d710⁻³ \u2212 3² \u2013 π", 2e-3 - 9 - math.pi),
        ("(-1)^1001", -1),
        ("sum(1/j^2, j, 1, 300)", math.fsum(1 / j**2 for j in range(1, 301))),
        ("sum(sum(i*j, i, 1, j), j, 1, 3)", 25),
        ("dot([1, 2], [[1, 2], [3, 4]]*[1, 1])", 17),
    ],
)
def test_numbers(text, value):
    assert parser().number(text) == pytest.approx(value, rel=1e-14)


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("u_xxt", "diff(u, t, x, 2)"),
        ("u(t, x, y) + k_x(x)", "u + diff(k, x)"),
        ("laplacian(u)", "u_xx + u_yy"),
        ("div(k*grad(u))", "k*u_xx + k_x*u_x + k*u_yy"),
        ("div([[1, 2], [3, 4]]*grad(u))", "u_xx + 5*u_xy + 4*u_yy"),
        ("grad(u)*grad(v)", "u_x*v_x + u_y*v_y"),
        ("diff(sin(u)*x, x)", "x*cos(u)*u_x + sin(u)"),
        ("diff(k, t)", "0"),
    ],
)
def test_calculus(text, same):
    assert parser().scalar(text) == parser().scalar(same)


def test_a_vector_equation_has_a_residual_for_each_component():
    def shown(text):
        return [show(residual) for residual in parser().residuals(text)]

    assert shown("diff([u, v], t) = laplacian([u, v])") == [
        "u_t - u_xx - u_yy",
        "v_t - v_xx - v_yy",
    ]
    assert shown("grad(u) == 0.0") == ["u_x", "u_y"]
    assert shown("0 = grad(u)") == ["-u_x", "-u_y"]


def test_coordinates_with_long_names():
    space = Space(("t", "depth", "x_1"), {"c": ("t", "depth", "x_1")})
    for along in [("depth",), ("depth", "depth"), ("depth", "t", "x_1")]:
        assert parser(space).scalar(str(Jet("c", along))) == Jet("c", along).symbol


@pytest.mark.parametrize("name", ["lambda", "E", "I", "S", "N", "e", "gamma", "in", "θ", "u_x"])
def test_a_declared_name_means_only_itself(name):
    assert parser(parameters=[name]).scalar(f"2*{name}") == 2 * Symbol(name)


@pytest.mark.parametrize(
    ("text", "affine"), [("x*u_x + 1", True), ("u*u_x", False), ("sign(u)", False)]
)
def test_is_affine(text, affine):
    assert is_affine(parser().scalar(text), [Jet("u").symbol, Jet("u", ("x",)).symbol]) is affine


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("du/dt", "Write derivatives as u_t"),
        ("∂u/∂t", "Write derivatives as u_t"),
        ("u''", "Write derivatives as u_t"),
        ("uxx", "Did you mean 'u_xx'?"),
        ("u_z", "along t, x, y"),
        ("a_x", "a does not depend on x"),
        ("k_t", "k does not depend on t"),
        ("2x", "as in 2*x"),
        ("2(x + 1)", "a * is missing"),
        ("a(x + 1)", "'a' is not a function"),
        ("u(0, x, y)", "'at: x = 0'"),
        ("0,5*u", "decimals with a point"),
        ("e^x", "exp(x)"),
        ("Sin(x)", "Did you mean 'sin'?"),
        ("sin(x, y)", "wrong number of arguments"),
        ("grad(u) + 1", "a vector of 2 and a single value"),
        ("[[1, 2], [3]]", "equally long"),
        ("diff(u_xxx, x, 2)", "up to order 4"),
        ("div(step(x - t)*grad(u))", "no derivative at its jump"),
        ("(-1)^x", "must be positive"),
        ("u/0", "infinite, complex or undefined"),
        ("sqrt(-1)", "infinite, complex or undefined"),
        ("erfc(1e300)", "out of range"),
        ("9^9^9", "out of range"),
        ("exp(999^3*log(2*x))", "out of range"),
        ("x^100000", "exponents are limited"),
        ("sum(x, j, 1, 1e9)", "at most 10,000 terms"),
        ("sum(sum(sum(i*j*m, i, 1, 99), j, 1, 99), m, 1, 99)", "steps to expand"),
        pytest.param("x + " * 3000 + "x", "longer than 10,000", id="long"),
        pytest.param("-" * 5000 + "x", "too many parts", id="chain"),
        pytest.param("tanh(" * 70 + "x" + ")" * 70, "nested more than", id="deep"),
        pytest.param(
            f"diff({'*'.join(f'(x + {i})' for i in range(200))}, x)", "expands to", id="product"
        ),
    ],
)
def test_a_mistake_is_explained(text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parser().parse(text)


@pytest.mark.parametrize(
    "text", ["open({!r}, 'w')", "__import__('os').mkdir({!r})", "sin({!r})", "x.__class__"]
)
def test_python_is_not_run(text, tmp_path):
    with pytest.raises(InputError):
        parser().parse(text.format(str(tmp_path / "made")))
    assert not any(tmp_path.iterdir())


def _extend(parts):
    pairs = st.tuples(parts, parts)
    return st.one_of(
        pairs.map(lambda p: (f"({p[0][0]} - {p[1][0]})", p[0][1] - p[1][1])),
        pairs.map(lambda p: (f"{p[0][0]}*{p[1][0]}", p[0][1] * p[1][1])),
        pairs.map(lambda p: (f"max({p[0][0]}, {p[1][0]})", p[0][1].maximum(p[1][1]))),
        parts.map(lambda p: (f"(1/(1 + ({p[0]})^2))", 1 / (1 + p[1] ** 2))),
        parts.map(lambda p: (f"tanh(-{p[0]})", (-p[1]).tanh())),
    )


_numbers = (st.integers(0, 9) | st.floats(1e-6, 3)).map(lambda n: (repr(n), n + 0 * X))


@seeded
@given(st.recursive(st.just(("x", X)) | _numbers, _extend, max_leaves=8))
def test_random_expressions_have_the_right_value(case):
    text, expected = case
    torch.testing.assert_close(on_x(text), expected, rtol=1e-10, atol=1e-10)


_tokens = ["u", "u_x", "x", "0", "1e3", "diff(", "grad(", "div(", "sum(", "max(", *"+-*/^,.()[]²="]


@seeded
@given(st.lists(st.sampled_from(_tokens), max_size=8).map("".join) | st.text(max_size=12))
def test_any_text_is_an_equation_in_known_symbols_or_an_input_error(text):
    with suppress(InputError):
        for residual in parser().residuals(f"u_t = {text}"):
            assert all(symbol.name[0] in "atxyuvk" for symbol in residual.free_symbols)
