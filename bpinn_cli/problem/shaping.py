"""The sections `shapes` and `holes`, and a domain's `mesh`."""

import ast
import re
from dataclasses import replace

import shapely

from bpinn_cli.errors import InputError, suggest
from bpinn_cli.problem.data.files import Files
from bpinn_cli.problem.document import Entry
from bpinn_cli.problem.geometry import shapes
from bpinn_cli.problem.geometry.domain import Domain
from bpinn_cli.problem.geometry.meshes import MeshFile, read_mesh
from bpinn_cli.problem.geometry.plane import Plane
from bpinn_cli.problem.geometry.shapes import Indicator, Shape
from bpinn_cli.problem.language.algebra import as_number, components
from bpinn_cli.problem.language.calculus import TIME, indicator_name
from bpinn_cli.problem.language.expressions import Parser
from bpinn_cli.problem.language.syntax import name_of, normalise, syntax_tree

MOST_SHAPES = 200
PLACES = ("boundary", "interior", "elsewhere")
FORMS = "disc([x, y], radius), rectangle([x, y], [x, y]) or polygon([x, y], [x, y], [x, y], …)"


def mesh_of(entry: Entry, files: Files) -> MeshFile:
    with entry.located():
        record = files.record_of(entry, lambda path: read_mesh(path).record())
    return MeshFile.from_record(entry.text(), record)


def read_plane(
    parser: Parser,
    domain: Domain,
    mesh: MeshFile | None,
    entries: dict[str, Entry],
    holes: Entry | None,
    anchor: Entry,
) -> Plane:
    """`anchor` is blamed for a domain that cannot have shapes."""
    axes = tuple(axis for axis, name in enumerate(domain.coordinates) if name != TIME)
    if len(axes) != 2 or set(domain.ball) - set(axes):
        names = ", ".join(domain.coordinates[axis] for axis in axes) or "none"
        raise anchor.error(
            f"shapes and meshes need exactly two coordinates besides t, and there are: {names}."
        )
    if len(entries) > MOST_SHAPES:
        raise anchor.error(f"there are more than {MOST_SHAPES} shapes.")
    plane, named = Plane.of(domain, axes), {}
    if mesh:
        plane, named = Plane(axes, mesh.outline, mesh=mesh), mesh.shapes()
    for name, entry in entries.items():
        if not name.isidentifier() or name.casefold() in PLACES:
            raise entry.error(f"'{name}' cannot be the name of a shape.")
        if name in named:
            raise entry.error(f"'{name}' is already a group of the mesh.")
        with entry.located():
            named[name] = _shape(parser, entry.text())
        if named[name].figure.distance(plane.outline.figure) > 1e-9 * plane.size:
            raise entry.error(f"'{name}' lies outside the domain.")
    cut = {_hole(item, plane, named): None for item in (holes.items() if holes else ())}
    plane = replace(plane, shapes=named, holes=tuple(cut))
    if holes and plane.area.is_empty:
        raise holes.error("the holes leave nothing of the domain.")
    if holes and shapely.get_num_geometries(plane.area) > 1:
        raise holes.error("the holes cut the domain into separate pieces.")
    return plane


def indicators(domain: Domain) -> dict[str, Indicator]:
    """A group such as "hot wall" is hot_wall in an expression."""
    assert domain.plane
    coordinates = tuple(domain.coordinates[axis] for axis in domain.plane.axes)
    return {
        indicator_name(re.sub(r"\W", "_", name)): Indicator.of(shape, coordinates)
        for name, shape in domain.plane.shapes.items()
        if shape.figure.area
    }


def _shape(parser: Parser, text: str) -> Shape:
    match syntax_tree(text):
        case ast.Call(func=ast.Name(id=identifier), args=nodes, keywords=[]):
            kind = name_of(identifier)
            given = [[as_number(x) for x in components(parser.evaluate(node))] for node in nodes]
        case _:
            raise InputError(f"write {FORMS}.")
    match kind, given:
        case "disc", [[_, _] as centre, [radius]]:
            return shapes.disc(centre, radius)
        case "rectangle", [[_, _] as one, [_, _] as other]:
            return shapes.rectangle(one, other)
        case "polygon", [_, _, _, *_] if all(len(corner) == 2 for corner in given):
            return shapes.polygon(*given)
    raise InputError(f"write {FORMS}.")


def _hole(entry: Entry, plane: Plane, named: dict[str, Shape]) -> str:
    if (name := normalise(entry.text())) not in named:
        hint = suggest(name, named) or " Name it under 'shapes' first."
        raise entry.error(f"there is no shape '{name}'.{hint}")
    if plane.mesh and name not in {*plane.mesh.surfaces, *plane.mesh.curves}:
        raise entry.error("only a mesh's own groups can be cut out of it.")
    if not (plane.mesh or (named[name].figure & plane.outline.figure).area):
        raise entry.error(f"the hole '{name}' lies outside the domain.")
    return name
