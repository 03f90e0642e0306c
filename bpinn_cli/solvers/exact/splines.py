"""Spline spaces for collocation at Gauss points (de Boor and Swartz, 1973).

A field of order k has degree POINTS + k - 1 and k - 1 continuous derivatives, so collocation at
POINTS places in each element leaves k freedoms in each segment, for conditions and interfaces.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy import ndarray
from scipy import sparse
from scipy.interpolate import BSpline
from scipy.sparse.linalg import splu
from scipy.special import roots_legendre

POINTS = 4
INSIDE = 1e-11
"""How far into its segment, as a share of that, the value at an end is taken."""


@dataclass(frozen=True)
class Mesh:
    """Edges of elements, on an axis where segment s runs from s to s + 1 whatever its length."""

    edges: tuple[float, ...]

    @property
    def segments(self) -> int:
        return round(self.edges[-1])

    @property
    def elements(self) -> int:
        return len(self.edges) - 1

    @cached_property
    def array(self) -> ndarray:
        return np.array(self.edges)

    def gauss(self, count: int) -> tuple[ndarray, ndarray]:
        """Points and weights, element by element."""
        nodes, weights = roots_legendre(count)
        halves = np.diff(self.array)[:, None] / 2
        return (self.array[:-1, None] + halves * (nodes + 1)).ravel(), (halves * weights).ravel()

    def halved(self) -> Mesh:
        middles = (self.array[1:] + self.array[:-1]) / 2
        return Mesh(tuple(np.union1d(self.array, middles).tolist()))


def from_mesh(places: ndarray, breaks: ndarray) -> tuple[ndarray, ndarray]:
    """The coordinate at (P,) places on the mesh's axis, and its segment's length there.

    `breaks` are the segments' ends, (segments + 1, C or 1, G or 1). Results are (P, 1, ...).
    """
    segment = np.minimum(places.astype(int), len(breaks) - 2)
    span = breaks[-1] - breaks[0]
    lengths = np.maximum(np.diff(breaks, axis=0), 1e-9 * span)[segment]
    # Far from the origin, rounding is coarser than INSIDE.
    margin = np.minimum(8 * np.spacing(np.abs(breaks).max()), lengths / 2)
    offsets = ((places - segment)[:, None, None] * lengths).clip(margin, lengths - margin)
    return (breaks[segment] + offsets)[:, None], lengths[:, None]


def to_mesh(x: ndarray, breaks: ndarray) -> tuple[ndarray, ndarray]:
    """The inverse, for x of shape (P, C or 1, G or 1)."""
    lengths = np.maximum(np.diff(breaks, axis=0), 1e-9 * (breaks[-1] - breaks[0]))
    segment = (x[:, None] >= breaks[1:-1]).sum(1)
    start, length = (np.take_along_axis(part, segment, 0) for part in (breaks, lengths))
    return segment + ((x - start) / length).clip(INSIDE, 1 - INSIDE), length


class Spline:
    """The B-splines of a field of this order."""

    def __init__(self, mesh: Mesh, order: int) -> None:
        self.mesh, self.degree = mesh, POINTS + order - 1
        is_break = mesh.array == mesh.array.round()
        self.knots = mesh.array.repeat(np.where(is_break, self.degree + 1, POINTS))
        self.size = len(self.knots) - self.degree - 1

    @property
    def positions(self) -> ndarray:
        """The Greville points, where each coefficient acts."""
        windows = np.lib.stride_tricks.sliding_window_view(self.knots[1:-1], self.degree)
        return windows.mean(1)

    def local(self, places: ndarray, order: int = 0) -> tuple[ndarray, ndarray]:
        """The first B-spline that is not zero at each place, and the derivatives from it on."""
        width = self.degree + 1
        first = np.searchsorted(self.knots, places, "right").clip(width, self.size) - width
        # B-splines that are `width` apart never overlap, so they can share a column.
        comb = np.arange(self.size)[:, None] % width == np.arange(width)
        values = BSpline.construct_fast(self.knots, 1.0 * comb, self.degree)(places, order)
        return first, np.take_along_axis(values, (first[:, None] + np.arange(width)) % width, 1)

    def matrix(self, places: ndarray, order: int = 0) -> sparse.csr_array:
        first, values = self.local(places, order)
        columns = first[:, None] + np.arange(self.degree + 1)
        starts = np.arange(len(places) + 1) * (self.degree + 1)
        return sparse.csr_array((values.ravel(), columns.ravel(), starts), (len(places), self.size))

    def fit(self, places: ndarray, weights: ndarray, values: ndarray) -> ndarray:
        """The coefficients of the L2 projection, by this quadrature rule."""
        basis = self.matrix(places)
        weighted = basis.T * weights
        moments = weighted @ values.reshape(len(places), -1)
        return splu((weighted @ basis).tocsc()).solve(moments).reshape(-1, *values.shape[1:])
