"""Priors against scipy's distributions."""

import math
import re

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sympy import Symbol

from bpinn_cli.errors import InputError
from bpinn_cli.problem.language.calculus import Space
from bpinn_cli.problem.language.expressions import Parser
from bpinn_cli.problem.priors import parse_prior

LAWS = {
    "normal(1, 1/2)": stats.norm(1, 0.5),
    "HalfNormal(3)": stats.halfnorm(scale=3),
    "lognormal(log(1e-3), 2)": stats.lognorm(2, scale=1e-3),
    "uniform(-1, pi)": stats.uniform(-1, 1 + math.pi),
    "loguniform(1e-4, 10)": stats.loguniform(1e-4, 10),
    "normal(1, 0.5, lower=0)": stats.truncnorm(-2, np.inf, 1, 0.5),
    "normal(1, 2, upper=0)": stats.truncnorm(-np.inf, -0.5, 1, 2),
    "normal(0, 1, upper=2, lower=-1)": stats.truncnorm(-1, 2),
    "normal(0, 1, lower=12)": stats.truncnorm(12, np.inf),
    "normal(0, 1, lower=-21, upper=-20)": stats.truncnorm(-21, -20),
    "cauchy(1, 2)": stats.cauchy(1, 2),
    "halfcauchy(2.5)": stats.halfcauchy(scale=2.5),
    "student_t(4, 1, 2)": stats.t(4, 1, 2),
    "exponential(3)": stats.expon(scale=3),
    "gamma(2, 10)": stats.gamma(2, scale=10),
    "gamma(0.5, 1)": stats.gamma(0.5),
    "beta(2, 5)": stats.beta(2, 5),
}


def prior(text):
    return parse_prior(text, Parser(Space((), {}), {}))


def tensor(*values):
    return torch.tensor(values, dtype=torch.float64)


@pytest.mark.parametrize("text", LAWS)
def test_quantiles_and_density(text):
    law, z = LAWS[text], np.linspace(-5, 5, 21)
    value, slope = prior(text).value_and_slope(torch.from_numpy(z))
    expected = np.where(z < 0, law.ppf(stats.norm.cdf(z)), law.isf(stats.norm.sf(z)))
    np.testing.assert_allclose(value, expected, rtol=1e-8, atol=1e-14)
    np.testing.assert_allclose(slope, stats.norm.pdf(z) / law.pdf(expected), rtol=1e-7)


@pytest.mark.parametrize("text", LAWS)
def test_the_slope_is_the_derivative(text):
    z = tensor(-4, -1, 0, 0.2, 3, 9, 50 if prior(text).base == "normal" else 20).requires_grad_()
    value, slope = prior(text).value_and_slope(z)
    torch.testing.assert_close(torch.autograd.grad(value.sum(), z)[0], slope, rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize(
    "text", ["HalfNormal(3)", "normal(1, 0.5, lower=0)", "normal(0, 1, lower=12)"]
)
def test_data_can_pull_a_bounded_normal_far_into_its_tail(text):
    z = tensor(10, 30, 36.9, 37.2, 40, 100, 1000)
    law = LAWS[text] if "lower" in text else stats.truncnorm(0, np.inf, scale=3)
    np.testing.assert_allclose(law.logsf(prior(text).value(z)), stats.norm.logsf(z), rtol=1e-8)


def test_a_half_normal_stays_above_zero():
    z = tensor(-6, -10, -30)
    expected = stats.norm.cdf(z) / stats.halfnorm.pdf(0, scale=3)
    np.testing.assert_allclose(prior("halfnormal(3)").value(z), expected, rtol=1e-10)


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(-50, 999), st.integers(3, 999))
def test_a_bound_at_zero_survives_rounding(mean, sd):
    above = prior(f"normal({mean / 100}, {sd / 100}, lower=0)")
    below = prior(f"normal({-mean / 100}, {sd / 100}, upper=0)")
    z = tensor(-500, -40, -9, 0, 9)
    assert above.is_positive and not below.is_positive
    assert (above.value(z) >= 0).all() and (below.value(-z) <= 0).all()
    torch.testing.assert_close(above.value(z), -below.value(-z))


