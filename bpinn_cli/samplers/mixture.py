"""A mixture of Student's t laws, fitted to weighted points by expectation-maximisation."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy import ndarray

FREEDOM = 7.0
"""Tails that keep importance weights bounded, at a third of the efficiency in ten dimensions."""
SHRINK = 0.92
"""A t law with a Gaussian's scale is wider than need be."""


def log_sum_exp(values: ndarray) -> ndarray:
    """Along the first axis."""
    top = np.nan_to_num(values.max(0), neginf=0.0)
    return top + np.log(np.exp(values - top).sum(0))


@dataclass(frozen=True)
class Mixture:
    """Component k is centres[k] + roots[k] @ t, for a standard t. The roots are any square ones."""

    shares: ndarray
    centres: ndarray
    roots: ndarray

    @staticmethod
    def join(parts: list[tuple[float, Mixture]]) -> Mixture:
        shares = np.concatenate([share * part.shares / part.shares.sum() for share, part in parts])
        centres, roots = (
            np.concatenate([getattr(p, key) for _, p in parts]) for key in ("centres", "roots")
        )
        return Mixture(shares / shares.sum(), centres, roots)

    def take(self, kept: ndarray) -> Mixture:
        return Mixture(
            self.shares[kept] / self.shares[kept].sum(), self.centres[kept], self.roots[kept]
        )

    def widened(self, factor: float) -> Mixture:
        return Mixture(self.shares, self.centres, factor * self.roots)

    def draw(self, count: int, generator: np.random.Generator) -> ndarray:
        """Each component gets its share of the draws, to within one."""
        which = np.searchsorted(
            self.shares.cumsum(), (np.arange(count) + generator.random()) / count
        )
        which = generator.permutation(which.clip(max=len(self.shares) - 1))
        normal = generator.standard_normal((count, self.centres.shape[1]))
        standard = normal / np.sqrt(generator.chisquare(FREEDOM, (count, 1)) / FREEDOM)
        return self.centres[which] + np.einsum("nij,nj->ni", self.roots[which], standard)

    @cached_property
    def _whitening(self) -> ndarray:
        return np.ascontiguousarray(np.linalg.inv(self.roots).mT)

    @cached_property
    def _heights(self) -> ndarray:
        size = self.centres.shape[1]
        constant = math.lgamma((FREEDOM + size) / 2) - math.lgamma(FREEDOM / 2)
        constant -= size / 2 * math.log(FREEDOM * math.pi)
        return constant + np.log(self.shares) - np.linalg.slogdet(self.roots)[1]

    def whitened(self, points: ndarray) -> ndarray:
        """(components, points, dimensions)."""
        return (points - self.centres[:, None]) @ self._whitening

    def _terms(self, white: ndarray) -> ndarray:
        squares, power = np.einsum("kni,kni->kn", white, white), (FREEDOM + white.shape[2]) / 2
        return self._heights[:, None] - power * np.log1p(squares / FREEDOM)

    def terms(self, points: ndarray) -> ndarray:
        """Each component's part of the log density."""
        parts = np.array_split(points, 1 + points.size * len(self.shares) // 2**18)
        return np.hstack([self._terms(self.whitened(part)) for part in parts])

    def log_density(self, points: ndarray) -> ndarray:
        return log_sum_exp(self.terms(points))

    def fitted(self, points: ndarray, weights: ndarray, iterations: int) -> Mixture:
        """Each component's old shape counts as a few points, so that it cannot collapse."""
        size, mixture = points.shape[1], self
        for _ in range(iterations):
            white = mixture.whitened(points)
            terms = mixture._terms(white)
            own = np.exp(terms - log_sum_exp(terms)) * weights
            shares = own.sum(1) + 1e-300
            own /= shares[:, None]
            counts = np.minimum(
                1 / (np.square(own).sum(1) + 1e-300), shares / np.square(weights).sum() * 4
            )
            trust = counts / (counts + 2 * size + 4)
            means = np.einsum("kn,kni->ki", own, white)
            white -= means[:, None]
            scatter = (white.mT * own[:, None]) @ white
            scatter = trust[:, None, None] * (scatter - np.eye(size)) + np.eye(size)
            centres = mixture.centres + np.einsum(
                "kij,kj->ki", mixture.roots, means * trust[:, None] ** 0.25
            )
            mixture = Mixture(shares, centres, mixture.roots @ np.linalg.cholesky(scatter))
            mixture = mixture.take(shares > 1e-4 * shares.sum())
        return mixture
