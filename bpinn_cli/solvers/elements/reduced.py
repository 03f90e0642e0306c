"""Linear equations whose coefficients do not change in time, marched within a few vectors.

Each step on a mesh would take two factorisations of its own. The vectors take a few in all.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property, partial

import numpy as np
from numpy import ndarray
from scipy import sparse

from bpinn_cli.numerics.linear_systems import Dense, Solve
from bpinn_cli.numerics.subspaces import Linear, Subspace, reduce
from bpinn_cli.solvers.elements.loads import Loads
from bpinn_cli.solvers.elements.system import PlaneSystem
from bpinn_cli.solvers.exact.givens import Batch, Values
from bpinn_cli.solvers.exact.marching import START, Marcher
from bpinn_cli.solvers.exact.solution import Solution, Steps
from bpinn_cli.solvers.exact.solver import Resolution, Solver
from bpinn_cli.solvers.exact.system import Layout

MATRICES, LOADS, COURSES, LEVELS = "matrices()", "loads()", "courses()", "levels()"
MOST_SEEDS = 12
"""Columns times loads. Each takes vectors of its own."""
BRIEFEST = 0.01
"""Times the tolerance, the share of the whole time that the vectors must still follow."""


class SmallSystem:
    """Its batch brings (2, n, n, C, G) matrices and (n, loads, C, G) loads."""

    is_linear = is_constant = True

    def __init__(self, layout: Layout, integral: ndarray, loads: Loads, interior: int) -> None:
        self.layout, self.integral, self.loads, self.interior = layout, integral, loads, interior
        rows, columns = np.indices((layout.size,) * 2).reshape(2, -1)
        self._dense = Dense(rows, columns, layout.size, len(integral))

    def given(self, batch: Batch, times: Values, breaks: ndarray) -> list[Values]:
        return [{**batch.values, COURSES: self.loads.courses(batch, times)}]

    def read(self, levels: Sequence[ndarray], given: list[Values]) -> list[Values]:
        return [given[0] | {LEVELS: levels}]

    def residual(self, values: list[Values], shape: tuple[int, ...]) -> ndarray:
        (own,), total = values, np.zeros(shape)
        for matrix, level in zip(own[MATRICES], own[LEVELS], strict=True):
            total += (level.T @ matrix.T).T
        for load, course in zip(own[LOADS].swapaxes(0, 1), own[COURSES], strict=True):
            total += load[:, None] * course
        return total

    def factor(self, values: list[Values], steps: ndarray) -> Solve:
        powers = np.stack(np.broadcast_arrays(np.eye(len(self.integral)), self.integral))
        powers = powers * steps[:, None, None, None] ** np.arange(2)[:, None, None]
        matrices = values[0][MATRICES][..., 0, :].reshape(2, -1, len(steps)).T
        return self._dense.factor(matrices @ powers.reshape(len(steps), 2, -1))


class SmallSolver(Solver):
    """Each field has `free` unknowns, and then `held` ones, whose values a condition gives."""

    def __init__(self, whole: Solver, loads: Loads, free: int, held: int) -> None:
        super().__init__(whole.setting, whole.typical, ())
        self.loads, self.free, self.held = loads, free, held
        self.stages, self.invariant, self.explicit = whole.stages, None, None
        self.layout = Layout(self.setting, None, free + held)
        is_held = np.tile(np.arange(free + held) >= free, len(self.layout.states))
        self.order = np.argsort(is_held, stable=True)
        self.system = SmallSystem(self.layout, whole.system.integral, loads, int((~is_held).sum()))

    def slots(self, owners: ndarray) -> ndarray:
        """Of a subspace's vectors."""
        ranks = np.tril(owners[:, None] == owners, -1).sum(1)
        return owners // 2 * (self.free + self.held) + owners % 2 * self.free + ranks

    def values(self, spaces: Sequence[tuple[Subspace, Linear]], unit: float) -> Values:
        """An unknown that a group has no vector for stays at zero."""
        size, (columns, _, count) = self.layout.size, spaces[0][1].loads.shape
        # Each group's own matrices lie together in memory.
        matrices = np.zeros((len(spaces), columns, size, size, 2))
        matrices[..., 0] = np.eye(size)
        loads, start = (np.zeros((len(spaces), columns, *s)) for s in ((count, size), (size, 2)))
        for group, (space, small) in enumerate(spaces):
            own = self.slots(space.owners)
            matrices[group][:, own[:, None], own] = _whole(np.array(small.matrices)).transpose(
                0, 3, 2, 1
            )
            loads[group][..., own] = _whole(small.loads).mT / unit
            start[group, :, :, 1][:, own] = _whole(small.start) / unit
        ordered = np.ascontiguousarray(np.moveaxis(matrices[..., self.order, :], -1, 0))
        return {
            MATRICES: ordered.transpose(0, 4, 3, 2, 1),
            LOADS: loads[..., self.order].T,
            START: start.T,
        }


