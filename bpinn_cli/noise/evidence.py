"""How well each error model explains a column, with the unknowns and the noise level integrated
out.

The predictions are taken to be linear in the unknowns x, which are scaled so that all else, the
prior and the other columns, makes them N(centre, I). The errors are residual + slopes x.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from bpinn_cli.noise.level import log_levels
from bpinn_cli.noise.likelihoods import ErrorModel
from bpinn_cli.numerics.memory import BUDGET, batches
from bpinn_cli.problem.priors import Prior

GRID = np.linspace(-1, 1, 65)
UNFELT = 0.02
"""A direction in which a column says less than this, beside everything else, is left out."""


@dataclass(frozen=True)
class Verdict:
    """`z` is the noise level's standard normal. `means` and `variances` are of `watched`."""

    log_evidence: float
    z: float
    z_sd: float
    x: ndarray
    means: ndarray
    variances: ndarray
    covariance: ndarray | None


@dataclass(frozen=True)
class Felt:
    """The (unknowns, x) `directions` that a column feels, which keeps many unknowns cheap."""

    directions: ndarray
    centre: ndarray
    watched: ndarray
    other_variances: ndarray

    @classmethod
    def of(cls, own: Tensor, others: Tensor, watched: ndarray) -> Felt:
        """From QR factors of [Jacobian, residual]: the column's, and that of all else."""
        size = others.shape[1] - 1
        identity = torch.eye(size, dtype=others.dtype)
        root = torch.linalg.solve_triangular(others[:size, :size], identity, upper=True).numpy()
        _, strengths, turn = np.linalg.svd(own[:, :size].numpy() @ root, full_matrices=False)
        directions = root @ (turn := turn[strengths > UNFELT].T)
        unfelt = root[watched] - directions[watched] @ turn.T
        centre = -others[:size, size].numpy() @ turn
        return cls(directions, centre, directions[watched], np.square(unfelt).sum(1))

    def linear(self, residual: ndarray, slopes: ndarray, level: float | Prior) -> Linear:
        return Linear(residual, slopes, self.centre, self.watched, self.other_variances, level)


@dataclass(frozen=True)
class Linear:
    """`watched` (quantities, x) are combinations whose posterior is wanted, such as parameters.

    They have `other_variances` besides, from directions that the column does not feel.
    """

    residual: ndarray
    slopes: ndarray
    centre: ndarray
    watched: ndarray
    other_variances: ndarray
    level: float | Prior

    def verdict(self, model: ErrorModel, with_covariance: bool = False) -> Verdict:
        count, size = self.slopes.shape
        white = np.empty((count, size + 1))
        white[:, -1] = model.whiten(self.residual)
        for some in batches(size, count, BUDGET) if size else ():
            white[:, some] = model.whiten(self.slopes[:, some])
        gram = white.T @ white
        strengths, vectors = np.linalg.eigh(gram[:-1, :-1])
        strengths = strengths.clip(1e-15 * strengths.max(initial=0) + 1e-300)
        pulls, centre = vectors.T @ gram[:-1, -1], vectors.T @ self.centre
        rest = max(gram[-1, -1] - (pulls**2 / strengths).sum(), 1e-12 * gram[-1, -1])
        conflicts = (pulls + strengths * centre) ** 2 / strengths

        def log_likelihood(logs: ndarray) -> ndarray:
            variance = np.exp(2 * logs)[:, None]
            each = np.log1p(strengths / variance) + conflicts / (variance + strengths)
            return model.log_determinant - count * logs - (rest / variance[:, 0] + each.sum(1)) / 2

        if isinstance(self.level, Prior):
            grid, logs, _ = log_levels(self.level)
            z, width = 0.0, 6.0
            for _ in range(4):
                points = z + width * GRID
                own = np.interp(points, grid, logs)
                terms = log_likelihood(own) - points**2 / 2
                weights, step = np.exp(terms - terms.max()), points[1] - points[0]
                z = float(weights @ points / weights.sum())
                sd = math.sqrt(weights @ (points - z) ** 2 / weights.sum())
                if sd > 0.7 * step:
                    break
                width = 4 * step
            total, variance = (
                terms.max() + math.log(weights.sum() * step),
                float(weights @ np.exp(2 * own) / weights.sum()),
            )
        else:
            total, variance = log_likelihood(np.log([self.level]))[0], self.level**2
            z = sd = 0.0
        x, turned = (
            vectors @ ((variance * centre - pulls) / (variance + strengths)),
            self.watched @ vectors,
        )
        left = variance / (variance + strengths)
        return Verdict(
            float(np.nan_to_num(total, nan=-np.inf)),
            z,
            sd,
            x,
            self.watched @ x,
            turned**2 @ left + self.other_variances,
            vectors * left @ vectors.T if with_covariance else None,
        )
