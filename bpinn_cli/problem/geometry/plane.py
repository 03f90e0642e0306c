"""What a domain is in its two space coordinates: an outline, less holes. Points are (count, 2).

The boundary is held as short straight segments that end wherever a shape crosses it, so that any
named part of it is a set of their numbers.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import shapely
from numpy import ndarray

from bpinn_cli.problem.geometry.domain import ROUNDING, Domain, Region
from bpinn_cli.problem.geometry.meshes import MeshFile
from bpinn_cli.problem.geometry.shapes import Shape, disc, rectangle

CLOSE = 1e-8
"""Of the outline's size. Edges this close coincide, as those at 0.3 and at 0.1 + 0.2 do."""
SHALLOW = 0.05
"""Of a hole's own size, how far inside it a point may count as on its edge."""

type Segments = frozenset[int]


def snapped(figure: shapely.Geometry, to: shapely.Geometry, close: float) -> shapely.Geometry:
    """With the corners of another that are close to its edge. Only those are tried, for speed."""
    own, corners = (shapely.get_coordinates(one) for one in (figure, to))
    corners = shapely.points(corners[~np.isin(corners @ [1, 1j], own @ [1, 1j])])
    shapely.prepare(edge := figure.boundary if figure.area else figure)
    near = corners[shapely.dwithin(edge, corners, close)]
    return shapely.snap(figure, shapely.multipoints(near), close) if len(near) else figure


