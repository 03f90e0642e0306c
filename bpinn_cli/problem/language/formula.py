"""sympy expressions evaluated on tensors, without generating code."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import sympy
import torch
from sympy import Expr
from torch import Tensor

type Operand = Tensor | float

_OPERATIONS: dict[str, Callable[..., Any]] = {
    "Add": lambda *terms: reduce(operator.add, terms),
    "Mul": lambda *factors: reduce(operator.mul, factors),
    "Pow": operator.pow,
    "absolute": torch.abs,
    "step": lambda value: (1 + value.sign()) / 2,
    "maximum": lambda a, b: a.clamp(min=b) if isinstance(a, Tensor) else b.clamp(min=a),
    "minimum": lambda a, b: a.clamp(max=b) if isinstance(a, Tensor) else b.clamp(max=a),
}


class Formula:
    """Several expressions as one straight-line program that shares their common parts."""

    def __init__(self, expressions: Sequence[Expr]) -> None:
        self._slots: dict[Expr, int] = {}
        self._program: list[Callable[[Mapping[str, Tensor], list[Any]], Operand]] = []
        self._outputs = [self._slot(sympy.S(expression)) for expression in expressions]

    def __call__(self, values: Mapping[str, Tensor]) -> list[Operand]:
        """Values by symbol name, broadcast together. A constant comes back as a float."""
        results: list[Operand] = []
        for step in self._program:
            results.append(step(values, results))
        return [results[slot] for slot in self._outputs]

    def _slot(self, node: Expr) -> int:
        if node not in self._slots:
            if node.is_number:
                number = float(node)
                self._program.append(lambda values, results: number)
            elif node.is_Symbol:
                name = node.name
                self._program.append(lambda values, results: values[name])
            else:
                kind = type(node).__name__
                function = _OPERATIONS.get(kind) or getattr(torch, kind)
                self._program.append(partial(_apply, function, [*map(self._slot, node.args)]))
            self._slots[node] = len(self._program) - 1
        return self._slots[node]


def _apply(
    function: Callable[..., Operand], slots: list[int], _: Mapping[str, Tensor], results: list[Any]
) -> Operand:
    return function(*[results[slot] for slot in slots])


def evaluate(expression: Expr, values: Mapping[str, Tensor], like: Tensor) -> Tensor:
    """One expression, as a tensor at least as large as `like`."""
    return Formula([expression])(values)[0] + torch.zeros_like(like)
