"""Sparse systems from finite elements, alone or as the stages of an implicit step."""

from collections.abc import Sequence

import numpy as np
from numpy import ndarray
from scipy import sparse
from scipy.sparse.linalg import splu

from bpinn_cli.numerics.linear_systems import Solve

PIVOT = 1e-3
"""A diagonal entry this large beside its column is kept as the pivot, which keeps the fill low."""
SWEEPS, SETTLED = 12, 1e-3


class Pattern:
    """Where the entries of small dense blocks go, in each of some matrices with one pattern.

    A place has (E, k) rows and columns, the number of its matrix, and which of the rows count.
    """

    def __init__(
        self, places: Sequence[tuple[ndarray, ndarray, int, ndarray]], size: int, count: int
    ) -> None:
        self.size, self.count = size, count
        keys = np.concatenate(
            [
                np.where(counts[..., None], columns[:, None] * np.int64(size) + rows[..., None], -1)
                for rows, columns, _, counts in places
            ]
            + [[-1]],
            axis=None,
        )
        # The first entry gathers the rows that do not count.
        unique, entry = np.unique(keys, return_inverse=True)
        sizes = [rows.size * columns.shape[1] for rows, columns, *_ in places]
        self._targets = entry[:-1] + len(unique) * np.repeat([p[2] for p in places], sizes)
        columns, self.rows = (part.astype(np.int32) for part in np.divmod(unique[1:], size))
        self._starts = np.searchsorted(columns, np.arange(size + 1)).astype(np.int32)

    def entries(self, blocks: Sequence[ndarray]) -> ndarray:
        """(matrices, nonzeros), from each place's (E, k, k) blocks."""
        total = self.count * (len(self.rows) + 1)
        sums = np.bincount(self._targets, np.concatenate(blocks, axis=None), total)
        return sums.reshape(self.count, -1)[:, 1:]

    def matrix(self, entries: ndarray) -> sparse.csc_array:
        return sparse.csc_array((entries, self.rows, self._starts), (self.size,) * 2)

    def factor(self, entries: ndarray, is_transposed: bool = False) -> Solve:
        """For (size, columns) right-hand sides. A singular matrix gives NaN."""
        # Pivoting compares rows, which come in any units.
        scales = 1 / np.bincount(self.rows, np.abs(entries), self.size)
        scaled = entries * scales[self.rows]
        try:
            lu = splu(
                self.matrix(np.asarray_chkfinite(scaled)),
                "MMD_AT_PLUS_A",
                PIVOT,
                relax=1,
                panel_size=4,
                options={"SymmetricMode": True},
            )
        except RuntimeError, ValueError:
            return lambda right: right * np.nan
        if is_transposed:
            return lambda right: lu.solve(right, "T") * scales[:, None]
        return lambda right: lu.solve(right * scales[:, None])


def parted(integral: ndarray) -> tuple[ndarray, ndarray, ndarray]:
    """Its eigenvalues, one of each conjugate pair, with a row to go into each and one to come out.

    Each is a system of its own (Hairer and Wanner, Solving ODEs II, section IV.8).
    """
    roots, vectors = np.linalg.eig(integral)
    is_kept, outward = roots.imag >= 0, vectors * (1 + (roots.imag > 0))
    return roots[is_kept], np.linalg.inv(vectors)[is_kept], outward.T[is_kept]


def factor_stages(pattern: Pattern, entries: ndarray, integral: ndarray) -> Solve:
    """Solves sum_p M[s, p] (integral^p x)[s] = right[s] for x of shape (size, S, ...).

    `entries` are those of M, as (S or 1, powers, nonzeros). Where the stages share their matrices
    they are `parted`. Otherwise that is iterated.
    """
    powers, mean, parts = np.arange(entries.shape[1]), entries.mean(0), []
    for root, into, out in zip(*parted(integral), strict=True):
        root, into, out = (root, into, out) if root.imag else (root.real, into.real, out.real)
        parts.append((pattern.factor(root**powers @ mean), into, out[:, None]))

    def shared(right: ndarray) -> ndarray:
        return np.asarray(sum((out * own(into @ right)[:, None]).real for own, into, out in parts))

    def solve(right: ndarray) -> ndarray:
        flat = right.reshape(*right.shape[:2], -1)
        x = shared(flat)
        for _ in range(SWEEPS * (len(entries) > 1)):
            left = flat.copy()
            for power in powers:
                level = np.linalg.matrix_power(integral, power) @ x
                for stage, own in enumerate(entries[:, power]):
                    left[:, stage] -= pattern.matrix(own) @ level[:, stage]
            x += (change := shared(left))
            if not (np.abs(change).max((0, 1)) > SETTLED * np.abs(x).max((0, 1))).any():
                break
        return x.reshape(right.shape)

    return solve
