"""Expressions at points of a mesh, and the integrals of them against the element's functions."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import shapely
import sympy
from numpy import ndarray
from sympy import Expr, Symbol

from bpinn_cli.problem.geometry.shapes import Indicator
from bpinn_cli.problem.language.calculus import Jet, inputs_in, is_affine, normal_symbol
from bpinn_cli.problem.language.formula import ArrayFormula
from bpinn_cli.solvers.elements.layout import PlaneLayout
from bpinn_cli.solvers.elements.sites import FIELD, Sites
from bpinn_cli.solvers.elements.upwinding import SPACING
from bpinn_cli.solvers.exact.givens import Batch, Givens, Setting, Values

type Test = tuple[str, tuple[int, ...]]
"""A state, and the axes along which its test function is differentiated."""

NUDGE = 1e-9
"""The share of the way to its triangle's centre that puts a point on one side of a jump."""


class Form:
    """Expressions by what they are tested against, with their slopes, for any mesh.

    Whatever depends on the place alone is a `fixed` part, which is evaluated once for each mesh.
    """

    def __init__(self, setting: Setting, terms: Mapping[Test, Expr]) -> None:
        assert setting.structure.planar
        self.setting, planar = setting, setting.structure.planar
        linked = {test: setting.linked(sympy.S(part)) for test, part in terms.items()}
        self.inputs = {
            key: (setting.problem.inputs[name], along)
            for key, (name, along) in inputs_in(*linked.values()).items()
            if set(setting.problem.inputs[name].arguments) <= set(planar.coordinates)
        }
        normals = (normal_symbol(x).name for x in planar.coordinates)
        self._placed = {*planar.coordinates, *normals, *self.inputs, SPACING.name}
        self.fixed: dict[Expr, Symbol] = {}
        held = {
            test: self._hoisted(part)
            for test, part in linked.items()
            if part != 0 or len(terms) == 1
        }
        self.tests = list(held)
        self.parts = parts = list(held.values())
        self.jets, self.givens = setting.state_jets(*parts), Givens(setting, parts)
        names = {symbol.name for part in parts for symbol in part.free_symbols}
        self.given = names - {jet.symbol.name for jet in self.jets}
        slopes = {
            (test, jet): slope
            for test, part in held.items()
            for jet in self.jets
            if not (slope := part.diff(jet.symbol)).is_zero
        }
        self.pairs: list[tuple[Test, Jet]] = list(slopes)
        self.value, self.slopes = ArrayFormula(parts), ArrayFormula(list(slopes.values()))
        self.is_linear = all(is_affine(part, [jet.symbol for jet in self.jets]) for part in parts)
        self.slope_symbols = {s.name for slope in slopes.values() for s in slope.free_symbols}
        time = setting.structure.time or ""
        self.steady_functions = [
            jet for _, jet in self.givens.functions if setting.wavelength(jet.field, time) == np.inf
        ]
        varying = {time, *(key for key, *_ in self.givens.inputs)}
        varying |= {key for key, jet in self.givens.functions if jet not in self.steady_functions}
        self.is_constant = self.is_linear and not self.slope_symbols & varying

    @cached_property
    def in_functions(self) -> dict[Jet, ArrayFormula]:
        """The slopes of its parts in each unknown function of the place."""
        return {
            jet: ArrayFormula([part.diff(jet.symbol) for part in self.parts])
            for jet in self.steady_functions
        }

    def _is_fixed(self, part: Expr) -> bool:
        return {symbol.name for symbol in part.free_symbols} <= self._placed

    def _hoisted(self, part: Expr) -> Expr:
        if part.is_number:
            return part
        if self._is_fixed(part):
            return self.fixed.setdefault(part, Symbol(f"fixed({len(self.fixed)})"))
        if part.is_Add or part.is_Mul:
            fixed, rest = sympy.sift(part.args, self._is_fixed, binary=True)
            return part.func(self._hoisted(part.func(*fixed)), *map(self._hoisted, rest))
        return part.func(*map(self._hoisted, part.args)) if part.args else part


def coordinates_at(layout: PlaneLayout, sites: Sites) -> Values:
    """Each as (points, 1, 1, 1)."""
    centres = sites.space.mesh.centres[sites.cells, None]
    points = (sites.points + NUDGE * (centres - sites.points)).reshape(-1, 2)
    return dict(zip(layout.planar.coordinates, points.T[..., None, None, None].copy(), strict=True))


