"""Which fields the equations determine, which conditions that takes, and which are missing."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from scipy.optimize import linear_sum_assignment
from sympy import Expr, Symbol

from bpinn_cli.errors import InputError
from bpinn_cli.problem.geometry.domain import Region
from bpinn_cli.problem.language.calculus import TIME, Jet, jets_in
from bpinn_cli.problem.schema import Problem, Relation
from bpinn_cli.solvers.exact.typical import Typical

if TYPE_CHECKING:
    from bpinn_cli.solvers.elements.structure import Planar

type Along = str | tuple[str, ...]
"""One coordinate, or two."""

IMPOSSIBLE = -1e9


class Unsuitable(InputError):
    """The exact solver does not take this problem, for the reason given."""


@dataclass(frozen=True)
class State:
    """A field that the equations determine, with their orders in it.

    One that `is_flux` was added by the solver, and matters only through the others.
    """

    name: str
    time_order: int
    space_order: int
    is_flux: bool = False


@dataclass(frozen=True)
class Missing:
    """A condition that was left out: `jet` there is unknown, as a function of `along` if any."""

    name: str
    jet: Jet
    along: Along | None

    @property
    def symbol(self) -> Symbol:
        return Jet(self.name).symbol if self.along else Symbol(self.name)


@dataclass(frozen=True)
class Structure:
    """A square problem. It is marched along `time`, and solved at once along `space`.

    In two space dimensions it is `planar` instead.

    There is an equation for each state, in their order. `functions` are the other fields and the
    missing functions, each with its coordinate. `surplus` relations act as exact measurements.
    """

    time: str | None
    space: str | None
    states: tuple[State, ...]
    equations: tuple[Relation, ...]
    initial: tuple[Expr, ...]
    boundary: tuple[Relation, ...]
    functions: Mapping[str, Along]
    missing: tuple[Missing, ...]
    surplus: tuple[Relation, ...]
    planar: Planar | None = None

    @property
    def has_mesh(self) -> bool:
        return bool(self.space or self.planar)

    @property
    def is_periodic(self) -> bool:
        return any(relation.twin for relation in self.boundary)

    @property
    def expressions(self) -> list[Expr]:
        """Those that hold at every time."""
        fluxes = [flux for equation in self.equations for flux in equation.fluxes]
        return [relation.residual for relation in (*self.equations, *self.boundary)] + fluxes


def order_in(expressions: Iterable[Expr], field: str, coordinate: Along | None) -> int:
    """The highest derivative of a field along one or two coordinates, or -1 if it is absent."""
    jets = [jet for jet in jets_in(*expressions) if jet.field == field]
    counted = coordinate if isinstance(coordinate, tuple) else (coordinate,)
    return max((sum(map(jet.along.count, counted)) for jet in jets), default=-1)


def analyse(problem: Problem, typical: Typical) -> Structure:
    equations = [relation for relation in problem.relations if not relation.is_condition]
    conditions = [relation for relation in problem.relations if relation.is_condition]
    if not equations:
        raise Unsuitable("there is no equation to solve")
    if not (roles := _roles(problem, equations, conditions)):
        if not problem.space.is_planar or set(problem.domain.ball) & _time_axes(problem):
            raise Unsuitable("it has more than two space dimensions, or a time that is not named t")
        from bpinn_cli.solvers.elements.structure import analyse_plane

        return analyse_plane(problem, typical, equations, conditions)
    time, space = roles
    if time and space:
        equations, conditions = _lift(problem, time, space, equations, conditions)
    states, matched, surplus = pair_states(problem, time, space, equations)
    functions = functions_of(problem, states, 1)
    places = Places(problem, typical, time, space, states, matched)
    initial = places.initial(conditions) if time else []
    boundary = places.boundary(conditions) if space else []
    surplus += [relation for relation in conditions if relation not in (*initial, *boundary)]
    if any(relation.twin for relation in surplus):
        raise Unsuitable("its periodic condition is not one that determines the solution")
    return places.structure(initial, boundary, functions, surplus)


def _time_axes(problem: Problem) -> set[int]:
    return {axis for axis, name in enumerate(problem.domain.coordinates) if name == TIME}


def functions_of(problem: Problem, states: Sequence[State], most: int) -> dict[str, Along]:
    """The fields that no equation determines, which may have `most` coordinates."""
    names = {state.name for state in states}
    functions = {name: own for name, own in problem.space.arguments.items() if name not in names}
    for name, arguments in functions.items():
        if len(arguments) > most:
            limit = ("one coordinate", "two coordinates")[most - 1]
            raise Unsuitable(f"{name} is an unknown function of more than {limit}")
    return {name: own if len(own) > 1 else own[0] for name, own in functions.items()}


def _place(relation: Relation, coordinate: Along) -> float | None:
    """Where a condition is, if it is fixed along this coordinate alone."""
    fixed, coordinates = relation.region.fixed, relation.region.domain.coordinates
    return fixed[0][1] if len(fixed) == 1 and coordinates[fixed[0][0]] == coordinate else None


def _roles(
    problem: Problem, equations: list[Relation], conditions: list[Relation]
) -> tuple[str | None, str | None] | None:
    """The coordinate to march along, and the one that has boundaries, unless there are more."""
    domain, residuals = problem.domain, [equation.residual for equation in equations]
    if domain.ball or domain.plane or len(domain.coordinates) > 2:
        return None

    def orders(coordinate: str) -> list[int]:
        return [max(order_in(residuals, field, coordinate), 0) for field in problem.fields]

    def late(coordinate: str) -> list[Relation]:
        """The conditions that marching would not meet at its start."""
        start = domain.lower[domain.coordinates.index(coordinate)]
        return [c for c in conditions if c.twin or _place(c, coordinate) not in (None, start)]

    if len(domain.coordinates) == 1:
        (only,) = domain.coordinates
        is_determined = len(conditions) - len(late(only)) >= sum(orders(only))
        is_evolving = only == TIME or max(orders(only)) <= 1
        is_marched = is_determined or (is_evolving and not late(only)) or bool(problem.events)
        return (only, None) if is_marched and not problem.interfaces else (None, only)
    for time, space in (domain.coordinates, domain.coordinates[::-1]):
        later = [c for c in late(time) if _place(c, time) is not None]
        is_parabolic = max(orders(time)) == 1 < max(orders(space)) and not later
        if time.casefold() in (TIME, "time") or (TIME not in domain.coordinates and is_parabolic):
            if later and max(orders(time)) > 1:
                raise Unsuitable(
                    f"it is of second order in {time}, with a condition after the start"
                )
            return time, space
    return None


def _lift(
    problem: Problem, time: str, space: str, equations: list[Relation], conditions: list[Relation]
) -> tuple[list[Relation], list[Relation]]:
    """Make each state of time alone, such as a tank beside a column, a field that is even in space.

    Its own equation then acts as that field's boundary condition, and the system stays banded.
    """
    domain, axis = problem.domain, problem.domain.coordinates.index(space)
    lumped = [e for e in equations if space not in problem.space.varies_along(e.residual)]
    end = Region(domain, ((axis, domain.lower[axis]),))
    moved = [replace(equation, region=end) for equation in lumped]
    at_ends = [c.residual for c in conditions if _place(c, space) is not None]
    even = [
        Relation(Jet(name, (space,)).symbol, domain.interior)
        for name, arguments in problem.space.arguments.items()
        if arguments == (time,)
        and order_in([*at_ends, *(e.residual for e in lumped)], name, time) > 0
    ]
    if len(lumped) > len(even):
        raise Unsuitable(f"a field of {time} alone has an equation without a derivative")
    return [e for e in equations if e not in lumped] + even, conditions + moved


def match(scores: np.ndarray) -> dict[int, int]:
    """The pairs of rows and columns with the highest total, leaving out impossible ones."""
    pairs = zip(*linear_sum_assignment(scores, maximize=True), strict=True)
    return {int(row): int(column) for row, column in pairs if scores[row, column] > IMPOSSIBLE}


def pair_states(
    problem: Problem, time: str | None, space: Along | None, equations: list[Relation]
) -> tuple[list[State], list[Relation], list[Relation]]:
    """Pair equations with fields so that the orders add up highest (Pryce's signature method)."""

    def score(equation: Relation, field: str) -> float:
        in_time, in_space = (order_in([equation.residual], field, x) for x in (time, space))
        is_whole = len(problem.space.arguments[field]) == len(problem.domain.coordinates)
        is_lifted = isinstance(space, str) and equation.residual == Jet(field, (space,)).symbol
        if in_time < 0 or not (is_whole or is_lifted):
            return IMPOSSIBLE
        # Between equals, a field that the user describes as a coefficient stays one.
        is_coefficient = 2 * (field in problem.functions) + (field in problem.positive)
        # In a plane, an equation belongs to the field whose u_xx and u_yy it holds.
        pure = [order_in([equation.residual], field, x) for x in space or ()]
        own = 3 * (isinstance(space, tuple) and min(pure) == 2)
        return 100 * (in_time + in_space) + 10 * in_time + own - is_coefficient

    pairs = match(np.array([[score(e, field) for field in problem.fields] for e in equations]))
    if not pairs:
        raise Unsuitable("no equation determines a field of all the coordinates")
    residuals = [equations[row].residual for row in pairs]
    at_ends = [r.residual for r in problem.relations if space and _place(r, space) is not None]
    fields = [problem.fields[column] for column in pairs.values()]

    def orders(coordinate: Along | None) -> list[int]:
        table = np.array([[order_in([r], f, coordinate) for f in fields] for r in residuals], float)
        # Ties go to the pairing that was chosen above.
        scores = np.where(table < 0, IMPOSSIBLE, table + np.eye(len(table)) / (2 * len(table)))
        chosen = {column: int(table[row, column]) for row, column in match(scores).items()}
        return [chosen[column] for column in range(len(fields))]

    states = []
    for name, in_time, in_space in zip(fields, orders(time), orders(space), strict=True):
        if len(problem.space.arguments[name]) < len(problem.domain.coordinates):
            in_time = order_in([r.residual for r in problem.relations], name, time)
        if order_in([*residuals, *at_ends], name, time) > in_time:
            raise Unsuitable(
                f"{name} is differentiated in {time} more than its own equation allows"
            )
        if order_in(residuals, name, space) > in_space + 1:
            raise Unsuitable(
                f"{name} is differentiated in {space} more than its own equation allows"
            )
        states.append(State(name, in_time, in_space))
    others = [equation for row, equation in enumerate(equations) if row not in pairs]
    return states, [equations[row] for row in pairs], others


class Places:
    """Chooses the conditions that make the problem square, and adds those that are missing."""

    def __init__(
        self,
        problem: Problem,
        typical: Typical,
        time: str | None,
        space: str | None,
        states: list[State],
        equations: list[Relation],
    ) -> None:
        self.problem, self.typical, self.time, self.space = problem, typical, time, space
        self.states, self.equations = states, equations
        self.missing: list[Missing] = []

    def structure(
        self,
        initial: Sequence[Relation],
        boundary: Sequence[Relation],
        functions: Mapping[str, Along],
        surplus: Sequence[Relation],
    ) -> Structure:
        return Structure(
            self.time,
            self.space,
            tuple(self.states),
            tuple(self.equations),
            tuple(relation.residual for relation in initial),
            tuple(boundary),
            {**functions, **{one.name: one.along for one in self.missing if one.along}},
            tuple(self.missing),
            tuple(surplus),
        )

    def _face(self, coordinate: str, side: int) -> Region:
        domain = self.problem.domain
        axis = domain.coordinates.index(coordinate)
        return Region(domain, ((axis, (domain.lower, domain.upper)[side][axis]),))

    def _add(self, jet: Jet, region: Region) -> Relation:
        held = region.domain.coordinates[region.fixed[0][0]]
        free = [x for x in self.problem.space.arguments[jet.field] if x != held]
        missing = Missing(
            f"{jet} at {region}", jet, tuple(free) if len(free) > 1 else next(iter(free), None)
        )
        self.missing.append(missing)
        return Relation(jet.symbol - missing.symbol, region)

    def initial(self, conditions: Sequence[Relation]) -> list[Relation]:
        assert self.time
        start, time = self._face(self.time, 0), self.time
        slots = [Jet(s.name, (time,) * order) for s in self.states for order in range(s.time_order)]
        names = {state.name for state in self.states}
        stated = [c for c in conditions if c.region == start and not c.twin]

        def score(condition: Relation, slot: Jet) -> float:
            jets = {jet for jet in jets_in(condition.residual) if jet.field in names}
            if len(self.problem.domain.coordinates) > 1:
                # Only what can be solved for point by point.
                return -len(jets) if slot in jets and jets <= set(slots) else IMPOSSIBLE
            # A rate, or an algebraic field, fixes the states that its equation holds.
            tied = [e for s, e in self._paired() if Jet(s.name, (time,) * s.time_order) in jets]
            is_tied = any(equation.residual.has(slot.symbol) for equation in tied)
            own = any(jet.field == slot.field for jet in jets)
            return -len(jets) if slot in jets else own - 100 if is_tied else IMPOSSIBLE

        scores = np.array([[score(c, slot) for slot in slots] for c in stated])
        pairs = match(scores.reshape(len(stated), len(slots)))
        absent = [slot for index, slot in enumerate(slots) if index not in pairs.values()]
        return [stated[row] for row in pairs] + [self._add(slot, start) for slot in absent]

    def _paired(self) -> Iterable[tuple[State, Relation]]:
        return zip(self.states, self.equations, strict=True)

    def boundary(self, conditions: Sequence[Relation]) -> list[Relation]:
        """A field of order k has k slots. In time, each lies at the end where its waves enter."""
        assert self.space
        space, faces = self.space, [self._face(self.space, side) for side in (0, 1)]
        stated = [c for c in conditions if _place(c, space) is not None]
        slots = [(s, index) for s in self.states for index in range(s.space_order)]

        def score(condition: Relation, state: State, index: int) -> float:
            jets = [jet for jet in jets_in(condition.residual) if jet.field == state.name]
            orders = [jet.along.count(space) for jet in jets]
            if not orders:
                return IMPOSSIBLE
            if condition.twin:
                return 10 if orders[0] < state.space_order else IMPOSSIBLE
            if not self.time:
                # Where the equations hold only u_xx, some condition must hold u itself.
                lowest = min(
                    jet.along.count(space)
                    for jet in jets_in(*(e.residual for e in self.equations))
                    if jet.field == state.name
                )
                return (
                    IMPOSSIBLE
                    if index < min(lowest, *orders)
                    else -len(jets_in(condition.residual))
                )
            if condition.region not in faces:
                return IMPOSSIBLE
            is_odd_one = index == state.space_order - 1 and state.space_order % 2
            is_right_side = faces.index(condition.region) == self._side(state, index)
            return is_right_side if is_right_side or is_odd_one else IMPOSSIBLE

        scores = np.array([[score(c, *slot) for slot in slots] for c in stated])
        pairs = match(scores.reshape(len(stated), len(slots)))
        chosen = [stated[row] for row in pairs]
        for column, (state, index) in enumerate(slots):
            if column not in pairs.values():
                chosen.append(self._fill(state, index, faces, chosen))
        return chosen

    def _side(self, state: State, index: int) -> int:
        """0 for the lower end. For u_t + c u_x = 0 that is if c > 0, and for u_xxx if c < 0."""
        assert self.space
        if index < state.space_order - 1 or state.space_order % 2 == 0 or not self.time:
            return index % 2
        residual = self.equations[self.states.index(state)].residual
        in_time = Jet(state.name, (self.time,) * state.time_order).symbol
        in_space = Jet(state.name, (self.space,) * state.space_order).symbol
        speed = np.nanmean(np.sign(self.typical(residual.diff(in_space) * residual.diff(in_time))))
        if not abs(speed) > 0:
            odd = [s for s in self.states if s.space_order % 2]
            return odd.index(state) % 2
        return int((speed > 0) == (state.space_order == 3))

    def _fill(
        self, state: State, index: int, faces: list[Region], chosen: list[Relation]
    ) -> Relation:
        """The lowest derivative that no condition at its end already leads with."""
        assert self.space
        space, name = self.space, state.name

        def taken(face: Region) -> list[int]:
            orders = (order_in([c.residual], name, space) for c in chosen if c.region == face)
            return [order for order in orders if order >= 0]

        face = faces[self._side(state, index)]
        if not self.time:
            face = min(faces, key=lambda face: len(taken(face)))
        residual = self.equations[self.states.index(state)].residual
        slope, curvature = (Jet(name, (space,) * order).symbol for order in (1, 2))
        if state.space_order == 2 and not taken(face) and residual.has(slope, curvature):
            ratio = residual.diff(slope) / residual.diff(curvature)
            if ratio.is_zero is not True and self.typical.has_pole(ratio, space, face.fixed[0][1]):
                # On the axis of a cylinder or a sphere, only a level solution is finite.
                return Relation(slope, face)
        order = min(set(range(state.space_order + 1)) - set(taken(face)))
        return self._add(Jet(name, (space,) * order), face)
