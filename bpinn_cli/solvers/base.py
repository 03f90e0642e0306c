"""What every solver hands on: posterior draws of fields, which can be evaluated anywhere."""

from collections.abc import Callable, Mapping
from typing import Protocol, Self

from sympy import Expr
from torch import Tensor

from bpinn_cli.problem.geometry.domain import Domain, Region
from bpinn_cli.problem.schema import Problem

PROBES = 16
TOLERATED_SHIFT = 0.3
"""How far, in posterior sd, a finer calculation may move an answer that counts as resolved."""


type Supplier = Callable[[Tensor, Mapping[str, Tensor]], dict[str, Tensor]]
"""From points, and any columns of data there, to (draws, points) values by symbol name."""


class FieldDraws(Protocol):
    """Draws of some of a problem's fields."""

    @property
    def names(self) -> tuple[str, ...]: ...

    @property
    def cost(self) -> int:
        """About how many numbers an evaluation holds for each point and jet."""

    def bind(self, problem: Problem, expression: Expr, part: int) -> tuple[Expr, Supplier]:
        """The expression in one experiment, rewritten in symbols that the function supplies."""

    def thinned(self, count: int, networks: int) -> tuple[Self, Tensor]:
        """At most `count` draws, which vary at most this many networks, and their indices."""

    def on_cpu(self) -> Self: ...


def probe_points(domain: Domain) -> Tensor:
    """Spread-out points inside the domain, where the fields' convergence is judged."""
    return Region(domain).sobol(PROBES)
