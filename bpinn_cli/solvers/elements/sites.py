"""Points within triangles, and the element's functions there.

Fields are cubic on each triangle, and a triangle is the quadratic image of the reference one.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import shapely
from numpy import ndarray
from scipy import sparse
from skfem import ElementTriP2, ElementTriP3
from skfem.assembly import Dofs
from skfem.quadrature import get_quadrature_line, get_quadrature_tri

from bpinn_cli.solvers.elements.triangulation import SIDES, Triangulation

FIELD, MAP = ElementTriP3(), ElementTriP2()
EXACTNESS = 6
"""The degree that the quadrature integrates: that of a product of two fields."""
NEARLY_INSIDE = 1e-3
"""Of the mesh's size. Further out than this, a point has no value."""


def _tabulated(element: Any, local: ndarray) -> tuple[ndarray, ndarray]:
    """The reference functions (..., count) and their gradients (..., 2, count)."""
    parts = [element.lbasis(np.moveaxis(local, -1, 0), i) for i in range(len(element.doflocs))]
    values, slopes = (np.stack(part, -1) for part in zip(*parts, strict=True))
    return values, np.moveaxis(slopes, 0, -2)


class Space:
    """The coefficients of one field on a mesh: its values at the element's nodes."""

    def __init__(self, mesh: Triangulation) -> None:
        self.mesh, dofs = mesh, Dofs(mesh.straight, FIELD)
        self.dofs: ndarray = np.ascontiguousarray(dofs.element_dofs.T)
        self.size = int(dofs.N)

    @cached_property
    def interior(self) -> Sites:
        local, weights = get_quadrature_tri(EXACTNESS)
        return Sites(self, np.arange(len(self.mesh)), local.T[None], weights)

    def along(self, cells: ndarray, sides: ndarray) -> Sites:
        """Gauss's points on one side of each of these triangles."""
        (shares,), weights = get_quadrature_line(EXACTNESS + 1)
        start, end = MAP.doflocs[SIDES[sides]].swapaxes(0, 1)[:, :, None]
        return Sites(self, cells, start + shares[:, None] * (end - start), weights, sides)

    def nodes_on(self, cells: ndarray, sides: ndarray, is_free: ndarray) -> tuple[Sites, ndarray]:
        """The nodes on these sides whose coefficients are free, once each, and those."""
        x, y = FIELD.doflocs.T
        row, node = np.nonzero(np.isclose([y, 1 - x - y, x], 0)[sides])
        dofs, first = np.unique(self.dofs[cells[row], node], return_index=True)
        row, node = row[first[is_free[dofs]]], node[first[is_free[dofs]]]
        sites = Sites(self, cells[row], FIELD.doflocs[node, None], None, sides[row])
        return sites, dofs[is_free[dofs]]

    @cached_property
    def nodes(self) -> Sites:
        """One for each coefficient."""
        cells, node = np.divmod(np.unique(self.dofs, return_index=True)[1], self.dofs.shape[1])
        return Sites(self, cells, FIELD.doflocs[node, None])

    def within(self, cells: ndarray, points: ndarray) -> Sites:
        """At (P, 2) points in or near these triangles, by Newton's method where they are curved."""
        nodes = self.mesh.nodes[cells]
        local = _barycentric(nodes, points)[:, None, 1:]
        curved = np.flatnonzero((nodes[:, 3:] != nodes[:, SIDES].mean(2)).any((1, 2)))
        for _ in range(4):
            at = Sites(self, cells[curved], local[curved])
            local[curved] += ((points[curved, None] - at.points)[..., None, :] @ at.inverse.mT)[
                ..., 0, :
            ]
        return Sites(self, cells, local)

    @cached_property
    def _boxes(self) -> tuple[shapely.STRtree, float]:
        nodes, reach = self.mesh.nodes, NEARLY_INSIDE * np.ptp(self.mesh.points, axis=0).max()
        low, high = nodes.min(1), nodes.max(1)
        margin = 0.05 * (high - low) + 0.01 * reach
        return shapely.STRtree(shapely.box(*(low - margin).T, *(high + margin).T)), reach

    def locate(self, points: ndarray) -> tuple[Sites, ndarray]:
        """At (P, 2) points, and which of those are in the mesh."""
        (tree, reach), mesh = self._boxes, self.mesh
        point, cell = tree.query(shapely.points(points))
        depths = _barycentric(mesh.nodes[cell], points[point]).min(1) * mesh.sizes[cell]
        order, cells = np.lexsort([depths, point]), np.zeros(len(points), int)
        cells[point[order]] = cell[order]
        is_found = np.isin(np.arange(len(points)), point)
        points = np.where(is_found[:, None], points, mesh.centres[0])
        sites = self.within(cells, points)
        # Between an arc and its chord, a point belongs to the triangle on the other side.
        pair = mesh.straight.f2t[:, mesh.straight.t2f[sites.depths.argmin(1), cells]]
        is_beyond = (sites.depths.min(1) < -1e-9) & (pair[1] >= 0)
        if is_beyond.any():
            sites = self.within(np.where(is_beyond, pair.sum(0) - cells, cells), points)
        return sites, is_found & (sites.depths.min(1) * mesh.sizes[sites.cells] > -reach)


