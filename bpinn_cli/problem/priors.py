"""Priors on parameters, each written as a map from a standard normal variable."""

import ast
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from graphlib import TopologicalSorter

import torch
from sympy import Expr
from torch import Tensor

from bpinn_cli.errors import InputError, suggest
from bpinn_cli.problem import laws
from bpinn_cli.problem.language.algebra import as_number, as_scalar
from bpinn_cli.problem.language.expressions import Parser
from bpinn_cli.problem.language.formula import Formula
from bpinn_cli.problem.language.syntax import name_of, normalise, syntax_tree
from bpinn_cli.problem.laws import FAR, LAWS, TINY, Number

FAMILIES = {
    "normal": ("mean", "sd"),
    "halfnormal": ("sd",),
    "lognormal": ("mean_of_log", "sd_of_log"),
    "uniform": ("a", "b"),
    "loguniform": ("a", "b"),
    "cauchy": ("centre", "scale"),
    "halfcauchy": ("scale",),
    "student_t": ("df", "centre", "scale"),
    "exponential": ("mean",),
    "gamma": ("shape", "scale"),
    "beta": ("a", "b"),
}


@dataclass(frozen=True)
class Prior:
    """The law of x, or of exp(x) when `logarithmic`, for x = location + scale * base.

    The base is a standard normal truncated to [lower, upper], or one of `LAWS` with its `shape`.
    """

    text: str
    base: str
    location: Number
    scale: Number
    lower: Number = -math.inf
    upper: Number = math.inf
    logarithmic: bool = False
    shape: tuple[Number, ...] = ()

    @property
    def is_located(self) -> bool:
        """Whether it is an unbounded normal, or a lognormal."""
        ends = (self.lower, self.upper)
        return self.base == "normal" and all(isinstance(e, float) and math.isinf(e) for e in ends)

    @property
    def is_gaussian(self) -> bool:
        return self.is_located and not self.logarithmic

    @property
    def is_positive(self) -> bool:
        return self.bounds[0] >= 0

    @property
    def bounds(self) -> tuple[float, float]:
        """The support."""
        ends = (self.lower, self.upper) if self.base == "normal" else LAWS[self.base].support
        low, high = (self.location + self.scale * end for end in ends)
        return (_exp(low), _exp(high)) if self.logarithmic else (low, high)

    def value(self, standard: Tensor) -> Tensor:
        """The parameter that has the same quantile as the standard normal variable."""
        return self.value_and_slope(standard)[0]

    def standard(self, value: Tensor) -> Tensor:
        """The inverse of `value`. What lies on or beyond a bound is `FAR` sd out."""
        x = ((value.clamp(min=0).log() if self.logarithmic else value) - self.location) / self.scale
        if self.base != "normal":
            x = LAWS[self.base].standard(x, *self.shape)
        elif not self.is_located:
            x = laws.truncated_normal_standard(x, self.lower, self.upper).where(x == x, x)
        return x.nan_to_num(math.nan, FAR, -FAR)

    def value_and_slope(self, standard: Tensor) -> tuple[Tensor, Tensor]:
        if self.is_located:
            base, slope = standard, torch.ones_like(standard)
        elif self.base == "normal":
            base, slope = laws.truncated_normal(standard, self.lower, self.upper)
        else:
            base, slope = LAWS[self.base].quantile(standard, *self.shape)
        value = self.location + self.scale * base
        if self.logarithmic:
            return value.exp(), value.exp() * self.scale * slope
        return value, self.scale * slope


@dataclass(frozen=True)
class DependentPrior:
    """A prior whose arguments, or whose `limits` (lower= and upper=), use other parameters."""

    text: str
    family: str
    arguments: tuple[Expr, ...]
    limits: tuple[tuple[str, Expr], ...] = ()

    @cached_property
    def parents(self) -> tuple[str, ...]:
        return tuple(sorted({s.name for part in self._expressions for s in part.free_symbols}))

    @property
    def is_located(self) -> bool:
        return self.family in ("normal", "lognormal") and not self.limits

    @property
    def is_gaussian(self) -> bool:
        return False

    @property
    def is_positive(self) -> bool:
        return self.bounds[0] >= 0

    @property
    def bounds(self) -> tuple[float, float]:
        """What holds its support whatever the other parameters are."""
        stated = dict(self.limits)
        if self.family.endswith("uniform"):
            stated = dict(zip(("lower", "upper"), self.arguments, strict=True))
        known = {end: float(limit) for end, limit in stated.items() if limit.is_number}
        is_signed = self.family in ("normal", "uniform", "cauchy", "student_t")
        return (
            known.get("lower", -math.inf if is_signed else 0.0),
            known.get("upper", 1.0 if self.family == "beta" else math.inf),
        )

    @property
    def _expressions(self) -> list[Expr]:
        return [*self.arguments, *(limit for _, limit in self.limits)]

    @cached_property
    def _formula(self) -> Formula:
        return Formula(self._expressions)

    def __getstate__(self) -> dict[str, object]:
        # A formula is made of closures, which cannot be sent to another process.
        return {key: value for key, value in vars(self).items() if key != "_formula"}

    def given(self, values: Mapping[str, Tensor]) -> Prior:
        """Its numbers are tensors that broadcast, and its scale is NaN where they are invalid."""
        like = values[self.parents[0]]
        numbers = [torch.as_tensor(n, dtype=like.dtype).to(like) for n in self._formula(values)]
        count = len(self.arguments)
        limits = dict(zip(dict(self.limits), numbers[count:], strict=True))
        prior = _build(self.text, self.family, numbers[:count], limits)
        scale = torch.as_tensor(prior.scale, dtype=like.dtype).to(like)
        valid = (scale > 0) & (prior.location == prior.location) & (prior.lower < prior.upper)
        for shape in prior.shape:
            valid = valid & (shape > 0)
        location = torch.as_tensor(prior.location, dtype=like.dtype).to(like)
        return replace(prior, location=location, scale=scale.where(valid, math.nan))


