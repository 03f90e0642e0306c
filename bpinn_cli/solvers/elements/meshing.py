"""A first mesh that follows every edge and interface: Netgen's, or that of a file."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import shapely
from numpy import ndarray

from bpinn_cli.problem.geometry.meshes import SIDES as FILE_SIDES
from bpinn_cli.problem.geometry.plane import CLOSE, Plane, snapped
from bpinn_cli.problem.geometry.shapes import QUARTER, Shape
from bpinn_cli.solvers.elements.triangulation import SIDES, Triangulation
from bpinn_cli.solvers.exact.structure import Unsuitable

ACROSS = 5
"""The triangles along the side of a square with the domain's area."""
LONGEST_ARC = math.pi / 6
"""In radians. A parabola is then within 1.5e-4 of the radius from the circle."""
GRADING = 0.45
"""From 0.5 on, Netgen no longer spreads small sizes, and rings a small hole with slivers."""
SLENDEREST = 4.0
"""A longer domain with straight sides is meshed as if it were this many times as long as wide."""
BENT = 0.3
"""The turn of an edge, in radians, from which its point counts as a corner."""


class _Piece(NamedTuple):
    """Part of an edge: its points in order, and its curvature, which is zero on a line."""

    points: ndarray
    curvature: float


def first_mesh(plane: Plane, interfaces: Sequence[Shape]) -> Triangulation:
    if plane.mesh:
        return _of_file(plane, interfaces)
    shapes = [plane.outline, *plane.shapes.values(), *interfaces]
    circles = np.array([shape.circle for shape in shapes if shape.circle]).reshape(-1, 3)
    lines = _linework(plane, interfaces)
    pieces = [piece for line in lines for piece in _pieces(line, circles, plane.size)]
    faces = [
        face
        for face in shapely.get_parts(shapely.polygonize(lines))
        if plane.area.contains(face.point_on_surface())
    ]
    return _generated(plane, _apart(pieces), faces)


def _linework(plane: Plane, interfaces: Sequence[Shape]) -> ndarray:
    """Lines that meet only at their ends, which include those of the boundary's named parts."""
    close, edges = CLOSE * plane.size, plane.area.boundary
    for shape in interfaces:
        edge = snapped(shape.edge, edges, close)
        edges = snapped(edges, edge, close) | edge
    # Rounding leaves crossings a hair from the points that were put there for them.
    grid = 2.0 ** round(math.log2(close / 100))
    lines = shapely.get_parts(shapely.union_all(edges, grid_size=grid))
    middles = shapely.line_interpolate_point(lines, 0.5, normalized=True)
    lines = lines[shapely.dwithin(plane.area, middles, close)]
    return shapely.get_parts(shapely.line_merge(shapely.multilinestrings(lines)))


def _pieces(line: shapely.LineString, circles: ndarray, size: float) -> Iterator[_Piece]:
    points = shapely.get_coordinates(shapely.remove_repeated_points(line, CLOSE * size))
    lengths, owner = np.linalg.norm(np.diff(points, axis=0), axis=1), np.full(len(points) - 1, -1)
    turn = math.pi / 2 / QUARTER
    for index, (x, y, radius) in enumerate(circles):
        is_on = np.abs(np.hypot(*(points - [x, y]).T) / radius - 1) < turn**2
        owner[is_on[1:] & is_on[:-1] & (lengths < 1.01 * turn * radius)] = index
    ends = np.flatnonzero((np.diff(owner, prepend=-1, append=-1) != 0) | (np.append(owner, -1) < 0))
    for first, last in pairwise(ends):
        if owner[first] < 0:
            yield _Piece(points[first : last + 1], 0.0)
            continue
        *centre, radius = circles[owner[first]]
        way = np.sign(np.linalg.det(points[first : first + 2] - centre))
        count = math.ceil(lengths[first:last].sum() / radius / LONGEST_ARC - 1e-3)
        for start, stop in pairwise(np.linspace(first, last, count + 1).round().astype(int)):
            yield _Piece(points[start : stop + 1], way / radius)


def _apart(pieces: list[_Piece]) -> list[_Piece]:
    """With arcs split until they bulge by little of the gap to any other piece."""
    for _ in range(4):
        lines = np.array([shapely.LineString(piece.points) for piece in pieces])
        bulges = np.abs([piece.curvature for piece in pieces]) * shapely.length(lines) ** 2 / 8
        own, other = shapely.STRtree(lines).query(lines, "dwithin", 6 * bulges)
        crowded, split = set(own[shapely.disjoint(lines[own], lines[other])]), []
        for index, (points, curvature) in enumerate(pieces):
            half = len(points) // 2
            is_split = index in crowded and len(points) > 4
            parts = [points[: half + 1], points[half:]] if is_split else [points]
            split += [_Piece(part, curvature) for part in parts]
        pieces = split
    return pieces


