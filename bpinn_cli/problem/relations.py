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
from bpinn_cli.problem.geometry.domain import ROUNDING, Part, Region
from bpinn_cli.problem.language.calculus import Jet, jets_in, normal_symbol
from bpinn_cli.problem.language.expressions import ONLY_REPORTED
from bpinn_cli.problem.language.functions import at, integral
from bpinn_cli.problem.language.jumps import piecewise
from bpinn_cli.problem.language.syntax import normalise
from bpinn_cli.problem.schema import Relation

MAX_RELATIONS = 1_000
ELSEWHERE = "elsewhere"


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
    equations, named = [relation for _, relation in stated], list[Region]()
    for entry in sorted(condition_entries, key=_is_elsewhere):
        if "periodic" in entry.mapping(("at", "holds", "periodic")):
            if len(keys := entry.mapping()) > 1:
                raise entry.error("'periodic' is a condition of its own. Give it its own '- '.")
            for item in keys["periodic"].items():
                add(item, joined := _periodic(scope, item, equations))
                named += (joined[0].region, joined[0].twin or joined[0].region)
        else:
            keys = entry.mapping(required=("at", "holds"))
            regions = read_regions(scope, keys["at"], named)
            named += () if _is_elsewhere(entry) else regions
            for holds in keys["holds"].items() or [keys["holds"]]:
                add(holds, _relations(scope, holds, regions))
    inside = [(entry, r.residual) for entry, r in stated if not r.is_condition]
    fluxes = iter(fluxes_of(scope.space, inside))
    stated = [
        (
            entry,
            replace(
                r,
                residual=piecewise(r.residual),
                fluxes=() if r.is_condition else next(fluxes),
                marked=r.residual,
            ),
        )
        for entry, r in stated
    ]
    # A finished run is read without its data, and must open whatever it was given.
    if scope.files.folder:
        refuse_contradictions(stated, [name for name, p in scope.priors.items() if p.is_positive])
    return tuple(relation for _, relation in stated)


def _is_elsewhere(condition: Entry) -> bool:
    places = condition.mapping(("at", "holds", "periodic")).get("at")
    return any(item.text().casefold() == ELSEWHERE for item in (places.items() if places else ()))


def read_regions(
    scope: Scope, entry: Entry, named: Sequence[Region] | None = None
) -> tuple[Region, ...]:
    """A list means each of them. `elsewhere` is the boundary that is not among those `named`."""
    regions: dict[Region, None] = {}
    for item in entry.items() or [entry]:
        if item.text().casefold() != ELSEWHERE:
            regions |= dict.fromkeys(_place(scope, item))
        elif named is None or len(entry.items()) > 1:
            raise item.error("'elsewhere' stands alone, as the place of a condition.")
        else:
            regions |= dict.fromkeys(_rest(scope, item, named))
    return tuple(regions)


def _rest(scope: Scope, entry: Entry, named: Sequence[Region]) -> list[Region]:
    domain = scope.domain
    with entry.located():
        scope.space.check_time_is_named()
    rest = [face for face in domain.boundary if face not in named]
    if domain.plane:
        segments = domain.plane.whole.difference(*map(domain.plane.segments_of, named))
        rest = [Region(domain, part=Part(ELSEWHERE, segments))] if segments else []
    if not rest:
        raise entry.error("the other conditions name the whole boundary, so 'elsewhere' is empty.")
    return rest


def _place(scope: Scope, entry: Entry) -> tuple[Region, ...]:
    domain, text = scope.domain, normalise(entry.text())
    shapes = domain.plane.shapes if domain.plane else {}
    if domain.plane and text in shapes:
        if not (segments := domain.plane.within(text)):
            raise entry.error(
                f"'{text}' has no boundary: none of the domain's edge lies in it or along it. "
                "To cut it out, list it under 'holes'."
            )
        return (Region(domain, part=Part(text, segments)),)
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
            hint = suggest(text, ["boundary", ELSEWHERE, *shapes]).partition(" Known")[0]
            shaped = f"a shape ({', '.join([*shapes][:12])}), " * bool(shapes)
            raise entry.error(
                f"'{text}' must be {shaped}'boundary', or one face such as 'x = 0'.{hint}"
            )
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
    return (_within_shapes(entry, Region(domain, tuple(fixed.items()))),)


def _within_shapes(entry: Entry, region: Region) -> Region:
    """A line of a shaped domain means the boundary along it, if there is any."""
    domain, (axis, value) = region.domain, region.fixed[0]
    if not domain.plane:
        return region
    if len(region.fixed) == 1 and axis in domain.plane.axes:
        if segments := domain.plane.along(axis, value):
            return replace(region, part=Part(str(region), segments))
        if value in (domain.lower[axis], domain.upper[axis]):
            raise entry.error(f"the domain has no boundary along {region}.")
    with entry.located():
        point = region.sobol(1)
    if domain.outside(point).any():
        where = domain.plane.whereabouts(point[0, domain.plane.axes].numpy())
        raise entry.error(f"{region} is {where}.")
    return region


def check_normal(scope: Scope, entry: Entry, expression: Expr, regions: tuple[Region, ...]) -> None:
    uses_normal = expression.has(*map(normal_symbol, scope.domain.coordinates))
    if uses_normal and not all(region.is_boundary for region in regions):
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
    if domain.plane:
        raise entry.error("a domain with shapes or a mesh cannot be periodic.")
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
