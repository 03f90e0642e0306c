"""sympy expressions evaluated on tensors or arrays, without generating code."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, ClassVar

import numpy as np
import sympy
import torch
from scipy import special
from sympy import Expr
from torch import Tensor

type Operand = Tensor | float

SMALL_POWER = 6
"""Up to this, a whole power is quicker as products."""


class _Program[Array]:
    """Several expressions as one straight-line program that shares their common parts."""

    library: ClassVar[Any]
    operations: ClassVar[dict[str, Callable[..., Any]]]

    def __init__(self, expressions: Sequence[Expr]) -> None:
        self._slots: dict[Expr, int] = {}
        self._numbers: list[Any] = []
        self._loads: list[tuple[int, str]] = []
        self._steps: list[tuple[int, Callable[..., Any], int, int | None]] = []
        self._outputs = [self._slot(sympy.S(expression)) for expression in expressions]

    def __call__(self, values: Mapping[str, Array]) -> list[Array | float]:
        """Values by symbol name, broadcast together. A constant comes back as a float."""
        results = self._numbers.copy()
        for slot, name in self._loads:
            results[slot] = values[name]
        for slot, function, a, b in self._steps:
            results[slot] = function(results[a]) if b is None else function(results[a], results[b])
        return [results[slot] for slot in self._outputs]

    def _new(self, number: float | None = None) -> int:
        self._numbers.append(number)
        return len(self._numbers) - 1

    def _step(self, function: Callable[..., Any], a: int, b: int | None = None) -> int:
        self._steps.append((self._new(), function, a, b))
        return len(self._numbers) - 1

    def _fold(self, function: Callable[..., Any], nodes: Sequence[Expr]) -> int:
        return reduce(lambda a, b: self._step(function, a, b), map(self._slot, nodes))

    def _slot(self, node: Expr) -> int:
        if node not in self._slots:
            self._slots[node] = self._compile(node)
        return self._slots[node]

    def _compile(self, node: Expr) -> int:
        if node.is_number:
            return self._new(float(node) if node.is_extended_real else np.nan)
        if node.is_Symbol:
            self._loads.append((slot := self._new(), node.name))
            return slot
        if node.is_Add:
            negative = [term for term in node.args if term.as_coeff_Mul()[0] == -1]
            total = self._fold(
                operator.add, [t for t in node.args if t not in negative] or [sympy.S.Zero]
            )
            return reduce(
                lambda a, term: self._step(operator.sub, a, self._slot(-term)), negative, total
            )
        if node.is_Mul:
            # Jets last: they are the largest arrays.
            return self._fold(operator.mul, sorted(node.args, key=_has_jets))
        if node.is_Pow:
            if node.exp.is_Integer and 2 < node.exp <= SMALL_POWER:
                return self._fold(operator.mul, [node.base] * int(node.exp))
            return self._fold(operator.pow, node.args)
        kind = type(node).__name__
        function = self.operations.get(kind) or getattr(self.library, kind)
        return self._step(function, *map(self._slot, node.args))


def _has_jets(node: Expr) -> bool:
    return any(symbol.name.endswith("]") for symbol in node.free_symbols)


class Formula(_Program[Tensor]):
    library: ClassVar[Any] = torch
    operations: ClassVar[dict[str, Callable[..., Any]]] = {
        "absolute": torch.abs,
        "step": lambda value: (1 + value.sign()) / 2,
        "maximum": lambda a, b: a.clamp(min=b) if isinstance(a, Tensor) else b.clamp(min=a),
        "minimum": lambda a, b: a.clamp(max=b) if isinstance(a, Tensor) else b.clamp(max=a),
    }


class ArrayFormula(_Program[Any]):
    """For numpy, whose small operations cost a fifth of torch's."""

    library: ClassVar[Any] = np
    operations: ClassVar[dict[str, Callable[..., Any]]] = {
        "absolute": np.abs,
        "step": lambda value: np.heaviside(value, 0.5),
        "erf": special.erf,
        "erfc": special.erfc,
    }


def evaluate(expression: Expr, values: Mapping[str, Tensor], like: Tensor) -> Tensor:
    """One expression, as a tensor at least as large as `like`."""
    return Formula([expression])(values)[0] + torch.zeros_like(like)
