"""Least squares by upper triangular factors. Any leading axes are a batch."""

import torch
from scipy.linalg.lapack import dpotrf
from torch import Tensor

LARGE = 100
"""From this size on, OpenBLAS's Cholesky factorisation is worth a loop in Python."""


def qr_factor(rows: Tensor) -> Tensor:
    """The square R of the QR factorisation of (..., columns, rows).

    The normal equations would square a condition number that is often near 1e9.
    """
    columns = rows.shape[-2]
    factor = (torch.geqrf(rows.mT).a if rows.shape[-1] else rows.mT)[..., :columns, :].triu()
    return torch.nn.functional.pad(factor, (0, 0, 0, columns - factor.shape[-2]))


def cholesky_in_place(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """The lower factors of (B, M, M) matrices on the CPU, and which are not positive definite."""
    if matrices.shape[-1] < LARGE:
        lower, failures = torch.linalg.cholesky_ex(matrices)
        return lower, failures != 0
    # LAPACK's columns are these rows, so its upper factor is our lower one.
    codes = [dpotrf(matrix.T, overwrite_a=True)[1] for matrix in matrices.numpy()]
    return matrices, torch.tensor(codes) != 0


def log_determinant(factor: Tensor, size: int | None = None) -> Tensor:
    """Of a triangle, or of its first `size` rows and columns."""
    return factor.diagonal(dim1=-2, dim2=-1)[..., :size].abs().log().sum(-1)


def solve(upper: Tensor, vectors: Tensor) -> Tensor:
    """Each of the (B, M) vectors against its own (B, M, M) triangle, or all against one."""
    shared = len(upper) == 1
    right = vectors.T[None] if shared else vectors[..., None]
    solution: Tensor = torch.linalg.solve_triangular(upper, right, upper=True)
    return solution[0].T if shared else solution[..., 0]


def inverse(upper: Tensor) -> Tensor:
    return solve(upper[None], torch.eye(len(upper)).to(upper)).T
