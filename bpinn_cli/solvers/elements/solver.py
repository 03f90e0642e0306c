"""One experiment's equations in the plane, solved for a batch of unknowns."""

from dataclasses import replace
from functools import cache, cached_property, partial

import numpy as np
from numpy import ndarray
from scipy import sparse
from sympy import Expr

from bpinn_cli.numerics.linear_systems import Solve
from bpinn_cli.numerics.memory import BUDGET, batch_size
from bpinn_cli.numerics.sparse_systems import Pattern
from bpinn_cli.problem.language.calculus import inputs_in, normal_symbol
from bpinn_cli.problem.language.formula import ArrayFormula
from bpinn_cli.problem.language.functions import sign
from bpinn_cli.solvers.elements import adaptation
from bpinn_cli.solvers.elements.adjoints import AdjointSolution
from bpinn_cli.solvers.elements.forms import Form, Placed, coordinates_at
from bpinn_cli.solvers.elements.layout import PlaneLayout
from bpinn_cli.solvers.elements.loads import Inseparable, Loads
from bpinn_cli.solvers.elements.meshing import boundary_sides
from bpinn_cli.solvers.elements.queries import PlaneQuery
from bpinn_cli.solvers.elements.reduced import ReducedSolution, Reduction
from bpinn_cli.solvers.elements.sites import Sites
from bpinn_cli.solvers.elements.system import Forms, PlaneSystem
from bpinn_cli.solvers.elements.triangulation import MOST_TRIANGLES, Triangulation
from bpinn_cli.solvers.exact.givens import Batch, Givens, Setting, Values
from bpinn_cli.solvers.exact.jumps import Reader, check_events
from bpinn_cli.solvers.exact.marching import Marcher
from bpinn_cli.solvers.exact.meshing import known_parts
from bpinn_cli.solvers.exact.radau import radau
from bpinn_cli.solvers.exact.solution import Solution, Steps
from bpinn_cli.solvers.exact.solver import Resolution, Solver
from bpinn_cli.solvers.exact.typical import Typical

WAVES = 0.8
"""Of an unknown function's shortest wave, how many a triangle may span."""
FACTORISATION = 25
"""About what one costs, in substitutions."""


class Projection:
    """Functions at the quadrature's points, as the nearest fields in the mean square."""

    def __init__(self, layout: PlaneLayout) -> None:
        self.layout, self.places = layout, layout.space.interior

    def at(self, breaks: ndarray) -> Values:
        return coordinates_at(self.layout, self.places)

    def reader(self, value: Expr) -> Reader:
        block = Placed(self.layout, Form(self.layout.setting, {("", ()): value}), self.places)
        return lambda levels, batch, times, _: block.value(
            block.read(levels, block.given(batch, times))
        )[0]

    def coefficients(self, field: str, values: ndarray | float, batch: Batch) -> ndarray:
        sites, space = self.places, self.layout.space
        shape = (batch.columns, batch.groups)
        values = np.broadcast_to(values, (len(sites), 1, *shape)).reshape(len(sites), -1)
        found = self._solve(self._tests @ (sites.weights.reshape(-1, 1) * values))
        return found.reshape(space.size, *shape)

    @cached_property
    def _tests(self) -> sparse.csc_array:
        return self.places.matrix().T

    @cached_property
    def _solve(self) -> Solve:
        sites, space = self.places, self.layout.space
        pattern = Pattern([(space.dofs, space.dofs, 0, space.dofs >= 0)], space.size, 1)
        masses = sites.table().mT @ (sites.weights[..., None] * sites.table())
        return pattern.factor(pattern.entries([masses])[0])


