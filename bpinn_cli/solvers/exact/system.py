"""The collocation equations of one step, or of a steady problem, and their Jacobian.

A state of order q in time is held as `levels`: level 0 is its q-th derivative, which is what is
solved for, and each further level is the integral of the one before. A level is (n, S, C, G), for
n coefficients at S stages.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Protocol

import numpy as np
from numpy import ndarray
from scipy import sparse
from sympy import Expr

from bpinn_cli.numerics.linear_systems import Banded, Dense, Solve
from bpinn_cli.problem.language.calculus import Jet, is_affine, normal_symbol
from bpinn_cli.problem.language.formula import ArrayFormula
from bpinn_cli.solvers.exact.givens import Batch, Givens, Setting, Values
from bpinn_cli.solvers.exact.splines import INSIDE, POINTS, Mesh, Spline, from_mesh


@dataclass(frozen=True)
class Reading:
    """How a jet is read from a level: by a coefficient's index, or a matrix on the coefficients."""

    symbol: str
    level: int
    space_order: int
    source: int | sparse.csr_array


SMALL = 10_000
"""A matrix of up to so many entries multiplies faster when it is dense."""


def _stacked(readings: Sequence[Reading]) -> tuple[slice, sparse.csr_array | ndarray]:
    """The coefficients that count, and one matrix on them for all these readings."""
    matrix = sparse.vstack([r.source for r in readings if not isinstance(r.source, int)], "csr")
    used = slice(matrix.indices.min(), matrix.indices.max() + 1)
    matrix = matrix[:, used]
    return used, matrix.toarray() if math.prod(matrix.shape) <= SMALL else matrix


def stretch(reading: Reading) -> str:
    """The name of what turns its derivative along the mesh's axis into one along the coordinate."""
    return f"stretch {reading.space_order}"


class Layout:
    """Where each state's coefficients are. Without splines, each has `count` of them."""

    def __init__(self, setting: Setting, mesh: Mesh | None, count: int = 1) -> None:
        self.setting, self.mesh, self.structure = setting, mesh, setting.structure
        self.states = {state.name: state for state in self.structure.states}
        self.splines = {n: Spline(mesh, s.space_order) for n, s in self.states.items() if mesh}
        self.sizes = [self.splines[name].size if mesh else count for name in self.states]
        self.has_space = max(self.sizes) > 1
        *self.firsts, self.size = [0, *accumulate(self.sizes)]
        self.first = dict(zip(self.states, self.firsts, strict=True))
        self.time_orders = np.array([state.time_order for state in self.states.values()])
        self.depth = int(self.time_orders.max())

    def own(self, field: str) -> slice:
        first = self.first[field]
        return slice(first, first + self.sizes[self.firsts.index(first)])

    def ramp(self, field: str) -> ndarray:
        """The coefficients of a field that rises from zero to one across the domain."""
        return self.splines[field].positions / self.splines[field].knots[-1]

    def level(self, jet: Jet) -> int:
        return self.states[jet.field].time_order - jet.along.count(self.structure.time)

    def reading(self, jet: Jet, places: ndarray) -> Reading:
        first, order = self.first[jet.field], jet.along.count(self.structure.space)
        if not self.mesh:
            return Reading(jet.symbol.name, self.level(jet), 0, first)
        own = self.splines[jet.field].matrix(places, order)
        matrix = sparse.csr_array(
            (own.data, own.indices + first, own.indptr), (len(places), self.size)
        )
        return Reading(jet.symbol.name, self.level(jet), order, matrix)


