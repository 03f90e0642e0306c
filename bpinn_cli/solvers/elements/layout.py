"""Where each state's coefficients are, on a mesh of triangles."""

from functools import cached_property, lru_cache, partial

import numpy as np
import shapely
from numpy import ndarray

from bpinn_cli.problem.language.calculus import Jet
from bpinn_cli.solvers.elements.meshing import boundary_sides
from bpinn_cli.solvers.elements.sites import Sites, Space
from bpinn_cli.solvers.elements.triangulation import Triangulation
from bpinn_cli.solvers.exact.givens import Setting, Values
from bpinn_cli.solvers.exact.system import Layout


def _located(space: Space, points: bytes) -> tuple[Sites, ndarray]:
    """By their bytes, since the same points are asked for after every solve."""
    return space.locate(np.frombuffer(points).reshape(-1, 2))


class PlaneLayout(Layout):
    def __init__(self, setting: Setting, triangles: Triangulation) -> None:
        assert setting.structure.planar
        self.planar, self.triangles = setting.structure.planar, triangles
        self.space = Space(triangles)
        self.located = lru_cache(16)(partial(_located, self.space))
        super().__init__(setting, None, self.space.size)

    def axes(self, jet: Jet) -> tuple[int, ...]:
        coordinates = self.planar.coordinates
        return tuple(coordinates.index(x) for x in jet.along if x in coordinates)

    def ramp(self, field: str) -> ndarray:
        points = self.space.nodes.points[:, 0]
        return ((points - points.min(0)) / np.ptp(points, axis=0)).mean(1)

    @cached_property
    def boundary(self) -> tuple[ndarray, ndarray, ndarray]:
        return boundary_sides(self.triangles, self.planar.plane)

    def lengths(self, points: ndarray) -> Values:
        """How far along each path the (P, 2) points are, as coordinates."""
        found, segments = {}, self.planar.plane.segments
        for name, path in self.planar.paths.items():
            corners = np.vstack([segments[list(path.segments), 0], segments[path.segments[-1], 1]])
            lengths = shapely.line_locate_point(shapely.LineString(corners), shapely.points(points))
            found[name] = lengths[:, None, None, None]
        return found
