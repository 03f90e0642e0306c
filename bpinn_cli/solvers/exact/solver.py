"""One experiment's equations, solved for a batch of unknowns."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, partial

import numpy as np
from numpy import ndarray
from sympy import Symbol

from bpinn_cli.numerics.memory import BUDGET, batch_size
from bpinn_cli.problem.language.calculus import inputs_in, jets_in
from bpinn_cli.problem.language.formula import ArrayFormula
from bpinn_cli.solvers.elements.triangulation import Triangulation
from bpinn_cli.solvers.exact import meshing
from bpinn_cli.solvers.exact.explicit import Explicit, rates_of
from bpinn_cli.solvers.exact.givens import Batch, Givens, Setting
from bpinn_cli.solvers.exact.implicit import Implicit
from bpinn_cli.solvers.exact.invariant import Grid, Invariant, kinds_of
from bpinn_cli.solvers.exact.jumps import check_events
from bpinn_cli.solvers.exact.marching import GROUP, Marcher
from bpinn_cli.solvers.exact.queries import Query
from bpinn_cli.solvers.exact.radau import radau
from bpinn_cli.solvers.exact.solution import Solution, Steps
from bpinn_cli.solvers.exact.splines import Mesh, from_mesh
from bpinn_cli.solvers.exact.steady import solve_steady
from bpinn_cli.solvers.exact.stepping import Guide, Pace, Stepper
from bpinn_cli.solvers.exact.structure import Unsuitable
from bpinn_cli.solvers.exact.switches import Switches, centres, corners, kinks
from bpinn_cli.solvers.exact.system import Discretised, Layout, System
from bpinn_cli.solvers.exact.tracks import March, Track, Tracker
from bpinn_cli.solvers.exact.typical import Typical

type Edges = tuple[float, ...] | Triangulation
"""A mesh along one coordinate, which is empty if there is none, or in a plane."""

FIRST_TOLERANCE = 1e-3
LEAST_STEPS = 6
FEW_KNOTS = 40
SMALL_SYSTEM = 6
MANY_KNOTS = 500
"""From here on, ordinary equations spend more on Python's steps than on a batch's arithmetic."""
MOST_WIDTHS = 24


@dataclass(frozen=True)
class Resolution:
    """How finely a problem is solved.

    The tolerances are relative. `edges` has each experiment's mesh, and `terms` the length of each
    unknown function's series. `steps` is what a solve is expected to take, for planning its cost.
    Where a problem `is_stiff`, neither explicit steps nor a reduced basis are tried. Where it is
    chaotic, solves keep to a `track`.
    """

    time_tolerance: float
    space_tolerance: float
    edges: tuple[Edges, ...]
    terms: Mapping[str, int]
    steps: int = 30
    is_stiff: bool = False
    track: Track | None = None


class Solver:
    def __init__(self, setting: Setting, typical: Typical, edges: tuple[float, ...]) -> None:
        self.setting, self.typical, self.structure = setting, typical, setting.structure
        self.mesh = Mesh(edges) if edges else None
        events, held = setting.problem.events, self.structure.expressions
        self.of_space = [*held, *self.structure.initial, *(event.value for event in events)]
        self.knots = self.breaks = None
        self.query = cache(partial(Query, setting))
        self.tracker = lru_cache(1)(lambda track: Tracker(self.layout, track))
        if time := self.structure.time:
            along = Symbol(time)
            zeros = kinks(held) | centres(held, along) | {along - event.time for event in events}
            self.knots = Switches(setting, time, zeros, corners(setting, held, time, False))
        if space := self.structure.space:
            jumps = corners(setting, self.of_space, space, True)
            self.breaks = Switches(setting, space, kinks(self.of_space), jumps)
            places = {relation.region.fixed[0][1] for relation in self.structure.boundary}
            if self.breaks.moves and places - set(self.breaks.interval):
                raise Unsuitable(
                    "it has a condition inside the domain, and an interface that moves"
                )

    @property
    def knot_count(self) -> int:
        return len(self.knots.fixed) + len(self.knots.roots) if self.knots else 0

    @property
    def moves(self) -> bool:
        return any(switches.moves for switches in (self.knots, self.breaks) if switches)

    def can_follow(self, resolution: Resolution) -> bool:
        """Whether draws should follow a leader. Switches that move could change their order."""
        return not self.moves

    def room(self, steps: int) -> int:
        """How many solutions of this many steps are held at once, with their Jacobians."""
        size = self.layout.size * (self.stages + 1 if self.mesh else 8)
        return batch_size(size * (steps + 3 * min(size, 40)), 2 * BUDGET)

    @cached_property
    def layout(self) -> Layout:
        check_events(layout := Layout(self.setting, self.mesh))
        return layout

    @cached_property
    def stages(self) -> int:
        """More stages take longer steps, which pays where a step's cost is mostly Python's."""
        if not self.knots:
            return 1
        return 5 if self.layout.size <= SMALL_SYSTEM and self.knot_count <= FEW_KNOTS else 3

    @cached_property
    def system(self) -> Discretised:
        integral = radau(self.stages).integral if self.knots else np.ones((1, 1))
        return System(self.layout, self.breaks.fixed if self.breaks else np.zeros(2), integral)

    @cached_property
    def marcher(self) -> Marcher:
        return Marcher(self.layout, self.typical)

    @cached_property
    def invariant(self) -> Invariant | None:
        """For a linear system whose steps are set by its forcing, and so are mostly alike."""
        if not self.knots or self.moves or self.setting.problem.events or not self.layout.depth:
            return None
        is_long = self.knot_count > (FEW_KNOTS if self.mesh else MANY_KNOTS) or bool(
            self.mesh and math.isfinite(self._longest(self.knots.coordinate, 1.0))
        )
        if not (is_long and self.system.is_constant):
            return None
        is_regular = len(kinds_of(self._segments.widths)[0]) <= MOST_WIDTHS
        assert isinstance(self.system, System)
        return Invariant(self.system, self.marcher) if is_regular else None

    @cached_property
    def _segments(self) -> Grid:
        assert self.knots
        knots = self.knots.fixed
        knots = knots[np.diff(knots, prepend=-math.inf) > 4 * self.marcher.nudge]
        return Grid(knots[:-1], np.diff(knots), np.ones(len(knots) - 1, bool))

    @cached_property
    def explicit(self) -> Explicit | None:
        rates = None if self.invariant else rates_of(self.layout)
        return Explicit(self.layout, self.marcher.allowance, rates) if rates else None

    def _longest(self, coordinate: str, waves: float) -> float:
        """So many of the shortest wavelength among the unknown functions along a coordinate."""
        used = {jet.field for jet in jets_in(*self.of_space)}
        own = used & self.structure.functions.keys()
        return waves * min((self.setting.wavelength(f, coordinate) for f in own), default=math.inf)

    def breaks_of(self, batch: Batch) -> ndarray:
        return self.breaks(batch) if self.breaks else np.zeros((2, 1, 1))

    def solve(
        self, batch: Batch, resolution: Resolution, until: ndarray | float, most: int, tangent: bool
    ) -> Solution:
        """`most` steps are allowed, beyond those that switches and unknown functions call for."""
        march = self.marching(resolution, until, most, tangent)
        if resolution.track:
            return self.tracker(resolution.track).solve(batch, tangent, march)
        return march.solve(batch, None)

    def marching(
        self, resolution: Resolution, until: ndarray | float, most: int, tangent: bool
    ) -> March:
        key = (resolution.time_tolerance, resolution.is_stiff, np.ravel(until).tolist(), most)
        return March(partial(self._solve, resolution, until, most, tangent), key)

    def _solve(
        self,
        resolution: Resolution,
        until: ndarray | float,
        most: int,
        tangent: bool,
        batch: Batch,
        guide: Guide | None,
    ) -> Solution:
        breaks = self.breaks_of(batch)
        if self.mesh and len(breaks) != self.mesh.segments + 1:
            # The number of interfaces depends on the unknowns.
            breaks = np.full((self.mesh.segments + 1, 1, 1), np.nan)
        if not self.knots:
            return solve_steady(self.system, self.typical, batch, breaks, tangent)
        marcher, explicit = self.marcher, None if resolution.is_stiff else self.explicit
        span = marcher.allowance.span
        if self.invariant:
            longest = min(span / LEAST_STEPS, self._longest(marcher.time, 0.5))
            grid = self._segments.divided(np.ceil(self._segments.widths / longest).astype(int))
            grid = grid.take(grid.starts <= max(np.max(until), marcher.lower))
            # A tenth of the tolerance halves every step, so no check can miss one.
            division = math.ceil((FIRST_TOLERANCE / resolution.time_tolerance) ** 0.3)
            steps = self.invariant(
                batch, grid, breaks, FIRST_TOLERANCE, most + 3 * len(grid.starts), division
            )
            return Solution(self.layout, batch, breaks, steps, 8 * marcher.nudge, True)

        def march(method: Stepper, batch: Batch, until: ndarray | float) -> tuple[Steps, ndarray]:
            assert self.knots
            # A tighter tolerance must change the steps even where its estimate sees no error.
            care = (resolution.time_tolerance / FIRST_TOLERANCE) ** 0.1
            longest = care * min(span / LEAST_STEPS, self._longest(marcher.time, method.order / 8))
            allowed = most + 20 * self.knot_count + round(span / longest)
            first = longest * care**4 / 16
            pace = Pace(resolution.time_tolerance, first, longest, until, allowed, tangent, guide)
            return marcher(method, batch, self.knots(batch), breaks, pace)

        if guide:
            groups = np.tile(np.arange(batch.groups), (batch.columns, 1))
            batch = replace(batch, values={**batch.values, GROUP: groups})
        # A guide may change the values of the batch that is marched.
        method = explicit or Implicit(self.system, marcher.allowance)
        steps, stiff = march(method, replace(batch, values=dict(batch.values)), until)
        if len(stiff):
            ends = until[stiff] if isinstance(until, ndarray) else until
            steps = steps.replaced(
                stiff, march(Implicit(self.system, marcher.allowance), batch.take(stiff), ends)[0]
            )
        return Solution(
            self.layout, batch, breaks, steps, 8 * marcher.nudge, not explicit or len(stiff) > 0
        )

    def slopes(
        self,
        batch: Batch,
        resolution: Resolution,
        until: ndarray | float,
        most: int,
        readings: float,
    ) -> Solution:
        """With followers to first order, for reading so many values of the states and no more."""
        return self.solve(batch, resolution, until, most, True)

    def first_mesh(self, batch: Batch) -> Edges:
        """One that resolves the known coefficients, for these values of the unknowns."""
        space, time = self.structure.space, self.structure.time
        if not space:
            return ()
        inputs = self.setting.problem.inputs
        parts = [
            part
            for part in dict.fromkeys(meshing.known_parts(self.of_space))
            if part.has(Symbol(space))
            or any(space in inputs[name].arguments for name, _ in inputs_in(part).values())
        ]
        formula, givens, breaks = (
            ArrayFormula(parts),
            Givens(self.setting, parts),
            self.breaks_of(batch),
        )
        times = {time: np.linspace(*self.setting.interval(time), 5)[:, None, None]} if time else {}

        def known(places: ndarray) -> ndarray:
            x = from_mesh(places, breaks)[0]
            values = [part + 0 * x for part in formula(givens(batch, times | {space: x}))]
            return np.hstack([np.ones((len(x), 1)), *(part.reshape(len(x), -1) for part in values)])

        lengths = np.diff(breaks[:, 0, 0])
        mesh = meshing.first_mesh(lengths / lengths.sum(), known)
        while np.diff(from_mesh(mesh.array, breaks)[0][:, 0, 0, 0]).max() > 1.01 * self._longest(
            space, 1.0
        ):
            mesh = mesh.halved()
        return mesh.edges

    def adapted_mesh(self, solution: Solution, tolerance: float, share: float) -> Edges:
        """`share` is how much of its present error may be left, besides meeting the tolerance."""
        assert self.breaks
        lower, upper = self.breaks.interval
        longest = min(self._longest(self.breaks.coordinate, 1.0) / (upper - lower), 1 / 4)
        return meshing.adapted(solution, tolerance, longest, share).edges