class Block:
    """Expressions at places on the mesh. Their values add to consecutive rows from `first` on."""

    def __init__(
        self, layout: Layout, expressions: Sequence[Expr], places: ndarray, first: int = 0
    ) -> None:
        setting, self.space = layout.setting, layout.structure.space
        expressions = [setting.linked(expression) for expression in expressions]
        jets, self.places = setting.state_jets(*expressions), places
        self.expressions = expressions
        self._placed: tuple[ndarray, Values] | None = None
        self.readings = [layout.reading(jet, places) for jet in jets]
        levels = {r.level for r in self.readings if layout.mesh}
        at_levels = {i: [r for r in self.readings if r.level == i] for i in levels}
        self._by_level = [(i, own, _stacked(own)) for i, own in at_levels.items()]
        self.rows = [
            slice(first + i * len(places), first + (i + 1) * len(places))
            for i in range(len(expressions))
        ]
        self.value, self.givens = ArrayFormula(expressions), Givens(setting, expressions)
        slopes = {
            (row, column): slope
            for row, expression in enumerate(expressions)
            for column, jet in enumerate(jets)
            if not (slope := expression.diff(jet.symbol)).is_zero
        }
        self.pairs = [(self.rows[row], self.readings[column]) for row, column in slopes]
        self.slopes = ArrayFormula(list(slopes.values()))
        self.is_linear = all(is_affine(part, [jet.symbol for jet in jets]) for part in expressions)
        self.slope_symbols = {s.name for slope in slopes.values() for s in slope.free_symbols}

    def given(self, batch: Batch, times: Values, breaks: ndarray) -> Values:
        if not self.space:
            return self.givens(batch, times)
        if self._placed is None or not np.array_equal(self._placed[0], breaks):
            x, lengths = from_mesh(self.places, breaks)
            stretches = {stretch(r): lengths**-r.space_order for r in self.readings}
            # One number multiplies faster than a column of equal ones.
            even = {k: v.flat[0] for k, v in stretches.items() if (v == v.flat[0]).all()}
            self._placed = (breaks, {self.space: x} | stretches | even)
        return self.givens(batch, times | self._placed[1])

    def read(self, levels: Sequence[ndarray], given: Values) -> Values:
        values = dict(given)
        for index, readings, (used, matrix) in self._by_level:
            level = levels[index][used]
            found = matrix @ level.reshape(len(level), -1)
            found = found.reshape(len(readings), -1, *level.shape[1:])
            for reading, value in zip(readings, found, strict=True):
                if reading.space_order:
                    value *= given[stretch(reading)]
                values[reading.symbol] = value
        for reading in self.readings:
            if isinstance(source := reading.source, int):
                values[reading.symbol] = levels[reading.level][source : source + 1]
        return values


class Discretised(Protocol):
    """What Newton's method and the steps in time need. Conditions follow the `interior` rows."""

    integral: ndarray
    interior: int
    is_linear: bool
    is_constant: bool

    @property
    def layout(self) -> Layout: ...

    def given(self, batch: Batch, times: Values, breaks: ndarray) -> list[Values]: ...

    def read(self, levels: Sequence[ndarray], given: list[Values]) -> list[Values]: ...

    def residual(self, values: list[Values], shape: tuple[int, ...]) -> ndarray: ...

    def factor(self, values: list[Values], steps: ndarray) -> Solve: ...


