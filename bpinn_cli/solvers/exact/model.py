"""From the unknowns to everything that is measured or reported, over all the experiments."""

import math
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from itertools import chain
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy import ndarray
from sympy import Expr
from torch import Tensor

from bpinn_cli.numerics.workers import map_in_processes, pieces
from bpinn_cli.problem.language.calculus import jets_in
from bpinn_cli.problem.schema import Problem
from bpinn_cli.solvers.exact.conservation import with_fluxes
from bpinn_cli.solvers.exact.givens import Batch, Setting
from bpinn_cli.solvers.exact.queries import Query
from bpinn_cli.solvers.exact.series import Series
from bpinn_cli.solvers.exact.solution import Solution
from bpinn_cli.solvers.exact.solver import FIRST_TOLERANCE, Edges, Resolution, Solver
from bpinn_cli.solvers.exact.splines import Mesh
from bpinn_cli.solvers.exact.stacks import Stack, kind_of
from bpinn_cli.solvers.exact.structure import analyse
from bpinn_cli.solvers.exact.tracks import PASSES
from bpinn_cli.solvers.exact.typical import Typical
from bpinn_cli.solvers.exact.unknowns import Priors, Unknowns

if TYPE_CHECKING:
    from bpinn_cli.solvers.elements.solver import PlaneSolver

FIRST_TERMS, FIRST_PRODUCTS = 17, 45
WORTH_A_FORK = 0.2
"""Estimated seconds. Estimates come from counts and never from a clock, so that runs repeat."""
PYTHON_STEP = 5e-4
"""Estimated seconds that a step costs, however small its batch."""
STACKED = 2500
"""In a batch of this many solves that cost is already the smaller part."""


@dataclass(frozen=True)
class Output:
    """An expression at (P, coordinates) points of one experiment, with any columns of its data."""

    part: int
    expression: Expr
    points: Tensor
    columns: Mapping[str, Tensor]


@dataclass(frozen=True)
class Job:
    """A solve of one experiment. `points` makes its (C, G, unknowns) w, and `size` is C G."""

    part: int
    points: Callable[[], ndarray]
    size: int
    until: ndarray | float


class Equations:
    """What the exact solver makes of a problem. Raises `Unsuitable` if it cannot take it."""

    def __init__(self, problem: Problem, typical: Typical | None = None) -> None:
        with (
            np.errstate(all="ignore"),
            warnings.catch_warnings(action="ignore", category=RuntimeWarning),
        ):
            # Typical values may lie where an expression is not defined.
            self.problem, self.typical = problem, typical or Typical(problem)
            self.structures = [analyse(part, self.typical) for part in problem.parts]
            self.priors = Priors(problem, self.structures, self.typical)
            self.structures = [
                with_fluxes(part, own, self.typical)
                for part, own in zip(problem.parts, self.structures, strict=True)
            ]
        self._solver = lru_cache(4 * len(problem.parts))(self._build)

    @property
    def is_slower_than_network(self) -> bool:
        """In a plane and in time, nonlinear equations in a function of two coordinates."""
        return not self.problem.features and any(
            own.planar
            and own.time
            and not own.planar.is_linear
            and not all(isinstance(x, str) for x in own.functions.values())
            for own in self.structures
        )

    def _setting(self, part: int, terms: tuple[tuple[str, int], ...]) -> Setting:
        structure, aliases = self.structures[part], self.priors.aliases[part]
        names = {own: aliases.get(own, own) for own in structure.functions}
        series = {
            own: self.priors.functions[name].series(dict(terms)[name])
            for own, name in names.items()
        }
        return Setting(self.problem.parts[part], structure, series)

    def _build(self, part: int, edges: Edges, terms: tuple[tuple[str, int], ...]) -> Solver:
        if isinstance(edges, tuple):
            return Solver(self._setting(part, terms), self.typical, edges)
        from bpinn_cli.solvers.elements.solver import PlaneSolver

        return PlaneSolver(self._setting(part, terms), self.typical, edges)

    def solver(self, part: int, resolution: Resolution) -> Solver:
        return self._solver(part, resolution.edges[part], tuple(resolution.terms.items()))

    def room(self, part: int, resolution: Resolution) -> int:
        """How many solutions are held at once. On a track each batch costs more passes."""
        return self.solver(part, resolution).room(resolution.steps) * (2 if resolution.track else 1)

    @cached_property
    def stacks(self) -> dict[int, Stack]:
        """Of each experiment that is solved with others."""
        kinds: dict[Hashable, dict[int, Solver]] = {}
        if len(self.structures) > 1 and not self.priors.functions:
            for part, structure in enumerate(self.structures):
                if not structure.has_mesh:
                    solver = self._solver(part, (), ())
                    kinds.setdefault(kind_of(solver), {})[part] = solver
        stacks = [Stack(members) for members in kinds.values() if len(members) > 1]
        return {part: stack for stack in stacks for part in stack.members}

    def batch(self, part: int, values: Mapping[str, ndarray], shape: tuple[int, ...]) -> Batch:
        """The experiment's own view of the values, which are (C, G) or (terms, C, G)."""
        aliases = self.priors.aliases[part]
        named = {name: own for name, own in values.items() if name not in self.priors.local}
        named |= {own: values[name] for own, name in aliases.items()}
        return Batch({name: np.ascontiguousarray(own) for name, own in named.items()}, *shape)

    def first_resolution(self) -> Resolution:
        parts = range(len(self.structures))
        terms = {
            name: FIRST_TERMS if isinstance(function.form, Series) else FIRST_PRODUCTS
            for name, function in self.priors.functions.items()
        }
        coarsest = tuple(own.planar.mesh if own.planar else () for own in self.structures)
        bare = Resolution(FIRST_TOLERANCE, FIRST_TOLERANCE, coarsest, terms)
        unknowns = Unknowns(self.priors, terms)
        z = np.linspace(0, 1, 3)[None, :, None] * np.random.default_rng(0).standard_normal(
            (3, unknowns.size)
        )
        with np.errstate(all="ignore"):
            values = unknowns.values(unknowns.centred(z))
            edges = [self.solver(p, bare).first_mesh(self.batch(p, values, (1, 3))) for p in parts]
        resolution = replace(bare, edges=tuple(edges))
        knots = max(self.solver(p, resolution).knot_count for p in parts)
        return replace(resolution, steps=resolution.steps + knots if knots else 1)