def _whole(columns: ndarray) -> ndarray:
    """From a leader and the differences from it."""
    return np.concatenate([columns[:1], columns[:1] + columns[1:]])


def _differences(columns: ndarray) -> ndarray:
    return np.concatenate([columns[:1], columns[1:] - columns[:1]])


class Reduction:
    def __init__(self, solver: Solver, system: PlaneSystem, loads: Loads) -> None:
        self.system, self.loads, self.layout = system, loads, system.layout
        self.marcher: Marcher = solver.marcher
        self._small = cache(partial(SmallSolver, solver, loads))

    @cached_property
    def _parts(self) -> ndarray:
        fields = np.arange(len(self.layout.sizes)).repeat(self.layout.sizes)
        return 2 * fields + ~self.system.is_free

    def _matrix(self, entries: ndarray) -> sparse.csr_array:
        """Without its zeros, since most columns differ from their leader in few places or none."""
        matrix = self.system.pattern.matrix(entries).tocsr()
        matrix.eliminate_zeros()
        return matrix

    def _reduced(self, batch: Batch, tolerance: float) -> tuple[Subspace, Linear] | None:
        """For one group."""
        system, marcher, none = self.system, self.marcher, np.zeros((2, 1, 1))
        times = {marcher.time: np.full((1, 1, 1, 1), marcher.lower + marcher.nudge)}
        rest = [np.zeros((self.layout.size, 1, 1, 1))] * 2
        entries, loads = [], []
        for column in range(batch.columns):
            given = system.given(batch.select(slice(column, column + 1)), times, none)
            entries.append(system.entries(system.read(rest, given))[0])
            loads.append(
                [system.load(self.loads.shapes, i, given) for i in range(self.loads.count)]
            )
        linear = Linear(
            [[*map(self._matrix, own)] for own in _differences(np.array(entries))],
            _differences(np.array(loads)).mT,
            _differences(marcher.initial(batch, none)[1, :, :, 0].T),
        )
        mass, stiffness = (np.abs(own.diagonal()) for own in linear.matrices[0])
        span, is_carried = marcher.allowance.span, (mass > 0) & (stiffness > 0)
        quickest = (mass[is_carried] / stiffness[is_carried]).min(initial=span)
        return reduce(
            linear,
            lambda step: system.pattern.factor(entries[0][0] + step * entries[0][1]),
            self._parts,
            (max(quickest, BRIEFEST * tolerance * span), span),
            tolerance,
        )

    def solve(
        self, batch: Batch, resolution: Resolution, until: ndarray | float, most: int
    ) -> Solution | None:
        """Its followers are exact to first order. None where a few vectors will not do."""
        spaces, tolerance = [], resolution.time_tolerance
        for group in range(batch.groups):
            if not (found := self._reduced(batch.take(slice(group, group + 1)), tolerance)):
                return None
            spaces.append(found)
        parts = 2 * len(self.layout.sizes)
        counts = np.max([np.bincount(space.owners, minlength=parts) for space, _ in spaces], 0)
        solver = self._small(4 * math.ceil(counts[::2].max() / 4) or 4, int(counts[1::2].max()))
        # An unknown is then about as large as its field, and a step's error is a mean over them.
        unit, share = math.sqrt(self.layout.space.size), 1 / math.sqrt(solver.free)
        small = solver.solve(
            replace(batch, values={**batch.values, **solver.values(spaces, unit)}),
            replace(resolution, time_tolerance=tolerance * share),
            until,
            most,
            True,
        )
        steps = small.steps
        reached = np.full(batch.groups, -np.inf)
        np.maximum.at(reached, steps.groups, (steps.starts + steps.widths)[:, 0] + small.rounding)
        if (reached < np.minimum(until, self.marcher.lower + self.marcher.allowance.span)).any():
            return None
        nodes = np.empty((*steps.nodes.shape[:2], self.layout.size, batch.columns))
        edges = np.searchsorted(steps.groups, np.arange(batch.groups + 1))
        for (space, _), first, last in zip(spaces, edges, edges[1:], strict=False):
            own = unit * steps.nodes[first:last, :, solver.slots(space.owners)]
            nodes[first:last] = np.tensordot(own, space.vectors, (2, 0)).mT
        steps = Steps(steps.groups, steps.starts, steps.widths, nodes)
        return replace(small, layout=self.layout, batch=batch, steps=steps, is_stiff=False)
