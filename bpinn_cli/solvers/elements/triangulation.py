"""A mesh of triangles, some of whose sides are arcs of circles."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from typing import Any

import numpy as np
from numpy import ndarray

SIDES = np.array([[0, 1], [1, 2], [0, 2]])
"""A triangle's, in scikit-fem's order."""
MOST_TRIANGLES = 10_000
"""The most that refining makes. Only one steady field may begin with more."""


@dataclass(frozen=True, eq=False)
class Triangulation:
    """`triangles` (T, 3) index the (V, 2) `points`, each in rising order.

    `arcs` are pairs of points, with `curvatures` that are positive where the way from the first to
    the second turns left. At `corners`, which are points too, a solution may be singular.
    """

    points: ndarray
    triangles: ndarray
    arcs: ndarray
    curvatures: ndarray
    corners: ndarray

    @classmethod
    def from_record(cls, record: Mapping[str, list[Any]]) -> Triangulation:
        points, curvatures = (np.array(record[key], float) for key in ("points", "curvatures"))
        triangles, arcs, corners = (
            np.array(record[k], int) for k in ("triangles", "arcs", "corners")
        )
        return cls(points, triangles, arcs.reshape(-1, 2), curvatures, corners)

    def __len__(self) -> int:
        return len(self.triangles)

    @cached_property
    def _digest(self) -> bytes:
        return blake2b(self.points.tobytes() + self.triangles.tobytes()).digest()

    def __hash__(self) -> int:
        return hash(self._digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Triangulation) and self._digest == other._digest

    @cached_property
    def straight(self) -> Any:
        """scikit-fem's mesh, which knows the sides and their triangles."""
        from skfem import MeshTri

        return MeshTri(self.points.T.copy(), self.triangles.T.copy())

    def keys(self, pairs: ndarray) -> ndarray:
        """One number for each of (..., 2) pairs of points, whichever comes first."""
        return np.sort(pairs).astype(np.int64) @ [len(self.points), 1]

    @cached_property
    def _summits(self) -> ndarray:
        """The middle of each arc."""
        start, end = self.points[self.arcs].swapaxes(0, 1)
        sine = self.curvatures * np.linalg.norm(end - start, axis=1) / 2
        bulge = sine / (1 + np.sqrt(1 - sine**2)) / 2
        return (start + end) / 2 + bulge[:, None] * (end - start)[:, ::-1] * [1, -1]

    def middles(self, pairs: ndarray) -> ndarray:
        """Of (..., 2) sides."""
        middles, known, keys = self.points[pairs].mean(-2), self.keys(self.arcs), self.keys(pairs)
        order, is_arc = known.argsort(), np.isin(keys, known)
        middles[is_arc] = self._summits[order[np.searchsorted(known[order], keys[is_arc])]]
        return middles

    @cached_property
    def nodes(self) -> ndarray:
        """(T, 6, 2): each triangle's corners, and then the middles of its sides."""
        return np.hstack([self.points[self.triangles], self.middles(self.triangles[:, SIDES])])

    @cached_property
    def centres(self) -> ndarray:
        return (4 * self.nodes[:, 3:].sum(1) - self.nodes[:, :3].sum(1)) / 9

    @cached_property
    def sizes(self) -> ndarray:
        """The root of twice each triangle's area."""
        corners = self.points[self.triangles]
        return np.sqrt(np.abs(np.linalg.det(corners[:, 1:] - corners[:, :1])))

    def halved(self) -> Triangulation:
        """Triangle k has the children k, k + T, k + 2 T and k + 3 T."""
        return self._halved

    @cached_property
    def _halved(self) -> Triangulation:
        return self._from(self.straight.refined())

    def refined(self, is_marked: ndarray) -> Triangulation:
        return self._from(self.straight.refined(np.flatnonzero(is_marked)))

    def _from(self, finer: Any) -> Triangulation:
        """Its new points lie halfway along straight sides, and are moved on to the arcs."""
        from scipy.spatial import KDTree

        points, halfway = finer.p.T.copy(), self.points[self.arcs].mean(1)
        chords = np.linalg.norm(halfway - self.points[self.arcs[:, 0]], axis=1)
        gaps, new = KDTree(points).query(halfway)
        is_split = gaps < 1e-3 * chords
        points[new[is_split]] = self._summits[is_split]
        halves = [np.column_stack([self.arcs[:, 0], new]), np.column_stack([new, self.arcs[:, 1]])]
        return Triangulation(
            points,
            np.sort(finer.t.T).astype(int),
            np.vstack([self.arcs[~is_split], *(half[is_split] for half in halves)]),
            np.concatenate([self.curvatures[~is_split], *[self.curvatures[is_split]] * 2]),
            self.corners,
        )
