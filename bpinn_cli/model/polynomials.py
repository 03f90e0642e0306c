"""Polynomial interpolation at scattered nodes, and the compression of measurements by it."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import scipy.linalg
import torch
from numpy.polynomial import legendre
from torch import Tensor

from bpinn_cli.problem.calculus import Order
from bpinn_cli.workers import each, pieces

RANK_TOLERANCE = 1e-10


def polynomial_count(dimension: int, degree: int) -> int:
    return math.comb(degree + dimension, dimension)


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
    """Legendre products up to a total degree, on the bounding box of some points."""

    def __init__(self, points: Tensor, degree: int) -> None:
        low, high = points.aminmax(dim=0)
        self.axes = (high > low).nonzero()[:, 0].tolist()
        self.centre, self.half_width = (low + high) / 2, (high - low) / 2
        self.degree = degree
        self.exponents = torch.tensor(_exponents(len(self.axes), degree), dtype=torch.long)

    def __call__(self, points: Tensor, order: Order | None = None) -> Tensor:
        """The derivatives of this order, as (polynomials, points)."""
        values = points.new_ones(len(self.exponents), len(points))
        for axis, exponents in zip(self.axes, self.exponents.T, strict=True):
            times, half = order[axis] if order else 0, float(self.half_width[axis])
            unit = ((points[:, axis] - self.centre[axis]) / half).cpu().numpy()
            series = legendre.legder(np.eye(self.degree + 1), times, scl=1 / half)
            table = series.T @ legendre.legvander(unit, len(series) - 1).T
            values *= torch.from_numpy(table)[exponents].to(points)
        return values


def choose_nodes(basis: Tensor) -> Tensor:
    """The best points to interpolate at, for an orthonormal (functions, points) basis."""
    _, pivots = scipy.linalg.qr(basis.cpu().numpy(), mode="r", pivoting=True)
    return torch.from_numpy(pivots[: len(basis)]).long()


@dataclass(frozen=True)
class Compression:
    """sum((g(points) - y)^2) = |g(nodes) @ mixing - target|^2 + rest, for any polynomial g."""

    nodes: Tensor
    mixing: Tensor
    target: Tensor
    rest: float


def compress(points: Tensor, values: Tensor, degree: int) -> Compression:
    """Project measurements on the polynomials, which are then known by their values at nodes.

    The nodes are among the points, so they lie on whatever set the sensors do.
    """
    polynomials = Polynomials(points, degree)

    def triangle(rows: Tensor) -> Tensor:
        factor: Tensor = torch.linalg.qr(rows, mode="r").R
        return factor

    def reduce(part: slice) -> Tensor:
        total = points.new_zeros(0, len(polynomials.exponents) + 1)
        for block in pieces(part.stop - part.start, 4096):
            rows = torch.cat([polynomials(points[part][block]), values[part][None, block]])
            total = triangle(torch.cat([total.T, rows], 1).T)
        return total

    factor = triangle(torch.cat(each(reduce, pieces(len(points), 65_536))))
    left, scales, right = torch.linalg.svd(factor[:, :-1], full_matrices=False)
    kept = scales > RANK_TOLERANCE * scales[0]
    target = factor[:, -1] @ left[:, kept]
    rest = float((factor[:, -1] - left[:, kept] @ target).square().sum())

    sample = torch.randperm(len(points), generator=torch.Generator().manual_seed(0))
    extremes = torch.cat([points.argmin(0), points.argmax(0)])
    candidates = points[torch.cat([sample[: 2000 + 4 * len(scales)].to(extremes), extremes])]
    basis = (right[kept] / scales[kept, None]) @ polynomials(candidates)
    chosen = choose_nodes(basis)
    return Compression(candidates[chosen], torch.linalg.pinv(basis[:, chosen]), target, rest)
