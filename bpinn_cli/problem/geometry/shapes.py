"""Figures in the plane, and the function that is one inside a figure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import shapely
from numpy import ndarray

from bpinn_cli.errors import InputError
from bpinn_cli.problem.interpolation import Input

QUARTER = 512
"""The sides in a quarter of the polygon that stands for a disc. It is off by 1e-6 of the radius."""
HAIR = 1e-9
"""Of a figure's size: how far outside it a point still counts as inside."""


@dataclass(frozen=True, eq=False)
class Shape:
    """A disc has its exact `circle`, (x, y, radius), besides the `figure` that stands for it."""

    figure: shapely.Geometry
    text: str
    circle: tuple[float, float, float] | None = None

    @cached_property
    def size(self) -> float:
        left, bottom, right, top = self.figure.bounds
        return float(max(right - left, top - bottom))

    @cached_property
    def edge(self) -> shapely.Geometry:
        return self.figure.boundary if self.figure.area else self.figure

    @cached_property
    def _padded(self) -> shapely.Geometry:
        padded = self.figure.buffer(HAIR * self.size, join_style="mitre")
        shapely.prepare(padded)
        return padded

    def holds(self, x: ndarray, y: ndarray) -> ndarray:
        """Its edge included."""
        if self.circle:
            return np.hypot(x - self.circle[0], y - self.circle[1]) <= self.circle[2] * (1 + HAIR)
        return shapely.intersects_xy(self._padded, x, y)


def _point(point: Sequence[float]) -> str:
    return f"[{point[0]:.10g}, {point[1]:.10g}]"


def disc(centre: Sequence[float], radius: float) -> Shape:
    if radius <= 0:
        raise InputError("a disc's radius must be positive.")
    figure = shapely.Point(centre).buffer(radius, quad_segs=QUARTER)
    return Shape(figure, f"disc({_point(centre)}, {radius:.10g})", (centre[0], centre[1], radius))


def rectangle(one: Sequence[float], other: Sequence[float]) -> Shape:
    if one[0] == other[0] or one[1] == other[1]:
        raise InputError("this rectangle has no area. Give two opposite corners.")
    figure = shapely.box(*np.minimum(one, other), *np.maximum(one, other))
    return Shape(figure, f"rectangle({_point(one)}, {_point(other)})")


def polygon(*corners: Sequence[float]) -> Shape:
    if shapely.MultiPoint(corners).convex_hull.area == 0:
        raise InputError("this polygon has no area. Give three or more corners, not on one line.")
    figure = shapely.remove_repeated_points(shapely.Polygon(corners))
    if not figure.is_valid:
        place = shapely.is_valid_reason(figure).partition("[")[2].rstrip("]").split()
        raise InputError(
            f"this polygon crosses itself at {_point([*map(float, place)])}. "
            "List its corners in order around it."
        )
    return Shape(figure, f"polygon({', '.join(map(_point, corners))})")


@dataclass(frozen=True, eq=False)
class Indicator(Input):
    """inside(shape). To an equation it is an input that jumps, with no table."""

    shape: Shape = field(kw_only=True)

    @classmethod
    def of(cls, shape: Shape, coordinates: tuple[str, ...]) -> Indicator:
        none = np.zeros(0)
        return cls(coordinates, dict.fromkeys(coordinates, none), none, hold=True, shape=shape)

    def __call__(self, coordinates: Mapping[str, ndarray], along: tuple[str, ...] = ()) -> ndarray:
        x, y = np.broadcast_arrays(*(coordinates[name] for name in self.arguments))
        return np.zeros(x.shape) if along else 1.0 * self.shape.holds(x, y)
