"""What every solver hands on: posterior draws of fields, which can be evaluated anywhere."""

from collections.abc import Sequence
from typing import Protocol, Self

from sympy import Expr
from torch import Tensor

from bpinn_cli.problem.geometry.domain import Domain, Region
from bpinn_cli.problem.language.calculus import Jet
from bpinn_cli.problem.schema import Problem

PROBES = 16
TOLERATED_SHIFT = 0.3
"""How far, in posterior sd, a finer calculation may move an answer that counts as resolved."""


class FieldDraws(Protocol):
    """Draws of some of a problem's fields."""

    @property
    def names(self) -> tuple[str, ...]: ...

    @property
    def cost(self) -> int:
        """About how many numbers an evaluation holds for each point and jet."""

    def represent(self, problem: Problem, expression: Expr) -> Expr:
        """The expression in the jets that `values` gives, such as those of a logarithm."""

    def values(self, points: Tensor, jets: Sequence[Jet]) -> dict[str, Tensor]:
        """(draws, points) for each of its own jets, by symbol name."""

    def thinned(self, count: int, networks: int) -> tuple[Self, Tensor]:
        """At most `count` draws, which vary at most this many networks, and their indices."""

    def on_cpu(self) -> Self: ...


def probe_points(domain: Domain) -> Tensor:
    """Spread-out points inside the domain, where the fields' convergence is judged."""
    return Region(domain).sobol(PROBES)