class Placed:
    """A form at some sites."""

    def __init__(self, layout: PlaneLayout, form: Form, sites: Sites) -> None:
        self.layout, self.form, self.sites = layout, form, sites
        used = {*map(layout.axes, form.jets), *(axes for _, axes in form.tests)}
        self._readings = {axes: sites.matrix(axes) for axes in used}
        self._tests = {axes: matrix.T for axes, matrix in self._readings.items()}
        self.coordinates = coordinates_at(layout, sites)
        values = dict(self.coordinates)
        if sites.sides is not None:
            normals = sites.normals.reshape(-1, 2).T[..., None, None, None]
            values |= {normal_symbol(x).name: n for x, n in zip(values, normals, strict=True)}
            self.coordinates |= layout.lengths(sites.points.reshape(-1, 2))
        sizes = layout.triangles.sizes[sites.cells].repeat(sites.local.shape[1])
        values[SPACING.name] = sizes[:, None, None, None] / (2 * FIELD.maxdeg)
        for key, (table, along) in form.inputs.items():
            if isinstance(table, Indicator) and not along:
                values[key] = self._inside(table)
            else:
                values[key] = table(values, along)
        fixed = zip(form.fixed.values(), ArrayFormula(list(form.fixed))(values), strict=True)
        self._fixed = {symbol.name: value for symbol, value in fixed}
        self.bases = {
            jet: form.givens.basis(jet, self.coordinates) for jet in form.steady_functions
        }

    def _inside(self, indicator: Indicator) -> ndarray:
        """A point on a curved edge is a hair to either side of it, so its triangle decides."""
        shape, sites, plane = indicator.shape, self.sites, self.layout.planar.plane
        if sites.sides is not None and (shape.figure & plane.area).area < 1e-6 * shape.figure.area:
            # A hole, or a patch that lies against the boundary, holds no triangle.
            near = shapely.points(sites.points.reshape(-1, 2))
            is_inside = shapely.dwithin(
                shape.figure, near, 1e-3 * shape.size * bool(shape.circle) + 1e-9 * plane.size
            )
        else:
            centres = self.layout.triangles.centres[sites.cells]
            is_inside = shape.holds(*centres.T).repeat(sites.local.shape[1])
        return 1.0 * is_inside[:, None, None, None]

    def given(self, batch: Batch, times: Values) -> Values:
        return self.form.givens(batch, times | self.coordinates, self.bases) | self._fixed

    def read(self, levels: Sequence[ndarray], given: Values) -> Values:
        values = dict(given)
        for jet in self.form.jets:
            level = levels[self.layout.level(jet)][self.layout.own(jet.field)]
            found = self._readings[self.layout.axes(jet)] @ level.reshape(len(level), -1)
            values[jet.symbol.name] = found.reshape(-1, *level.shape[1:])
        return values

    def value(self, values: Values) -> list[ndarray | float]:
        return self.form.value(values)

    def add_integrals(self, parts: Sequence[ndarray | float], total: ndarray) -> None:
        """Of a part for each test, to the rows of `total`, which is (n, S, C, G)."""
        for (field, axes), value in zip(self.form.tests, parts, strict=True):
            value = self.sites.weights.reshape(-1, 1, 1, 1) * value
            found = self._tests[axes] @ value.reshape(len(value), -1)
            total[self.layout.own(field)] += found.reshape(-1, *value.shape[1:])

    def slopes_in_terms(self, values: Values, tests: ndarray) -> Iterator[tuple[str, ndarray]]:
        """Each unknown function, and the (count, terms) slopes of (n, count) sums of integrals."""
        read = [self._readings[axes] @ tests[self.layout.own(f)] for f, axes in self.form.tests]
        for jet, slopes in self.form.in_functions.items():
            pairs = zip(read, slopes(values), strict=True)
            total = sum(own * np.reshape(slope, (-1, 1)) for own, slope in pairs)
            weighted = self.sites.weights.reshape(-1, 1) * total
            yield jet.field, weighted.T @ self.bases[jet].reshape(len(weighted), -1)

    @cached_property
    def couplings(self) -> list[tuple[str, str, int]]:
        """The equation's state, another state, and the level of that which the equation holds."""
        level = self.layout.level
        return sorted({(field, jet.field, level(jet)) for (field, _), jet in self.form.pairs})

    def matrices(self, values: Values, stage: int) -> list[ndarray]:
        """For each coupling, each triangle's (10, 10) slopes, for a batch of one."""
        sites, layout = self.sites, self.layout
        found: dict[tuple[str, str, int], Any] = dict.fromkeys(self.couplings, 0.0)
        for ((field, axes), jet), slope in zip(
            self.form.pairs, self.form.slopes(values), strict=True
        ):
            slope = np.array(slope, ndmin=4, copy=None)
            slope = slope[:, min(stage, slope.shape[1] - 1), 0, 0]
            weights = (sites.weights.ravel() * slope).reshape(sites.weights.shape)
            own = sites.table(axes).mT @ (weights[..., None] * sites.table(layout.axes(jet)))
            found[field, jet.field, layout.level(jet)] += own
        return list(found.values())
