"""Many sparse systems with one pattern, factored once and solved for several right-hand sides.

Each unknown of the pattern stands for S coupled ones. Entries are (G, nonzeros, S, S), and
right-hand sides (unknowns, S, C, G), for G systems. A singular system gives NaN or infinity.
"""

from collections.abc import Callable

import numpy as np
import torch
from numpy import ndarray
from scipy.linalg.lapack import dgbtrf, dgbtrs

type Solve = Callable[[ndarray], ndarray]


def _expanded(rows: ndarray, columns: ndarray, stages: int) -> tuple[ndarray, ndarray]:
    own = np.arange(stages)
    pairs = (rows[:, None, None] * stages + own[:, None], columns[:, None, None] * stages + own)
    rows, columns = np.broadcast_arrays(*pairs)
    return rows.ravel(), columns.ravel()


class Dense:
    """For small systems, which LAPACK takes in one batch."""

    def __init__(self, rows: ndarray, columns: ndarray, size: int, stages: int) -> None:
        self.size = size * stages
        rows, columns = _expanded(rows, columns, stages)
        # By columns, as LAPACK wants them.
        self.places = columns * self.size + rows

    def factor(self, entries: ndarray) -> Solve:
        groups, size = len(entries), self.size
        matrices = np.zeros((groups, size * size))
        matrices[:, self.places] = entries.reshape(groups, -1)
        lu, pivots, _ = torch.linalg.lu_factor_ex(
            torch.from_numpy(matrices).view(-1, size, size).mT
        )

        def solve(right: ndarray) -> ndarray:
            given = np.ascontiguousarray(right.reshape(size, -1, groups).T)
            found = torch.linalg.lu_solve(lu, pivots, torch.from_numpy(given).mT)
            return np.ascontiguousarray(found.numpy().transpose(1, 2, 0)).reshape(right.shape)

        return solve


class Banded:
    """For systems that are banded once rows and unknowns are sorted by their positions."""

    def __init__(
        self, rows: ndarray, columns: ndarray, row_at: ndarray, column_at: ndarray, stages: int
    ) -> None:
        self.row_order = np.argsort(row_at, kind="stable")
        self.column_rank = np.argsort(np.argsort(column_at, kind="stable"))
        self.rows, self.size = rows, len(row_at) * stages
        self.firsts = np.flatnonzero(np.diff(rows, prepend=-1))
        rows, columns = _expanded(
            np.argsort(self.row_order)[rows], self.column_rank[columns], stages
        )
        self.below, self.above = int((rows - columns).max()), int((columns - rows).max())
        self.height = 2 * self.below + self.above + 1
        self.places = columns * self.height + self.below + self.above + rows - columns

    def factor(self, entries: ndarray) -> Solve:
        """`rows` must be sorted, with none empty."""
        # Pivoting compares rows, which come in any units.
        scales = 1 / np.add.reduceat(np.abs(entries[:, :, -1, -1]), self.firsts, 1)
        scales[~np.isfinite(scales)] = 1.0
        factors = []
        for own, scale in zip(entries, scales, strict=True):
            band = np.zeros((self.size, self.height))
            band.ravel()[self.places] = (own * scale[self.rows, None, None]).ravel()
            factors.append(dgbtrf(band.T, self.below, self.above, overwrite_ab=True)[:2])

        def solve(right: ndarray) -> ndarray:
            scaled = (right * scales.T[:, None, None])[self.row_order]
            given = np.ascontiguousarray(scaled.reshape(self.size, *right.shape[2:]).T)
            for (band, pivots), own in zip(factors, given, strict=True):
                dgbtrs(band, self.below, self.above, own.T, pivots, overwrite_b=True)
            return given.T.reshape(right.shape)[self.column_rank]

        return solve
