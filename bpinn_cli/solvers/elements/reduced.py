"""Linear equations whose coefficients do not change in time, marched within a few vectors.

Each step on a mesh would take two factorisations of its own. The vectors take a few in all.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial

import numpy as np
from numpy import ndarray
from scipy import sparse

from bpinn_cli.numerics.linear_systems import Solve
from bpinn_cli.numerics.sparse_systems import parted
from bpinn_cli.numerics.subspaces import Linear, Subspace, factor_each, reduce
from bpinn_cli.numerics.workers import map_in_threads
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
        self._parted = parted(integral)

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
        mass, stiffness = values[0][MATRICES][..., 0, :].transpose(0, 3, 1, 2)
        roots, inward, outward = self._parted
        each = factor_each(mass + (roots[:, None] * steps)[..., None, None] * stiffness)

        def solve(right: ndarray) -> ndarray:
            found = each(np.einsum("ks,nscg->kgnc", inward, right))
            return np.einsum("ks,kgnc->nscg", outward, found, order="C").real

        return solve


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


@dataclass(frozen=True)
class ReducedSolution(Solution):
    """Its nodes are the weights of vectors. Each group has its vectors' slots, and those."""

    bases: list[tuple[ndarray, ndarray]] = field(kw_only=True)

    @property
    def size(self) -> int:
        return super().size + sum(vectors.size for _, vectors in self.bases)

    def on_mesh(self, steps: ndarray | slice, places: ndarray | slice) -> Solution:
        """With the coefficients at these places, in these steps."""
        groups, weights = self.steps.groups[steps], self.steps.nodes[steps]
        parts = [
            np.tensordot(weights[groups == group][:, :, slots], vectors[:, places], (2, 0)).mT
            for group, (slots, vectors) in enumerate(self.bases)
        ]
        own = Steps(groups, self.steps.starts[steps], self.steps.widths[steps], np.vstack(parts))
        return Solution(self.layout, self.batch, self.breaks, own, self.rounding)

    def combined(self, weights: ndarray, taken: ndarray) -> ndarray:
        shape = (*self.steps.nodes.shape[:2], self.layout.size)
        step, stage, place = np.unravel_index(taken, shape)
        steps, places = (np.bincount(own.ravel()) > 0 for own in (step, place))
        first = ((steps.cumsum() - 1)[step] * shape[1] + stage) * places.sum()
        some = self.on_mesh(np.flatnonzero(steps), np.flatnonzero(places))
        return some.combined(weights, first + (places.cumsum() - 1)[place])


class Reduction:
    def __init__(self, solver: Solver, system: PlaneSystem, loads: Loads) -> None:
        self.system, self.loads, self.layout = system, loads, system.layout
        self.marcher: Marcher = solver.marcher
        self._small = cache(partial(SmallSolver, solver, loads))

    @cached_property
    def _parts(self) -> ndarray:
        fields = np.arange(len(self.layout.sizes)).repeat(self.layout.sizes)
        return 2 * fields + ~self.system.is_free

    def suits(self, columns: int, tangent: bool) -> bool:
        """Followers must be very near, and on a small mesh their vectors soon cost more than it."""
        seeds = columns * self.loads.count
        most = min(math.sqrt(10 + self.layout.size / 30), MOST_SEEDS)
        return columns == 1 or (tangent and seeds <= most)

    def _matrix(self, entries: ndarray) -> sparse.csr_array:
        """Without its zeros, since most columns differ from their leader in few places or none."""
        matrix = self.system.pattern.matrix(entries).tocsr()
        matrix.eliminate_zeros()
        return matrix

    @np.errstate(all="ignore")
    def _reduced(self, tolerance: float, batch: Batch) -> tuple[Subspace, Linear] | None:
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
        tolerance = resolution.time_tolerance
        each = [batch.take(slice(group, group + 1)) for group in range(batch.groups)]
        spaces = [own for own in map_in_threads(partial(self._reduced, tolerance), each) if own]
        if len(spaces) < batch.groups:
            return None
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
        bases = [(solver.slots(space.owners), space.vectors) for space, _ in spaces]
        steps = replace(steps, nodes=unit * steps.nodes)
        return ReducedSolution(self.layout, batch, small.breaks, steps, small.rounding, bases=bases)
