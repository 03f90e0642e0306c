"""Each experiment's own parameters, integrated out by an importance sample of its own.

Given the shared unknowns the experiments are independent. So the product of their mean weights,

    prod_i mean_m w_im,    w_im = likelihood_i(e_im) prior(e_im) / proposal_i(e_im),

is unbiased for the marginal likelihood, and one e_im chosen by weight completes an exact draw
(Tran, Scharth, Pitt and Kohn's importance sampling squared). Its variance grows in proportion to
the number of experiments, where that of a joint draw grows exponentially.

The copies may be weighed by a sketch of the likelihood. Only the chosen one is then solved, and
its true likelihood over the sketch's keeps the weight exact.
"""

import math
from functools import cached_property

import numpy as np
import torch
from numpy import ndarray
from scipy import sparse, special

from bpinn_cli.posteriors.exact.density import Density
from bpinn_cli.posteriors.exact.linearised import Inner, Linearised
from bpinn_cli.posteriors.exact.sketches import Sketches
from bpinn_cli.samplers.mixture import Mixture, log_sum_exp

FREEDOM = 10.0
"""Of each proposal's t law. Its radii are stratified, so the heavy tails cost little variance."""
COUPLED = 1e-9
"""A correlation between two experiments' parameters that is more than rounding."""
SKETCHED = 640
"""Solves, which give a sketch in four unknowns its highest degree."""


def owners_of(density: Density) -> ndarray | None:
    """The experiment of each inner unknown, if each has just one."""
    unknowns, influences = density.unknowns, density.model.influences
    if unknowns.coefficients or not len(unknowns.inner):
        return None
    is_felt = np.array([np.isin(unknowns.inner, own) for own in influences])
    return is_felt.argmax(0) if is_felt.sum(0).max() <= 1 else None


def _membership(owners: ndarray, count: int) -> sparse.csr_array:
    """Sums rows by their owner."""
    return sparse.csr_array(
        (np.ones(len(owners)), (owners, np.arange(len(owners)))), (count, len(owners))
    )


def _student(
    owners: ndarray, count: int, copies: int, generator: np.random.Generator
) -> tuple[ndarray, ndarray]:
    """(count, inner, copies) draws, in opposite pairs, and their (owners, count, copies) density.

    The pairs cancel the skew that a curved model gives the weights.
    """
    sizes, pairs = np.bincount(owners)[:, None, None], copies // 2
    levels = (np.arange(pairs) + generator.random((len(sizes), count, pairs))) / pairs
    squares = sizes * special.fdtri(sizes.clip(1), FREEDOM, levels)
    normal = generator.standard_normal((len(owners), count, pairs))
    lengths = _membership(owners, len(sizes)) @ np.square(normal).reshape(len(owners), -1)
    draws = normal * np.sqrt(squares[owners] / lengths[owners].reshape(normal.shape))
    log_density = (
        special.gammaln((FREEDOM + sizes) / 2)
        - math.lgamma(FREEDOM / 2)
        - sizes / 2 * math.log(FREEDOM * math.pi)
        - (FREEDOM + sizes) / 2 * np.log1p(squares / FREEDOM)
    )
    return np.concatenate([draws, -draws], 2).swapaxes(0, 1), np.tile(log_density, 2)


