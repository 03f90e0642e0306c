"""The posterior of a model that is linear in w around a mode, with the inner unknowns integrated
out.

Its predictions are linear, but its priors and its noise levels are exact. With inner unknowns e,

    energy = |e|^2 / 2 + b' G b / 2,    b = (w - mode, 1),    w = location + scale e,

where G sums a Gram matrix for each noise level, over that level squared. Given the outer
unknowns, e is Gaussian with precision H = I + scale G scale.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy import ndarray
from scipy import sparse
from torch import Tensor

from bpinn_cli.noise.families import normal_log_density
from bpinn_cli.noise.level import slices
from bpinn_cli.noise.likelihoods import LOG_ROOT_TWO_PI, Working
from bpinn_cli.numerics.gauss_newton import least_squares
from bpinn_cli.numerics.memory import BUDGET, batches
from bpinn_cli.numerics.qr import cholesky_in_place, log_determinant
from bpinn_cli.posteriors.exact.density import Density
from bpinn_cli.samplers.modes import SETTLED

LONGEST_STEP = 1.0
"""Of a hyperparameter, in sds of its prior."""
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
    """`known` is `Density.linearise` of the mode, if that is at hand."""

    def __init__(
        self,
        density: Density,
        mode: ndarray,
        until: float = math.inf,
        known: tuple[ndarray, ndarray] | None = None,
    ) -> None:
        self.density, self.mode, unknowns = density, mode, density.unknowns
        self.inner, self.outer, self.active = unknowns.inner, unknowns.outer, density.active
        self.among = np.searchsorted(self.active, self.inner)
        self.predicted, self.slopes = known or density.linearise(mode[None], until)
        self.workings: list[tuple[Working, list[slice]]] = []
        self.levels, self.counts, self.constants = [], [], []
        grams: list[Tensor] = []
        self.firsts = []
        """Where each column's Gram matrices start. They run through its levels for each model."""
        for column in density.columns:
            shown, level = density.shown(column, until), column.levels(mode[None])
            parts = slices(own.count for own in column.noise)
            is_shown = np.ones(parts[-1].stop) if shown is None else shown
            self.counts.append(np.array([is_shown[part].sum() for part in parts]))
            self.levels.append(level)
            self.firsts.append(len(grams))
            # The rows of a scale or a shape come after those of the measurements.
            parts[-1], constants = slice(parts[-1].start, None), []
            for model, log_prior in enumerate(column.alternatives.log_priors):
                working = column.likelihood.working(self.predicted, level, model, shown)
                self.workings.append((working, parts))
                rows = np.hstack([working.apply(self.slopes)[..., 0], working.residual])
                grams += [torch.from_numpy(rows[part].T @ rows[part]) for part in parts]
                own = column.likelihood.log_likelihood(self.predicted, level, model, shown)[0]
                constants.append(log_prior + own + float(rows[:, -1] @ rows[:, -1]) / 2)
            self.constants.append(np.array(constants))
        self.grams = torch.stack(grams)
        self.inner_grams = self.grams[:, self.among[:, None], self.among].flatten(1).contiguous()

    def batches(self, count: int) -> list[slice]:
        return batches(count, 2 * len(self.inner) ** 2 + self.grams[:, 0].numel(), BUDGET)

    def given(self, outer: ndarray, models: ndarray | None = None) -> Inner:
        """`models` (count, columns) are the error models, by default each column's first."""
        density, count = self.density, len(outer)
        models = np.zeros((count, len(density.columns)), int) if models is None else models
        z = np.zeros((count, density.unknowns.size))
        z[:, self.outer] = outer
        for column, chosen in zip(density.columns, models.T, strict=True):
            # So that one proposal of a noise level suits every error model.
            z = column.shifted(z, chosen)
        weights = np.zeros((count, len(self.grams)))
        total = density.constant + len(self.inner) * LOG_ROOT_TWO_PI - np.square(z).sum(1) / 2
        for index, column in enumerate(density.columns):
            ratios, chosen = self.levels[index] / column.levels(z), models[:, index]
            used = self.firsts[index] + len(ratios) * chosen + np.arange(len(ratios))[:, None]
            weights[np.arange(count), used] = ratios**2
            total += self.constants[index][chosen] + self.counts[index] @ np.log(ratios)
        location, scale = density.unknowns.law(z)
        change = np.column_stack(
            [(location + scale * z - self.mode)[:, self.active], np.ones(count)]
        )
        # A point uses few of the Gram matrices, and reading them is most of the cost.
        pulls, size = np.zeros_like(change), len(self.inner)
        for own in np.flatnonzero(weights.any(0)):
            (rows,) = np.nonzero(weights[:, own])
            pulls[rows] += weights[rows, own, None] * (change[rows] @ self.grams[own].numpy())
        summed = (sparse.csr_array(weights) @ self.inner_grams.numpy()).reshape(count, size, size)
        b, s, pushed, precision = (
            torch.from_numpy(part) for part in (change, scale[:, self.inner], pulls, summed)
        )
        precision.mul_(s[:, None]).mul_(s[..., None]).diagonal(dim1=1, dim2=2).add_(1)
        lower, failed = cholesky_in_place(precision.contiguous())
        half = torch.linalg.solve_triangular(
            lower, (s * pushed[:, self.among])[..., None], upper=False
        )
        energy = ((b * pushed).sum(1) - half.square().sum((1, 2))) / 2 + log_determinant(lower)
        total -= energy.where(~failed, math.inf).numpy()
        mean = -torch.linalg.solve_triangular(lower.mT, half, upper=True)[..., 0]
        return Inner(np.where(np.isfinite(total), total, -np.inf), z, mean, lower, weights)

    def score(self, outer: ndarray, given: Inner) -> tuple[ndarray, ndarray]:
        """The log marginal's gradient at one point, and Fisher's information with the prior's.

        With M = I - 1/H, the data's share of each inner unknown, the log determinant has the slope
        M_jj in log scale_j, and those scales have the information 2 M_jk^2 (MacKay, 1992).
        """
        density, unknowns, inner, step = self.density, self.density.unknowns, self.inner, 1e-5
        z = given.z.repeat(len(outer) + 1, 0)
        z[1:, self.outer] += step * np.eye(len(outer))
        location, scale = unknowns.law(z)

        def slopes(values: ndarray) -> ndarray:
            return (values[1:] - values[0]) / step

        of_mean = slopes(location + scale * z)[:, self.active]
        of_scale = slopes(np.log(scale[:, inner]))
        z[:, inner] = given.mean[0].numpy()
        w = (location + scale * z)[:, self.active]
        b, s = np.append(w[0] - self.mode[self.active], 1.0), scale[0, inner]
        covariance = torch.cholesky_inverse(given.lower[0]).numpy()
        share, spread = np.eye(len(inner)) - covariance, s[:, None] * covariance * s
        gram = np.tensordot(given.weights[0], self.grams.numpy(), 1)
        gradient = -outer - slopes(w) @ (gram @ b)[:-1] - of_scale @ share.diagonal()
        coupled = of_mean @ gram[:-1, self.among]
        information = of_mean @ gram[:-1, :-1] @ of_mean.T - coupled @ spread @ coupled.T
        information += np.eye(len(outer)) + 2 * of_scale @ np.square(share) @ of_scale.T
        for column, first, counts in zip(density.columns, self.firsts, self.counts, strict=True):
            for own, (levels, count) in enumerate(
                zip(column.levels(z), counts, strict=True), first
            ):
                of_level, weight = slopes(np.log(levels)), given.weights[0, own]
                used = weight * float(self.inner_grams[own].numpy() @ spread.ravel())
                squares = weight * float(b @ self.grams[own].numpy() @ b)
                gradient += (squares + used - count) * of_level
                information += 2 * max(count - used, squares) * np.outer(of_level, of_level)
        return gradient, information

    def laplace(self, iterations: int) -> tuple[ndarray, ndarray, float]:
        """The marginal's mode, a root of its covariance and its log mass, by Fisher scoring."""
        centre = self.mode[self.outer]
        given, root = self.given(centre[None]), np.eye(len(centre))
        for _ in range(iterations):
            gradient, information = self.score(centre, given)
            if not np.isfinite(information).all():
                break
            # Balanced first, since the unknowns' widths may differ by any factor.
            widths = np.maximum(information.diagonal(), 1) ** -0.5
            eigenvalues, vectors = np.linalg.eigh(widths[:, None] * information * widths)
            root = widths[:, None] * vectors
            root = root / np.sqrt(np.maximum(eigenvalues, np.square(root).sum(0)))
            if np.square(pull := gradient @ root).sum() / 2 < SETTLED:
                break
            step = root @ pull / max(1, np.abs(root @ pull).max() / LONGEST_STEP)
            for length in (1.0, 0.3, 0.1):
                if (
                    trial := self.given(centre + length * step[None])
                ).log_marginal > given.log_marginal:
                    break
            else:
                break
            centre, given = centre + length * step, trial
        volume = np.linalg.slogdet(root)[1] + len(centre) * LOG_ROOT_TWO_PI
        return centre, root, float(given.log_marginal[0] + volume)

    def draw(self, inner: Inner, noise: ndarray) -> tuple[ndarray, ndarray]:
        """Whole points z, and the log density of their inner part."""
        steps = torch.linalg.solve_triangular(
            inner.lower.mT, torch.from_numpy(noise)[..., None], upper=True
        )
        z = inner.z.copy()
        z[:, self.inner] = (inner.mean + steps[..., 0]).numpy()
        return z, normal_log_density(noise).sum(1) + log_determinant(inner.lower).numpy()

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
        projections = [torch.from_numpy(one.apply(slopes)[..., 0]) for one, _ in self.workings]
        places = slices(len(parts) for _, parts in self.workings)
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
            for (working, parts), projection, place in zip(
                self.workings, projections, places, strict=True
            ):
                weights = inner.weights[rows, place].T
                if (used := weights[0] > 0).any():
                    moved = working.apply(changes[..., used])
                    moved[:, -1] += working.residual
                    for part, weight in zip(parts, weights, strict=True):
                        moved[part] *= weight[used]
                    projected = torch.tensordot(projection, torch.from_numpy(moved), ([0], [0]))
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
        log_density = normal_log_density(noise).sum(1) + log_determinant(root.upper).numpy()
        return z, np.where(root.energy.numpy() < 25 * RTO_TOLERANCE, log_density, np.nan)

    def predict(self, w: ndarray, rows: ndarray) -> ndarray:
        return self.predicted[rows] + self.slopes[rows, :, 0] @ (w - self.mode)[:, self.active].T
