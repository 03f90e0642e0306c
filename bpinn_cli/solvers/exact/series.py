"""Unknown functions of one coordinate, as finite Fourier series."""

import math
from dataclasses import dataclass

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

    def __call__(self, coefficients: ndarray, places: ndarray, order: int = 0) -> ndarray:
        """(J, C, G) coefficients at places (P, S, C or 1, G or 1)."""
        basis, (size, *batch) = self.basis(places, order), coefficients.shape
        shape = (*places.shape[:2], *batch)
        if places.shape[2:] == (1, 1):
            return (basis.reshape(-1, size) @ coefficients.reshape(size, -1)).reshape(shape)
        if places.shape[2] == 1:
            by_group = basis.reshape(-1, batch[1], size).swapaxes(0, 1)
            values = by_group @ coefficients.transpose(2, 0, 1)
            return values.transpose(1, 2, 0).reshape(shape)
        return np.einsum("pscgj,jcg->pscg", basis, coefficients)
