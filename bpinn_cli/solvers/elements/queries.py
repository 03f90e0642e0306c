"""Any expression of a solution in the plane, at any points."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np
import shapely
from numpy import ndarray
from scipy import sparse
from sympy import Expr

from bpinn_cli.solvers.elements.layout import PlaneLayout
from bpinn_cli.solvers.exact.givens import Setting, Values
from bpinn_cli.solvers.exact.queries import NODES, WEIGHTS, Query
from bpinn_cli.solvers.exact.radau import radau
from bpinn_cli.solvers.exact.solution import Solution


class PlaneQuery(Query):
    """A field is NaN outside the domain, and an integral leaves out what lies there."""

    def __init__(self, setting: Setting, expression: Expr) -> None:
        super().__init__(setting, expression)
        assert setting.structure.planar
        self.planar = setting.structure.planar

    def _points(self, rows: Mapping[str, ndarray]) -> ndarray:
        """(P, 1, C or 1, G or 1, 2)."""
        return np.stack(np.broadcast_arrays(*(rows[x] for x in self.planar.coordinates)), -1)

    def _normal(self, rows: Mapping[str, ndarray], coordinate: str) -> ndarray:
        plane, points = self.planar.plane, self._points(rows)
        normals = plane.normals[plane.nearest(points.reshape(-1, 2))[0]]
        return normals.reshape(points.shape)[..., self.planar.coordinates.index(coordinate)]

    def _states(self, solution: Solution, rows: Mapping[str, ndarray]) -> Values:
        layout, steps = solution.layout, solution.steps
        assert isinstance(layout, PlaneLayout)
        if not len(steps.groups):
            return {jet.symbol.name: np.full((1, 1, 1), np.nan) for jet in self.jets}
        points, time = self._points(rows)[:, 0], layout.structure.time
        sites, is_inside = layout.located(points.astype(float).tobytes())
        step, is_found, shares, widths = solution.in_steps(rows[time][:, 0] if time else None)
        is_found = is_found & is_inside.reshape(points.shape[:3])
        stages, values = np.arange(steps.nodes.shape[1]), {}
        dofs = layout.space.dofs[sites.cells].reshape(*points.shape[:3], 1, -1)
        for jet in self.jets:
            weights = sites.table(layout.axes(jet)).reshape(dofs.shape)
            if time:
                order = jet.along.count(time)
                in_time = radau(len(stages) - 1).weights(shares, order) / widths[..., None] ** order
                weights = weights * in_time[..., None]
            first = (step[..., None] * len(stages) + stages) * layout.size + layout.first[jet.field]
            weights, taken = np.broadcast_arrays(weights, first[..., None] + dofs)
            found = solution.combined(
                *(own.reshape(*own.shape[:3], -1) for own in (weights, taken))
            )
            values[jet.symbol.name] = np.where(is_found, found, np.nan)
        return values

    def _integrate(
        self,
        solution: Solution,
        rows: Mapping[str, ndarray],
        coordinate: str,
        low: ndarray,
        high: ndarray,
    ) -> ndarray:
        """Gauss's rule between the places where each row's line meets an edge, and on a grid."""
        if coordinate not in self.planar.coordinates:
            return super()._integrate(solution, rows, coordinate, low, high)
        assert isinstance(solution.layout, PlaneLayout)
        axis, count = (
            self.planar.coordinates.index(coordinate),
            max(map(len, (low, high, *rows.values()))),
        )
        line = self._line(solution, rows, self.planar.coordinates[1 - axis])
        places = None if line is None else np.broadcast_to(line[:, 0, 0, 0], count)
        row, start, end = _pieces(
            solution.layout, axis, count, None if places is None else places.tobytes()
        )
        sign, low, high = np.sign(high - low), np.minimum(low, high), np.maximum(low, high)
        low, high = (np.broadcast_to(own, (count, *own.shape[1:]))[row] for own in (low, high))
        a, b = (own[:, None, None, None].clip(low, high) for own in (start, end))
        kept = (b > a).any((1, 2, 3))
        row, a, b = row[kept].repeat(len(NODES)), a[kept], b[kept]
        if not len(row):
            return np.zeros((count, 1, 1))
        nodes = (a + b) / 2 + NODES[:, None, None] * (b - a) / 2
        weights = (WEIGHTS[:, None, None] * (b - a) / 2).reshape(len(row), *a.shape[2:])
        some = {name: own[row] if len(own) > 1 else own for name, own in rows.items()}
        values = self(solution, some | {coordinate: nodes.reshape(len(row), 1, *a.shape[2:])})
        parts = np.where(weights > 0, weights * values, 0.0)
        sums = sparse.csr_array((np.ones(len(row)), (row, np.arange(len(row)))), (count, len(row)))
        return sign[:, 0] * (sums @ parts.reshape(len(row), -1)).reshape(count, *parts.shape[1:])

    def _line(self, solution: Solution, rows: Mapping[str, ndarray], other: str) -> ndarray | None:
        """The other coordinate of the line that this is read along. None if it integrates that."""
        if self.jets or not self.inner:
            return rows[other]
        _, body, coordinate, places = self.inner[0]
        assert isinstance(body, PlaneQuery)
        if coordinate != other:
            return body._line(solution, rows, other)
        return None if len(places) > 1 else np.array(places[0]._values(solution, rows), ndmin=4)


@lru_cache(4)
def _pieces(
    layout: PlaneLayout, axis: int, count: int, lines: bytes | None
) -> tuple[ndarray, ndarray, ndarray]:
    """The row, the start and the end of each piece of `count` lines that is in the domain.

    The grid has as many pieces as the mesh has triangles across, so halving checks it too.
    """
    mesh, planar = layout.triangles, layout.planar
    bounds = np.reshape(planar.plane.area.bounds, (2, 2))[:, axis]
    grid = np.quantile(mesh.points[:, axis], np.linspace(0, 1, 2 + round(len(mesh) ** 0.5)))
    if lines is None:
        extremes = np.reshape([shape.figure.bounds for shape in planar.curves], (-1, 2))[:, axis]
        # A chord's length grows as a root from where a circle begins.
        near = np.diff(bounds) * np.append(0, 0.1 * 0.2 ** np.arange(3))
        circles = extremes[np.repeat([bool(shape.circle) for shape in planar.curves], 2)]
        graded = circles[:, None] + np.resize([1, -1], len(circles))[:, None] * near
        breaks = np.concatenate([grid, mesh.points[mesh.corners, axis], graded.ravel()])
        breaks = np.unique(breaks.clip(*bounds))
        pieces = (np.tile(own, count) for own in (breaks[:-1], breaks[1:]))
        return np.arange(count).repeat(len(breaks) - 1), *pieces  # type: ignore[return-value]
    places, inverse = np.unique(np.frombuffer(lines), return_inverse=True)
    edges = shapely.union_all([planar.plane.area.boundary, *(s.edge for s in planar.curves)])
    found, flip = [], slice(None, None, 1 - 2 * axis)
    for place in places:
        line = shapely.LineString(np.column_stack([bounds, [place, place]])[:, flip])
        breaks = np.union1d(grid, shapely.get_coordinates(line & edges)[:, axis])
        middles = np.column_stack([(breaks[1:] + breaks[:-1]) / 2, np.full(len(breaks) - 1, place)])
        is_inside = shapely.dwithin(
            planar.plane.area, shapely.points(middles[:, flip]), 1e-9 * planar.plane.size
        )
        found.append(np.column_stack([breaks[:-1], breaks[1:]])[is_inside])
    row = np.arange(count).repeat([len(found[index]) for index in inverse])
    start, end = np.vstack([found[index] for index in inverse]).T
    return row, start, end
