"""Three equations with closed forms, and terms that a user may have left out of the first."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy import ndarray

type Solution = Callable[[ndarray, ndarray, ndarray, ndarray], ndarray]
"""u from the time, the place, a rate k and a size a, which broadcast."""

MEDIANS = {"k": 1.0, "a": 10.0}
PRIOR_SD = 1.0
"""Both parameters have lognormal priors, with those medians and this sd of the logarithm."""


@dataclass(frozen=True)
class Equation:
    """`space` is the interval of x, if there is one."""

    name: str
    statement: str
    conditions: Mapping[str, str]
    solution: Solution = field(repr=False)
    duration: float = 3.0
    space: tuple[float, float] | None = None

    def sections(self) -> dict[str, Any]:
        """The problem file, but for its observations."""
        domain = {"t": (0, self.duration)} | ({"x": self.space} if self.space else {})
        return {
            "domain": domain,
            "fields": {"u": list(domain)},
            "parameters": {k: f"lognormal(log({m}), {PRIOR_SD})" for k, m in MEDIANS.items()},
            "equations": [self.statement],
            "conditions": [{"at": at, "holds": holds} for at, holds in self.conditions.items()],
        }


DECAY = Equation("decay", "u_t = -k*u", {"t = 0": "u = a"}, lambda t, x, k, a: a * np.exp(-k * t))
EQUATIONS = (
    DECAY,
    Equation(
        "logistic",
        "u_t = k*u*(1 - u/a)",
        {"t = 0": "u = 0.5"},
        lambda t, x, k, a: a / (1 + (a / 0.5 - 1) * np.exp(-k * t)),
        duration=8.0,
    ),
    Equation(
        "heat",
        "u_t = k*u_xx",
        {"t = 0": "u = a*sin(x)", "boundary": "u = 0"},
        lambda t, x, k, a: a * np.sin(x) * np.exp(-k * t),
        duration=2.0,
        space=(0, np.pi),
    ),
)

MISSING_TERMS: dict[str, Solution] = {
    # u_t = -k u + k a/5
    "source": lambda t, x, k, a: a * (0.2 + 0.8 * np.exp(-k * t)),
    # u_t = -k u - k u²/a
    "second_order": lambda t, x, k, a: a / (2 * np.exp(k * t) - 1),
    # u_t = -k (1 + k t) u
    "rising_rate": lambda t, x, k, a: a * np.exp(-k * t - (k * t) ** 2 / 2),
    # Two fifths of the amount decay four times as fast.
    "second_pool": lambda t, x, k, a: a * (0.6 * np.exp(-k * t) + 0.4 * np.exp(-4 * k * t)),
}
"""What really happens, where the user states `DECAY`."""
