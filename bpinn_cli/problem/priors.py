"""Priors on parameters, each written as a map from a standard normal variable."""

import ast
import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.special import log_ndtr, ndtr, ndtri

from bpinn_cli.errors import InputError, suggest
from bpinn_cli.problem.language.algebra import as_number
from bpinn_cli.problem.language.expressions import Parser
from bpinn_cli.problem.language.syntax import name_of, normalise, syntax_tree

SIGNATURES = {
    "normal": "normal(mean, sd), optionally with lower= or upper=",
    "halfnormal": "halfnormal(sd)",
    "lognormal": "lognormal(mean_of_log, sd_of_log)",
    "uniform": "uniform(a, b)",
    "loguniform": "loguniform(a, b)",
}
_TINY = 1e-300


@dataclass(frozen=True)
class Prior:
    """The law of x, or of exp(x) when `logarithmic`, for x = location + scale * base.

    The base variable is uniform on [0, 1], or a standard normal truncated to [lower, upper].
    """

    text: str
    base: Literal["normal", "uniform"]
    location: float
    scale: float
    lower: float = -math.inf
    upper: float = math.inf
    logarithmic: bool = False

    @property
    def is_gaussian(self) -> bool:
        return self._is_unbounded_normal and not self.logarithmic

    @property
    def is_positive(self) -> bool:
        lowest = self.lower if self.base == "normal" else 0.0
        return self.logarithmic or self.location + self.scale * lowest >= 0

    @property
    def _is_unbounded_normal(self) -> bool:
        return self.base == "normal" and math.isinf(self.lower) and math.isinf(self.upper)

    def value(self, standard: Tensor) -> Tensor:
        """The parameter that has the same quantile as the standard normal variable."""
        return self.value_and_slope(standard)[0]

    def standard(self, value: Tensor) -> Tensor:
        """The inverse of `value`, by bisection. What lies beyond 8 sd, or out of bounds, gets 8."""
        guess = torch.zeros_like(value)
        for halving in range(50):
            guess = guess + torch.sign(value - self.value(guess)) * 2.0 ** (2 - halving)
        return guess

    def value_and_slope(self, standard: Tensor) -> tuple[Tensor, Tensor]:
        base, slope = self._base(standard)
        value = self.location + self.scale * base
        if self.logarithmic:
            return value.exp(), value.exp() * self.scale * slope
        return value, self.scale * slope

    def _base(self, z: Tensor) -> tuple[Tensor, Tensor]:
        if self._is_unbounded_normal:
            return z, torch.ones_like(z)
        if self.base == "uniform":
            return _cdf(z), torch.exp(-z * z / 2) / math.sqrt(2 * math.pi)
        mass = _normal_mass(self.lower, self.upper)
        # Each half is measured from its own tail, where the quantile keeps its precision.
        below = _normal_mass(-math.inf, self.lower) + mass * _cdf(z)
        above = _normal_mass(self.upper, math.inf) + mass * _cdf(-z)
        tail = torch.where(below < above, below, above)
        far = _far_quantile(math.log(mass) + log_ndtr(-z.abs()))
        base = torch.where(tail > _TINY, ndtri(tail.clamp(min=_TINY)), far)
        base = torch.where(below < above, base, -base).clamp(self.lower, self.upper)
        if self.lower == 0:
            # A half plus a tiny mass rounds to a half, and a half-normal sd must not become 0.
            rise = mass * _cdf(z) * math.sqrt(2 * math.pi)
            base = torch.where(rise < 1e-6, rise, base)
        return base, torch.exp(math.log(mass) + (base - z) * (base + z) / 2)


def _far_quantile(log_probability: Tensor) -> Tensor:
    """The normal quantile where its probability underflows: an asymptote, and a Newton step."""
    level = log_probability.clamp(max=math.log(_TINY))
    x = -torch.sqrt(-2 * level - torch.log(-4 * math.pi * level))
    return x + (log_ndtr(x) - level) / (x + 1 / x)


def _cdf(z: Tensor) -> Tensor:
    return torch.where(z < 0, torch.erfc(-z / math.sqrt(2)) / 2, ndtr(z))


def _normal_mass(lower: float, upper: float) -> float:
    if lower > 0:
        lower, upper = -upper, -lower
    return (math.erfc(-upper / math.sqrt(2)) - math.erfc(-lower / math.sqrt(2))) / 2


def names_a_prior(text: str) -> bool:
    return text.partition("(")[0].strip().casefold() in SIGNATURES


def parse_prior(text: str, parser: Parser) -> Prior:
    text = normalise(text)
    call = syntax_tree(text)
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
        raise InputError(
            f"'{text[:80]}' is not a prior such as normal(0, 1). "
            "A known number goes under 'constants'."
        )
    family = name_of(call.func.id).casefold()
    if family not in SIGNATURES:
        raise InputError(f"unknown prior '{family}'.{suggest(family, SIGNATURES)}")
    numbers = [as_number(parser.evaluate(argument)) for argument in call.args]
    bounds = {
        name_of(keyword.arg or ""): as_number(parser.evaluate(keyword.value))
        for keyword in call.keywords
    }
    allowed = {"lower", "upper"} if family == "normal" else set()
    if len(numbers) != (1 if family == "halfnormal" else 2) or set(bounds) - allowed:
        raise InputError(f"write {SIGNATURES[family]}.")
    if family == "halfnormal":
        numbers, bounds = [0.0, *numbers], {"lower": 0.0}
    if family.endswith("uniform"):
        return uniform(text, *numbers[:2], logarithmic=family == "loguniform")
    mean, sd = numbers
    if sd <= 0:
        raise InputError(f"the sd in '{text}' must be positive.")
    if family == "lognormal" and abs(mean) + 6 * sd > -math.log(_TINY):
        raise InputError(f"'{text}' is out of range. Its mean and sd are those of the logarithm.")
    lower = _standard_bound(bounds.get("lower", -math.inf), mean, sd)
    upper = -_standard_bound(-bounds.get("upper", math.inf), -mean, sd)
    if not _normal_mass(lower, upper) > 1e-200:
        raise InputError(f"the bounds of '{text}' leave it no probability.")
    return Prior(text, "normal", mean, sd, lower, upper, logarithmic=family == "lognormal")


def _standard_bound(lower: float, mean: float, sd: float) -> float:
    """Rounded up, so that mean + sd * bound is never below `lower`."""
    bound = (lower - mean) / sd
    while mean + sd * bound < lower:
        bound = math.nextafter(bound, math.inf)
    return bound


def uniform(text: str, *ends: float, logarithmic: bool) -> Prior:
    low, high = ends
    if not low < high or (logarithmic and low <= 0):
        raise InputError(f"'{text}' needs {'0 < ' if logarithmic else ''}a < b.")
    if logarithmic:
        low, high = math.log(low), math.log(high)
    return Prior(text, "uniform", low, high - low, logarithmic=logarithmic)
