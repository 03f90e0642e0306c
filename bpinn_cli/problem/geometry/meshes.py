"""A mesh of triangles that Gmsh wrote, with its named groups."""

import io
import re
from collections.abc import Mapping
from contextlib import redirect_stderr
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy import ndarray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bpinn_cli.errors import InputError
from bpinn_cli.problem.geometry.shapes import Shape

MOST_TRIANGLES = 30_000
MOST_BYTES = 20_000_000
"""Far more than that many triangles take, so that a huge file is refused without being read."""
FORMATS = (b"2", b"2.2", b"4", b"4.1")
AS_TRIANGLES = {
    "triangle": [[0, 1, 2]],
    "triangle6": [[0, 1, 2, 3, 4, 5]],
    "quad": [[0, 1, 2], [0, 2, 3]],
    "quad9": [[0, 1, 2, 4, 5, 8], [0, 2, 3, 8, 6, 7]],
}
SIDES = np.array([[0, 1], [1, 2], [2, 0]])
CHORDS = 64
"""The straight pieces that stand for a curved side in an outline."""
EXPORT = "Export it from Gmsh with '-format msh41', or with Mesh.MshFileVersion = 4.1."


@dataclass(frozen=True, eq=False)
class MeshFile:
    """`triangles` index the (V, 2) `points`, and `middles` (T, 3, 2) lie halfway along their sides.

    A group in `surfaces` lists triangles, and one in `curves` pairs of points.
    """

    name: str
    points: ndarray
    triangles: ndarray
    middles: ndarray
    surfaces: Mapping[str, ndarray]
    curves: Mapping[str, ndarray]

    @property
    def extremes(self) -> ndarray:
        """The lowest and the highest corner of the box around it."""
        return np.reshape(self.outline.figure.bounds, (2, 2))

    def record(self) -> dict[str, Any]:
        """For JSON."""
        arrays = {key: getattr(self, key).tolist() for key in ("points", "triangles", "middles")}
        return arrays | {
            key: {name: own.tolist() for name, own in getattr(self, key).items()}
            for key in ("surfaces", "curves")
        }

    @classmethod
    def from_record(cls, name: str, record: Mapping[str, Any]) -> MeshFile:
        points, triangles, middles = (
            np.array(record[k]) for k in ("points", "triangles", "middles")
        )
        surfaces, curves = (
            {group: np.array(own, int) for group, own in record[key].items()}
            for key in ("surfaces", "curves")
        )
        return cls(name, points, triangles, middles, surfaces, curves)

    @cached_property
    def outline(self) -> Shape:
        return Shape(self.area(np.arange(len(self.triangles))), f"the mesh in {self.name}")

    def _keys(self, pairs: ndarray) -> ndarray:
        return np.sort(pairs).reshape(-1, 2) @ [len(self.points), 1]

    def _lines(self, sides: ndarray) -> list[shapely.LineString]:
        """Side k of triangle t is number 3 t + k."""
        lines, shares = [], np.linspace(0, 1, CHORDS + 1)[:, None]
        ends = self.points[self.triangles[:, SIDES].reshape(-1, 2)[sides]]
        for (a, b), middle in zip(ends, self.middles.reshape(-1, 2)[sides], strict=True):
            bulge = middle - (a + b) / 2
            curve = (1 - shares) * a + shares * b + 4 * shares * (1 - shares) * bulge
            lines.append(shapely.LineString(curve if bulge.any() else [a, b]))
        return lines

    def area(self, triangles: ndarray) -> shapely.Geometry:
        sides = (3 * triangles[:, None] + np.arange(3)).ravel()
        keys = self._keys(self.triangles[triangles][:, SIDES])
        _, first, counts = np.unique(keys, return_index=True, return_counts=True)
        return shapely.build_area(shapely.MultiLineString(self._lines(sides[first[counts == 1]])))

    def shapes(self) -> dict[str, Shape]:
        keys, first = np.unique(self._keys(self.triangles[:, SIDES]), return_index=True)
        lines = {
            name: shapely.MultiLineString(self._lines(first[np.isin(keys, self._keys(pairs))]))
            for name, pairs in self.curves.items()
        }
        areas = {name: self.area(triangles) for name, triangles in self.surfaces.items()}
        return {name: Shape(line, "a curve of the mesh") for name, line in lines.items()} | {
            name: Shape(area, "a surface of the mesh") for name, area in areas.items()
        }


