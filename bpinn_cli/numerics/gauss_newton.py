"""Damped Gauss-Newton iteration, for a batch of independent problems.

`least_squares` is the whole method for small dense problems. `minimise` is its loop, for callers
that solve for the step in their own way.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

import torch
from torch import Tensor

from bpinn_cli.numerics.linear_gaussian import LinearGaussian
from bpinn_cli.numerics.qr import qr_factor

CONVERGED = 1e-3
"""A Newton decrement, in nats, that leaves the point within 0.05 posterior sd of the optimum."""
GENTLE = (2.5, 4.0)
"""Damping rates for a single problem whose refused steps are dear."""


class Iterate(Protocol):
    """The points that B problems have reached, with whatever their next steps need.

    With B > 1 it must be a dataclass whose tensors all have the problems on their first axis.
    """

    @property
    def energy(self) -> Tensor | float:
        """(B,) values of what is minimised. NaN marks a point that could not be evaluated."""


def minimise[Point: Iterate](
    start: Point,
    step: Callable[[Point, Tensor, Tensor], Point],
    trials: int,
    is_done: Callable[[Point], Tensor | bool] = lambda _: False,
    *,
    damping: Tensor | float = 0.0,
    rates: tuple[float, float] = (5.0, 6.0),
    retries: float = math.inf,
    patience: float = 1,
) -> tuple[Point, Tensor]:
    """Each problem's best point after at most `trials` steps, and its damping.

    `step(points, damping, indices)` gives a trial point for each problem that is still active.
    One that lowers the energy is kept as it is, with any linearisation that it carries, and the
    damping falls to damping / rates[0]. Otherwise it rises to rates[1] * damping + 1, so 1 should
    be the least damping that matters. A problem is given up after `retries` rises in a row.

    In a narrow curved valley a good step may go uphill, for the next to repair. With `patience`
    above 1, up to that many steps follow one another before the damping rises (the watchdog
    technique): all but the first are undamped, and one that ends at a finished point is kept.
    """
    lowest = _energy(start)
    damping = torch.zeros_like(lowest) + damping
    uphill, rises = torch.zeros_like(lowest), torch.zeros_like(lowest)
    best = current = start
    for _ in range(trials):
        is_active = (rises < retries) & ~_flags(is_done(best), lowest)
        (active,) = is_active.nonzero(as_tuple=True)
        if not len(active):
            break
        trial = step(_take(current, is_active), (damping * (uphill == 0))[active], active)
        energy = torch.full_like(lowest, math.inf).index_copy(0, active, _energy(trial))
        is_kept = energy < lowest
        if patience > 1:
            is_kept[active] |= _flags(is_done(trial), active) & energy[active].isfinite()
        uphill = (uphill + 1) * (is_active & ~is_kept)
        is_lost = is_active & ~is_kept & ((uphill >= patience) | energy.isinf())
        uphill = uphill * ~is_lost
        best = _put(best, is_kept, trial, is_active)
        current = _put(best, uphill > 0, trial, is_active)
        lowest, rises = torch.where(is_kept, energy, lowest), (rises + is_lost) * ~is_kept
        damping = torch.where(is_kept, damping / rates[0], damping)
        damping = torch.where(is_lost, rates[1] * damping + 1, damping)
    return best, damping


def _energy(point: Iterate) -> Tensor:
    energy = torch.as_tensor(point.energy, dtype=torch.float64).reshape(-1)
    return energy.nan_to_num(math.inf, math.inf)


def _flags(flags: Tensor | bool, like: Tensor) -> Tensor:
    return torch.as_tensor(flags, device=like.device).expand(len(like))


def _tensors(point: Any) -> dict[str, Tensor]:
    names = point.__dataclass_fields__
    return {name: part for name in names if isinstance(part := getattr(point, name), Tensor)}


def _take(point: Any, rows: Tensor) -> Any:
    if rows.all():
        return point
    return replace(point, **{name: part[rows] for name, part in _tensors(point).items()})


def _put(point: Any, rows: Tensor, other: Any, other_rows: Tensor) -> Any:
    """`point` with these rows from `other`, which holds only `other_rows`. Both are masks."""
    if rows.all() or not rows.any():
        return other if rows.any() else point
    (indices,), new = rows.nonzero(as_tuple=True), _tensors(_take(other, rows[other_rows]))
    parts = {name: part.index_copy(0, indices, new[name]) for name, part in _tensors(point).items()}
    return replace(point, **parts)


@dataclass(frozen=True)
class Quadratic:
    """|r(x + step)|^2 / 2, to first order in r, as energy - decrement + |upper step + pull|^2 / 2.

    `x` and `pull` are (B, D). `upper` is the (B, D, D) QR factor of the Jacobian, so upper' upper
    is the precision of Laplace's approximation. The energy is infinite where a point failed.
    """

    x: Tensor
    upper: Tensor
    pull: Tensor
    energy: Tensor

    @classmethod
    def of(cls, x: Tensor, residual: Tensor, jacobian: Tensor) -> Quadratic:
        law = LinearGaussian(qr_factor(torch.cat([jacobian, residual[:, None]], 1)))
        energy = law.energy.where(law.factor.isfinite().flatten(1).all(1), math.inf)
        return cls(x, law.upper, law.pull, energy)

    @property
    def decrement(self) -> Tensor:
        """The (B,) Newton decrements: the fall in energy that a full step promises."""
        return (self.pull.square().sum(1) / 2).where(self.energy.isfinite(), math.inf)

    def step(self, ridge: Tensor) -> Tensor:
        """The solution of (J J' + ridge I) step = -J r, for (B,) ridges."""
        size = self.x.shape[1]
        penalty = ridge.sqrt()[:, None, None] * torch.eye(size + 1, size).to(ridge)
        rows = torch.cat([self.upper.mT, self.pull[:, None]], 1)
        return LinearGaussian(qr_factor(torch.cat([rows, penalty], 2))).mean


def least_squares(
    linearise: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]],
    start: Tensor,
    trials: int = 50,
    tolerance: float = CONVERGED,
    damping: float = 0.5,
    patience: float = 1,
) -> Quadratic:
    """Levenberg-Marquardt on |r(x)|^2 / 2 from (B, D) starts. Any prior is among the rows of r.

    `linearise(x, indices)` is called once a trial, with the (A, D) points of the problems that are
    still active, and gives (A, N) residuals and (A, D, N) Jacobians. NaN in either refuses a point.
    A problem has converged if its `decrement` in the result is below `tolerance`.

    The ridge is damping * |J r|. It fades at the optimum, and keeps a step shorter than
    1 / damping, so x should be in units such as prior sds.
    """

    def step(here: Quadratic, damping: Tensor, indices: Tensor) -> Quadratic:
        gradient = (here.pull[:, None] @ here.upper)[:, 0]
        x = here.x + here.step(damping * gradient.norm(dim=1))
        return Quadratic.of(x, *linearise(x, indices))

    def is_done(here: Quadratic) -> Tensor:
        return (here.decrement < tolerance) | here.energy.isinf()

    first = Quadratic.of(start, *linearise(start, torch.arange(len(start), device=start.device)))
    # Twelve rises leave steps shorter than 1e-8, which rounding would hide.
    return minimise(first, step, trials, is_done, damping=damping, retries=12, patience=patience)[0]


