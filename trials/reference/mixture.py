"""Mixtures of Student's t laws, as proposals for several modes and for curved ridges."""

from dataclasses import dataclass
from math import lgamma

import numpy as np

from trials.arrays import Array

FREEDOM = 6
"""Tails heavier than any posterior's here, for a small loss of efficiency."""
LEAST_SHARE = 1e-3
"""Keeps a component alive, so that a mode whose mass was underestimated can recover."""


@dataclass(frozen=True)
class Mixture:
    """Shapes: shares (k,), centres (k, d), scales (k, d, d). A scale is like a covariance."""

    shares: Array
    centres: Array
    scales: Array

    @classmethod
    def around(cls, points: Array, count: int, rng: np.random.Generator) -> Mixture:
        """Fitted to points of equal weight, from seeds spread as in k-means++."""
        scale = np.atleast_2d(np.cov(points.T))
        scale += np.diag(1e-9 * np.diag(scale) + (1e-12 * points[0]) ** 2)  # Never singular.
        white = np.linalg.solve(np.linalg.cholesky(scale), points.T).T
        seeds: list[int] = []
        distance = np.full(len(points), 1e100)
        while len(seeds) < count and distance.sum() > 0:
            seeds.append(rng.choice(len(points), p=distance / distance.sum()))
            distance = np.minimum(distance, ((white - white[seeds[-1]]) ** 2).sum(axis=1))
        count = len(seeds)
        first = cls(np.full(count, 1 / count), points[seeds], np.array([scale / count] * count))
        return first.fitted(points, np.full(len(points), 1 / len(points)), rounds=5)

    @classmethod
    def blend(cls, *parts: tuple[float, Mixture]) -> Mixture:
        return cls(
            np.concatenate([share * part.shares for share, part in parts]),
            np.concatenate([part.centres for _, part in parts]),
            np.concatenate([part.scales for _, part in parts]),
        )

    def widened(self, factor: float) -> Mixture:
        return Mixture(self.shares, self.centres, factor**2 * self.scales)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        chosen = rng.choice(self.shares.size, count, p=self.shares / self.shares.sum())
        steps = rng.standard_normal((count, self.centres.shape[1]))
        steps *= np.sqrt(FREEDOM / rng.chisquare(FREEDOM, (count, 1)))
        roots = np.linalg.cholesky(self.scales)[chosen]
        return self.centres[chosen] + np.einsum("nij,nj->ni", roots, steps)

    def log_density(self, points: Array) -> Array:
        parts, _ = self._parts(points)
        top = parts.max(axis=0)
        return top + np.log(np.exp(parts - top).sum(axis=0))

    def fitted(self, points: Array, weights: Array, rounds: int) -> Mixture:
        """Weighted EM (Cappe et al., 2008). A component that holds few points barely moves."""
        mixture, size = self, points.shape[1]
        for _ in range(rounds):
            parts, distances = mixture._parts(points)
            held = np.exp(parts - parts.max(axis=0))
            held *= weights / held.sum(axis=0)
            shares = held.sum(axis=1)
            held = (held + 1e-100) / (held + 1e-100).sum(axis=1, keepdims=True)
            counts = np.where(shares > 1e-50, 1 / (held**2).sum(axis=1), 0)
            trust = (counts / (counts + size + 2))[:, None]
            held *= (FREEDOM + size) / (FREEDOM + distances)
            centres = held @ points / held.sum(axis=1, keepdims=True)
            offsets = points.T - centres[:, :, None]
            scales = (offsets * held[:, None]) @ offsets.mT
            shares = np.maximum(shares, LEAST_SHARE)
            mixture = Mixture(
                shares / shares.sum(),
                trust * centres + (1 - trust) * mixture.centres,
                trust[..., None] * scales + (1 - trust[..., None]) * mixture.scales,
            )
        return mixture

    def _parts(self, points: Array) -> tuple[Array, Array]:
        """Each component's log of share times density, and its squared distances: (k, points)."""
        size, roots = points.shape[1], np.linalg.cholesky(self.scales)
        white = np.linalg.inv(roots) @ (points.T - self.centres[:, :, None])
        distances = np.einsum("kin,kin->kn", white, white)
        power = (FREEDOM + size) / 2
        constant = lgamma(power) - lgamma(FREEDOM / 2) - size / 2 * np.log(FREEDOM * np.pi)
        heights = np.log(self.shares) - np.log(np.einsum("kii->ki", roots)).sum(axis=1) + constant
        return heights[:, None] - power * np.log1p(distances / FREEDOM), distances
