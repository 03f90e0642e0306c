"""A problem in the plane as balances, with one condition for each on every part of the boundary.

With div(flux) + source = 0, the weak form is the integral of source v - flux . grad(v), plus that
of outflow v along the boundary. A condition g = 0 that holds a gradient turns the outflow into
outflow - m g, where m cancels the normal derivative. Any m gives the right answer in the limit.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import sympy
from numpy import ndarray
from sympy import Expr

from bpinn_cli.errors import InputError
from bpinn_cli.problem.balances import Balance, balance
from bpinn_cli.problem.geometry.domain import Part, Region
from bpinn_cli.problem.geometry.plane import Plane, Segments
from bpinn_cli.problem.geometry.shapes import Shape
from bpinn_cli.problem.language.calculus import TIME, Jet, is_affine, jets_in, normal_symbol, show
from bpinn_cli.problem.schema import Problem, Relation
from bpinn_cli.solvers.elements.interfaces import interfaces
from bpinn_cli.solvers.elements.meshing import first_mesh
from bpinn_cli.solvers.elements.triangulation import MOST_TRIANGLES, Triangulation
from bpinn_cli.solvers.exact.structure import (
    IMPOSSIBLE,
    Missing,
    Places,
    State,
    Structure,
    Unsuitable,
    functions_of,
    match,
    order_in,
    pair_states,
)
from bpinn_cli.solvers.exact.typical import Typical


@dataclass(frozen=True)
class Side:
    """Segments with the same conditions. By state, a condition on values or else an outflow."""

    segments: Segments
    values: Mapping[str, Expr]
    outflows: Mapping[str, Expr]


@dataclass(frozen=True)
class Path:
    """Consecutive segments of the boundary. The length along them is a coordinate."""

    segments: tuple[int, ...]
    length: float
    is_closed: bool


@dataclass(frozen=True, eq=False)
class Planar:
    """There is a balance for each state. `paths` are by the names of their coordinates.

    `curves` are all the shapes and interfaces, and `mesh` is the coarsest.
    """

    plane: Plane
    coordinates: tuple[str, ...]
    balances: tuple[Balance, ...]
    sides: tuple[Side, ...]
    paths: Mapping[str, Path]
    curves: tuple[Shape, ...]
    mesh: Triangulation
    is_linear: bool


def analyse_plane(
    problem: Problem, typical: Typical, equations: list[Relation], conditions: list[Relation]
) -> Structure:
    space, domain = problem.space, problem.domain
    coordinates, time = space.spatial, TIME if TIME in domain.coordinates else None
    plane = Plane.of(domain, tuple(map(domain.coordinates.index, coordinates)))
    if any(condition.twin for condition in conditions):
        raise Unsuitable("it is periodic in two space dimensions")
    states, matched, surplus = pair_states(problem, time, coordinates, equations)
    if surplus:
        raise Unsuitable(f"{show(surplus[0].residual)[:60]} = 0 determines no field of the plane")
    for state in states:
        if state.space_order not in (0, 2):
            raise Unsuitable(
                f"the equation for {state.name} is of order {state.space_order} in two space "
                "dimensions, where it must be of order 2 or have no derivative in space"
            )
    balances = [_balance(problem, equation, states) for equation in matched]
    boundary = _Boundary(problem, typical, plane, states, balances)
    boundary.check_elliptic()
    sides = boundary.sides(conditions)
    places = Places(problem, typical, time, None, states, matched)
    initial = places.initial(conditions) if time else []
    if not time:
        _check_levels(states, [*matched, *boundary.chosen])
    surplus = boundary.surplus + [
        c for c in conditions if c not in initial and not plane.segments_of(c.region)
    ]
    places.missing += boundary.missing
    structure = places.structure(
        initial, boundary.chosen, functions_of(problem, states, 2), surplus
    )
    held = [*structure.expressions, *structure.initial, *(event.value for event in problem.events)]
    held += [part for one in balances for part in (*one.flux, one.source)]
    curves = interfaces(problem, plane, held)
    edges = (plane.outline, *plane.shapes.values(), *curves)
    mesh = first_mesh(plane, curves)
    if len(mesh) > MOST_TRIANGLES and (time or len(states) > 1):
        raise Unsuitable(
            f"its mesh has {len(mesh):,} triangles, and in time or with several fields the limit "
            f"is {MOST_TRIANGLES:,}. A coarse one is best: the solver refines it where it must"
        )
    unknown = [jet.symbol for jet in jets_in(*held) if jet.field not in structure.functions]
    is_linear = all(is_affine(part, unknown) for part in structure.expressions)
    planar = Planar(
        plane, coordinates, tuple(balances), tuple(sides), boundary.paths, edges, mesh, is_linear
    )
    return replace(structure, planar=planar)


def _balance(problem: Problem, equation: Relation, states: Sequence[State]) -> Balance:
    marked = equation.residual if equation.marked is None else equation.marked
    names = frozenset(state.name for state in states)
    try:
        found = balance(problem.space, problem.space.spatial, marked, names)
    except InputError as reason:
        raise Unsuitable(str(reason).rstrip(".")) from None
    # The terms that a flux's derivative was written out into cancel only once multiplied out.
    source = min(found.source, sympy.expand_mul(found.source), key=sympy.count_ops)
    return found._replace(source=source)


def _check_levels(states: Sequence[State], relations: Sequence[Relation]) -> None:
    for state in states:
        if not any(relation.residual.has(Jet(state.name).symbol) for relation in relations):
            raise Unsuitable(
                f"only slopes of {state.name} are given on the boundary, so nothing there fixes "
                "its level. Give its value on some part, or a Robin condition"
            )


class _Boundary:
    """Chooses the conditions of each part, and adds those that are missing."""

    def __init__(
        self,
        problem: Problem,
        typical: Typical,
        plane: Plane,
        states: Sequence[State],
        balances: Sequence[Balance],
    ) -> None:
        self.problem, self.typical, self.plane = problem, typical, plane
        self.coordinates, self.names = problem.space.spatial, [state.name for state in states]
        self.balances = {
            state.name: own
            for state, own in zip(states, balances, strict=True)
            if state.space_order
        }
        self.chosen: list[Relation] = []
        self.surplus: list[Relation] = []
        self.missing: list[Missing] = []
        self.paths: dict[str, Path] = {}

    def _across(self, expression: Expr, field: str) -> Expr:
        """Its slope in the field's normal derivative."""
        parts = (
            normal_symbol(x) * expression.diff(Jet(field, (x,)).symbol) for x in self.coordinates
        )
        return sympy.factor_terms(sympy.Add(*parts))

    def _typical(self, expression: Expr, normal: ndarray) -> ndarray:
        pairs = zip(self.coordinates, normal, strict=True)
        return self.typical(expression, **{normal_symbol(x).name: part for x, part in pairs})

    def check_elliptic(self) -> None:
        """Otherwise the solution is not determined by one condition all around."""
        if not self.balances:
            raise Unsuitable("no equation has a second derivative in space")
        symbol = [
            [self._across(b.outflow, f) for f in self.balances] for b in self.balances.values()
        ]
        ways = [[1, 0], [0, 1], [1, 1], [1, -1], [2, 1], [1, 2], [2, -1], [1, -2]]
        tables = np.array(
            [[[self._typical(e, w) for e in row] for row in symbol] for w in np.array(ways)]
        )
        signs = np.sign(np.linalg.det(tables.transpose(0, 3, 1, 2)))
        if not (np.abs(signs.sum(0)) == len(ways)).any():
            raise Unsuitable(
                f"its second derivatives in {' and '.join(self.coordinates)} are not those of "
                "diffusion in a plane"
            )

    def _region(self, name: str, segments: Segments) -> Region:
        return Region(replace(self.problem.domain, plane=self.plane), part=Part(name, segments))

    def sides(self, conditions: Sequence[Relation]) -> list[Side]:
        covered = [self.plane.segments_of(condition.region) for condition in conditions]
        groups: dict[tuple[int, ...], set[int]] = {}
        for segment in sorted(self.plane.whole):
            key = tuple(index for index, own in enumerate(covered) if segment in own)
            groups.setdefault(key, set()).add(segment)
        given = {
            frozenset(own): self._choose([conditions[index] for index in key], frozenset(own))
            for key, own in groups.items()
        }
        for field in self.balances:
            bare = frozenset().union(*(own for own, held in given.items() if field not in held))
            for segments, residual in self._fill(field, bare):
                self.chosen.append(Relation(residual, self._region(str(residual), segments)))
                parts = (
                    (part, held | {field: residual} if part <= segments else held)
                    for own, held in given.items()
                    for part in (own & segments, own - segments)
                )
                given = {part: held for part, held in parts if part}
        return [self._side(segments, held) for segments, held in given.items()]

    def _order(self, residual: Expr) -> int:
        return max(order_in([residual], name, self.coordinates) for name in self.names)

    def _choose(self, stated: Sequence[Relation], segments: Segments) -> dict[str, Expr]:
        """Where there are too many, values are imposed and slopes are measured."""
        normals = self.plane.normals[sorted(segments)]
        normals = normals[np.unique(np.linspace(0, len(normals) - 1, 5).astype(int))]

        def score(residual: Expr, field: str) -> float:
            if not (order := self._order(residual)):
                return 10.0 if order_in([residual], field, None) >= 0 else IMPOSSIBLE
            across = self._across(residual, field)
            is_across = all(np.abs(self._typical(across, n.round(9))).any() for n in normals)
            return 1.0 if order == 1 and is_across else IMPOSSIBLE

        fields = list(self.balances)
        scores = np.array([[score(c.residual, field) for field in fields] for c in stated])
        pairs = match(scores.reshape(len(stated), len(fields)))
        for row, condition in enumerate(stated):
            own = replace(condition, region=self._region(str(condition.region), segments))
            (self.chosen if row in pairs else self.surplus).append(own)
        return {fields[column]: stated[row].residual for row, column in pairs.items()}

    def _fill(self, field: str, bare: Segments) -> Iterator[tuple[Segments, Expr]]:
        domain, whole = self.problem.domain, self.balances[field].whole
        for x, axis in zip(self.coordinates, self.plane.axes, strict=True):
            slope, curvature = (Jet(field, (x,) * order).symbol for order in (1, 2))
            ratio = whole.diff(slope) / whole.diff(curvature)
            for end in (domain.lower[axis], domain.upper[axis]):
                own = bare & self.plane.along(axis, end)
                if own and not ratio.is_zero and self.typical.has_pole(ratio, x, end):
                    # On the axis of a cylinder, only a level solution is finite.
                    yield own, slope
                    bare -= own
        for path in self._paths(bare):
            where = self._name(path)
            self.paths[length := f"length along {where}"] = path
            along = (length, TIME) if TIME in domain.coordinates else length
            self.missing.append(missing := Missing(f"{field} at {where}", Jet(field), along))
            yield frozenset(path.segments), Jet(field).symbol - missing.symbol

    def _paths(self, segments: Segments) -> Iterator[Path]:
        starts, ends = (
            map(tuple, own) for own in self.plane.segments[sorted(segments)].swapaxes(0, 1)
        )
        leaving = dict(zip(starts, sorted(segments), strict=True))
        arriving = set(ends)
        for start in sorted(leaving, key=arriving.__contains__):
            run, place = [], start
            while place in leaving:
                run.append(leaving.pop(place))
                place = tuple(self.plane.segments[run[-1], 1])
            if run:
                yield Path(tuple(run), float(self.plane.lengths[run].sum()), place == start)

    def _name(self, path: Path) -> str:
        plane, own = self.plane, frozenset(path.segments)
        (start, _), (_, end) = plane.segments[[path.segments[0], path.segments[-1]]]
        names = {plane.whole: "the boundary"} | {plane.within(name): name for name in plane.shapes}
        for x, axis, place in zip(self.coordinates, plane.axes, start, strict=True):
            names.setdefault(plane.along(axis, place), f"{x} = {place:.10g}")
        first, last = (f"({x:.4g} {y:.4g})" for x, y in (start, end))
        return names.get(own, f"the edge from {first}" + f" to {last}" * (not path.is_closed))

    def _side(self, segments: Segments, held: Mapping[str, Expr]) -> Side:
        natural = {field: g for field, g in held.items() if self._order(g)}
        outflows = sympy.Matrix([self.balances[field].outflow for field in natural])
        if natural:
            stated = sympy.Matrix(list(natural.values()))
            wanted, given = (
                sympy.Matrix([[self._across(part, field) for field in natural] for part in parts])
                for parts in (outflows, stated)
            )
            outflows -= wanted * given.adjugate() / given.det() * stated
        values = {field: g for field, g in held.items() if field not in natural}
        return Side(segments, values, dict(zip(natural, outflows, strict=True)))