class Pooling:
    """Proposes from the linear model around one mode. `law` is that of the outer unknowns there."""

    def __init__(self, linearised: Linearised, law: Mixture, owners: ndarray) -> None:
        self.law = law
        self.linearised, self.density, self.owners = linearised, linearised.density, owners
        model, size = self.density.model, len(owners)
        self.parts = len(model.solvers)
        self.of_rows = np.zeros(model.size + len(self.density.direct), int)
        for part, queries in enumerate(model.queries):
            for rows, *_ in queries:
                self.of_rows[rows] = part
        grams = linearised.inner_grams.numpy().reshape(-1, size, size)
        widths = np.sqrt(grams.diagonal(0, 1, 2))
        is_tied = np.abs(grams) > COUPLED * widths[:, None] * widths[..., None]
        self.couples = (is_tied & (owners != owners[:, None])).any((1, 2))
        """For each error model, whether experiments share an error, and so are not independent."""

    def _copies(
        self, given: Inner, copies: int, generator: np.random.Generator
    ) -> tuple[ndarray, ndarray]:
        """Whole points z, each one's copies in turn, and `_student`'s density."""
        noise, proposed = _student(self.owners, len(given.z), copies, generator)
        steps = torch.linalg.solve_triangular(given.lower.mT, torch.from_numpy(noise), upper=True)
        z = given.z.repeat(copies, 0)
        z[:, self.linearised.inner] = (given.mean[..., None] + steps).mT.reshape(len(z), -1).numpy()
        return z, proposed

    @cached_property
    def sketches(self) -> Sketches:
        # Its own generator, so that a resumed run has the same ones.
        generator, z = np.random.default_rng(0), []
        outer = self.law.widened(1.3).draw(SKETCHED, generator)
        for some in self.linearised.batches(SKETCHED):
            z.append(self._copies(self.linearised.given(outer[some]), 2, generator)[0][::2])
        w = self.density.unknowns.centred(np.vstack(z))
        return Sketches(self.density, w[np.isfinite(w).all(1)], self.of_rows)

    def __call__(
        self,
        outer: ndarray,
        models: ndarray,
        copies: int,
        is_sketched: bool,
        generator: np.random.Generator,
    ) -> tuple[ndarray, ndarray, ndarray]:
        """Whole points z, what their log density is to be raised by, and whether a solve failed."""
        density, inner, count = self.density, self.density.unknowns.inner, len(outer)
        given, shape = self.linearised.given(outer, models), (self.parts, count, copies)
        z, proposed = self._copies(given, copies, generator)
        predicted = (self.sketches if is_sketched else density).predict(density.unknowns.centred(z))

        by_owner = _membership(self.owners, self.parts)
        own = self._likelihoods(z, predicted, models.repeat(copies, 0))
        own = (own - by_owner @ np.square(z[:, inner].T) / 2).reshape(shape)
        log_weights = np.where(np.isfinite(own), own, -np.inf)
        log_weights[: len(proposed)] -= proposed
        log_weights -= (by_owner @ given.lower.diagonal(0, 1, 2).log().numpy().T)[..., None]
        means = (log_sum_exp(log_weights.T) - math.log(copies)).sum(1)
        chosen = (log_weights + generator.gumbel(size=shape)).argmax(2)
        # Coupled experiments cannot trade draws, so they all take one copy, at random.
        is_coupled = (given.weights[:, self.couples] > 0).any(1)
        chosen[:, is_coupled] = generator.integers(copies, size=int(is_coupled.sum()))
        picked = np.take_along_axis(log_weights, chosen[..., None], 2)[..., 0].sum(0)
        means = np.where(is_coupled, picked, means)

        columns, points = chosen + copies * np.arange(count), given.z
        points[:, inner] = z[columns[self.owners].T, inner]
        failed = np.isnan(predicted[: density.outputs.measured, ::copies]).any(0)
        taken = np.take_along_axis(own, chosen[..., None], 2)[..., 0].sum(0)
        return points, np.nan_to_num(means - taken, nan=-np.inf, neginf=-np.inf), failed

    def _likelihoods(self, z: ndarray, predicted: ndarray, models: ndarray) -> ndarray:
        """(experiments, points), but for terms that the shared unknowns alone decide."""
        total = np.zeros((self.parts, len(z)))
        # Whitening would spread one experiment's failed solve to the others.
        is_lost = ~np.isfinite(predicted[: self.density.outputs.measured])
        predicted = predicted.copy()
        predicted[: len(is_lost)][is_lost] = 1.0
        for column, chosen in zip(self.density.columns, models.T, strict=True):
            by_owner = _membership(self.of_rows[column.likelihood.mean], self.parts)
            levels = column.levels(z)
            for model in np.unique(chosen).tolist():
                own = chosen == model
                total[:, own] += by_owner @ column.likelihood.by_row(
                    predicted[:, own], levels[:, own], model
                )
        lost = _membership(self.of_rows[: len(is_lost)], self.parts) @ is_lost
        return np.where(lost > 0, -np.inf, total)