class PlaneSolver(Solver):
    """Its groups are solved in turn, since each has factors that are far larger than a solution."""

    def __init__(self, setting: Setting, typical: Typical, triangles: Triangulation) -> None:
        super().__init__(setting, typical, ())
        self.triangles = triangles
        self.query = cache(partial(PlaneQuery, setting))
        self.invariant = self.explicit = None

    @cached_property
    def layout(self) -> PlaneLayout:
        check_events(layout := PlaneLayout(self.setting, self.triangles))
        return layout

    @cached_property
    def forms(self) -> Forms:
        return Forms(self.setting)

    @cached_property
    def system(self) -> PlaneSystem:
        integral = radau(self.stages).integral if self.knots else np.ones((1, 1))
        return PlaneSystem(self.layout, self.forms, integral)

    @cached_property
    def marcher(self) -> Marcher:
        return Marcher(self.layout, self.typical, Projection(self.layout))

    @cached_property
    def loads(self) -> Loads | None:
        """If the equations are linear, of first order in time, and do not change."""
        is_plain = self.layout.depth == 1 and not self.setting.problem.events
        if not (is_plain and all(form.is_constant for form in self.forms.all)):
            return None
        try:
            return Loads(self.forms.all)
        except Inseparable:
            return None

    @cached_property
    def _reduction(self) -> Reduction:
        assert self.loads
        return Reduction(self, self.system, self.loads)

    def reduces(self, resolution: Resolution) -> bool:
        return bool(self.loads) and not resolution.is_stiff

    def can_follow(self, resolution: Resolution) -> bool:
        return not (self.moves or self.reduces(resolution))

    def seconds(self, resolution: Resolution) -> tuple[float, float]:
        """A factorisation, whose fill grows slowly with its size, for each Newton step."""
        size = self.layout.size * self.stages * len(self.structure.states) ** 0.5
        factor = 4e-6 * size * max(size / 5000, 1) ** 0.25
        if self.reduces(resolution):
            lead = 0.01 + 2 * factor + resolution.steps * (2e-4 + 1e-8 * size)
        else:
            lead = resolution.steps * (1e-3 + factor) * (1 if self.layout.planar.is_linear else 4)
        return lead, resolution.steps * 5e-7 * size

    def room(self, steps: int) -> int:
        return batch_size(self.layout.size * (self.stages + 1) * (steps + 4), 4 * BUDGET)

    def solve(
        self, batch: Batch, resolution: Resolution, until: ndarray | float, most: int, tangent: bool
    ) -> Solution:
        is_reduced = self.reduces(resolution) and self._reduction.suits(batch.columns, tangent)
        if is_reduced and (found := self._reduction.solve(batch, resolution, until, most)):
            return found
        ends, records = until + np.zeros(batch.groups), []
        for group, end in enumerate(ends.tolist()):
            one = super().solve(batch.take(slice(group, group + 1)), resolution, end, most, tangent)
            steps = one.steps
            records.append((steps.groups + group, steps.starts, steps.widths, steps.nodes))
        return replace(one, batch=batch, steps=Steps.in_order(records)) if len(ends) > 1 else one

    def slopes(
        self,
        batch: Batch,
        resolution: Resolution,
        until: ndarray | float,
        most: int,
        readings: float,
    ) -> Solution:
        if self.knots or readings + FACTORISATION >= batch.columns:
            return super().slopes(batch, resolution, until, most, readings)
        leaders = self.solve(batch.leaders, resolution, until, most, True)
        return AdjointSolution.of(leaders, self.system, batch)

    def _for_functions(self, mesh: Triangulation) -> Triangulation:
        """On which a triangle spans at most the shortest wave of any unknown function there."""
        planar = self.layout.planar
        while len(mesh) < MOST_TRIANGLES:
            longest = np.full(len(mesh), min(self._longest(x, WAVES) for x in planar.coordinates))
            cells, _, segments = boundary_sides(mesh, planar.plane)
            for name, path in planar.paths.items():
                own = cells[np.isin(segments, path.segments)]
                longest[own] = np.minimum(longest[own], self._longest(name, WAVES))
            if (mesh.sizes <= longest).all():
                break
            mesh = mesh.refined(mesh.sizes > longest)
        return mesh

    def first_mesh(self, batch: Batch) -> Triangulation:
        setting, time = self.setting, self.structure.time
        coordinates = set(self.layout.planar.coordinates)

        def is_smooth(part: Expr) -> bool:
            """No mesh would resolve a jump, or the 1/r on the axis of a cylinder."""
            inputs = [setting.problem.inputs[name] for name, _ in inputs_in(part).values()]
            ends = [(x, end) for x in coordinates for end in setting.interval(x)]
            return not (
                part.has(*map(normal_symbol, coordinates), sign)
                or any(table.hold for table in inputs)
                or any(self.typical.has_pole(part, *end) for end in ends)
            )

        parts = [
            part
            for part in dict.fromkeys(known_parts(self.of_space))
            if setting.problem.space.varies_along(part) & coordinates and is_smooth(part)
        ]
        formula, givens = ArrayFormula(parts), Givens(setting, parts)
        times = {time: np.linspace(*setting.interval(time), 5)[:, None, None]} if time else {}

        def known(sites: Sites) -> ndarray:
            places = coordinates_at(self.layout, sites)
            ones = np.ones((len(sites), 1, 1, 1))
            values = [ones, *(part * ones for part in formula(givens(batch, times | places)))]
            return np.hstack([part.reshape(len(sites), -1) for part in values])

        return self._for_functions(adaptation.resolving(self.triangles, known))

    def adapted_mesh(self, solution: Solution, tolerance: float, share: float) -> Triangulation:
        if isinstance(solution, ReducedSolution):
            solution = solution.on_mesh(slice(None), slice(None))
        layout = PlaneLayout(self.setting, self.triangles.halved())
        finer = PlaneSystem(layout, self.forms, self.system.integral)
        errors = adaptation.errors(solution, finer, is_whole=share < 1)
        mesh = adaptation.adapted(self.layout.space, errors, tolerance, share, self.stages)
        return self._for_functions(mesh)
