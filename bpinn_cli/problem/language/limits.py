"""Limits on the size of expressions, and on the work of expanding those of one file."""

from typing import NamedTuple

import sympy
from sympy import Expr, ImmutableMatrix

from bpinn_cli.errors import InputError
from bpinn_cli.problem.language.algebra import DIGITS, Value, as_number

MAX_NODES = 20_000
MAX_DEPTH = 60
MAX_STEPS = 100_000
MAX_EXACT = 10_000
"""Larger fractions become floats, since exact arithmetic on them can take any time."""


class _Extent(NamedTuple):
    nodes: int
    depth: int
    derivative_nodes: int
    has_long_fraction: bool


class Budget:
    def __init__(self) -> None:
        self._extents: dict[sympy.Basic, _Extent] = {}
        self.steps = 0

    def spend(self, steps: int) -> None:
        self.steps += steps
        self.foresee(0)

    def foresee(self, steps: int) -> None:
        """Refuse now what would be refused after that many more steps."""
        if self.steps + steps > MAX_STEPS:
            raise InputError(f"the expressions take more than {MAX_STEPS:,} steps to expand.")

    def admit(self, value: Value) -> Value:
        """The value, if it is within the limits and its numbers are real and finite."""
        extent = self._extent(value)
        _check_nodes(extent.nodes)
        if extent.depth > MAX_DEPTH:
            raise InputError(f"the expression is nested more than {MAX_DEPTH} deep.")
        if extent.has_long_fraction:
            long = filter(_is_long_fraction, value.atoms(sympy.Rational))
            return value.xreplace({number: sympy.Float(number, DIGITS) for number in long})
        return value

    def before_derivative(self, value: Expr, variables: int) -> None:
        """The product rule can square a size, so an estimate is checked before the work is done."""
        extent = self._extent(value)
        _check_nodes(extent.derivative_nodes // 5)
        self.spend((extent.derivative_nodes + variables * extent.nodes) // 2)

    def _extent(self, value: sympy.Basic) -> _Extent:
        """Shared parts count each time that they appear, but are measured once."""
        if value not in self._extents:
            is_matrix = isinstance(value, ImmutableMatrix)
            parts = [self._extent(part) for part in (value if is_matrix else value.args)]
            if not is_matrix and value.is_number:
                as_number(value)
            self.spend(len(parts) // 4)
            nodes = 1 + sum(part.nodes for part in parts)
            varying = [part.derivative_nodes for part in parts if part.derivative_nodes]
            copies = 0 if isinstance(value, sympy.Add) else len(varying)
            self._extents[value] = _Extent(
                nodes,
                1 + max((part.depth for part in parts), default=0),
                isinstance(value, sympy.Symbol) + sum(varying) + copies * nodes,
                _is_long_fraction(value) or any(part.has_long_fraction for part in parts),
            )
        return self._extents[value]


def _check_nodes(nodes: int) -> None:
    if nodes > MAX_NODES:
        raise InputError(f"the expression expands to more than {MAX_NODES:,} symbols.")


def _is_long_fraction(value: sympy.Basic) -> bool:
    return isinstance(value, sympy.Rational) and max(abs(value.p), value.q) > MAX_EXACT
