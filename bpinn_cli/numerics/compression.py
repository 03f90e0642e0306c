"""Many measurements of a smooth function, as a few rows with the same sum of squares."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor

from bpinn_cli.numerics.memory import BUDGET, batches
from bpinn_cli.numerics.polynomials import Polynomials, choose_nodes
from bpinn_cli.numerics.qr import qr_factor
from bpinn_cli.numerics.workers import map_in_threads, pieces

RANK_TOLERANCE = 1e-10
GRAM_TOLERANCE = 1e-14
"""The same for eigenvalues, which are the squares, and have only so many digits."""
QR_WORK = 5e8
ROWS_A_THREAD = 65_536
"""Enough work to be worth handing to a thread."""
MOST_AXES = 6
"""For moments, whose Gram matrix takes 2^axes passes."""
type Functions = Callable[[Tensor], Tensor]
"""From (N, coordinates) points to (functions, N) values."""


@dataclass(frozen=True)
class Compression:
    """|g(nodes) @ mixing - target|^2 + rest, in place of sum((g(points) - y)^2).

    A `mixing` that is a vector stands for a diagonal matrix.
    """

    nodes: Tensor
    mixing: Tensor
    target: Tensor
    rest: float


@dataclass(frozen=True)
class Projection:
    """The coordinates of the values in a basis that is orthonormal on their points.

    The rows of `basis` combine the functions. `rest` is the sum of squares that is left.
    """

    basis: Tensor
    target: Tensor
    rest: float


def project(polynomials: Polynomials, points: Tensor, values: Tensor) -> Projection:
    """Least squares: by QR, or where that would be slow, by the normal equations."""
    is_slow = len(points) * len(polynomials) ** 2 > QR_WORK and len(points) > 8 * len(polynomials)
    solve = _by_moments if is_slow and len(polynomials.axes) <= MOST_AXES else _by_qr
    return solve(polynomials, points, values)


def compress(points: Tensor, values: Tensor, degree: int) -> Compression:
    """Project measurements on the polynomials, which are then known by their values at nodes.

    This is exact for any polynomial g. The nodes are among the points, so they lie on whatever
    set the sensors do.
    """
    polynomials, level = Polynomials.around(points, degree), values.mean()
    # A level far above the variation would use up the digits.
    projection = project(polynomials, points, values - level)
    sample = torch.randperm(len(points), generator=torch.Generator().manual_seed(0))
    extremes = torch.cat([points.argmin(0), points.argmax(0)])
    candidates = points[torch.cat([sample[: 2000 + 4 * len(polynomials)].to(extremes), extremes])]
    basis = projection.basis @ polynomials(candidates)
    chosen = choose_nodes(basis)
    mixing = torch.linalg.inv(basis[:, chosen])
    target = projection.target + level * mixing.sum(0)
    return Compression(candidates[chosen], mixing, target, projection.rest)


def compress_on(functions: Functions, points: Tensor, values: Tensor, nodes: Tensor) -> Compression:
    """The same for the span of any functions, which these nodes must be enough to tell apart."""
    projection = _by_qr(functions, points, values)
    mixing = torch.linalg.pinv(projection.basis @ functions(nodes))
    return Compression(nodes, mixing, projection.target, projection.rest)


def _by_qr(functions: Functions, points: Tensor, values: Tensor) -> Projection:
    size = len(functions(points[:1]))

    def reduce(part: slice) -> Tensor:
        total = points.new_zeros(0)
        for block in batches(part.stop - part.start, size, BUDGET):
            rows = torch.cat([functions(points[part][block]), values[part][None, block]])
            total = qr_factor(torch.cat([total, rows], 1)).T
        return total

    factor = qr_factor(torch.cat(map_in_threads(reduce, pieces(len(points), ROWS_A_THREAD)), 1))
    left, scales, right = torch.linalg.svd(factor[:, :-1], full_matrices=False)
    kept = scales > RANK_TOLERANCE * scales[0]
    target = factor[:, -1] @ left[:, kept]
    rest = float((factor[:, -1] - left[:, kept] @ target).square().sum())
    return Projection(right[kept] / scales[kept, None], target, rest)


def _by_moments(polynomials: Polynomials, points: Tensor, values: Tensor) -> Projection:
    """T_a T_b = (T_(a+b) + T_|a-b|) / 2, so the sums of the T of twice the degree give the Gram.

    Each T is a product over two halves of the axes, so all those sums are one matrix product.
    """
    axes, degree = polynomials.axes, polynomials.degree
    middle = len(axes) // 2
    halves = [polynomials.along(own, 2 * degree) for own in (axes[:middle], axes[middle:])]

    def sums(part: slice) -> Tensor:
        total = points.new_zeros(2 * len(halves[0]), len(halves[1]))
        for block in batches(part.stop - part.start, sum(map(len, halves))):
            first, second = (half(points[part][block]) for half in halves)
            total.addmm_(torch.cat([first, first * values[part][block]]), second.T)
        return total

    places = (2 * degree + 1) ** torch.arange(len(axes))
    rows, columns = halves[0].exponents @ places[:middle], halves[1].exponents @ places[middle:]
    tables = points.new_zeros(2, (2 * degree + 1) ** len(axes))
    total = torch.stack(map_in_threads(sums, pieces(len(points), ROWS_A_THREAD))).sum(0)
    tables[:, (rows[:, None] + columns).flatten()] = total.view(2, -1)

    steps = (polynomials.exponents * places).T.int()
    gram = points.new_zeros(len(polynomials), len(polynomials))
    for terms in product(*((step[:, None] + step, (step[:, None] - step).abs()) for step in steps)):
        gram += tables[0, sum(terms)]
    squares, vectors = torch.linalg.eigh(gram / 2 ** len(axes))
    kept = squares > GRAM_TOLERANCE * squares[-1]
    basis = (vectors[:, kept] / squares[kept].sqrt()).T
    target = basis @ tables[1, steps.sum(0)]
    return Projection(basis, target, max(float(values @ values - target @ target), 0.0))