def read_mesh(path: Path) -> MeshFile:
    mesh = _parsed(path)
    if any(block.dim == 3 for block in mesh.cells):
        raise InputError(f"{path} is a mesh in three dimensions, and one in two is needed.")
    if not (faces := {i: block for i, block in enumerate(mesh.cells) if block.dim == 2}):
        raise InputError(
            f"{path} has no triangles. Mesh it in two dimensions, and put its surfaces in a "
            "physical group: once there is any group, Gmsh saves only what is in one."
        )
    if others := {block.type for block in faces.values()} - AS_TRIANGLES.keys():
        raise InputError(
            f"{path} has elements of type {min(others)}. Use triangles of order 1 or 2."
        )
    nodes = np.concatenate([_triangles(block) for block in faces.values()])
    # Format 2.2 repeats an element for each group that it is in.
    _, first, number = np.unique(np.sort(nodes[:, :3]), True, True, axis=0)
    if len(first) > MOST_TRIANGLES:
        raise InputError(_too_large(path, f"has {len(first):,} triangles"))
    nodes, flat = nodes[first], _flat(path, mesh.points, nodes)
    used, triangles = np.unique(nodes[:, :3], return_inverse=True)
    straight = flat[nodes[:, SIDES]].mean(2)
    middles = flat[nodes[:, 3:]] if nodes.shape[1] > 3 else straight
    lengths = np.linalg.norm(straight - flat[nodes[:, :3]], axis=2, keepdims=True)
    is_curved = np.linalg.norm(middles - straight, axis=2, keepdims=True) > 1e-6 * lengths
    _check_joined(path, flat[used], triangles)

    surfaces, curves = {}, {}
    for (dimension, name), members in _groups(mesh).items():
        if dimension == 2:
            cuts = [members[i].repeat(len(AS_TRIANGLES[b.type])) for i, b in faces.items()]
            surfaces[name] = np.unique(number[np.concatenate(cuts)])
        elif dimension == 1:
            blocks = zip(mesh.cells, members, strict=True)
            pairs = np.concatenate([block.data[own, :2] for block, own in blocks if block.dim == 1])
            curves[name] = np.searchsorted(used, pairs[np.isin(pairs, used).all(1)])
    middles = np.where(is_curved, middles, straight)
    return MeshFile(path.name, flat[used], triangles, middles, surfaces, curves)


def _too_large(path: Path, why: str) -> str:
    return (
        f"{path} {why}, and a mesh is limited to {MOST_TRIANGLES:,} triangles. A coarse one of "
        "order 2 is best: the solver refines it where the answer needs that."
    )


def _parsed(path: Path) -> Any:
    import meshio

    try:
        if (size := path.stat().st_size) > MOST_BYTES:
            raise InputError(_too_large(path, f"is {size / 1e6:.0f} MB"))
        header = re.search(rb"\$MeshFormat(\s+)([\d.]+)", path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    if not header:
        raise InputError(f"{path} is not a mesh in Gmsh's format. {EXPORT}")
    if b"\r" in header[1] and b"\n" not in header[1]:
        raise InputError(f"{path} has lines that end in CR alone. Save it with LF or CRLF.")
    if header[2] not in FORMATS:
        raise InputError(
            f"{path} is in Gmsh's format {header[2].decode()}, and 2.2 or 4.1 is needed. {EXPORT}"
        )
    try:
        with redirect_stderr(io.StringIO()):
            return meshio.gmsh.read(path)
    except meshio.ReadError, ValueError, LookupError, AssertionError, TypeError, MemoryError:
        raise InputError(
            f"cannot read {path}, which may be cut short. {EXPORT} Leave Mesh.SaveAll off."
        ) from None


def _triangles(block: Any) -> ndarray:
    cut = block.data[:, AS_TRIANGLES[block.type]]
    return cut.reshape(-1, cut.shape[-1])


def _flat(path: Path, points: ndarray, used: ndarray) -> ndarray:
    """Without the axis along which the mesh has no extent."""
    extents = np.ptp(points[used.ravel()], axis=0)
    if not extents.min() <= 1e-9 * extents.max():
        raise InputError(f"{path} is a surface in three dimensions. Draw it in the plane z = 0.")
    return np.delete(points, extents.argmin(), 1)


def _check_joined(path: Path, points: ndarray, triangles: ndarray) -> None:
    """Surfaces that merely touch would be insulated from one another."""
    pairs = triangles[:, SIDES].reshape(-1, 2).T
    links = sparse.coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (len(points),) * 2)
    places = np.round(points / np.ptp(points, axis=0).max(), 9)
    if connected_components(links)[0] > 1 or len(np.unique(places, axis=0)) < len(points):
        raise InputError(
            f"{path} has surfaces that do not share their nodes. Join them in Gmsh, with "
            "BooleanFragments or Coherence."
        )
    sides = points[triangles[:, 1:]] - points[triangles[:, :1]]
    if not np.linalg.det(sides).all():
        raise InputError(f"{path} has a triangle with no area.")


def _groups(mesh: Any) -> dict[tuple[int, str], list[ndarray]]:
    """By dimension and name, which elements of each block are in a physical group."""
    names = {(int(dim), int(tag)): name for name, (tag, dim) in mesh.field_data.items()}
    tags, groups = mesh.cell_data.get("gmsh:physical", []), {}
    found = {
        (b.dim, int(tag)) for b, own in zip(mesh.cells, tags, strict=False) for tag in set(own)
    }
    for dimension, tag in sorted(names.keys() | found):
        name = names.get((dimension, tag), f"{('point', 'curve', 'surface')[dimension]}_{tag}")
        members = [
            (own == tag) & (block.dim == dimension)
            for block, own in zip(mesh.cells, tags, strict=False)
        ]
        # In format 4.1 the tags give an element's first group alone.
        for own, rows in zip(members, mesh.cell_sets.get(name, ()), strict=False):
            own[rows] = True
        if tag and any(own.any() for own in members):
            groups[dimension, name] = members
    return groups
