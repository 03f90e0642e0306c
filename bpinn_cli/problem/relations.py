"""The equations and conditions of a problem file, and the places where they hold."""

import re
from collections.abc import Sequence
from dataclasses import replace

from sympy import Expr

from bpinn_cli.errors import suggest
from bpinn_cli.problem.contradictions import refuse_contradictions
from bpinn_cli.problem.declarations import Scope
from bpinn_cli.problem.document import Entry
from bpinn_cli.problem.fluxes import fluxes_of
from bpinn_cli.problem.geometry.domain import ROUNDING, Region
from bpinn_cli.problem.language.calculus import Jet, jets_in, normal_symbol
from bpinn_cli.problem.language.expressions import ONLY_REPORTED
from bpinn_cli.problem.language.functions import at, integral
from bpinn_cli.problem.language.jumps import piecewise
from bpinn_cli.problem.language.syntax import normalise
from bpinn_cli.problem.schema import Relation

MAX_RELATIONS = 1_000


def read_relations(
    scope: Scope, section: Entry | None, condition_entries: Sequence[Entry]
) -> tuple[Relation, ...]:
    stated: list[tuple[Entry, Relation]] = []

    def add(entry: Entry, new: list[Relation]) -> None:
        stated.extend((entry, relation) for relation in new)
        if len(stated) > MAX_RELATIONS:
            raise entry.error(f"there are more than {MAX_RELATIONS:,} equations and conditions.")

    for entry in section.items() if section else ():
        if entry is section and not entry.is_mapping and entry.text()[:1] == "-":
            raise entry.error("this '-' may be a sign or a list's dash. Start the line with '- '.")
        add(entry, _relations(scope, entry, (scope.domain.interior,)))
    equations = [relation for _, relation in stated]
    for entry in condition_entries:
        if "periodic" in entry.mapping(("at", "holds", "periodic")):
            if len(keys := entry.mapping()) > 1:
                raise entry.error("'periodic' is a condition of its own. Give it its own '- '.")
            for item in keys["periodic"].items():
                add(item, _periodic(scope, item, equations))
        else:
            keys = entry.mapping(required=("at", "holds"))
            regions = read_regions(scope, keys["at"])
            for holds in keys["holds"].items() or [keys["holds"]]:
                add(holds, _relations(scope, holds, regions))
    inside = [(entry, r.residual) for entry, r in stated if not r.is_condition]
    fluxes = iter(fluxes_of(scope.space, inside))
    stated = [
        (
            entry,
            replace(
                r, residual=piecewise(r.residual), fluxes=() if r.is_condition else next(fluxes)
            ),
        )
        for entry, r in stated
    ]
    # A finished run is read without its data, and must open whatever it was given.
    if scope.files.folder:
        refuse_contradictions(stated, [name for name, p in scope.priors.items() if p.is_positive])
    return tuple(relation for _, relation in stated)


def read_regions(scope: Scope, entry: Entry) -> tuple[Region, ...]:
    domain, text = scope.domain, normalise(entry.text())
    if text.casefold() == "interior":
        return (domain.interior,)
    if text.casefold() == "boundary":
        if len(domain.coordinates) > 1:
            with entry.located():
                scope.space.check_time_is_named()
        return domain.boundary
    fixed: dict[int, float] = {}
    for part in re.split(r"(?:,|\band\b)(?=\s*\w+\s*=)", text):
        name, equals, value = (word.strip() for word in part.replace("==", "=").partition("="))
        if not (equals and name.isidentifier()):
            hint = suggest(text, ["boundary"]).partition(" Known")[0]
            raise entry.error(f"'{text}' must be 'boundary', or one face such as 'x = 0'.{hint}")
        axis = _interval(scope, entry, name)
        if axis in fixed:
            raise entry.error(f"'{name}' is given twice. Write one entry for each face.")
        low, high = domain.lower[axis], domain.upper[axis]
        with entry.located():
            place = scope.place(name, value)
        ends = [end for end in (low, high) if abs(place - end) <= ROUNDING * (high - low)]
        if not (ends or low < place < high):
            raise entry.error(f"{part.strip()} is outside the domain, {domain.extent(axis)}.")
        fixed[axis] = ends[0] if ends else place
    return (Region(domain, tuple(fixed.items())),)


def check_normal(scope: Scope, entry: Entry, expression: Expr, regions: tuple[Region, ...]) -> None:
    uses_normal = expression.has(*map(normal_symbol, scope.domain.coordinates))
    if uses_normal and not set(regions) <= set(scope.domain.boundary):
        raise entry.error("normal_diff() is defined only on the boundary.")


def _relations(scope: Scope, entry: Entry, regions: tuple[Region, ...]) -> list[Relation]:
    if entry.is_mapping:
        raise entry.error("write just the equation, such as 'u_t = u_xx', with no ':' in it.")
    with entry.located():
        residuals = scope.parser.residuals(entry.text())
    for residual in residuals:
        if residual.has(at, integral):
            raise entry.error(ONLY_REPORTED)
        if not jets_in(piecewise(residual)):
            raise entry.error("this equation involves no field.")
        check_normal(scope, entry, residual, regions)
    return [Relation(residual, region) for residual in residuals for region in regions]


def _interval(scope: Scope, entry: Entry, name: str) -> int:
    if scope.domain.ball and name not in scope.domain.coordinates:
        raise entry.error(f"'{name}' is not a coordinate. The ball's surface is 'boundary'.")
    axis = scope.domain.coordinates.index(scope.coordinate(entry, name))
    if axis in scope.domain.ball:
        raise entry.error(f"'{name}' belongs to the ball. Use 'at: boundary'.")
    return axis


def _periodic(scope: Scope, entry: Entry, equations: list[Relation]) -> list[Relation]:
    """Each field joins up, with its derivatives below the highest that the equations use."""
    domain, name = scope.domain, normalise(entry.text())
    axis = _interval(scope, entry, name)
    near, far = (Region(domain, ((axis, ends[axis]),)) for ends in (domain.lower, domain.upper))
    used = jets_in(*(equation.residual for equation in equations))
    relations = [
        Relation(Jet(field, (name,) * order).symbol, near, far)
        for field, arguments in scope.space.arguments.items()
        if name in arguments
        for order in range(max([1] + [j.along.count(name) for j in used if j.field == field]))
    ]
    if not relations:
        raise entry.error(f"no field depends on {name}.")
    return relations