def _generated(plane: Plane, pieces: list[_Piece], faces: list[shapely.Polygon]) -> Triangulation:
    from netgen.geom2d import SplineGeometry
    from netgen.meshing import NgException

    origin, far = np.reshape(plane.area.bounds, (2, 2))
    curvatures = np.array([piece.curvature for piece in pieces])
    unit = np.full(2, plane.size)
    if not curvatures.any():
        unit = np.minimum(unit, SLENDEREST * (far - origin))
    ends = np.array([piece.points[[0, -1]] for piece in pieces])
    places, numbers = np.unique(ends.reshape(-1, 2), axis=0, return_inverse=True)
    geometry, sides = SplineGeometry(), _faces_beside(pieces, faces)
    for place in (places - origin) / unit:
        geometry.AppendPoint(*place)
    for index, (first, last) in enumerate(numbers.reshape(-1, 2).tolist()):
        (start, end), curve = ends[index], ["line", first, last]
        if curvatures[index]:
            # Netgen's arc is given by the point where the tangents at its ends meet.
            sine = curvatures[index] * math.dist(start, end) / 2
            bulge = sine / math.sqrt(1 - sine**2) / 2 * (end - start)[::-1] * [1, -1]
            meeting = geometry.AppendPoint(*((start + end) / 2 + bulge - origin) / unit)
            curve = ["spline3", first, meeting, last]
        geometry.Append(curve, *sides[index], bc=index + 1)
    try:
        made = geometry.GenerateMesh(
            maxh=math.sqrt(plane.area.area / unit.prod()) / ACROSS,
            grading=GRADING,
            curvaturesafety=1.0,
        )
    except NgException:
        raise Unsuitable(
            "its shapes could not be meshed. Look for edges that all but touch"
        ) from None
    points = made.Coordinates()[:, :2] * unit + origin
    used, triangles = np.unique(made.Elements2D().NumPy()["nodes"][:, :3] - 1, return_inverse=True)
    segments = list(made.Elements1D())
    pairs = np.searchsorted(used, [[v.nr - 1 for v in segment.vertices] for segment in segments])
    own = np.array([segment.index - 1 for segment in segments])
    points = points[used]
    ways = np.sign((np.diff(points[pairs], axis=1) * np.diff(ends[own], axis=1)).sum((1, 2)))
    return _with_corners(points, triangles, pairs, ways * curvatures[own], own)


def _faces_beside(pieces: list[_Piece], faces: list[shapely.Polygon]) -> list[list[int]]:
    """Each piece's on the left and on the right, counted from one, with zero for none."""
    chords = np.array([piece.points[(len(piece.points) - 1) // 2 :][:2] for piece in pieces])
    left = 1e-4 * (chords[:, 0] - chords[:, 1])[:, ::-1] * [1, -1]
    beside = shapely.points(chords.mean(1)[:, None] + np.stack([left, -left], 1)).ravel()
    point, face = shapely.STRtree(faces).query(beside, "within")
    found = np.zeros(len(beside), int)
    found[point] = face + 1
    return list(found.reshape(-1, 2).tolist())


def _with_corners(
    points: ndarray, triangles: ndarray, edges: ndarray, curvatures: ndarray, labels: ndarray
) -> Triangulation:
    """Corners are where `edges` turn or branch, or where straight ones change their label."""
    chords = np.diff(points[edges], axis=1)[:, 0] @ [1, 1j]
    turns = np.exp(1j * np.arcsin(curvatures * np.abs(chords) / 2))
    ways = chords / np.abs(chords)
    sums, changes = np.zeros(len(points), complex), np.zeros(len(points), bool)
    np.add.at(sums, edges.T.ravel(), np.append(ways / turns, -ways * turns))
    is_straight, last = curvatures == 0, np.zeros(len(points), int)
    ends, named = edges[is_straight].ravel(), labels[is_straight].repeat(2)
    last[ends] = named
    changes[ends[last[ends] != named]] = True
    is_corner = (np.abs(sums) > BENT) | (changes & (np.abs(sums) < 1e-6))
    is_corner |= np.bincount(edges.ravel(), minlength=len(points)) > 2
    return Triangulation(
        points,
        np.sort(triangles).astype(int),
        edges[~is_straight],
        curvatures[~is_straight],
        np.flatnonzero(is_corner),
    )


def _of_file(plane: Plane, interfaces: Sequence[Shape]) -> Triangulation:
    """A curved side becomes the arc through its ends and its middle."""
    assert plane.mesh
    file = plane.mesh
    used, triangles = np.unique(file.triangles[plane.triangles], return_inverse=True)
    points, sides = file.points[used], triangles[:, FILE_SIDES].reshape(-1, 2)
    start, end = (points[sides] @ [1, 1j]).T
    middle = file.middles[plane.triangles].reshape(-1, 2) @ [1, 1j]
    sines = np.sin(np.angle((end - middle) / (middle - start)))
    curvatures = np.where(np.abs(sines) > 1e-6, 2 * sines / np.abs(end - start), 0.0)
    _, first, counts = np.unique(np.sort(sides), True, return_counts=True, axis=0)
    labels, middles = np.zeros(len(first), int), shapely.points(middle.real, middle.imag)[first]
    for number, shape in enumerate([*plane.shapes.values(), *interfaces], 1):
        shapely.prepare(edge := shape.edge)
        labels[shapely.dwithin(edge, middles, 1e-6 * plane.size)] += number
    kept = (counts == 1) | (labels > 0) | (curvatures[first] != 0)
    mesh = _with_corners(
        points, triangles, sides[first[kept]], curvatures[first[kept]], labels[kept]
    )
    cores = shapely.polygons(mesh.nodes[:, [0, 3, 1, 4, 2, 5]] * 0.8 + 0.2 * mesh.centres[:, None])
    for shape in interfaces:
        if len(shapely.STRtree(cores).query(shape.edge, "intersects")):
            raise Unsuitable(
                f"a coefficient jumps at {shape.text}, which cuts through triangles of "
                f"{file.name}. Draw that edge in Gmsh, and put the surface in a physical group"
            )
    return mesh


def boundary_sides(mesh: Triangulation, plane: Plane) -> tuple[ndarray, ndarray, ndarray]:
    """For each side on the boundary: its triangle, its number in that, and the plane's segment."""
    straight = mesh.straight
    sides, cells = np.nonzero(straight.f2t[1, straight.t2f] < 0)
    middles = mesh.middles(mesh.triangles[cells[:, None], SIDES[sides]])
    return cells, sides, plane.nearest(middles)[0]
