"""Costly predictions as polynomials in a few unknowns, fitted to exact values and slopes."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np
from numpy import ndarray

from bpinn_cli.posteriors.exact.density import Density
from bpinn_cli.samplers.mixture import Mixture

OVERSAMPLING = 2.0
FIRST_DEGREE, MOST_DEGREE = 3, 7
MOST_TERMS, MOST_ROWS = 300, 20_000
REACH = 1.3
"""Beyond this many times the furthest solve, the polynomial is not used, and the density is zero.
"""


def solves_for(size: int, degree: int) -> int:
    return math.ceil(OVERSAMPLING * math.comb(size + degree, degree) / (size + 1))


def has_few_unknowns(density: Density) -> bool:
    terms = math.comb(len(density.active) + FIRST_DEGREE, FIRST_DEGREE)
    return not len(density.unknowns.inner) and 1 < terms <= MOST_TERMS


def can_emulate(density: Density) -> bool:
    return has_few_unknowns(density) and density.model.size <= MOST_ROWS


@dataclass(frozen=True)
class Emulator:
    """Solves at the points `w`: `known` is (rows, 1 + active, points), values and then slopes."""

    active: ndarray
    frame: Mixture
    w: ndarray
    known: ndarray

    @classmethod
    def planned(cls, density: Density, laws: Mixture, w: ndarray) -> Emulator:
        """With nothing solved yet, in coordinates where the first of these laws is round."""
        root = np.linalg.qr(laws.roots[0][density.active].T, mode="r").T
        frame = Mixture(np.ones(1), laws.centres[:1, density.active], root[None])
        return cls(density.active, frame, w, np.zeros(0))

    @classmethod
    def of(cls, density: Density, laws: Mixture, w: ndarray) -> Emulator:
        frame = cls.planned(density, laws, w).frame
        predicted, slopes = density.linearise(w)
        known = np.concatenate([predicted[:, None], slopes], 1)
        is_solved = np.isfinite(known).all((0, 1))
        return cls(density.active, frame, w[is_solved], known[..., is_solved])

    def joined(self, other: Emulator) -> Emulator:
        return Emulator(
            self.active,
            self.frame,
            np.vstack([self.w, other.w]),
            np.concatenate([self.known, other.known], 2),
        )

    def radii(self, w: ndarray) -> ndarray:
        return np.linalg.norm(self.frame.whitened(w[:, self.active])[0], axis=1)

    @cached_property
    def _terms(self) -> ndarray:
        """For each term, the coordinates that it multiplies. The last coordinate is one."""
        size = len(self.active)
        fitting = [
            d
            for d in range(2, MOST_DEGREE + 1)
            if solves_for(size, d) <= len(self.w) and math.comb(size + d, d) <= MOST_TERMS
        ]
        return np.array(
            list(combinations_with_replacement(range(size + 1), max(fitting, default=1)))
        )

    def _features(self, w: ndarray) -> ndarray:
        white = self.frame.whitened(w[:, self.active])[0] / (2 + math.sqrt(len(self.active)))
        return np.column_stack([white, np.ones(len(w))])[:, self._terms].prod(2)

    @cached_property
    def _fit(self) -> ndarray:
        """From the known numbers to the coefficients. Far solves count for less."""
        size, root, step = len(self.active), self.frame.roots[0], 1e-4
        moves = np.zeros((size, self.w.shape[1]))
        moves[:, self.active] = step * root.T
        slopes = [
            (self._features(self.w + move) - self._features(self.w - move)) / (2 * step)
            for move in moves
        ]
        weights = np.tile(1 / (1 + self.radii(self.w) ** 2 / (size + 1)), size + 1)
        inverse = (
            np.linalg.pinv(np.vstack([self._features(self.w), *slopes]) * weights[:, None])
            * weights
        )
        along_axes = np.eye(size + 1)
        along_axes[1:, 1:] = root.T
        return np.einsum("tap,ab->tbp", inverse.reshape(-1, size + 1, len(self.w)), along_axes)

    def mixing(self, w: ndarray) -> ndarray:
        """(1 + active, points, count): the weight of each known number in a prediction."""
        return np.einsum("tap,ct->apc", self._fit, self._features(w), optimize=True)

    def predict(self, w: ndarray) -> ndarray:
        coefficients = np.tensordot(self.known, self._fit, ([1, 2], [1, 2]))
        is_near = self.radii(w) <= REACH * self.radii(self.w).max()
        return np.where(is_near, coefficients @ self._features(w).T, np.inf)
