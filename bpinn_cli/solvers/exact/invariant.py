"""A long record of a linear system whose coefficients do not change in time.

A Radau step of one width is then one matrix, from the state and the forcing to the step's nodes:

    nodes_k = N (state_k, forcing_k),    state_(k+1) = P state_k + B forcing_k.

So the forcing of all the steps is evaluated at once, and marching is a few matrix products.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import sympy
from numpy import ndarray

from bpinn_cli.problem.language.formula import ArrayFormula
from bpinn_cli.solvers.exact.givens import Batch
from bpinn_cli.solvers.exact.implicit import Implicit
from bpinn_cli.solvers.exact.marching import Marcher
from bpinn_cli.solvers.exact.solution import Steps
from bpinn_cli.solvers.exact.system import System

HUGE = 2.0**200
"""Beside a state of this size the forcing is lost in rounding, which leaves the linear part."""
GRADED = 6
"""The first step is halved this often, since a start is seldom smooth."""
MOST_HALVINGS = 12
DIGITS = 9
"""Widths that agree in this many digits share a matrix."""
QUIET = 0.1
"""Where a field is below this share of its peak, its error is held against that."""

type Matrices = Callable[[Grid], list[tuple[ndarray, ndarray, ndarray]]]


def kinds_of(widths: ndarray) -> tuple[ndarray, ndarray]:
    """The different widths, and which of them each step has."""
    _, first, kinds = np.unique(np.log(widths).round(DIGITS), True, True)
    return widths[first], kinds


@dataclass(frozen=True)
class Grid:
    """Steps in order. Those that are `fresh` begin at a switch."""

    starts: ndarray
    widths: ndarray
    fresh: ndarray

    def take(self, kept: ndarray | slice) -> Grid:
        return Grid(self.starts[kept], self.widths[kept], self.fresh[kept])

    def divided(self, counts: ndarray | int) -> Grid:
        counts = counts + np.zeros(len(self.starts), int)
        rank = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
        widths = (self.widths / counts).repeat(counts)
        fresh = self.fresh.repeat(counts) & (rank == 0)
        return Grid(self.starts.repeat(counts) + rank * widths, widths, fresh)


def _times(matrix: ndarray, columns: ndarray) -> ndarray:
    """The product with each of (steps, size, C). One column makes one large product."""
    return (columns[..., 0] @ matrix.T)[..., None] if columns.shape[2] == 1 else matrix @ columns


def _accumulate(matrix: ndarray, x: ndarray) -> None:
    """x_k += matrix x_(k-1) for each k in turn, by odd-even reduction."""
    if len(x) <= 8:
        for before, after in pairwise(x):
            after += matrix @ before
        return
    x[1::2] += _times(matrix, x[:-1:2])
    _accumulate(matrix @ matrix, x[1::2])
    x[2::2] += _times(matrix, x[1:-1:2])


class Invariant:
    def __init__(self, system: System, marcher: Marcher) -> None:
        self.system, self.marcher, self.layout = system, marcher, system.layout
        self.implicit = Implicit(system, marcher.allowance)
        self.method, self.size = self.implicit.method, self.layout.depth * self.layout.size
        self.coefficients = sorted({name for b in system.blocks for name in b.slope_symbols})
        self.forced, rows = [], [np.zeros(0, int)]
        for block in system.blocks:
            at_rest = {sympy.Symbol(reading.symbol): sympy.S.Zero for reading in block.readings}
            for own, expression in zip(block.rows, block.expressions, strict=True):
                if not (forcing := expression.xreplace(at_rest)).is_zero:
                    self.forced.append((block, ArrayFormula([forcing])))
                    rows.append(np.arange(own.start, own.stop))
        self.rows = np.concatenate(rows)

    def _matrices(self, batch: Batch, breaks: ndarray) -> Matrices:
        """What gives each kind of step in a grid, with N and (P, B) for each of the groups."""
        known: dict[float, tuple[ndarray, ndarray]] = {}

        def of(grid: Grid) -> list[tuple[ndarray, ndarray, ndarray]]:
            widths, kinds = kinds_of(grid.widths)
            if new := [width for width in widths.tolist() if width not in known]:
                every = batch.take(np.tile(np.arange(batch.groups), len(new)))
                built = self._built(every, breaks, np.repeat(new, batch.groups))
                nodes, ends = (np.split(part, len(new)) for part in built)
                known.update(zip(new, zip(nodes, ends, strict=True), strict=True))
            return [(kinds == kind, *known[width]) for kind, width in enumerate(widths.tolist())]

        return of

    def _built(self, batch: Batch, breaks: ndarray, h: ndarray) -> tuple[ndarray, ndarray]:
        """They act on a state, and then its step's forcing."""
        system, layout, stages = self.system, self.layout, self.method.stages
        count = self.size + len(self.rows) * stages
        state = np.zeros((layout.depth + 1, layout.size, count, batch.groups))
        state[1:] = np.eye(self.size, count).reshape(layout.depth, layout.size, count, 1)
        top = np.zeros((layout.size, stages, count, batch.groups))
        time = {self.marcher.time: np.full((1, 1, 1, 1), self.marcher.lower + h[0])}
        values = system.read(
            self.implicit.levels(top, HUGE * state, h), system.given(batch, time, breaks)
        )
        right = system.residual(values, top.shape) / HUGE
        right[:, :, self.size :] = 0.0
        forcing = np.arange(self.size, count).reshape(-1, stages)
        right[self.rows[:, None], np.arange(stages), forcing] = 1.0
        levels = self.implicit.levels(-system.factor(values, h)(right), state, h)
        nodes = self.implicit.nodes(levels, state).transpose(3, 1, 0, 2)
        ends = np.concatenate([level[:, -1] for level in levels[1:]]).transpose(2, 0, 1)
        return nodes.reshape(batch.groups, -1, count), np.ascontiguousarray(ends)

    def _driven(self, batch: Batch, breaks: ndarray, grid: Grid) -> ndarray:
        """(steps, state and forcing, C) for one group, with the states left to be filled in."""
        steps, stages, nudge = len(grid.starts), self.method.stages, self.marcher.nudge
        within = np.minimum(grid.widths[:, None] * self.method.nodes, grid.widths[:, None] - nudge)
        times = {self.marcher.time: (grid.starts[:, None] + within).reshape(1, -1, 1, 1)}
        driven = np.empty((steps, self.size + len(self.rows) * stages, batch.columns))
        first = self.size
        for block, formula in self.forced:
            shape = (len(block.places), steps * stages, batch.columns, 1)
            values = np.broadcast_to(formula(block.given(batch, times, breaks))[0], shape)
            values = values.reshape(len(values), steps, stages, -1).swapaxes(0, 1)
            driven[:, first : (first := first + shape[0] * stages)] = values.reshape(
                steps, -1, batch.columns
            )
        return driven

    def _march(self, driven: ndarray, start: ndarray, grid: Grid, ends: list[ndarray]) -> None:
        """Fill in the states. `ends` has (P, B) for each kind of width."""
        size, kinds = self.size, kinds_of(grid.widths)[1][:-1]
        states = driven[:, :size]
        states[0] = start
        for kind, matrix in enumerate(ends):
            (own,) = np.nonzero(kinds == kind)
            states[own + 1] = _times(matrix[:, size:], driven[own, size:])
        for first, last in pairwise([*np.flatnonzero(np.diff(kinds, prepend=-1)), len(kinds)]):
            _accumulate(ends[kinds[first]][:, :size], states[first : last + 1])

    def __call__(
        self, batch: Batch, grid: Grid, breaks: ndarray, tolerance: float, most: int, division: int
    ) -> Steps:
        """Steps are halved until they follow a leader to the tolerance, and then all divided."""
        for _ in range(GRADED):
            grid = grid.divided(1 + (np.arange(len(grid.starts)) == 0))
        starts = self.marcher.initial(batch, breaks)[1:].reshape(self.size, batch.columns, -1)
        records = []
        for group in range(batch.groups):
            own, start = batch.take(slice(group, group + 1)), starts[..., group]
            keys = [own.values[name][:, 0] for name in self.coefficients if name in own.values]
            _, first, systems = np.unique(
                np.array([np.zeros(own.columns), *keys]).T, True, True, axis=0
            )
            leader = self._matrices(own.leaders, breaks)
            steps = self._adapted(own.leaders, start[:, :1], breaks, grid, leader, tolerance, most)
            steps = steps.divided(division)
            matrices = self._matrices(own.select(first).apart, breaks)
            nodes = self._nodes(
                self._driven(own, breaks, steps),
                start,
                steps,
                matrices if len(first) > 1 else leader,
                systems,
            )
            ids = np.full(len(nodes), group)
            records.append((ids, steps.starts[:, None], steps.widths[:, None], nodes))
        return Steps(*records[0]) if len(records) == 1 else Steps.in_order(records)

    def _nodes(
        self, driven: ndarray, start: ndarray, grid: Grid, matrices: Matrices, systems: ndarray
    ) -> ndarray:
        """(steps, S + 1, n, C). Columns with the same coefficients have one of the `systems`."""
        kinds = matrices(grid)
        nodes = np.empty((len(driven), kinds[0][1].shape[1], driven.shape[2]))
        # The commonest is done for every column, which saves picking its own out.
        for rank, system in enumerate(np.argsort(-np.bincount(systems), stable=True)):
            chosen = np.flatnonzero(systems == system)
            columns = chosen if rank or 2 * len(chosen) < len(systems) else slice(None)
            some = driven[..., columns]
            self._march(some, start[:, columns], grid, [ends[system] for *_, ends in kinds])
            found = nodes if isinstance(columns, slice) else np.empty_like(nodes[..., columns])
            for own, to_nodes, _ in kinds:
                found[own] = _times(to_nodes[system], some[own])
            if found is not nodes:
                nodes[..., columns] = found
        return nodes.reshape(len(nodes), -1, self.layout.size, nodes.shape[2])

    def _adapted(
        self,
        leader: Batch,
        start: ndarray,
        breaks: ndarray,
        grid: Grid,
        matrices: Matrices,
        tolerance: float,
        most: int,
    ) -> Grid:
        """Each step is compared with its two halves: at its end, and unless fresh, its middle."""
        size, layout, allowance = self.size, self.layout, self.marcher.allowance
        halfway = self.method.weights(np.array([0.5]))[0]

        def stepped(driven: ndarray, grid: Grid) -> tuple[ndarray, ndarray]:
            """The (steps, 2, n) fields in the middle and at the end, and the states at the end."""
            fields, states = np.empty((len(driven), 2, layout.size)), np.empty((len(driven), size))
            for own, (nodes,), (ends,) in matrices(grid):
                nodes = nodes.reshape(len(halfway), layout.size, -1)
                both = np.vstack([np.tensordot(halfway, nodes, 1), nodes[-1], ends])
                found = driven[own, :, 0] @ both.T
                fields[own] = found[:, :-size].reshape(-1, 2, layout.size)
                states[own] = found[:, -size:]
            return fields, states

        whole = self._driven(leader, breaks, grid)
        self._march(whole, start, grid, [ends for _, _, (ends,) in matrices(grid)])
        is_open, peak = np.ones(len(whole), bool), None
        for _ in range(MOST_HALVINGS):
            coarse, halves = stepped(whole, grid.take(is_open))[0], grid.take(is_open).divided(2)
            parts = self._driven(leader, breaks, halves)
            parts[::2, :size] = whole[:, :size]
            middle, parts[1::2, :size, 0] = stepped(parts[::2], halves.take(slice(0, None, 2)))
            end = stepped(parts[1::2], halves.take(slice(1, None, 2)))[0]
            fine = np.stack([middle[:, 1], end[:, 1]], 1).T
            sizes = allowance.largest(np.abs(fine).max(1))
            peak = sizes.max(1, keepdims=True) if peak is None else peak
            squares = np.add.reduceat(np.square(fine - coarse.T), layout.firsts)
            squares[:, 0] *= ~grid.fresh[is_open]
            errors = np.sqrt(squares.max(1) / np.array(layout.sizes)[:, None])
            is_rough = (errors > tolerance * (sizes + QUIET * peak)).any(0)
            if not is_rough.any() or len(grid.starts) + is_rough.sum() > most:
                break
            is_open[is_open] = is_rough
            grid, is_open = grid.divided(1 + is_open), is_open.repeat(1 + is_open)
            whole = parts[is_rough.repeat(2)]
        return grid
