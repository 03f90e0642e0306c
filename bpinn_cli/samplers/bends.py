"""Proposals that follow a curved valley, by a shear that keeps volumes (Haario and others, 1999).

Along the points' principal axes, widest first, each coordinate u_k is moved by a quadratic in those
before it. A thin banana then needs one component where it would need dozens of straight ones.
"""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from bpinn_cli.samplers.mixture import Mixture

MOST_AXES = 10
"""Only so many of the widest axes can bend the others."""
REACH = 7.0
"""In sds. Beyond this the bend levels off, so that a wide component stays wide."""
SIGNIFICANT = 14.0
"""Twice the nats that a term must gain."""


def _products(u: ndarray, count: int) -> ndarray:
    """Of each pair among the first `count` axes, ordered so that fewer axes give a prefix."""
    level = u[:, :count] / (1 + (u[:, :count] / REACH) ** 4) ** 0.25
    later, earlier = np.tril_indices(count)
    return level[:, later] * level[:, earlier] - (later == earlier)


@dataclass(frozen=True)
class Bend:
    """u = (x - centre) @ to_axes, and `terms` (axes, products) is the quadratic for each u_k."""

    centre: ndarray
    to_axes: ndarray
    terms: ndarray

    @classmethod
    def fitted(cls, points: ndarray, weights: ndarray, ess: float) -> Bend | None:
        """By forward selection among the products. None if the points show no curve."""
        centre, size = weights @ points, points.shape[1]
        rooted = np.sqrt(weights)[:, None]
        _, sds, axes = np.linalg.svd(rooted * (points - centre), full_matrices=False)
        if len(sds) < size or not sds[-1] > 0:
            return None
        u = (points - centre) @ (axes.T / sds)
        products = _products(u, min(size, MOST_AXES))
        rows = rooted * np.column_stack([products - weights @ products, u])
        gram, count = rows.T @ rows, products.shape[1]
        terms = np.zeros((size, count))
        for axis in range(1, size):
            allowed, own = min(axis * (axis + 1) // 2, count), count + axis
            left, chosen = gram.copy(), list[int]()
            while len(chosen) < min(allowed, ess / 20):
                gains = left[:allowed, own] ** 2 / (left.diagonal()[:allowed] + 1e-9)
                best = int(gains.argmax())
                if not ess * gains[best] > SIGNIFICANT * left[own, own] > 0:
                    break
                chosen.append(best)
                left = left - np.outer(left[best], left[best]) / left[best, best]
            terms[axis, chosen] = np.linalg.solve(gram[np.ix_(chosen, chosen)], gram[chosen, own])
        return cls(centre, axes.T / sds, terms) if terms.any() else None

    def straightened(self, points: ndarray) -> ndarray:
        u = (points - self.centre) @ self.to_axes
        shifts = _products(u, min(u.shape[1], MOST_AXES)) @ self.terms.T
        return points - shifts @ np.linalg.inv(self.to_axes)

    def curved(self, points: ndarray) -> ndarray:
        """The inverse of `straightened`."""
        u = (points - self.centre) @ self.to_axes
        straight = u.copy()
        for axis in np.flatnonzero(self.terms.any(1)).tolist():
            products = _products(u, min(axis, MOST_AXES))
            u[:, axis] += products @ self.terms[axis, : products.shape[1]]
        return points + (u - straight) @ np.linalg.inv(self.to_axes)


@dataclass(frozen=True)
class Bent:
    """A mixture's draws, moved by a bend."""

    straight: Mixture
    bend: Bend

    @property
    def shares(self) -> ndarray:
        return self.straight.shares

    def draw(self, count: int, generator: np.random.Generator) -> ndarray:
        return self.bend.curved(self.straight.draw(count, generator))

    def log_density(self, points: ndarray) -> ndarray:
        return self.straight.log_density(self.bend.straightened(points))


type Proposal = Mixture | Bent