class Model:
    """The outputs' rows follow one another. Points w are (count, unknowns); see `Unknowns`."""

    def __init__(
        self,
        equations: Equations,
        resolution: Resolution,
        outputs: Sequence[Output],
        most_steps: int,
    ) -> None:
        self.equations, self.resolution, self.outputs = equations, resolution, outputs
        self.most_steps, self.most = most_steps, max(most_steps, 8 * resolution.steps)
        self.unknowns = Unknowns(equations.priors, resolution.terms)
        self.solvers = [equations.solver(p, resolution) for p in range(len(equations.structures))]
        coordinates, self.size = equations.problem.domain.coordinates, 0
        self.queries: list[list[tuple[slice, Query, dict[str, ndarray]]]] = [
            [] for _ in self.solvers
        ]
        for output in outputs:
            named = dict(zip(coordinates, output.points.T, strict=True)) | dict(output.columns)
            rows = {name: values.numpy()[:, None, None, None] for name, values in named.items()}
            own = slice(self.size, self.size + len(output.points))
            self.queries[output.part].append(
                (own, self.solvers[output.part].query(output.expression), rows)
            )
            self.size = own.stop

    def at(self, resolution: Resolution) -> Model:
        return Model(self.equations, resolution, self.outputs, self.most_steps)

    @cached_property
    def influences(self) -> list[ndarray]:
        """For each experiment, the unknowns that its outputs depend on."""
        unknowns, count = self.unknowns, len(self.unknowns.index)
        w = np.full((count + 1, unknowns.size), 0.1)
        w[1:, :count] += np.eye(count) / 2
        values, found = unknowns.values(w), []
        for part, solver in enumerate(self.solvers):
            events = [
                part
                for event in solver.setting.problem.events
                for part in (event.time, event.value)
            ]
            held = [
                *solver.of_space,
                *events,
                *(o.expression for o in self.outputs if o.part == part),
            ]
            names = {s.name for e in held for s in e.free_symbols} | {
                jet.field for jet in jets_in(*held)
            }
            names = {self.equations.priors.aliases[part].get(name, name) for name in names}
            matters = np.zeros(unknowns.size, bool)
            for name in names & unknowns.index.keys():
                matters[:count] |= values[name][1:] != values[name][0]
            for name in names & unknowns.coefficients.keys():
                matters[unknowns.coefficients[name]] = True
            found.append(np.flatnonzero(matters))
        return found

    def seconds(self, part: int | None = None) -> tuple[float, float]:
        """Roughly what a solve costs as a leader, and as a follower."""
        if part is None:
            return tuple(np.sum([self.seconds(p) for p in range(len(self.solvers))], 0))
        solver, rows = (
            self.solvers[part],
            sum(own.stop - own.start for own, *_ in self.queries[part]),
        )
        size, steps = solver.layout.size * solver.stages, self.resolution.steps
        steps *= PASSES if self.resolution.track else 1
        if solver.structure.planar:
            lead, follow = cast("PlaneSolver", solver).seconds(self.resolution)
            return lead + 3e-7 * rows, follow + 3e-8 * rows
        if solver.invariant:
            return 1e-6 * (8000 + 0.06 * steps * size + 0.3 * rows), 1e-6 * (
                0.012 * steps * size + 0.03 * rows
            )
        if solver.mesh:
            return 1e-6 * (steps * (30 + size) + 0.3 * rows), 1e-6 * (
                0.1 * steps * size + 0.03 * rows
            )
        if solver.explicit and not self.resolution.is_stiff:
            return (
                1e-6 * (0.4 * steps * solver.layout.size * solver.layout.depth + 0.1 * rows),
            ) * 2
        return 1e-6 * (steps * size * (1 + size / 100) + 0.1 * rows), 1e-6 * (
            0.1 * steps * size + 0.02 * rows
        )

    def room(self, part: int) -> int:
        return self.equations.room(part, self.resolution)

    def _solutions(self, jobs: Sequence[Job], tangent: bool) -> list[Solution]:
        """Of one job, or of several whose experiments are in one stack."""
        most, given = self.most, []
        for job in jobs:
            w = job.points()
            values = self.unknowns.values(w, job.part)
            given.append((job.part, self.equations.batch(job.part, values, w.shape[:2]), job.until))
        part, batch, until = given[0]
        if len(jobs) > 1:
            return self.equations.stacks[part].solve(given, self.resolution, most, tangent)
        solver = self.solvers[part]
        if tangent:
            return [solver.slopes(batch, self.resolution, until, most, self._readings(part))]
        return [solver.solve(batch, self.resolution, until, most, False)]

    def _readings(self, part: int) -> float:
        return sum((rows.stop - rows.start) * own.readings for rows, own, _ in self.queries[part])

    def _map[Found](
        self,
        function: Callable[[int, Solution], Found],
        jobs: Sequence[Job],
        tangent: bool = False,
        seconds: float = 0.0,
    ) -> list[Found]:
        """`function` of each job's experiment and solution. `seconds` is their arithmetic."""
        bundles: list[list[int]] = []
        open_bundles: dict[Stack | None, list[int]] = {}
        for index, job in enumerate(jobs):
            stack = self.equations.stacks.get(job.part)
            own = open_bundles.get(stack, []) if stack else []
            if not own or (len(own) + 1) * job.size > min(STACKED, self.room(job.part)):
                bundles.append(own := [])
                open_bundles[stack] = own
            own.append(index)

        def work(bundle: list[int]) -> list[Found]:
            solutions = self._solutions([jobs[index] for index in bundle], tangent)
            return [function(jobs[i].part, own) for i, own in zip(bundle, solutions, strict=True)]

        seconds += len(bundles) * self.resolution.steps * PYTHON_STEP * (len(self.solvers) > 1)
        found = map_in_processes(work, bundles) if seconds > WORTH_A_FORK else map(work, bundles)
        by_job = dict(zip(chain(*bundles), chain(*found), strict=True))
        return [by_job[index] for index in range(len(jobs))]

    def _evaluate(self, part: int, solution: Solution) -> list[ndarray]:
        return [query(solution, rows) for _, query, rows in self.queries[part]]

    def _shares(self, count: int, room: int, seconds: float) -> list[slice]:
        return pieces(
            count,
            min(room, math.ceil(count / 2))
            if seconds > WORTH_A_FORK and len(self.solvers) == 1
            else room,
        )

    def predict(
        self, w: ndarray, until: float = math.inf, leader: ndarray | None = None
    ) -> ndarray:
        """(rows, count), with NaN where a solve failed.

        With a `leader`, the points first try to follow it, which is far cheaper if they are close.
        """
        if not all(solver.can_follow(self.resolution) for solver in self.solvers):
            leader = None
        result, seconds = np.empty((self.size, len(w))), len(w) * self.seconds()[leader is not None]
        jobs = [
            (p, some)
            for p in range(len(self.solvers))
            for some in self._shares(len(w), self.room(p), seconds)
        ]

        def points(some: slice) -> ndarray:
            return w[None, some] if leader is None else np.vstack([leader, w[some]])[:, None]

        work = [Job(p, partial(points, some), some.stop - some.start, until) for p, some in jobs]
        for (part, some), found in zip(
            jobs, self._map(self._evaluate, work, False, seconds), strict=True
        ):
            for (rows, *_), values in zip(self.queries[part], found, strict=True):
                result[rows, some] = values[:, 0] if leader is None else values[:, 1:, 0]
        if leader is not None and (is_lost := np.isnan(result).any(0)).any():
            result[:, is_lost] = self.predict(w[is_lost], until)
        return result

    def linearise(
        self, w: ndarray, wanted: ndarray, until: ndarray | float = math.inf
    ) -> tuple[ndarray, ndarray]:
        """The (rows, count) outputs, and their (rows, wanted, count) slopes in some of the
        unknowns.
        """
        steps, until = self.unknowns.differences(w), until + np.zeros(len(w))
        outputs, slopes = np.empty((self.size, len(w))), np.zeros((self.size, len(wanted), len(w)))
        own = [np.flatnonzero(np.isin(wanted, matter)) for matter in self.influences]
        seconds = len(w) * sum(np.dot(self.seconds(p), (1, len(c))) for p, c in enumerate(own))
        jobs = []
        for part, columns in enumerate(own):
            # One point's columns are shared out only when they, and not its leader, are the cost.
            lead, follow = self.seconds(part)
            is_split = len(w) == 1 and len(columns) * follow > 2 * lead
            for chosen in self._shares(len(columns), self.room(part), seconds * is_split):
                room = max(1, self.room(part) // (1 + len(columns[chosen])))
                jobs += [
                    (part, columns[chosen], some) for some in self._shares(len(w), room, seconds)
                ]

        def points(columns: ndarray, some: slice) -> ndarray:
            moved = w[None, some].repeat(len(columns) + 1, 0)
            moved[np.arange(len(columns)) + 1, :, wanted[columns]] += steps[some, wanted[columns]].T
            return moved

        work = [
            Job(
                part,
                partial(points, columns, some),
                (1 + len(columns)) * (some.stop - some.start),
                until[some] if np.ptp(until.clip(max=1e300)) else until[0],
            )
            for part, columns, some in jobs
        ]
        for (part, columns, some), found in zip(
            jobs, self._map(self._evaluate, work, True, seconds), strict=True
        ):
            for (rows, *_), values in zip(self.queries[part], found, strict=True):
                outputs[rows, some] = values[:, 0]
                values[:, 1:] -= values[:, :1]
                values[:, 1:] /= steps[some, wanted[columns]].T
                slopes[rows, columns, some] = values[:, 1:]
        return outputs, slopes

    def adapted(self, w: ndarray, until: float = math.inf, share: float = 1.0) -> Resolution:
        """With meshes that suit the solutions at these points, and the steps that those took.

        A mesh of triangles is to keep this `share` of its error.
        """

        def suited(part: int, solution: Solution) -> tuple[Edges, int, bool]:
            solver, edges, steps = self.solvers[part], self.resolution.edges[part], solution.steps
            if not (len(steps.groups) and np.isfinite(steps.nodes).all()):
                return edges, 1, solution.is_stiff
            if edges:
                # Too few elements at a front can make the solution blow up.
                is_cut = solver.knots is not None and solution.reach < min(
                    until, solver.knots.interval[1]
                )
                edges = solver.adapted_mesh(
                    solution, self.resolution.space_tolerance / (1 + 99 * is_cut), share
                )
            return edges, int(np.bincount(steps.groups).max()), solution.is_stiff

        afresh = self.at(replace(self.resolution, is_stiff=False))
        jobs = [Job(part, lambda: w[None], len(w), until) for part in range(len(self.solvers))]
        edges, steps, are_stiff = zip(*afresh._map(suited, jobs), strict=True)
        return replace(self.resolution, edges=edges, steps=max(steps), is_stiff=any(are_stiff))


def finer_in_time(resolution: Resolution) -> Resolution:
    """Steps of about half the length, and more passes along any track."""
    tolerance = max(resolution.time_tolerance / (10 if any(resolution.edges) else 30), 1e-12)
    steps, track = 2 * resolution.steps - 1, resolution.track and resolution.track.closer()
    return replace(resolution, time_tolerance=tolerance, steps=steps, track=track)


def finer_in_space(resolution: Resolution) -> Resolution:
    def halved(edges: Edges) -> Edges:
        if isinstance(edges, tuple):
            return Mesh(edges).halved().edges if edges else ()
        return edges.halved()

    return replace(resolution, edges=tuple(map(halved, resolution.edges)))
