"""The Galerkin equations of one step, or of a steady problem, for a batch of one group.

Levels are as in `solvers.exact.system`. A condition on values replaces the equation at its nodes,
and those rows come last.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy import ndarray
from sympy import Expr

from bpinn_cli.numerics.linear_systems import Solve
from bpinn_cli.numerics.memory import batches
from bpinn_cli.numerics.sparse_systems import Pattern, factor_stages
from bpinn_cli.problem.language.formula import ArrayFormula
from bpinn_cli.solvers.elements.forms import Form, Placed, Test
from bpinn_cli.solvers.elements.layout import PlaneLayout
from bpinn_cli.solvers.elements.upwinding import lean
from bpinn_cli.solvers.exact.givens import Batch, Setting, Values

LEVELS = "levels()"
FEW = 4


def _columns(values: Any, some: slice | ndarray) -> Any:
    return values[..., some, :] if getattr(values, "shape", ())[-2:-1] > (1,) else values


def _taken(values: Values, some: slice | ndarray) -> Values:
    levels = [_columns(level, some) for level in values[LEVELS]]
    return {name: _columns(part, some) for name, part in values.items()} | {LEVELS: levels}


def _single(values: Any) -> Any:
    """One column, if all are the same."""
    return first if np.all((first := _columns(values, slice(1))) == values) else values


class Forms:
    """That of the interior, and for each side of the boundary its outflows and its values."""

    def __init__(self, setting: Setting) -> None:
        structure, planar = setting.structure, setting.structure.planar
        assert planar
        terms: dict[Test, Expr] = {}
        for state, own in zip(structure.states, planar.balances, strict=True):
            terms[state.name, ()] = own.source
            for axis, (flux, lead) in enumerate(zip(own.flux, lean(own, state.name), strict=True)):
                terms[state.name, (axis,)] = lead * own.whole - flux
        self.interior = Form(setting, terms)
        self.outflows = [
            Form(setting, {(field, ()): part for field, part in side.outflows.items()})
            for side in planar.sides
        ]
        self.values = [
            {field: Form(setting, {(field, ()): part}) for field, part in side.values.items()}
            for side in planar.sides
        ]
        self.all = [self.interior, *self.outflows, *(f for v in self.values for f in v.values())]


class PlaneSystem:
    def __init__(self, layout: PlaneLayout, forms: Forms, integral: ndarray) -> None:
        self.layout, self.integral, space = layout, integral, layout.space
        self.blocks, imposed = [Placed(layout, forms.interior, space.interior)], []
        self.is_free = np.ones(layout.size, bool)
        cells, sides, segments = layout.boundary
        for side, outflow, values in zip(
            layout.planar.sides, forms.outflows, forms.values, strict=True
        ):
            if not (own := np.isin(segments, list(side.segments))).any():
                continue
            if outflow.tests:
                self.blocks.append(Placed(layout, outflow, space.along(cells[own], sides[own])))
            for field, form in values.items():
                is_free = self.is_free[layout.own(field)]
                sites, dofs = space.nodes_on(cells[own], sides[own], is_free)
                is_free[dofs] = False
                imposed.append(Placed(layout, form, sites))
        self._integrated, self.interior = len(self.blocks), int(self.is_free.sum())
        self.blocks += imposed
        self.order = np.argsort(~self.is_free, stable=True)
        """The coefficient that each row belongs to."""
        self.is_constant = all(block.form.is_constant for block in self.blocks)
        # Stages whose matrices differ are solved by iteration, as nonlinear ones are.
        self.is_linear = self.is_constant
        self._assembled: tuple[bytes, ndarray] | None = None

    def given(self, batch: Batch, times: Values, breaks: ndarray) -> list[Values]:
        return [block.given(batch, times) for block in self.blocks]

    def read(self, levels: Sequence[ndarray], given: list[Values]) -> list[Values]:
        """The states are read later, a few columns at a time, since the points are many."""
        return [own | {LEVELS: levels} for own in given]

    def residual(self, values: list[Values], shape: tuple[int, ...]) -> ndarray:
        """Columns with their leader's matrices, as those of a missing condition, use those."""
        is_alike = np.full(shape[2], self.is_constant and shape[2] > FEW)
        for part in self._coefficients(values) if is_alike[0] else ():
            if np.ndim(part) > 1:
                is_alike &= (part == part[..., :1, :]).reshape(-1, part.shape[-2]).all(0)
        if is_alike.sum() <= FEW:
            return self.integrals(values, shape)[self.order]
        rest = [np.zeros((shape[0], 1, 1, 1))] * (self.layout.depth + 1)
        alike = np.where(is_alike, np.arange(shape[2]), 0)
        loads = [
            {name: _single(_columns(own[name], alike)) for name in block.form.given}
            | {LEVELS: rest}
            for block, own in zip(self.blocks, values, strict=True)
        ]
        total, levels = self.integrals(loads, shape), values[0][LEVELS]
        leaders = [_taken(own, slice(1)) for own in values]
        for entries, level in zip(self.entries(leaders)[0], levels, strict=True):
            found = self.pattern.matrix(entries) @ level.reshape(len(level), -1)
            total += found.reshape(level.shape)
        if len(others := np.flatnonzero(~is_alike)):
            some = [_taken(own, others) for own in values]
            total[:, :, others] = self.integrals(some, (*shape[:2], len(others), 1))
        return total[self.order]

    def integrals(self, values: list[Values], shape: tuple[int, ...]) -> ndarray:
        """The residual by coefficient."""
        totals = np.zeros((2, *shape))
        for index, (block, own) in enumerate(zip(self.blocks, values, strict=True)):
            parts = [*own[LEVELS], *(own[name] for name in block.form.given)]
            is_wide = any(np.shape(part)[-2:-1] > (1,) for part in parts)
            for some in batches(shape[2], len(block.sites) * shape[1] * is_wide):
                read = block.read((given := _taken(own, some))[LEVELS], given)
                total = totals[int(index >= self._integrated), :, :, some]
                block.add_integrals(block.value(read), total)
        totals[0, ~self.is_free] = totals[1, ~self.is_free]
        return totals[0]

    def slopes_in_terms(
        self, values: list[Values], tests: ndarray
    ) -> Iterator[tuple[str, ndarray]]:
        """Each block's, for (n, count) sums of a steady residual by coefficient."""
        for index, (block, own) in enumerate(zip(self.blocks, values, strict=True)):
            if block.bases:
                counted = tests * (self.is_free == (index < self._integrated))[:, None]
                yield from block.slopes_in_terms(block.read(own[LEVELS], own), counted)

    def load(
        self, shapes: Mapping[Form, Sequence[ArrayFormula]], number: int, given: list[Values]
    ) -> ndarray:
        """By coefficient, the residual that one of each form's `shapes` would leave."""
        totals = np.zeros((2, self.layout.size, 1, 1, 1))
        for index, (block, own) in enumerate(zip(self.blocks, given, strict=True)):
            total = totals[int(index >= self._integrated)]
            block.add_integrals(shapes[block.form][number](own), total)
        return np.where(self.is_free, totals[0].ravel(), totals[1].ravel())

    @cached_property
    def _places(self) -> list[tuple[ndarray, ndarray, int, ndarray]]:
        """For each block's couplings: the rows, the columns, the level, and which rows count."""
        layout, places = self.layout, []
        for index, block in enumerate(self.blocks):
            dofs = layout.space.dofs[block.sites.cells]
            for field, other, level in block.couplings:
                rows = dofs + layout.first[field]
                counts = self.is_free[rows] == (index < self._integrated)
                places.append((rows, dofs + layout.first[other], level, counts))
        return places

    @cached_property
    def pattern(self) -> Pattern:
        return Pattern(self._places, self.layout.size, self.layout.depth + 1)

    def _matrices(self, values: list[Values], stage: int) -> list[ndarray]:
        pairs = zip(self.blocks, values, strict=True)
        read = ((block, block.read(own[LEVELS], own)) for block, own in pairs)
        return [matrix for block, own in read for matrix in block.matrices(own, stage)]

    def row_sizes(self, values: list[Values], step: float) -> ndarray:
        """By coefficient, the sum of the magnitudes in its row of the Jacobian in level 0."""
        sizes = np.zeros(self.layout.size)
        for (rows, _, level, counts), own in zip(
            self._places, self._matrices(values, 0), strict=True
        ):
            weights = step**level * counts * np.abs(own).sum(2)
            sizes += np.bincount(rows.ravel(), weights.ravel(), len(sizes))
        return sizes

    def _coefficients(self, values: list[Values]) -> list[Any]:
        """All that the matrices of a constant system depend on."""
        return [
            own[name]
            for block, own in zip(self.blocks, values, strict=True)
            for name in sorted(block.form.slope_symbols)
            if not name.startswith("fixed(")
        ]

    def entries(self, values: list[Values]) -> ndarray:
        """(stages or 1, levels, nonzeros)."""
        if not self.is_constant:
            stages = range(len(self.integral))
            return np.array([self.pattern.entries(self._matrices(values, s)) for s in stages])
        key = b"".join(np.asarray(part).tobytes() for part in self._coefficients(values))
        if not (known := self._assembled) or known[0] != key:
            known = self._assembled = (key, self.pattern.entries(self._matrices(values, 0))[None])
        return known[1]

    def factor(self, values: list[Values], steps: ndarray) -> Solve:
        solve = factor_stages(self.pattern, self.entries(values), steps[0] * self.integral)
        rank = np.argsort(self.order)
        return lambda right: solve(right[rank])
