"""Whether the residuals contradict the model: too large for a stated sigma, or structured."""

import math

import numpy as np
import torch
from scipy import special
from scipy.spatial import KDTree
from torch import Tensor

from bpinn_cli.numerics.compression import project
from bpinn_cli.numerics.polynomials import Polynomials, degree_for, varying_axes
from bpinn_cli.problem.schema import COUNTS, Problem

FALSE_ALARMS = 1e-3
"""Shared among all the tests of all the observations."""
TESTS = 4
NEIGHBOURS = 4
NEIGHBOUR_ROWS = 50_000
NO_BETTER = 0.9
"""A fit that leaves this share of a column's variance is no better than a constant."""
SHUFFLES = 40_000


def too_large(
    name: str, residuals: np.ndarray, allowed: float = 1.0, level: float = FALSE_ALARMS / TESTS
) -> list[str]:
    """The chi-square test of residuals that are over a stated sigma."""
    mean_square = float(np.square(residuals).mean())
    reason = (
        f"the residuals of {name} are {math.sqrt(mean_square):.3g} times the stated sigma. "
        "Check the equation, the conditions and the units, or leave sigma out to infer it."
    )
    is_unlikely = special.chdtrc(len(residuals), mean_square * len(residuals)) < level
    return [reason] if is_unlikely and mean_square > allowed**2 else []


def misfit_doubts(problem: Problem, residuals: dict[str, Tensor]) -> list[tuple[str, str]]:
    """For the columns in `residuals`, whose errors were taken to be independent."""
    level, reasons = FALSE_ALARMS / TESTS / len(problem.observations), []
    for o in problem.observations:
        if (own := residuals.get(o.name)) is None:
            continue
        large = [] if o.infers_sigma else too_large(o.name, own.numpy(), level=level)
        if large and o.noise in COUNTS:
            large = [
                f"the counts of {o.name} scatter far more than their law allows. Check the "
                "equation, or use noise: negative_binomial."
            ]
        reasons += large
        # An inferred sigma far above the residuals is at its floor: the data are all but exact.
        is_noisy = not o.infers_sigma or float(own.square().mean()) > 0.25
        points = problem.domain.to_unit(o.data.points)
        if o.data.experiment is not None:
            points = torch.column_stack([points, 4.0 * o.data.experiment])
        if not large and is_noisy and min(structure(points, own)) < level:
            reasons.append(
                f"the residuals of {o.name} form a pattern, where noise would not, so the "
                "intervals "
                "are too narrow. Look at them in the report: a term or a condition may be missing "
                "or wrong, or the errors may be correlated."
            )
    return [("misfit", reason) for reason in reasons]


def unexplained_doubts(problem: Problem, residuals: dict[str, Tensor]) -> list[tuple[str, str]]:
    """Data that show structure, of which the fit explains no more than a constant does.

    `residuals` are on the scale of the measurements. Unlike `structure`, this also sees values
    that alternate, or repeat at a period, as those of a fast oscillation do.
    """
    centred = {o.name: o.additive - o.additive.mean() for o in problem.observations}
    if any(
        n not in residuals or residuals[n].square().sum() < NO_BETTER * own @ own
        for n, own in centred.items()
    ):
        return []
    for o in problem.observations:
        if len(own := centred[o.name]) < 8:
            continue
        power = np.square(np.abs(np.fft.rfft(own.numpy()[np.lexsort(o.data.points.numpy().T)])))[1:]
        # Fisher's test for a hidden period.
        periodic = len(power) * (1 - power.max() / max(power.sum(), 1e-300)) ** (len(power) - 1)
        if (
            min(periodic, *structure(problem.domain.to_unit(o.data.points), own))
            < FALSE_ALARMS / TESTS
        ):
            reason = (
                f"the fit explains no more than a constant does, although {o.name} shows "
                "structure. The "
                "equation, a condition or a prior may rule out the true solution."
            )
            return [("misfit", reason)]
    return []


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
    return float(special.fdtrc(used, left, ratio))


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
        return float(special.ndtr(-products.sum() / np.linalg.norm(products)))
    signs = 2 * generator.integers(2, size=(count, SHUFFLES), dtype=np.int8) - 1
    null = products.astype(np.float32) @ (signs[first] * signs[second])
    return float((1 + np.sum(null >= products.sum() * (1 - 1e-5))) / (1 + SHUFFLES))