@pytest.mark.parametrize("text", LAWS)
def test_standard_inverts_value_within_the_support(text):
    z, law = torch.linspace(-5, 5, 21, dtype=torch.float64), prior(text)
    np.testing.assert_allclose(law.standard(law.value(z)), z, atol=1e-6)
    np.testing.assert_allclose(law.bounds, LAWS[text].support(), atol=1e-14)
    beyond = law.standard(tensor(law.bounds[0] - 1, law.bounds[1] + 1))
    assert beyond.tolist() == [-37, 37]


@pytest.mark.parametrize(
    ("text", "sides"),
    [
        *((text, (-1, 1)) for text in ("cauchy(1, 2)", "halfcauchy(2.5)", "student_t(4, 1, 2)")),
        *((text, (-1, 1)) for text in ("exponential(3)", "gamma(2, 10)", "HalfNormal(3)")),
        ("beta(2, 5)", (-1,)),
    ],
)
def test_far_tails(text, sides):
    for z in (side * tensor(8, 15, 25, 36) for side in sides):
        value = prior(text).value(z)
        np.testing.assert_allclose(prior(text).standard(value), z, rtol=1e-8)
        tail = LAWS[text].sf(value) if z[0] > 0 else LAWS[text].cdf(value)
        np.testing.assert_allclose(tail, stats.norm.sf(z.abs()), rtol=1e-6)


@pytest.mark.parametrize(
    "text",
    [
        *("normal(a, a)", "lognormal(log(a), a)", "halfnormal(a)", "uniform(1, a + 1)"),
        *("normal(1, a, lower=0)", "normal(0, a, lower=-1, upper=a)", "loguniform(1, a + 1)"),
        *("cauchy(a, a)", "halfcauchy(a)", "exponential(a)", "student_t(a, 0, 1)"),
        *("gamma(a, 2)", "beta(2, a)"),
    ],
)
def test_a_prior_given_its_parameters_is_the_prior_with_those_numbers(text):
    dependent = parse_prior(text, Parser(Space((), {}), {"a": Symbol("a")}))
    z, a = tensor(-2, 0.3, 1.5), tensor(0.7, 3, -0.5)[:, None]
    values = dependent.given({"a": a}).value(z)
    for row, number in zip(values, ("0.7", "3"), strict=False):
        torch.testing.assert_close(row, prior(re.sub(r"\ba\b", number, text)).value(z))
    assert values[2].isnan().all()
    torch.testing.assert_close(dependent.given({"a": a[:2]}).standard(values[:2]), z.expand(2, 3))
    assert torch.autograd.gradcheck(
        lambda a: dependent.given({"a": a}).value(z), a[:2].requires_grad_()
    )


def test_only_the_unbounded_normal_is_gaussian():
    assert [text for text in LAWS if prior(text).is_gaussian] == ["normal(1, 1/2)"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0.5", "goes under 'constants'"),
        ("log_normal(0, 1)", "Did you mean 'lognormal'?"),
        ("normal(0)", "write normal(mean, sd)"),
        ("uniform(0, 1, lower=0)", "write uniform(a, b)"),
        ("normal(0, 0)", "must be positive"),
        ("gamma(0, 1)", "the shape in 'gamma(0, 1)' must be positive"),
        ("exponential(-1)", "must be positive"),
        ("student_t(3, 1)", "write student_t(df, centre, scale)"),
        ("uniform(1, 1)", "needs a < b"),
        ("loguniform(0, 1)", "needs 0 < a < b"),
        ("normal(0, 1, lower=2, upper=1)", "no probability"),
        ("lognormal(1000, 100)", "those of the logarithm"),
    ],
)
def test_a_mistake_is_explained(text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        prior(text)
