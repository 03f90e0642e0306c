"""Which rows may be wild, and how likely that is a priori."""

import math
from collections.abc import Iterator

import numpy as np
from numpy import ndarray
from scipy.special import betaln

from bpinn_cli.noise.covariances import ErrorForm
from bpinn_cli.noise.evidence import Linear

TAME, RARITY = 0.9, 20
"""That no row is wild. Otherwise at least one is, by a share with the law beta(1, RARITY)."""
SUSPECT = 2.5
"""Sds, from which on a row may be wild."""
MANY_ROWS = 15_000
FEW_ROWS, SINGLES = 40, 3
"""With fewer rows a robust sd is itself in doubt, so this many are also tried each alone."""


def wild_sets(linear: Linear, scales: ndarray) -> Iterator[tuple[ErrorForm, float]]:
    """With each set's log prior odds. A wild row's sd is its distance from the others' fit."""
    count = len(linear.residual)
    distances = _robust_distances(linear, scales)
    least = max(SUSPECT, math.sqrt(2 * math.log(count)) - 1)
    suspects = np.flatnonzero(distances > least)
    suspects = suspects[np.argsort(-distances[suspects])][: count // 4]
    cuts = {int((distances[suspects] > least * factor).sum()) for factor in (1, 1.2, 1.5, 2, 4)}
    sets = [suspects[:taken].tolist() for taken in sorted(cuts - {0})]
    if is_few := count < FEW_ROWS:
        alone = _studentised(linear, scales)
        sets += [[row] for row in np.argsort(-alone)[:SINGLES].tolist() if alone[row] > least]
    for rows in dict.fromkeys(map(tuple, sets)):
        own = _from_others(linear, scales, list(rows)) if is_few else distances[list(rows)]
        odds = betaln(1 + len(rows), RARITY + count - len(rows)) - betaln(1, RARITY)
        odds += math.log((1 - TAME) / TAME * (RARITY + count) / count)
        # Each inflation was fitted to its row, which costs about a factor of two.
        yield (
            ErrorForm(wild=rows, inflations=tuple(own.tolist())),
            float(odds) - len(rows) * math.log(2),
        )


def _fit(linear: Linear, weights: ndarray) -> tuple[ndarray, ndarray]:
    """The errors, with these precisions for the rows, and the precision of x."""
    weighted = linear.slopes.T * weights
    precision = weighted @ linear.slopes + np.eye(len(weighted))
    x = np.linalg.lstsq(precision, linear.centre - weighted @ linear.residual)[0]
    return linear.residual + linear.slopes @ x, precision


def _robust_distances(linear: Linear, scales: ndarray) -> ndarray:
    (count, size), errors = linear.slopes.shape, linear.residual / scales
    # A fit with few rows to spare can pass through half of them.
    factor = 1.4826 * math.sqrt(count / max(count - 2 * size, count / 2))
    spread = factor * np.median(np.abs(errors)) + 1e-300
    for _ in range(11 if count < MANY_ROWS else 1):
        weights = 1 / (1 + (errors / spread) ** 2 / 6) / (spread * scales) ** 2
        errors = _fit(linear, weights)[0] / scales
        spread = factor * np.median(np.abs(errors)) + 1e-300
    return np.abs(errors) / spread


def _plain_fit(linear: Linear, scales: ndarray, is_kept: ndarray) -> tuple[ndarray, ndarray, float]:
    """Of some rows: all the errors over their scales, the leverages, and the sd."""
    errors, freedom = linear.residual / scales, float(is_kept.sum())
    for _ in range(2):
        weights = is_kept * freedom / (errors**2 @ is_kept + 1e-300) / scales**2
        errors, precision = _fit(linear, weights)
        leverages = weights * (linear.slopes @ np.linalg.pinv(precision) * linear.slopes).sum(1)
        errors, freedom = errors / scales, max(is_kept.sum() - leverages.sum(), 1)
    return errors, leverages, math.sqrt(errors**2 @ is_kept / freedom + 1e-300)


def _studentised(linear: Linear, scales: ndarray) -> ndarray:
    """Each row's distance from the fit to all the others, which shows one that pulls the fit."""
    errors, leverages, sd = _plain_fit(linear, scales, np.ones(len(linear.residual)))
    freedom = max(len(errors) - leverages.sum(), 2)
    squares = np.square(errors / sd) / (1 - leverages).clip(1e-6)
    return np.sqrt(squares * (freedom - 1) / (freedom - squares).clip(1e-6))


def _from_others(linear: Linear, scales: ndarray, rows: list[int]) -> ndarray:
    is_kept = np.ones(len(linear.residual))
    is_kept[rows] = 0
    errors, _, sd = _plain_fit(linear, scales, is_kept)
    return (np.abs(errors[rows]) / sd).clip(1)
