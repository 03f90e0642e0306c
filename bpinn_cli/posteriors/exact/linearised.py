"""The posterior of a model that is linear in w around a mode, with the inner unknowns integrated
out.

Its predictions are linear, but its priors and its noise levels are exact. With inner unknowns e,

    energy = |e|^2 / 2 + b' G b / 2,    b = (w - mode, 1),    w = location + scale e,

where G sums the columns' Gram matrices, each over its own noise level squared. Given the outer
unknowns, e is Gaussian with precision H = I + scale G scale.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from bpinn_cli.noise.likelihoods import LOG_ROOT_TWO_PI
from bpinn_cli.numerics.gauss_newton import least_squares
from bpinn_cli.numerics.memory import BUDGET, batches
from bpinn_cli.numerics.qr import log_determinant
from bpinn_cli.posteriors.exact.density import Density, factor_of

RTO_STEPS = 10
RTO_TOLERANCE = 2e-3


@dataclass(frozen=True)
class Inner:
    """Given (count, outer) unknowns: their log marginal, and e = mean + noise / lower'."""

    log_marginal: ndarray
    z: ndarray
    mean: Tensor
    lower: Tensor
    weights: ndarray


class Linearised:
    def __init__(self, density: Density, mode: ndarray, until: float = math.inf) -> None:
        self.density, self.mode, unknowns = density, mode, density.unknowns
        self.inner, self.outer, self.active = unknowns.inner, unknowns.outer, density.active
        self.among = np.searchsorted(self.active, self.inner)
        self.predicted, self.slopes = density.linearise(mode[None], until)
        self.workings, self.counts, self.levels, grams, constants = [], [], [], [], []
        for column in density.columns:
            shown, level = density.shown(column, until), column.levels(mode[None])
            self.levels.append(level)
            self.counts.append(len(column.likelihood.values) if shown is None else int(shown.sum()))
            for model, log_prior in enumerate(column.alternatives.log_priors):
                self.workings.append(
                    working := column.likelihood.working(self.predicted, level, model, shown)
                )
                factor = torch.cat(factor_of(working, self.slopes), 1)[0]
                grams.append(factor.T @ factor)
                own = column.likelihood.log_likelihood(self.predicted, level, model, shown)[0]
                constants.append(log_prior + own + float(grams[-1][-1, -1]) / 2)
        self.grams, self.constants = torch.stack(grams), np.array(constants)
        self.inner_grams = self.grams[:, self.among[:, None], self.among].flatten(1)
        self.firsts = np.cumsum([0, *(len(c.alternatives.shares) for c in density.columns)])

    def batches(self, count: int) -> list[slice]:
        return batches(count, 2 * len(self.inner) ** 2 + self.grams[:, 0].numel(), BUDGET)

    def given(self, outer: ndarray, models: ndarray | None = None) -> Inner:
        """`models` (count, columns) are the error models, by default each column's first."""
        density, count = self.density, len(outer)
        models = np.zeros((count, len(density.columns)), int) if models is None else models
        z = np.zeros((count, density.unknowns.size))
        z[:, self.outer] = outer
        for column, chosen in zip(density.columns, models.T, strict=True):
            if column.index is not None:
                # So that one proposal of the noise level suits every error model.
                z[:, column.index] += np.array(column.alternatives.shifts)[chosen]
        weights = np.zeros((count, len(self.grams)))
        total = density.constant + len(self.inner) * LOG_ROOT_TWO_PI - np.square(z).sum(1) / 2
        for index, column in enumerate(density.columns):
            ratio, own = (
                self.levels[index] / column.levels(z),
                self.firsts[index] + models[:, index],
            )
            weights[np.arange(count), own] = ratio**2
            total += self.constants[own] + self.counts[index] * np.log(ratio)
        location, scale = density.unknowns.law(z)
        change = np.column_stack(
            [(location + scale * z - self.mode)[:, self.active], np.ones(count)]
        )
        b, s, by_model = (
            torch.from_numpy(part) for part in (change, scale[:, self.inner], weights)
        )
        pushed = ((b @ self.grams) * by_model.T[..., None]).sum(0)
        precision = (by_model @ self.inner_grams).view(count, len(self.inner), len(self.inner))
        precision.mul_(s[:, None]).mul_(s[..., None]).diagonal(dim1=1, dim2=2).add_(1)
        lower, failures = torch.linalg.cholesky_ex(precision)
        half = torch.linalg.solve_triangular(
            lower, (s * pushed[:, self.among])[..., None], upper=False
        )
        energy = ((b * pushed).sum(1) - half.square().sum((1, 2))) / 2 + log_determinant(lower)
        total -= energy.where(failures == 0, math.inf).numpy()
        mean = -torch.linalg.solve_triangular(lower.mT, half, upper=True)[..., 0]
        return Inner(np.where(np.isfinite(total), total, -np.inf), z, mean, lower, weights)

    def log_marginal(self, outer: ndarray) -> ndarray:
        return np.concatenate(
            [self.given(outer[some]).log_marginal for some in self.batches(len(outer))]
        )

    def draw(self, inner: Inner, noise: ndarray) -> tuple[ndarray, ndarray]:
        """Whole points z, and the log density of their inner part."""
        steps = torch.linalg.solve_triangular(
            inner.lower.mT, torch.from_numpy(noise)[..., None], upper=True
        )
        z = inner.z.copy()
        z[:, self.inner] = (inner.mean + steps[..., 0]).numpy()
        return z, _log_normal(noise) + log_determinant(inner.lower).numpy()

    def draw_implicitly(self, inner: Inner, noise: ndarray) -> tuple[ndarray, ndarray]:
        """The same for the true predictions, by randomise-then-optimise (Bardsley and others,
        2014).

        It solves e + scale J' r(e) = lower noise, with J the slopes at the mode and r the true
        residuals. The density is that of the noise times the determinant of this map, or NaN where
        no root was found.
        """
        density, z = self.density, self.draw(inner, noise)[0]
        location, scale = density.unknowns.law(z)
        slopes = self.slopes[:, self.among]
        projections = [torch.from_numpy(working.apply(slopes)[..., 0]) for working in self.workings]
        identity = torch.eye(len(self.inner), dtype=torch.float64)

        def equations(e: Tensor, which: Tensor) -> tuple[Tensor, Tensor]:
            rows = which.numpy()
            points = z[rows]
            points[:, self.inner] = e.numpy()
            predicted, slopes = density.linearise(
                location[rows] + scale[rows] * points, wanted=self.inner
            )
            changes = np.concatenate([slopes, (predicted - self.predicted)[:, None]], 1)
            pushed = e.new_zeros(len(e), len(self.inner), len(self.inner) + 1)
            for working, projection, weights in zip(
                self.workings, projections, inner.weights[rows].T, strict=True
            ):
                if (used := weights > 0).any():
                    moved = working.apply(changes[..., used])
                    moved[:, -1] += working.residual
                    projected = torch.tensordot(
                        projection, torch.from_numpy(moved * weights[used]), ([0], [0])
                    )
                    pushed[used] += projected.permute(2, 0, 1)
            s = torch.from_numpy(scale[rows][:, self.inner])
            pushed *= s[..., None]
            whole = torch.cat(
                [identity + pushed[..., :-1] * s[:, None], e[..., None] + pushed[..., -1:]], 2
            )
            white = torch.linalg.solve_triangular(inner.lower[which], whole, upper=False)
            return white[..., -1] - torch.from_numpy(noise[rows]), white[..., :-1].mT

        root = least_squares(
            equations, torch.from_numpy(z[:, self.inner]), RTO_STEPS, RTO_TOLERANCE, damping=0.0
        )
        z[:, self.inner] = root.x.numpy()
        log_density = _log_normal(noise) + log_determinant(root.upper).numpy()
        return z, np.where(root.energy.numpy() < 25 * RTO_TOLERANCE, log_density, np.nan)

    def predict(self, w: ndarray, rows: ndarray) -> ndarray:
        return self.predicted[rows] + self.slopes[rows, :, 0] @ (w - self.mode)[:, self.active].T


def _log_normal(noise: ndarray) -> ndarray:
    return -np.square(noise).sum(1) / 2 - noise.shape[1] * LOG_ROOT_TWO_PI
