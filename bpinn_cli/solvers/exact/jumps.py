"""The state that marching starts from, and what events do to it.

A state is (depth, n, C, G): the values of levels 1 and up.
"""

from collections.abc import Callable, Sequence, Sized
from typing import Any, Protocol

import numpy as np
import sympy
import torch
from numpy import ndarray
from sympy import Expr

from bpinn_cli.numerics.roots import Map, newton
from bpinn_cli.problem.language.calculus import Jet, is_affine
from bpinn_cli.problem.language.formula import ArrayFormula
from bpinn_cli.solvers.exact.givens import Batch, Givens, Values
from bpinn_cli.solvers.exact.splines import POINTS, from_mesh
from bpinn_cli.solvers.exact.structure import Unsuitable
from bpinn_cli.solvers.exact.system import Block, Layout
from bpinn_cli.solvers.exact.typical import Typical

type Reader = Callable[[Sequence[ndarray], Batch, Values, ndarray], Any]


def isolate(
    relations: list[Expr], jets: list[Jet]
) -> tuple[list[tuple[Jet, Expr]], list[Expr], list[Jet]]:
    """Jets that can be solved for one after another, and the relations and jets left over."""
    for relation in relations:
        held = [jet for jet in jets if relation.has(jet.symbol)]
        if len(held) == 1 and is_affine(relation, [symbol := held[0].symbol]):
            value = -relation.xreplace({symbol: sympy.S.Zero}) / relation.diff(symbol)
            others = [other for other in relations if other is not relation]
            solved, others, left = isolate(others, [jet for jet in jets if jet != held[0]])
            return [(held[0], value), *solved], others, left
    return [], relations, jets


class Sampling(Protocol):
    """Places where a function is evaluated, to be made into a state."""

    @property
    def places(self) -> Sized: ...

    def at(self, breaks: ndarray) -> Values:
        """The places' coordinates."""

    def reader(self, value: Expr) -> Reader:
        """The expression at the places, from the levels, the batch, the times and the breaks."""

    def coefficients(self, field: str, values: ndarray | float, batch: Batch) -> ndarray: ...


class Sampled:
    """Gauss points that are enough to project a function on any state's splines."""

    def __init__(self, layout: Layout) -> None:
        self.layout, mesh = layout, layout.mesh
        count = POINTS + max(state.space_order for state in layout.states.values())
        rule: tuple[ndarray, ndarray] = mesh.gauss(count) if mesh else (np.zeros(1), np.ones(1))
        self.places, self.weights = rule

    def at(self, breaks: ndarray) -> Values:
        space = self.layout.structure.space
        return {space: from_mesh(self.places, breaks)[0]} if space else {}

    def reader(self, value: Expr) -> Reader:
        block = Block(self.layout, [value], self.places)
        return lambda levels, *given: block.value(block.read(levels, block.given(*given)))[0]

    def coefficients(self, field: str, values: ndarray | float, batch: Batch) -> ndarray:
        values = np.broadcast_to(values, (len(self.places), 1, batch.columns, batch.groups))[:, 0]
        if not self.layout.mesh:
            return values
        return self.layout.splines[field].fit(self.places, self.weights, values)


class Start:
    """Solves the initial conditions point by point: by formula where it can, then by Newton.

    Ordinary equations are solved with them, since a condition may give a rate, and an algebraic
    field needs a first value.
    """

    def __init__(self, layout: Layout, typical: Typical, sampled: Sampling) -> None:
        self.layout, self.sampled = layout, sampled
        structure, setting = layout.structure, layout.setting
        assert structure.time
        relations = list(structure.initial)
        if not layout.has_space:
            relations += [equation.residual for equation in structure.equations]
        relations = [setting.linked(relation) for relation in relations]
        self.givens = Givens(setting, relations)
        self.jets = [
            Jet(state.name, (structure.time,) * order)
            for state in structure.states
            for order in range(state.time_order + (not layout.has_space))
        ]
        solved, relations, self.unknown = isolate(relations, self.jets)
        self.explicit = [(jet.symbol.name, ArrayFormula([value])) for jet, value in solved]
        symbols = [jet.symbol for jet in self.unknown]
        self.residuals = ArrayFormula(relations)
        self.slopes = ArrayFormula([r.diff(symbol) for r in relations for symbol in symbols])
        self.sizes = np.array([typical.size(jet) for jet in self.unknown])[:, None]

    def __call__(self, batch: Batch, times: Values, breaks: ndarray) -> ndarray:
        """All the levels, with level 0 as a first guess: (depth + 1, n, C, G)."""
        layout, values = self.layout, self.givens(batch, times | self.sampled.at(breaks))
        for name, formula in self.explicit:
            values[name] = np.asarray(formula(values)[0])
        if self.unknown:
            values |= self._newton(
                values, (len(self.sampled.places), 1, batch.columns, batch.groups)
            )
        levels = np.zeros((layout.depth + 1, layout.size, batch.columns, batch.groups))
        for jet in self.jets:
            found = self.sampled.coefficients(jet.field, values[jet.symbol.name], batch)
            levels[layout.level(jet), layout.own(jet.field)] = found
        return levels

    def _newton(self, values: Values, shape: tuple[int, ...]) -> Values:
        names = [jet.symbol.name for jet in self.unknown]

        def named(x: ndarray) -> Values:
            return dict(zip(names, x.reshape(-1, *shape), strict=True))

        def table(formula: ArrayFormula, x: ndarray) -> ndarray:
            return np.stack(
                [np.broadcast_to(part, shape).ravel() for part in formula(values | named(x))]
            )

        def factor(x: ndarray) -> Map:
            slopes = torch.from_numpy(table(self.slopes, x).T).unflatten(1, (len(x), len(x)))
            return lambda r: (
                torch.linalg.solve_ex(slopes, torch.from_numpy(r.T)[..., None])[0][..., 0].numpy().T
            )

        guess = self.sizes.repeat(int(np.prod(shape)), 1)
        return named(newton(lambda x: table(self.residuals, x), factor, guess, 1e-6 * self.sizes))


class Events:
    def __init__(self, layout: Layout, sampled: Sampling) -> None:
        self.layout, self.sampled = layout, sampled
        self.events = layout.setting.problem.events
        self._times = ArrayFormula([event.time for event in self.events])
        self.readers = {
            value: sampled.reader(value)
            for value in dict.fromkeys(event.value for event in self.events)
        }

    def times(self, leaders: Batch) -> ndarray:
        """(events, G)."""
        times = [np.broadcast_to(time, (1, leaders.groups)) for time in self._times(leaders.values)]
        return np.concatenate([np.empty((0, leaders.groups)), *times])

    def apply(
        self, index: int, levels: Sequence[ndarray], batch: Batch, times: Values, breaks: ndarray
    ) -> None:
        """Change the (n, 1, C, G) levels in place."""
        event = self.events[index]
        value, field = self.readers[event.value](levels, batch, times, breaks), event.jet.field
        level = levels[self.layout.level(event.jet)]
        level[self.layout.own(field), 0] = self.sampled.coefficients(field, value, batch)


def check_events(layout: Layout) -> None:
    for event in layout.setting.problem.events:
        if event.jet.field not in layout.states or layout.level(event.jet) < 1:
            raise Unsuitable(
                f"an event sets {event.jet}, which no equation carries forward in time"
            )