@dataclass(frozen=True, eq=False)
class Plane:
    """`axes` are its two among the domain's. With a `mesh`, that is the outline."""

    axes: tuple[int, ...]
    outline: Shape
    shapes: Mapping[str, Shape] = field(default_factory=dict)
    holes: tuple[str, ...] = ()
    mesh: MeshFile | None = None

    @classmethod
    def of(cls, domain: Domain, axes: tuple[int, ...]) -> Plane:
        """The domain's own, or else its box or disc."""
        if domain.plane:
            return domain.plane
        lower, upper = (np.array(ends)[list(axes)] for ends in (domain.lower, domain.upper))
        if domain.ball:
            return cls(axes, disc(((lower + upper) / 2).tolist(), float(upper[0] - lower[0]) / 2))
        return cls(axes, rectangle(lower.tolist(), upper.tolist()))

    @property
    def size(self) -> float:
        return self.outline.size

    @cached_property
    def triangles(self) -> ndarray:
        """Those of the mesh that are in no hole."""
        assert self.mesh
        cut = [self.mesh.surfaces[name] for name in self.holes if name in self.mesh.surfaces]
        return np.setdiff1d(np.arange(len(self.mesh.triangles)), np.concatenate([[], *cut]))

    @cached_property
    def area(self) -> shapely.Geometry:
        """Its rings have the inside on their left."""
        area, close = self.outline.figure, CLOSE * self.size
        if self.mesh and self.holes:
            area = self.mesh.area(self.triangles)
        for name in () if self.mesh else self.holes:
            area = area - snapped(self.shapes[name].figure, area, close)
            parts = shapely.get_parts(area)
            area = shapely.union_all(parts[shapely.area(parts) > close * shapely.length(parts)])
        for shape in () if self.mesh or area.is_empty else self.shapes.values():
            ends = [area.boundary & shape.edge, *([] if shape.circle else [shape.edge])]
            area = snapped(area, shapely.GeometryCollection(ends), close)
        area = shapely.orient_polygons(area)
        shapely.prepare(area)
        return area

    @cached_property
    def segments(self) -> ndarray:
        """(count, 2 ends, 2)."""
        rings = map(shapely.get_coordinates, shapely.get_rings(shapely.get_parts(self.area)))
        segments = np.concatenate([np.stack([ring[:-1], ring[1:]], 1) for ring in rings])
        return segments[(segments[:, 0] != segments[:, 1]).any(1)]

    @cached_property
    def lengths(self) -> ndarray:
        return np.linalg.norm(self.segments[:, 1] - self.segments[:, 0], axis=1)

    @cached_property
    def normals(self) -> ndarray:
        """Outward."""
        along = (self.segments[:, 1] - self.segments[:, 0]) / self.lengths[:, None]
        return along[:, ::-1] * [1, -1]

    @property
    def whole(self) -> Segments:
        return frozenset(range(len(self.segments)))

    @cached_property
    def _tree(self) -> shapely.STRtree:
        return shapely.STRtree(shapely.linestrings(self.segments))

    def nearest(self, points: ndarray) -> tuple[ndarray, ndarray]:
        """The segment that is nearest to each point, and its distance."""
        pairs, gaps = self._tree.query_nearest(
            shapely.points(points), return_distance=True, all_matches=False
        )
        return pairs[1], gaps

    def within(self, name: str) -> Segments:
        """The boundary in a shape or on its edge."""
        shape = self.shapes[name]
        padded = shape.figure.buffer(10 * CLOSE * self.size, join_style="mitre")
        shapely.prepare(padded)
        is_within = shapely.covers(padded, self._tree.geometries)
        # A segment that merely touches the shape, as at a corner, is all but a point.
        is_real = self.lengths[is_within].sum() > 100 * CLOSE * self.size
        return frozenset(np.flatnonzero(is_within & is_real).tolist())

    def along(self, axis: int, value: float) -> Segments:
        """The boundary where one of the domain's axes has this value, give or take rounding."""
        places = self.segments[..., self.axes.index(axis)]
        is_level = np.ptp(places, axis=1) <= 1e-6 * self.lengths
        gaps = np.where(is_level, np.abs(places[:, 0] - value), np.inf)
        limit = min(gaps.min() + 10 * CLOSE * self.size, ROUNDING * np.ptp(places))
        return frozenset(np.flatnonzero(gaps <= limit).tolist())

    def segments_of(self, region: Region) -> Segments:
        """None, unless the region is a part of the boundary at all times."""
        if region.part:
            return region.part.segments
        if region.on_sphere:
            return self.whole
        is_face = len(region.fixed) == 1 and region.fixed[0][0] in self.axes
        return self.along(*region.fixed[0]) if is_face and not region.domain.plane else frozenset()

    def on(self, segments: Collection[int], shares: ndarray) -> tuple[ndarray, ndarray]:
        """The points at these shares of the segments' total length, and their normals."""
        own = np.array(sorted(segments))
        ends = np.append(0.0, self.lengths[own].cumsum())
        index = (np.searchsorted(ends, shares * ends[-1]) - 1).clip(0, len(own) - 1)
        share = ((shares * ends[-1] - ends[index]) / self.lengths[own[index]])[:, None]
        start, end = self.segments[own[index]].swapaxes(0, 1)
        return start + share * (end - start), self.normals[own[index]]

    def holds(self, points: ndarray) -> ndarray:
        return shapely.intersects_xy(self.area, *points.T)

    def outside(self, points: ndarray) -> ndarray:
        """By more than rounding."""
        is_outside = ~self.holds(points)
        beyond = points[is_outside]
        allowed = np.full(len(beyond), ROUNDING * self.size)
        for ring in shapely.get_rings(shapely.get_parts(self.area))[1:]:
            is_in = shapely.intersects_xy(hole := shapely.Polygon(ring), *beyond.T)
            allowed[is_in] = np.minimum(allowed[is_in], SHALLOW * hole.area**0.5)
        is_outside[is_outside] = self.nearest(beyond)[1] > allowed
        return is_outside

    def clamp(self, points: ndarray) -> ndarray:
        """The nearest points of the area."""
        points, is_outside = points.copy(), ~self.holds(points)
        beyond = points[is_outside]
        sides = self._tree.geometries[self.nearest(beyond)[0]]
        ways = shapely.shortest_line(sides, shapely.points(beyond))
        points[is_outside] = shapely.get_coordinates(ways)[::2]
        return points

    def whereabouts(self, point: ndarray) -> str:
        """Of a point that is outside."""
        for name in (name for name in self.holes if self.shapes[name].holds(*point)):
            return f"in the hole '{name}'"
        is_enclosed = shapely.intersects_xy(shapely.Polygon(self.area.exterior), *point)
        return "in a hole" if is_enclosed else "outside the domain"
