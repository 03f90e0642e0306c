"""Where the equations change abruptly along a coordinate, which no step or element may straddle."""

from collections.abc import Sequence

import numpy as np
import sympy
from numpy import ndarray
from sympy import Expr, Symbol

from bpinn_cli.problem.language.calculus import inputs_in, is_affine, jets_in
from bpinn_cli.problem.language.formula import ArrayFormula
from bpinn_cli.problem.language.functions import absolute, cosh, maximum, sign, tanh
from bpinn_cli.solvers.exact.givens import Batch, Givens, Setting

GRID = 4096
"""Roots without a formula are looked for between this many points, and at every other knot."""
BISECTIONS = 45


def kinks(expressions: Sequence[Expr]) -> set[Expr]:
    """What is zero where a step, sign, abs, min or max switches."""
    nodes = {node for part in expressions for node in part.atoms(sign, absolute, maximum)}
    return {node.args[0] - sum(node.args[1:]) for node in nodes}


def centres(expressions: Sequence[Expr], along: Symbol) -> set[Expr]:
    """What is zero at the middle of a smooth pulse or ramp, however narrow that is."""
    found = set()
    for part in expressions:
        inner = [node.args[0] for node in part.atoms(sympy.exp, sympy.erf, sympy.erfc, tanh, cosh)]
        inner += [node.base for node in part.atoms(sympy.Pow) if node.exp.is_negative]
        for argument in inner:
            sums = {term for term in argument.atoms(sympy.Add) if term.has(along)}
            affine = {term for term in sums if is_affine(term, [along])}
            is_wavy = any(wave.has(along) for wave in argument.atoms(sympy.sin, sympy.cos))
            found |= {argument.diff(along)} if is_wavy else affine
    return found


class Switches:
    """The roots of some expressions along a coordinate, with its ends and the corners of inputs."""

    def __init__(
        self, setting: Setting, coordinate: str, zeros: set[Expr], corners: Sequence[ndarray]
    ) -> None:
        self.coordinate, self.interval = coordinate, setting.interval(coordinate)
        along, problem = Symbol(coordinate), setting.problem
        others = set(problem.domain.coordinates) - {coordinate}

        def is_placed(zero: Expr) -> bool:
            inputs = [problem.inputs[name] for name, _ in inputs_in(zero).values()]
            varies = problem.space.varies_along(zero) | {x for i in inputs for x in i.arguments}
            return coordinate in varies and not (varies & others or jets_in(zero))

        roots, curved = [], []
        for zero in sorted(filter(is_placed, zeros), key=sympy.default_sort_key):
            if is_affine(zero, [along]) and not inputs_in(zero):
                roots.append(-zero.subs(along, 0) / zero.diff(along))
            else:
                curved.append(zero)
        self.fixed = self._inside([*corners, np.array([float(r) for r in roots if r.is_number])])
        self.roots = [root for root in roots if not root.is_number]
        self._formula = ArrayFormula(self.roots)
        self._curved = []
        for zero in curved:
            finder = (ArrayFormula([zero]), Givens(setting, [zero]))
            if {s.name for s in zero.free_symbols} <= {coordinate, *inputs_in(zero)}:
                found = self._bisect(*finder, Batch({}, 1, 1))
                self.fixed = self._inside([self.fixed, found.ravel()])
            else:
                self._curved.append(finder)

    @property
    def moves(self) -> bool:
        """Whether any of them depends on the unknowns."""
        return bool(self.roots or self._curved)

    def _inside(self, parts: Sequence[ndarray]) -> ndarray:
        return np.unique(np.concatenate([self.interval, *parts]).clip(*self.interval))

    def __call__(self, batch: Batch) -> ndarray:
        """(knots, C or 1, G or 1), from end to end in the leaders' order. Some may coincide."""
        fixed = self.fixed[:, None, None]
        if not self.moves:
            return fixed
        parts = [fixed, *(np.array(root, ndmin=3) for root in self._formula(batch.values))]
        parts += [self._bisect(*finder, batch) for finder in self._curved]
        shape = (batch.columns, batch.groups)
        knots = np.concatenate([np.broadcast_to(part, (len(part), *shape)) for part in parts])
        knots = np.nan_to_num(knots, nan=self.interval[1]).clip(*self.interval)
        return np.take_along_axis(knots, knots[:, :1].argsort(0, stable=True), 0)

    def _bisect(self, formula: ArrayFormula, givens: Givens, batch: Batch) -> ndarray:
        """Each column's roots in the leader's brackets, padded with the upper end."""

        def is_above(places: ndarray, batch: Batch) -> ndarray:
            return np.asarray(formula(givens(batch, {self.coordinate: places}))[0]) > 0

        grid = np.union1d(np.linspace(*self.interval, GRID + 1), self.fixed)
        signs = is_above(grid[:, None, None], batch.leaders)
        changes = signs[1:] != signs[:-1]
        cells = np.argsort(~changes, 0, stable=True)[: changes.sum(0).max()]
        low, high, start = grid[cells], grid[cells + 1], np.take_along_axis(signs, cells, 0)
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            is_before = is_above(middle, batch) == start
            low, high = np.where(is_before, middle, low), np.where(is_before, high, middle)
        return np.where(np.take_along_axis(changes, cells, 0), high, self.interval[1])


def corners(
    setting: Setting, expressions: Sequence[Expr], coordinate: str, jumps_only: bool
) -> list[ndarray]:
    """The rows of the inputs that the expressions use."""
    inputs = [setting.problem.inputs[name] for name, _ in inputs_in(*expressions).values()]
    return [
        table.knots[coordinate]
        for table in inputs
        if coordinate in table.arguments and (table.hold or not jumps_only)
    ]
