"""Each experiment's measured rows, roughly, as a polynomial in the few unknowns that it feels."""

import math
from itertools import combinations_with_replacement

import numpy as np
from numpy import ndarray

from bpinn_cli.posteriors.exact.density import Density

MOST_DEGREE = 5
SOLVES_A_TERM = 5


class Sketches:
    """Fitted to solves at the points w. Far ones count for less, and failed ones for nothing."""

    def __init__(self, density: Density, w: ndarray, of_rows: ndarray) -> None:
        self.density, self.centre, self.width = density, w.mean(0), w.std(0)
        predicted, self.parts = density.predict(w), []
        for part, felt in enumerate(density.model.influences):
            (rows,) = np.nonzero(of_rows[: density.outputs.measured] == part)
            degree = max(
                d
                for d in range(1, MOST_DEGREE + 1)
                if d == 1 or SOLVES_A_TERM * math.comb(len(felt) + d, d) <= len(w)
            )
            terms = np.array(list(combinations_with_replacement(range(len(felt) + 1), degree)))
            is_solved = np.isfinite(predicted[rows]).all(0)
            features = self._features(w[is_solved], felt, terms)
            weights = 1 / np.linalg.norm(features, axis=0)
            known = predicted[rows][:, is_solved]
            fit = np.linalg.lstsq((features * weights).T, (known * weights).T)[0].T
            self.parts.append((rows, felt, terms, fit))

    def _features(self, w: ndarray, felt: ndarray, terms: ndarray) -> ndarray:
        """(terms, points). A term multiplies some coordinates, of which the last is one."""
        x = ((w[:, felt] - self.centre[felt]) / (2 * self.width[felt])).T
        x = np.vstack([x, np.ones(len(w))])
        features = x[terms[:, 0]]
        for factor in terms.T[1:]:
            features *= x[factor]
        return features

    def predict(self, w: ndarray) -> ndarray:
        predicted = np.zeros((self.density.model.size, len(w)))
        for rows, felt, terms, fit in self.parts:
            predicted[rows] = fit @ self._features(w, felt, terms)
        return self.density.with_noise_settings(predicted, w)