def _barycentric(nodes: ndarray, points: ndarray) -> ndarray:
    a, b, p = ((own - nodes[:, 0]) @ [1, 1j] for own in (nodes[:, 1], nodes[:, 2], points))
    x, y = (p.conj() * b).imag / (a.conj() * b).imag, (a.conj() * p).imag / (a.conj() * b).imag
    return np.column_stack([1 - x - y, x, y])


@dataclass(frozen=True, eq=False)
class Sites:
    """The points (E or 1, q, 2) of the reference triangle, in each of E `cells`.

    With a quadrature `rule` they integrate over the triangles, or along their `sides`.
    """

    space: Space
    cells: ndarray
    local: ndarray
    rule: ndarray | None = None
    sides: ndarray | None = None

    def __len__(self) -> int:
        return len(self.cells) * self.local.shape[1]

    @property
    def depths(self) -> ndarray:
        """(E, 3): how far each cell's first point is inside each side, as a share."""
        x, y = self.local[:, 0].T
        return np.column_stack([y, 1 - x - y, x])

    @cached_property
    def _mapped(self) -> tuple[ndarray, ndarray]:
        values, slopes = _tabulated(MAP, self.local)
        nodes = self.space.mesh.nodes[self.cells]
        # From the first corner, so that a tiny triangle far from the origin keeps its digits.
        offsets = nodes - nodes[:, :1]
        tangents = slopes.reshape(len(slopes), 2 * slopes.shape[1], 6) @ offsets
        return nodes[:, :1] + values @ offsets, tangents.reshape(len(nodes), slopes.shape[1], 2, 2)

    @property
    def points(self) -> ndarray:
        return self._mapped[0]

    @cached_property
    def _determinant(self) -> ndarray:
        t = self._mapped[1]
        return t[..., 0, 0] * t[..., 1, 1] - t[..., 0, 1] * t[..., 1, 0]

    @cached_property
    def inverse(self) -> ndarray:
        """(E, q, 2, 2): the slopes of the reference coordinates, by row, along the real ones."""
        return (
            self._mapped[1][..., ::-1, ::-1]
            * [[1, -1], [-1, 1]]
            / self._determinant[..., None, None]
        )

    @cached_property
    def _outward(self) -> ndarray:
        """Normals, as long as a side is for a unit of its own parameter."""
        assert self.sides is not None
        reference = np.array([[0.0, -1.0], [1.0, 1.0], [-1.0, 0.0]])[self.sides, None, None]
        return (reference @ self.inverse)[..., 0, :] * np.abs(self._determinant)[..., None]

    @property
    def normals(self) -> ndarray:
        return self._outward / np.linalg.norm(self._outward, axis=-1, keepdims=True)

    @cached_property
    def weights(self) -> ndarray:
        """(E, q)."""
        if self.rule is None:
            return np.ones(self.points.shape[:2])
        if self.sides is None:
            return self.rule * np.abs(self._determinant)
        return self.rule * np.linalg.norm(self._outward, axis=-1)

    @cached_property
    def _tables(self) -> dict[tuple[int, ...], ndarray]:
        return {}

    def table(self, axes: tuple[int, ...] = ()) -> ndarray:
        """(E, q, 10): the derivative of each of a triangle's functions along these axes."""
        if axes not in self._tables:
            self._tables[axes] = self._table(axes)
        return self._tables[axes]

    def _table(self, axes: tuple[int, ...]) -> ndarray:
        values, slopes = _tabulated(FIELD, self.local)
        if not axes:
            return np.broadcast_to(values, (len(self.cells), *values.shape[1:]))
        way = self.inverse[..., axes[0]]
        if len(axes) == 1:
            return way[..., :1] * slopes[..., 0, :] + way[..., 1:] * slopes[..., 1, :]
        # The element has no higher derivatives of its own, and they are nearly linear.
        step = 1e-3 / np.linalg.norm(way, axis=-1, keepdims=True)
        ahead, behind = (
            Sites(self.space, self.cells, self.local + side * step * way).table(axes[1:])
            for side in (1, -1)
        )
        return (ahead - behind) / (2 * step)

    def matrix(self, axes: tuple[int, ...] = ()) -> sparse.csr_array:
        """From a field's coefficients to its derivative at the points."""
        table = self.table(axes)
        columns = np.broadcast_to(self.space.dofs[self.cells, None], table.shape)
        starts = np.arange(len(self) + 1, dtype=columns.dtype) * table.shape[2]
        return sparse.csr_array(
            (table.ravel(), columns.ravel(), starts), (len(self), self.space.size)
        )
