"""Whether the residuals contradict the model: too large for a stated sigma, or structured."""

import math

import numpy as np
from scipy import stats
from scipy.spatial import KDTree
from torch import Tensor

from bpinn_cli.numerics.compression import project
from bpinn_cli.numerics.polynomials import Polynomials, degree_for, varying_axes
from bpinn_cli.problem.schema import Problem

FALSE_ALARMS = 1e-3
"""Shared among all the tests of all the observations."""
TESTS = 4
NEIGHBOURS = 4
NEIGHBOUR_ROWS = 50_000
SHUFFLES = 40_000


def misfit_doubts(problem: Problem, residuals: dict[str, Tensor]) -> list[tuple[str, str]]:
    level, reasons = FALSE_ALARMS / TESTS / len(problem.observations), []
    for observation in problem.observations:
        name, own = observation.name, residuals[observation.name]
        points, mean_square = (
            problem.domain.to_unit(observation.data.points),
            float(own.square().mean()),
        )
        is_stated = not observation.infers_sigma
        if is_stated and stats.chi2.sf(mean_square * len(own), len(own)) < level:
            reasons.append(
                f"the residuals of {name} are {math.sqrt(mean_square):.3g} times the stated sigma. "
                "Check the equation, the conditions and the units, or leave sigma out to infer it."
            )
        # An inferred sigma far above the residuals is at its floor: the data are all but exact.
        elif (observation.stated_sigma or mean_square > 0.25) and min(
            structure(points, own)
        ) < level:
            reasons.append(
                f"the residuals of {name} form a pattern, where noise would not, so the intervals "
                "are too narrow. Look at them in the report: a term or a condition may be missing "
                "or wrong, or the errors may be correlated."
            )
    return [("misfit", reason) for reason in reasons]


def has_pattern(points: np.ndarray, residuals: np.ndarray) -> bool:
    """A quick look, for whether a better fit is worth looking for."""
    ordered = residuals[np.lexsort(points.T)]
    return bool(ordered[1:] @ ordered[:-1] > 2.5 * (ordered @ ordered) / math.sqrt(len(ordered)))


def structure(points: Tensor, residuals: Tensor) -> list[float]:
    """p-values against smooth trends of two sizes, and against likeness between neighbours."""
    if len(residuals) < 8 or not residuals.std() > 0:
        return [1.0]
    trends = [_trend(points, residuals, size) for size in (10, 60)]
    return [*trends, _neighbours(points.numpy(), residuals.numpy())]


def _trend(points: Tensor, residuals: Tensor, size: int) -> float:
    """The F test of a regression on about `size` polynomials."""
    degree = degree_for(varying_axes(points), min(size, len(points) // 3))
    fit = project(Polynomials.around(points, degree), points, residuals)
    used, left = len(fit.target), len(points) - len(fit.target)
    if left < 4:
        return 1.0
    ratio = float(fit.target.square().mean()) / max(fit.rest / left, 1e-300)
    return float(stats.f.sf(ratio, used, left))


def _neighbours(points: np.ndarray, residuals: np.ndarray) -> float:
    """Moran's statistic over nearest neighbours, against random signs.

    Flipping signs, unlike shuffling, stays valid when the noise is larger in some places.
    """
    count, generator = len(points), np.random.default_rng(0)
    # Repeated sensors would otherwise all pick the same few neighbours.
    points = points + 1e-9 * generator.standard_normal(points.shape)
    rows = generator.permutation(count)[:NEIGHBOUR_ROWS]
    tree = KDTree(points, leafsize=32, balanced_tree=False, compact_nodes=False)
    near = tree.query(points[rows], min(NEIGHBOURS, count // 4) + 1)[1][:, 1:]
    pairs = np.sort(np.column_stack([rows.repeat(near.shape[1]), near.ravel()]), axis=1)
    first, second = np.divmod(np.unique(pairs[:, 0] * count + pairs[:, 1]), count)
    products = residuals[first] * residuals[second]
    if count > 300:
        return float(stats.norm.sf(products.sum() / np.linalg.norm(products)))
    signs = 2 * generator.integers(2, size=(count, SHUFFLES), dtype=np.int8) - 1
    null = products.astype(np.float32) @ (signs[first] * signs[second])
    return float((1 + np.sum(null >= products.sum() * (1 - 1e-5))) / (1 + SHUFFLES))
