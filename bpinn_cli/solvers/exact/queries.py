"""Any expression of a solution, at any points."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy import ndarray
from scipy.special import roots_legendre
from sympy import Expr, Symbol

from bpinn_cli.numerics.memory import BUDGET, batches
from bpinn_cli.problem.language.calculus import normal_symbol
from bpinn_cli.problem.language.formula import ArrayFormula
from bpinn_cli.problem.language.functions import at, integral
from bpinn_cli.solvers.exact.givens import Givens, Setting
from bpinn_cli.solvers.exact.solution import Solution
from bpinn_cli.solvers.exact.splines import from_mesh

NODES, WEIGHTS = roots_legendre(5)
WIDEST_ROW = 48
"""About the most coefficients that one value is made from."""


class Query:
    """`rows` holds coordinates and any columns of data, each (P, 1, C or 1, G or 1)."""

    def __init__(self, setting: Setting, expression: Expr) -> None:
        self.setting, self.inner = setting, []
        outermost: dict[Expr, Symbol] = {}
        while nodes := sorted(expression.atoms(at, integral), key=lambda node: -node.count(Expr)):
            symbol = outermost[nodes[0]] = Symbol(f"part({len(outermost)})")
            expression = expression.xreplace({nodes[0]: symbol})
        for node, symbol in outermost.items():
            body, coordinate, places = node.args[0], node.args[1].name, node.args[2:]
            of_body, *of_places = (type(self)(setting, part) for part in (body, *places))
            self.inner.append((symbol.name, of_body, coordinate, of_places))
        expression = setting.linked(expression)
        self.jets, self.givens = setting.state_jets(expression), Givens(setting, [expression])
        self.formula = ArrayFormula([expression])
        normals = {x: normal_symbol(x) for x in setting.problem.domain.coordinates}
        self.normals = {x: symbol.name for x, symbol in normals.items() if expression.has(symbol)}

    @property
    def readings(self) -> float:
        """How many values of the states a row takes. An integral takes any number."""
        return len(self.jets) + sum(
            sum(own.readings for own in (body, *places)) if len(places) == 1 else math.inf
            for _, body, _, places in self.inner
        )

    def __call__(self, solution: Solution, rows: Mapping[str, ndarray]) -> ndarray:
        """(P, C, G)."""
        batch, count = solution.batch, max(map(len, rows.values()))
        result = np.empty((count, batch.columns, batch.groups))
        terms = max((series.size for series in self.setting.series.values()), default=0)
        for part in batches(
            count, batch.groups * (batch.columns + WIDEST_ROW) + terms, BUDGET // 4
        ):
            some = {name: own[part] if len(own) > 1 else own for name, own in rows.items()}
            result[part, None] = self._values(solution, some)
        return result

    def _normal(self, rows: Mapping[str, ndarray], coordinate: str) -> ndarray:
        return np.sign(rows[coordinate] - np.mean(self.setting.interval(coordinate)))

    def _states(self, solution: Solution, rows: Mapping[str, ndarray]) -> dict[str, ndarray]:
        structure = self.setting.structure
        t, x = (rows[name][:, 0] if name else None for name in (structure.time, structure.space))
        return solution.values(self.jets, t, x)

    def _values(self, solution: Solution, rows: Mapping[str, ndarray]) -> ndarray | float:
        values = self.givens(solution.batch, rows)
        values |= {name: self._normal(rows, x) for x, name in self.normals.items()}
        if self.jets:
            values |= {name: part[:, None] for name, part in self._states(solution, rows).items()}
        for name, body, coordinate, places in self.inner:
            ends = [np.array(place._values(solution, rows), ndmin=4) for place in places]
            lower, upper = self.setting.interval(coordinate)
            is_inside = sum(abs(end - end.clip(lower, upper)) for end in ends) <= 1e-3 * (
                upper - lower
            )
            ends = [np.nan_to_num(end).clip(lower, upper) for end in ends]
            if len(ends) == 1:
                value = body(solution, {**rows, coordinate: ends[0]})
            else:
                value = body._integrate(solution, rows, coordinate, *ends)
            values[name] = np.where(is_inside, value[:, None], np.nan)
        return self.formula(values)[0]

    def _integrate(
        self,
        solution: Solution,
        rows: Mapping[str, ndarray],
        coordinate: str,
        low: ndarray,
        high: ndarray,
    ) -> ndarray:
        """Gauss's rule on each step or element that an interval meets."""
        count = max(len(low), len(high), *map(len, rows.values()))
        edges = self._edges(solution, coordinate)
        sign, low, high = np.sign(high - low), np.minimum(low, high), np.maximum(low, high)
        low, high = (np.broadcast_to(end, (count, *end.shape[1:])) for end in (low, high))
        # The pieces that any column's interval meets, for each row.
        first = (
            np.searchsorted(edges.max((1, 2)), low.min((1, 2, 3)), "right").clip(1, len(edges) - 1)
            - 1
        )
        last = np.searchsorted(edges.min((1, 2)), high.max((1, 2, 3))).clip(
            first + 1, len(edges) - 1
        )
        starts = np.cumsum(last - first) - (last - first)
        row = np.arange(count).repeat(last - first)
        piece = np.arange(len(row)) - starts[row] + first[row]
        a, b = (edges[piece + side][:, None].clip(low[row], high[row]) for side in (0, 1))
        some = {name: own[row] if len(own) > 1 else own for name, own in rows.items()}
        total: Any = sum(
            weight * self(solution, some | {coordinate: (a + b) / 2 + node * (b - a) / 2})
            for node, weight in zip(NODES, WEIGHTS, strict=True)
        )
        return sign[:, 0] * np.add.reduceat(
            np.where(b > a, (b - a) / 2 * total[:, None], 0.0)[:, 0], starts
        )

    def _edges(self, solution: Solution, coordinate: str) -> ndarray:
        """(pieces + 1, C or 1, G or 1), each group's padded with the upper end."""
        lower, upper = self.setting.interval(coordinate)
        if coordinate == self.setting.structure.space:
            assert solution.layout.mesh
            return from_mesh(solution.layout.mesh.array, solution.breaks)[0][:, 0]
        steps = solution.steps
        rank = np.arange(len(steps.groups)) - np.searchsorted(steps.groups, steps.groups)
        edges = np.full(
            (rank.max(initial=0) + 3, steps.starts.shape[1], solution.batch.groups), upper
        )
        edges[0], edges[rank + 1, :, steps.groups] = (
            lower,
            (steps.starts + steps.widths).clip(lower, upper),
        )
        return edges
