"""A known function of some coordinates, given by a table."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product

import numpy as np


@dataclass(frozen=True, eq=False)
class Input:
    """`values` has an axis for each argument, along which its `knots` increase.

    With `hold`, a value lasts from its knot up to the next. Otherwise it is linear between them.
    With no arguments it is one number, such as a subject's weight.
    """

    arguments: tuple[str, ...]
    knots: Mapping[str, np.ndarray]
    values: np.ndarray
    hold: bool = False
    file: str = ""
    missing: int = 0

    def __call__(
        self, coordinates: Mapping[str, np.ndarray], along: tuple[str, ...] = ()
    ) -> np.ndarray:
        """Its values, or a derivative between knots. At a knot, that of the piece after it."""
        places = np.broadcast_arrays(*(np.asarray(coordinates[x]) for x in self.arguments))
        total = np.zeros(places[0].shape if places else ())
        if along and (self.hold or len(set(along) & set(self.arguments)) < len(along)):
            return total
        stencils = [
            self._stencil(self.knots[x], place, x in along)
            for x, place in zip(self.arguments, places, strict=True)
        ]
        for corner in product(*stencils):
            term = self.values[tuple(index for index, _ in corner)]
            for _, weight in corner:
                term = term * weight
            total += term
        return total

    def _stencil(
        self, knots: np.ndarray, place: np.ndarray, is_slope: bool
    ) -> list[tuple[np.ndarray, np.ndarray | float]]:
        index = np.searchsorted(knots, place, side="right") - 1
        if self.hold:
            return [(np.maximum(index, 0), 1.0)]
        index = np.clip(index, 0, len(knots) - 2)
        width = knots[index + 1] - knots[index]
        if is_slope:
            return [(index, -1 / width), (index + 1, 1 / width)]
        share = np.clip((place - knots[index]) / width, 0, 1)
        return [(index, 1 - share), (index + 1, share)]
