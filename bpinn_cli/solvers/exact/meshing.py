"""Where the elements go: first for the known coefficients, and then for a solution."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import sympy
from numpy import ndarray
from sympy import Expr

from bpinn_cli.problem.language.calculus import jets_in
from bpinn_cli.solvers.exact.solution import Solution
from bpinn_cli.solvers.exact.splines import POINTS, Mesh

FIRST_ELEMENTS = 8
MOST_ELEMENTS = 600
KNOWN_ERROR = 0.01
"""How well, for its size nearby, a cubic on each element must follow a known coefficient."""
SAMPLES = 4096
DECAY = 0.1
"""From one Chebyshev term to the next, on an element that resolves the solution."""
GRADING = 0.7
"""Lengths of elements change by at most this much for each unit of distance."""


def known_parts(expressions: Sequence[Expr]) -> Iterator[Expr]:
    """The largest parts of the expressions that hold no field."""
    for expression in expressions:
        if not jets_in(expression):
            yield expression
        elif expression.is_Add or expression.is_Mul:
            yield expression.func(*(part for part in expression.args if not jets_in(part)))
            yield from known_parts([part for part in expression.args if jets_in(part)])
        else:
            yield from known_parts(
                [part for part in expression.args if isinstance(part, sympy.Expr)]
            )


def first_mesh(shares: ndarray, known: Callable[[ndarray], ndarray]) -> Mesh:
    """Halve elements until they resolve `known`, which maps (P,) places to (P, functions).

    `shares` are the segments' shares of the whole length.
    """
    counts = np.maximum(2, np.ceil(FIRST_ELEMENTS * shares)).astype(int)
    edges = np.unique(np.concatenate([s + np.linspace(0, 1, n + 1) for s, n in enumerate(counts)]))
    for _ in range(24):
        each = max(16, SAMPLES // len(edges))
        inside = (1 - np.cos(np.linspace(0, math.pi, each))).clip(1e-6, 2 - 1e-6) / 2
        places = edges[:-1, None] + np.diff(edges)[:, None] * inside
        values = known(places.ravel()).reshape(*places.shape, -1)
        basis = np.linalg.qr(np.vander(inside, POINTS))[0]
        errors = np.abs(values - basis @ (basis.T @ values)).max(1)
        nearby = np.abs(values).max(1)
        is_rough = (errors > KNOWN_ERROR * (nearby + 1e-4 * np.nanmax(nearby, 0, initial=0))).any(1)
        # No halving resolves a pole at an end, such as 1/r on an axis.
        for element, end, near in ((0, 0, 1), (-1, -1, -2)):
            gaps = np.abs(known(edges[end] + (edges[near] - edges[end]) * np.array([1e-9, 1e-6])))
            is_rough[element] &= not (gaps[0] > 100 * gaps[1]).any()
        if not is_rough.any() or len(edges) > MOST_ELEMENTS / 2:
            break
        edges = np.union1d(edges, places[is_rough].mean(1))
    return Mesh(tuple(edges.tolist()))


def _wanted_lengths(solution: Solution, tolerance: float, share: float) -> ndarray:
    """For each element, the length at which its error would be `tolerance` of the field's size.

    The error is judged by the last two terms of the solution's Chebyshev series on the element:
    two, since symmetry can remove either. It is averaged over time, so that a rough start, which
    soon decays, costs little.
    """
    layout, steps, mesh = solution.layout, solution.steps, solution.layout.mesh
    assert mesh
    lengths, middles = np.diff(mesh.array), (mesh.array[1:] + mesh.array[:-1]) / 2
    found = []
    weights = steps.widths[:, 0] / steps.widths[:, 0].sum()
    for name, spline in layout.splines.items():
        if layout.states[name].is_flux:
            continue
        coefficients, degree = steps.nodes[:, -1, layout.own(name), 0].T, spline.degree
        # A solve that blew up for want of elements must still show where they are wanted.
        sizes = np.abs(coefficients).max(0)
        size = (
            np.maximum(sizes, np.quantile(sizes, 0.8, weights=weights, method="inverted_cdf"))
            + 1e-300
        )
        before, last = (
            2
            * (lengths[:, None] / 4) ** order
            / math.factorial(order)
            * (spline.matrix(middles, order) @ (coefficients / size))
            for order in (degree - 1, degree)
        )
        errors = np.sqrt((np.square(DECAY * before) + np.square(last)) @ weights) * DECAY ** max(
            0, POINTS - degree
        )
        found.append((errors + 1e-300, degree + 0.5))
    if share < 1:
        # The mesh may be finer than its tolerance, for the sake of an unknown function.
        tolerance = min(tolerance, share * max(errors.max() for errors, _ in found))
    factors = [(tolerance / errors) ** (1 / order) for errors, order in found]
    return lengths * np.min(factors, 0).clip(1 / 4, 1.5)


def adapted(solution: Solution, tolerance: float, longest: float, share: float) -> Mesh:
    """Elements with equal errors, none longer than `longest` of the domain."""
    mesh = solution.layout.mesh
    assert mesh
    wanted, middles = (
        _wanted_lengths(solution, tolerance, share),
        (mesh.array[1:] + mesh.array[:-1]) / 2,
    )
    shares = np.diff(solution.breaks[:, 0, 0]).clip(1e-300)
    pieces = []
    for segment, share in enumerate(shares / shares.sum()):
        (own,) = np.nonzero(middles.astype(int) == segment)
        distances = np.abs(middles[own, None] - middles[own])
        lengths = np.minimum((wanted[own] + GRADING * distances).min(1), longest / share)
        edges = mesh.array[own[0] : own[-1] + 2]
        pieces.append((edges, np.append(0.0, np.cumsum(np.diff(edges) / lengths))))
    shrink = min(1.0, MOST_ELEMENTS / sum(counts[-1] for _, counts in pieces))
    placed = [
        np.interp(
            np.linspace(0, counts[-1], max(2, math.ceil(shrink * counts[-1] - 0.01)) + 1),
            counts,
            edges,
        )
        for edges, counts in pieces
    ]
    return Mesh(tuple(np.unique(np.concatenate(placed)).tolist()))