class System:
    """`integral` is the method's matrix from rates to changes: [[1]] for a steady problem."""

    def __init__(self, layout: Layout, breaks: ndarray, integral: ndarray) -> None:
        self.layout, self.integral, self.breaks = layout, integral, breaks
        structure, mesh = layout.structure, layout.mesh
        places = mesh.gauss(POINTS)[0] if mesh else np.zeros(1)
        self.blocks = [Block(layout, [e.residual for e in structure.equations], places)]
        self.interior = len(places) * len(structure.equations)
        self.row_at = np.tile(places, len(structure.equations))
        if mesh:
            self._add_conditions(mesh)
        self.is_linear = all(block.is_linear for block in self.blocks)
        varying = {
            structure.time,
            *(key for b in self.blocks for key, *_ in b.givens.inputs + b.givens.functions),
        }
        self.is_constant = self.is_linear and not any(
            b.slope_symbols & varying for b in self.blocks
        )
        self._plan_jacobian()

    def _add_rows(
        self, expressions: Sequence[Expr], places: ndarray, twins: ndarray | None
    ) -> None:
        first = len(self.row_at)
        self.blocks.append(Block(self.layout, expressions, places, first))
        if twins is not None:
            self.blocks.append(Block(self.layout, [-part for part in expressions], twins, first))
        self.row_at = np.append(self.row_at, np.tile(places, len(expressions)))

    def _add_conditions(self, mesh: Mesh) -> None:
        structure = self.layout.structure
        assert structure.space
        by_place: dict[tuple[float, bool], list[Expr]] = {}
        for relation in structure.boundary:
            key = (relation.region.fixed[0][1], relation.twin is not None)
            by_place.setdefault(key, []).append(relation.residual)
        ends = np.array([INSIDE, mesh.segments - INSIDE])
        lower, upper = self.layout.setting.interval(structure.space)
        for (x, is_joined), residuals in by_place.items():
            place = np.interp([x], self.breaks, np.arange(len(self.breaks))).clip(*ends)
            if x in (lower, upper):
                place = ends[[int(x == upper)]]
            normal = {normal_symbol(structure.space): 1 if x == upper else -1}
            self._add_rows(
                [r.subs(normal) for r in residuals], place, ends[1:] if is_joined else None
            )
        continuous: list[Expr] = []
        for state, equation in zip(structure.states, structure.equations, strict=True):
            smooth = range(state.space_order - len(equation.fluxes))
            continuous += [Jet(state.name, (structure.space,) * order).symbol for order in smooth]
            continuous += equation.fluxes
        if continuous and mesh.segments > 1:
            interfaces = np.arange(1.0, mesh.segments)
            self._add_rows(continuous, interfaces - INSIDE, interfaces + INSIDE)

    def _plan_jacobian(self) -> None:
        """A sparse map from the expressions' slopes at their places to the matrix's entries."""
        layout, rows, columns, levels, sources, weights = self.layout, [], [], [], [], []
        self.slope_count = 0
        for block in self.blocks:
            for own, reading in block.pairs:
                source = reading.source
                if isinstance(source, int):
                    source = sparse.csr_array(([1.0], [source], [0, 1]), (1, layout.size))
                entries = source.tocoo()
                rows.append(own.start + entries.row)
                columns.append(entries.col)
                levels.append(np.full(entries.nnz, reading.level))
                sources.append(self.slope_count + entries.row)
                weights.append(entries.data)
                self.slope_count += len(block.places)
        keys = np.concatenate(rows).astype(np.int64) * layout.size + np.concatenate(columns)
        pattern, entry = np.unique(keys, return_inverse=True)
        targets = entry * (layout.depth + 1) + np.concatenate(levels)
        shape = (len(pattern) * (layout.depth + 1), self.slope_count)
        self.assemble = sparse.csr_array(
            (np.concatenate(weights), (targets, np.concatenate(sources))), shape
        )
        stages, (row, column) = len(self.integral), np.divmod(pattern, layout.size)
        powers = [np.linalg.matrix_power(self.integral, p) for p in range(layout.depth + 1)]
        # From (level, stage) to (stage, stage): each row of a power is scaled by its own slope.
        self.spread = np.einsum("lij,ik->likj", powers, np.eye(stages)).reshape(-1, stages**2)
        self.algebra: Dense | Banded
        if not layout.mesh:
            self.algebra = Dense(row, column, layout.size, stages)
            return
        at = [self.row_at, np.concatenate([s.positions for s in layout.splines.values()])]
        if layout.structure.is_periodic:
            at = [np.minimum(places, layout.mesh.segments - places) for places in at]
        self.algebra = Banded(row, column, at[0], at[1], stages)

    def given(self, batch: Batch, times: Values, breaks: ndarray) -> list[Values]:
        return [block.given(batch, times, breaks) for block in self.blocks]

    def read(self, levels: Sequence[ndarray], given: list[Values]) -> list[Values]:
        return [block.read(levels, own) for block, own in zip(self.blocks, given, strict=True)]

    def residual(self, values: list[Values], shape: tuple[int, ...]) -> ndarray:
        result = np.empty(shape)
        result[self.interior :] = 0.0
        for block, own in zip(self.blocks, values, strict=True):
            for rows, value in zip(block.rows, block.value(own), strict=True):
                result[rows] = value if rows.start < self.interior else result[rows] + value
        return result

    def factor(self, values: list[Values], steps: ndarray) -> Solve:
        """The Jacobian in level 0, at the leaders' values and for their (G,) steps."""
        stages, groups, first = len(self.integral), len(steps), 0
        slopes = np.empty((self.slope_count, stages, 1, groups))
        for block, own in zip(self.blocks, values, strict=True):
            for (_, reading), slope in zip(block.pairs, block.slopes(own), strict=True):
                if reading.space_order:
                    slope = slope * own[stretch(reading)]
                slopes[first : (first := first + len(block.places))] = slope
        depth = self.layout.depth + 1
        parts = (self.assemble @ slopes.reshape(first, -1)).reshape(-1, depth, stages, groups)
        parts *= (steps ** np.arange(depth)[:, None])[:, None]
        by_group = parts.transpose(3, 0, 1, 2).reshape(-1, depth * stages)
        return self.algebra.factor((by_group @ self.spread).reshape(groups, -1, stages, stages))
