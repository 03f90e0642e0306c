"""The standardised laws that priors are built on, as maps from and to a standard normal variable.

Each tail is worked out from its own small probability, where a quantile keeps its precision.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import special
from torch import Tensor
from torch.special import log_ndtr, ndtr, ndtri

type Number = Any
"""A float, or a tensor that broadcasts where a prior depends on other parameters."""

TINY = 1e-300
FAR = 37.0
"""A normal tail beyond this many sd has a probability below `TINY`."""
_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class Law(NamedTuple):
    """`quantile(z, *shape)` is x and dx/dz. `tails(x, *shape)` is P(X < x) and P(X > x)."""

    quantile: Callable[..., tuple[Tensor, Tensor]]
    tails: Callable[..., tuple[Tensor, Tensor]]
    support: tuple[float, float]

    def standard(self, x: Tensor, *shape: Number) -> Tensor:
        below, above = self.tails(x.clamp(*self.support), *shape)
        return torch.where(below < above, ndtri(below), -ndtri(above))


def cdf(z: Tensor) -> Tensor:
    return torch.where(z < 0, torch.erfc(-z / math.sqrt(2)) / 2, ndtr(z))


def normal_mass(lower: Number, upper: Number) -> Number:
    if isinstance(lower, Tensor) or isinstance(upper, Tensor):
        lower, upper = _tensor(lower), _tensor(upper)
        return torch.where(lower > 0, cdf(-lower) - cdf(-upper), cdf(upper) - cdf(lower))
    if lower > 0:
        lower, upper = -upper, -lower
    return (math.erfc(-upper / math.sqrt(2)) - math.erfc(-lower / math.sqrt(2))) / 2


def log(number: Number) -> Number:
    return number.log() if isinstance(number, Tensor) else math.log(number)


def truncated_normal(z: Tensor, lower: Number, upper: Number) -> tuple[Tensor, Tensor]:
    mass = normal_mass(lower, upper)
    below = normal_mass(-math.inf, lower) + mass * cdf(z)
    above = normal_mass(upper, math.inf) + mass * cdf(-z)
    tail = torch.where(below < above, below, above)
    far = _far_quantile(log(mass) + log_ndtr(-z.abs()))
    x = torch.where(tail > TINY, ndtri(tail.clamp(min=TINY)), far)
    x = torch.where(below < above, x, -x).clamp(min=lower).clamp(max=upper)
    if not isinstance(lower, Tensor) and lower == 0:
        # A half plus a tiny mass rounds to a half, and a half-normal sd must not become 0.
        rise = mass * cdf(z) * math.sqrt(2 * math.pi)
        x = torch.where(rise < 1e-6, rise, x)
    return x, torch.exp(log(mass) + (x - z) * (x + z) / 2)


def truncated_normal_standard(x: Tensor, lower: Number, upper: Number) -> Tensor:
    x = x.clamp(min=lower).clamp(max=upper)
    log_mass = log(normal_mass(lower, upper))
    below = _log_mass(_tensor(lower).to(x), x) - log_mass
    above = _log_mass(x, _tensor(upper).to(x)) - log_mass
    z = _scipy(special.ndtri_exp, below.minimum(above))
    return torch.where(below < above, z, -z)


def _log_mass(lower: Tensor, upper: Tensor) -> Tensor:
    lower, upper = torch.where(lower > 0, -upper, lower), torch.where(lower > 0, -lower, upper)
    top = log_ndtr(upper)
    in_tail = top + torch.log(-torch.expm1(log_ndtr(lower) - top))
    central = (torch.erf(upper / math.sqrt(2)) - torch.erf(lower / math.sqrt(2))) / 2
    return torch.where(upper > -1, central.log(), in_tail).nan_to_num(-math.inf, neginf=-math.inf)


def _far_quantile(log_probability: Tensor) -> Tensor:
    """The normal quantile where its probability underflows: an asymptote, and a Newton step."""
    level = log_probability.clamp(max=math.log(TINY))
    x = -torch.sqrt(-2 * level - torch.log(-4 * math.pi * level))
    return x + (log_ndtr(x) - level) / (x + 1 / x)


def _tensor(number: Number) -> Tensor:
    return torch.as_tensor(number, dtype=torch.float64)


def _scipy(function: Callable[..., np.ndarray], first: Tensor, *others: Number) -> Tensor:
    arrays = (_tensor(part).detach().cpu().numpy() for part in (first, *others))
    return _tensor(function(*arrays)).to(first)


def _slope(z: Tensor, log_density: Tensor) -> Tensor:
    return torch.exp(-z * z / 2 - _LOG_ROOT_TWO_PI - log_density)


def _uniform(z: Tensor) -> tuple[Tensor, Tensor]:
    return cdf(z), torch.exp(-z * z / 2) / math.sqrt(2 * math.pi)


def _exponential(z: Tensor) -> tuple[Tensor, Tensor]:
    x = -log_ndtr(-z)
    return x.clamp(min=TINY), _slope(z, -x)


def _half_cauchy(z: Tensor) -> tuple[Tensor, Tensor]:
    z = z.clamp(-FAR, FAR)
    x = torch.sin(math.pi / 2 * cdf(z)) / torch.sin(math.pi / 2 * cdf(-z))
    return x, _slope(z, math.log(2 / math.pi) - 2 * x.hypot(torch.ones_like(x)).log())


def _half_cauchy_tails(x: Tensor) -> tuple[Tensor, Tensor]:
    return 2 / math.pi * x.atan(), 2 / math.pi * (1 / x.abs()).atan()


def _cauchy(z: Tensor) -> tuple[Tensor, Tensor]:
    z = z.clamp(-FAR, FAR)
    tail = torch.where(z < 0, cdf(z), cdf(-z))
    x = torch.sin(math.pi / 2 * torch.erf(z / math.sqrt(2))) / torch.sin(math.pi * tail)
    return x, _slope(z, -math.log(math.pi) - 2 * x.hypot(torch.ones_like(x)).log())


def _cauchy_tails(x: Tensor) -> tuple[Tensor, Tensor]:
    return torch.ones_like(x).atan2(-x) / math.pi, torch.ones_like(x).atan2(x) / math.pi


def _from_scipy(
    inverse: Callable[..., tuple[np.ndarray, np.ndarray]],
) -> Callable[..., tuple[Tensor, Tensor]]:
    """`inverse(z, *shape)` is the quantile and the log density there, which torch lacks."""

    def quantile(z: Tensor, *shape: Number) -> tuple[Tensor, Tensor]:
        z = z.clamp(-FAR, FAR)
        given = [_tensor(part) for part in (z, *shape)]
        arrays = [part.detach().cpu().numpy() for part in given]

        def both(*arguments: np.ndarray) -> Tensor:
            with np.errstate(all="ignore"):
                return _tensor(np.stack(inverse(*arguments))).to(z)

        exact = both(*arrays)
        x, log_density = exact
        for index, part in enumerate(given):
            if part.requires_grad:
                # A central difference carries the gradient, with a step that suits float64.
                step = 1e-5 * (np.abs(arrays[index]) if index else np.ones(()))
                up, down = (
                    both(*(a + way * step * (i == index) for i, a in enumerate(arrays)))
                    for way in (1, -1)
                )
                change = (part - part.detach()) / _tensor(2 * step).to(z)
                rise = (up - down).nan_to_num(0, 0, 0)
                x, log_density = x + rise[0] * change, log_density + rise[1] * change
        return x, _slope(z, log_density)

    return quantile


def _student(z: np.ndarray, df: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    tail = special.ndtr(-np.abs(z))
    # Far out the tail is a power law, and scipy's quantile overflows on the way there.
    power = np.sqrt(df) * np.exp(-(np.log(tail * df) + special.betaln(df / 2, 0.5)) / df)
    size = np.where(power > 1e8 * np.sqrt(df), power, -special.stdtrit(df, tail))
    x = np.sign(z) * np.minimum(size, 1 / TINY)
    constant = special.betaln(df / 2, 0.5) + np.log(df) / 2
    return x, -(df + 1) * np.log(np.hypot(1, x / np.sqrt(df))) - constant


def _student_tails(x: Tensor, df: Number) -> tuple[Tensor, Tensor]:
    below, above = (_scipy(lambda x, df: special.stdtr(df, x), side, df) for side in (x, -x))
    return below, above


def _gamma(z: np.ndarray, a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    tail = special.ndtr(-np.abs(z))
    x = np.where(z < 0, special.gammaincinv(a, tail), special.gammainccinv(a, tail)).clip(TINY)
    return x, (a - 1) * np.log(x) - x - special.gammaln(a)


def _gamma_tails(x: Tensor, a: Number) -> tuple[Tensor, Tensor]:
    return (
        _scipy(lambda x, a: special.gammainc(a, x), x, a),
        _scipy(lambda x, a: special.gammaincc(a, x), x, a),
    )


def _beta(z: np.ndarray, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    tail, near, far = special.ndtr(-np.abs(z)), np.where(z < 0, a, b), np.where(z < 0, b, a)
    power = np.exp((np.log(tail * near) + special.betaln(a, b)) / near)
    is_power = power * (1 + far) < 1e-15
    gap = np.where(is_power, power, special.betaincinv(near, far, tail)).clip(TINY)
    rest = np.where(gap < 0.5, 1 - gap, special.betainccinv(far, near, tail)).clip(TINY)
    log_density = (near - 1) * np.log(gap) + (far - 1) * np.log(rest) - special.betaln(a, b)
    return np.where(z < 0, gap, rest), log_density


def _beta_tails(x: Tensor, a: Number, b: Number) -> tuple[Tensor, Tensor]:
    return (
        _scipy(lambda x, a, b: special.betainc(a, b, x), x, a, b),
        _scipy(lambda x, a, b: special.betaincc(a, b, x), x, a, b),
    )


_REALS, _POSITIVE, _UNIT = (-math.inf, math.inf), (0.0, math.inf), (0.0, 1.0)
LAWS = {
    "uniform": Law(_uniform, lambda x: (x, 1 - x), _UNIT),
    "exponential": Law(_exponential, lambda x: (-torch.expm1(-x), torch.exp(-x)), _POSITIVE),
    "cauchy": Law(_cauchy, _cauchy_tails, _REALS),
    "halfcauchy": Law(_half_cauchy, _half_cauchy_tails, _POSITIVE),
    "student_t": Law(_from_scipy(_student), _student_tails, _REALS),
    "gamma": Law(_from_scipy(_gamma), _gamma_tails, _POSITIVE),
    "beta": Law(_from_scipy(_beta), _beta_tails, _UNIT),
}