type Priors = Mapping[str, Prior | DependentPrior]


def values_of(priors: Priors, standard: Tensor) -> dict[str, Tensor]:
    """Each one's value (...) from standard normals (..., len(priors))."""
    columns = dict(zip(priors, standard.unbind(-1), strict=True))
    parents = {n: p.parents if isinstance(p, DependentPrior) else () for n, p in priors.items()}
    values: dict[str, Tensor] = {}
    given: dict[DependentPrior, Prior] = {}
    for name in TopologicalSorter(parents).static_order():
        if isinstance(prior := priors[name], DependentPrior):
            if prior not in given:
                given[prior] = prior.given(values)
            prior = given[prior]
        values[name] = prior.value(columns[name])
    return {name: values[name] for name in priors}


def independent(priors: Priors) -> dict[str, Prior]:
    """For methods that have refused priors that depend on parameters."""
    plain = {name: prior for name, prior in priors.items() if isinstance(prior, Prior)}
    assert len(plain) == len(priors), "a prior depends on other parameters"
    return plain


def names_a_prior(text: str) -> bool:
    head, bracket, _ = text.partition("(")
    return bool(bracket) and head.strip().casefold() in FAMILIES


def parse_prior(text: str, parser: Parser) -> Prior | DependentPrior:
    text = normalise(text)
    call = syntax_tree(text)
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
        raise InputError(
            f"'{text[:80]}' is not a prior such as normal(0, 1). "
            "A known number goes under 'constants'."
        )
    family = name_of(call.func.id).casefold()
    if family not in FAMILIES:
        raise InputError(f"unknown prior '{family}'.{suggest(family, FAMILIES)}")
    arguments = tuple(as_scalar(parser.evaluate(argument)) for argument in call.args)
    limits = {name_of(k.arg or ""): as_scalar(parser.evaluate(k.value)) for k in call.keywords}
    allowed = {"lower", "upper"} if family == "normal" else set()
    is_repeated = len(limits) < len(call.keywords)
    if len(arguments) != len(FAMILIES[family]) or set(limits) - allowed or is_repeated:
        options = ", optionally with lower= or upper=" if allowed else ""
        raise InputError(f"write {family}({', '.join(FAMILIES[family])}){options}.")
    if not all(part.is_number for part in (*arguments, *limits.values())):
        return DependentPrior(text, family, arguments, tuple(sorted(limits.items())))
    numbers = [as_number(argument) for argument in arguments]
    if family.endswith("uniform"):
        return uniform(text, *numbers, logarithmic=family == "loguniform")
    for name, number in zip(FAMILIES[family], numbers, strict=True):
        is_location = name == "centre" or (name.startswith("mean") and family != "exponential")
        if number <= 0 and not is_location:
            raise InputError(f"the {name.removesuffix('_of_log')} in '{text}' must be positive.")
    if family == "lognormal" and abs(numbers[0]) + 6 * numbers[1] > -math.log(TINY):
        raise InputError(f"'{text}' is out of range. Its mean and sd are those of the logarithm.")
    prior = _build(text, family, numbers, {end: as_number(at) for end, at in limits.items()})
    if not laws.normal_mass(prior.lower, prior.upper) > 1e-200:
        raise InputError(f"the bounds of '{text}' leave it no probability.")
    return prior


def _build(
    text: str, family: str, numbers: Sequence[Number], limits: Mapping[str, Number]
) -> Prior:
    match family, numbers:
        case "normal" | "lognormal", [mean, sd]:
            lower = _standard_bound(limits["lower"], mean, sd) if "lower" in limits else -math.inf
            upper = -_standard_bound(-limits["upper"], -mean, sd) if "upper" in limits else math.inf
            return Prior(text, "normal", mean, sd, lower, upper, family == "lognormal")
        case "halfnormal", [sd]:
            return Prior(text, "normal", 0.0, sd, lower=0.0)
        case "uniform", [low, high]:
            return Prior(text, "uniform", low, high - low)
        case "loguniform", [low, high]:
            low, high = laws.log(low), laws.log(high)
            return Prior(text, "uniform", low, high - low, logarithmic=True)
        case "beta", _:
            return Prior(text, family, 0.0, 1.0, shape=tuple(numbers))
        case "cauchy" | "student_t", [*shape, centre, scale]:
            return Prior(text, family, centre, scale, shape=tuple(shape))
    return Prior(text, family, 0.0, numbers[-1], shape=tuple(numbers[:-1]))


def _standard_bound(lower: Number, mean: Number, sd: Number) -> Number:
    """Rounded up, so that mean + sd * bound is never below `lower`."""
    bound = (lower - mean) / sd
    if isinstance(bound, Tensor):
        return bound + 4 * torch.finfo(bound.dtype).eps * (bound.abs() + abs(mean / sd))
    while mean + sd * bound < lower:
        bound = math.nextafter(bound, math.inf)
    return bound


def _exp(number: Number) -> Number:
    return number.exp() if isinstance(number, Tensor) else math.exp(number)


def uniform(text: str, *ends: float, logarithmic: bool) -> Prior:
    low, high = ends
    if not low < high or (logarithmic and low <= 0):
        raise InputError(f"'{text}' needs {'0 < ' if logarithmic else ''}a < b.")
    return _build(text, "loguniform" if logarithmic else "uniform", ends, {})