def ridge_cholesky(gram: Tensor, ridge: Tensor) -> Tensor:
    """The lower factor of gram + ridge I, for (B,) ridges. Only the lower triangle is read."""
    matrix = gram.clone()
    matrix.diagonal(dim1=1, dim2=2).add_(ridge[:, None])
    cholesky: Tensor = torch.linalg.cholesky_ex(matrix).L
    return cholesky


def geodesic_step(
    x: Tensor,
    residual: Tensor,
    jacobian: Tensor,
    cholesky: Tensor,
    residual_at: Callable[[Tensor], Tensor],
    probe: float,
) -> Tensor:
    """The next (B, D) point for (|r(x)|^2 + |x|^2) / 2, with geodesic acceleration.

        v = -A^-1 (J r + x),    next = x + v - A^-1 J r_vv / 2,

    where `cholesky` factors A = J J' + (1 + damping) I, and r's second derivative along v is a
    difference over `probe` times v. The step then follows a curved valley (Transtrum and Sethna).
    """

    def descent(rows: Tensor, prior: Tensor | float = 0.0) -> Tensor:
        gradient = ((rows[:, None] @ jacobian.mT)[:, 0] + prior).to(cholesky)[..., None]
        half = torch.linalg.solve_triangular(cholesky, gradient, upper=False)
        solution: Tensor = torch.linalg.solve_triangular(cholesky.mT, half, upper=True)
        return -solution[..., 0].to(x)

    velocity = descent(residual, x)
    slope = (residual_at(x + probe * velocity) - residual) / probe
    return x + velocity + descent((slope - (velocity[:, None] @ jacobian)[:, 0]) / probe)
