"""The Galerkin equations of one step, or of a steady problem, for a batch of one group.

Levels are as in `solvers.exact.system`. A condition on values replaces the equation at its nodes,
and those rows come last.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy import ndarray
from sympy import Expr

from bpinn_cli.numerics.linear_systems import Solve
from bpinn_cli.numerics.memory import batches
from bpinn_cli.numerics.sparse_systems import Pattern, factor_stages
from bpinn_cli.solvers.elements.forms import Form, Placed, Test
from bpinn_cli.solvers.elements.layout import PlaneLayout
from bpinn_cli.solvers.elements.upwinding import lean
from bpinn_cli.solvers.exact.givens import Batch, Setting, Values

LEVELS = "levels()"


def _columns(values: Any, some: slice) -> Any:
    return values[..., some, :] if getattr(values, "shape", ())[-2:-1] > (1,) else values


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
        totals, (_, stages, columns, _) = np.zeros((2, *shape)), shape
        for index, (block, own) in enumerate(zip(self.blocks, values, strict=True)):
            for some in batches(columns, len(block.sites) * stages):
                given = {name: _columns(part, some) for name, part in own.items()}
                read = block.read([_columns(level, some) for level in own[LEVELS]], given)
                block.add_integrals(read, totals[int(index >= self._integrated), :, :, some])
        return totals[1 * ~self.is_free[self.order], self.order]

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

    def _entries(self, values: list[Values]) -> ndarray:
        """(stages or 1, levels, nonzeros)."""
        if not self.is_constant:
            stages = range(len(self.integral))
            return np.array([self.pattern.entries(self._matrices(values, s)) for s in stages])
        key = b"".join(
            np.asarray(own[name]).tobytes()
            for block, own in zip(self.blocks, values, strict=True)
            for name in sorted(block.form.slope_symbols)
            if not name.startswith("fixed(")
        )
        if not (known := self._assembled) or known[0] != key:
            known = self._assembled = (key, self.pattern.entries(self._matrices(values, 0))[None])
        return known[1]

    def factor(self, values: list[Values], steps: ndarray) -> Solve:
        solve = factor_stages(self.pattern, self._entries(values), steps[0] * self.integral)
        rank = np.argsort(self.order)
        return lambda right: solve(right[rank])
