"""Unknown functions of one or two coordinates, as finite Fourier series."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy import ndarray

MARGIN = 0.2
"""Cosines are level at their interval's ends, so that reaches this far beyond the domain's."""


@dataclass(frozen=True)
class Series:
    """sum_j c_j cos(frequency_j (x - origin) + phase_j), for j below `size`."""

    lower: float
    upper: float
    size: int
    periodic: bool = False

    @property
    def span(self) -> float:
        """The length over which the terms are orthogonal."""
        return (self.upper - self.lower) * (1 if self.periodic else 1 + 2 * MARGIN)

    @property
    def densities(self) -> ndarray:
        """What turns a spectral density at each term's frequency into the term's variance."""
        return (2 - (np.arange(self.size) == 0)) / self.span

    @property
    def frequencies(self) -> ndarray:
        index, span = np.arange(self.size), self.upper - self.lower
        if self.periodic:
            return 2 * math.pi * ((index + 1) // 2) / span
        return math.pi * index / (span * (1 + 2 * MARGIN))

    @property
    def wavelength(self) -> float:
        """The shortest."""
        return 2 * math.pi / float(self.frequencies[-1])

    def basis(self, places: ndarray, order: int = 0) -> ndarray:
        """A derivative of each term, along a new last axis."""
        frequencies = self.frequencies
        if self.periodic:
            phases = (np.arange(self.size) % 2) * math.pi / 2
        else:
            phases = frequencies * MARGIN * (self.upper - self.lower)
        # Powers of one turn cost a fraction of as many cosines.
        multiples = np.rint(frequencies / frequencies[1]).astype(int)
        turn = np.exp(1j * frequencies[1] * (places[..., None] - self.lower))
        powers = np.cumprod(np.where(np.arange(multiples[-1] + 1), turn, 1), -1)
        powers = powers[..., multiples] if self.periodic else powers
        powers *= np.exp(1j * phases) * (1j * frequencies) ** order
        return np.ascontiguousarray(powers.real)


@dataclass(frozen=True)
class Surface:
    """Products of the terms of two series: the `size` of lowest frequency, in that order.

    A unit along the second coordinate counts as `stretch` units along the first.
    """

    first: Series
    second: Series
    size: int
    stretch: float = 1.0

    @cached_property
    def _terms(self) -> tuple[ndarray, ndarray]:
        """Each one's (2, size) numbers in the two series, and its frequency."""
        a, b = (replace(own, size=self.size).frequencies for own in (self.first, self.second))
        frequencies = np.hypot(a[:, None], b / self.stretch)
        lowest = np.argsort(frequencies, axis=None, stable=True)[: self.size]
        return np.array(np.divmod(lowest, self.size)), frequencies.ravel()[lowest]

    @cached_property
    def factors(self) -> tuple[Series, Series]:
        """As long as the products need them."""
        a, b = np.maximum(self._terms[0].max(1) + 1, 2).tolist()
        return replace(self.first, size=a), replace(self.second, size=b)

    @property
    def frequencies(self) -> ndarray:
        return self._terms[1]

    @property
    def densities(self) -> ndarray:
        (a, b), (i, j) = self.factors, self._terms[0]
        return a.densities[i] * b.densities[j] / self.stretch

    def basis(self, places: Sequence[ndarray], orders: Sequence[int]) -> ndarray:
        a, b = map(Series.basis, self.factors, places, orders, strict=True)
        return a[..., self._terms[0][0]] * b[..., self._terms[0][1]]


def summed(basis: ndarray, coefficients: ndarray) -> ndarray:
    """(P, S, C, G), from terms (P, S, C or 1, G or 1, J) and coefficients (J, C, G)."""
    size, *batch = coefficients.shape
    shape = (*basis.shape[:2], *batch)
    if basis.shape[2:4] == (1, 1):
        return (basis.reshape(-1, size) @ coefficients.reshape(size, -1)).reshape(shape)
    if basis.shape[2] == 1:
        by_group = basis.reshape(-1, batch[1], size).swapaxes(0, 1)
        values = by_group @ coefficients.transpose(2, 0, 1)
        return values.transpose(1, 2, 0).reshape(shape)
    return np.einsum("pscgj,jcg->pscg", basis, coefficients)
