"""Polynomials in several variables, and interpolation by them at scattered nodes."""

import math
from functools import cache, reduce

import numpy as np
import torch
from numpy.polynomial import chebyshev
from torch import Tensor

type Order = tuple[int, ...]
"""How many times to differentiate along each axis."""

LARGEST_CARDINAL = 3.0


def polynomial_count(dimension: int, degree: int) -> int:
    return math.comb(degree + dimension, dimension)


def varying_axes(points: Tensor) -> int:
    low, high = points.aminmax(dim=0)
    return int((high > low).sum())


def degree_for(dimension: int, count: int) -> int:
    """The highest total degree, at least one, that has no more than `count` polynomials."""
    degree = 1
    while polynomial_count(max(dimension, 1), degree + 1) <= count:
        degree += 1
    return degree


@cache
def _exponents(dimension: int, degree: int) -> list[Order]:
    if dimension == 0:
        return [()]
    return [(k, *rest) for k in range(degree + 1) for rest in _exponents(dimension - 1, degree - k)]


class Polynomials:
    """Products of Chebyshev polynomials up to a total degree, on a box."""

    def __init__(self, low: Tensor, high: Tensor, degree: int) -> None:
        self.axes = (high > low).nonzero()[:, 0].tolist()
        self.low, self.high, self.degree = low, high, degree
        self.exponents = torch.tensor(_exponents(len(self.axes), degree), dtype=torch.long)

    @classmethod
    def around(cls, points: Tensor, degree: int) -> Polynomials:
        return cls(*points.aminmax(dim=0), degree)

    def __len__(self) -> int:
        return len(self.exponents)

    def along(self, axes: list[int], degree: int) -> Polynomials:
        """Those in some of the axes alone, up to another degree."""
        high = self.low.clone()
        high[axes] = self.high[axes]
        return Polynomials(self.low, high, degree)

    def __call__(self, points: Tensor, order: Order | None = None) -> Tensor:
        """The derivatives of this order, as (polynomials, points)."""
        factors = []
        for axis, exponents in zip(self.axes, self.exponents.T, strict=True):
            half = float(self.high[axis] - self.low[axis]) / 2
            unit = ((points[:, axis] - self.low[axis]) / half - 1).cpu().numpy()
            table = chebyshev.chebvander(unit, self.degree).T
            if order and order[axis]:
                series = chebyshev.chebder(np.eye(self.degree + 1), order[axis], scl=1 / half)
                table = series.T @ table[: len(series)]
            factors.append(
                torch.from_numpy(table).to(points).index_select(0, exponents.to(points.device))
            )
        return reduce(Tensor.mul_, factors) if factors else points.new_ones(1, len(points))


def choose_nodes(basis: Tensor) -> Tensor:
    """Good points to interpolate at, for an orthonormal (functions, points) basis.

    Gaussian elimination picks them. Exchanges then raise the determinant, until no cardinal
    function is much above one at any of the points.
    """
    order = torch.arange(basis.shape[1]).numpy()
    for row, pivot in enumerate(torch.linalg.lu_factor(basis.T).pivots.tolist()):
        order[[row, pivot - 1]] = order[[pivot - 1, row]]
    chosen = torch.from_numpy(order[: len(basis)])
    cardinal = torch.linalg.solve(basis[:, chosen], basis).contiguous()
    while True:
        node, point = divmod(int(cardinal.abs().argmax()), len(order))
        if not cardinal[node, point].abs() > LARGEST_CARDINAL:
            return chosen
        column = cardinal[:, point].clone()
        column[node] -= 1
        cardinal.addr_(column, cardinal[node] / cardinal[node, point], alpha=-1)
        chosen[node] = point
