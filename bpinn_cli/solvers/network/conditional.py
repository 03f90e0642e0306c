"""The free weights given the hidden weights and the unknown numbers, and their marginal density."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch import Tensor

from bpinn_cli.numerics.qr import log_determinant, qr_factor, solve
from bpinn_cli.numerics.workers import map_in_threads, pieces
from bpinn_cli.solvers.network.calibration import Fit
from bpinn_cli.solvers.network.mode import Linearisation
from bpinn_cli.solvers.network.model import Numbers
from bpinn_cli.solvers.network.system import System

type Solver = Callable[[Tensor], Tensor]

NEAR = 0.03
"""A step that changes the fields by less than this, in their own scales, ends the approach."""
TOLERANCE = 0.02
CHORD_STEPS = 8
IN_CACHE = 300_000
"""A batch holds about this many Jacobian entries."""


class Conditional:
    """`modes` are the optima. Their fields say where to start a nonlinear solve."""

    def __init__(self, system: System, modes: list[Fit]) -> None:
        self.system, self.modes = system, modes

    @cached_property
    def starts(self) -> list[Linearisation]:
        system, starts = self.system, []
        for model in (guide.model for guide in self.modes):
            if model.is_learned:
                starts.append(Linearisation(system, model.free, model.standard))
            else:
                around = [model.values(term.points, term.operator.jets) for term in system.terms]
                starts.append(Linearisation(system, 0 * system.model.free, model.standard, around))
        return starts

    def draw(self, standard: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """For (B, unknowns) z and (B, M) standard normal noise: c, and the log density of z.

        For a linear problem both are exact. Otherwise c is a proposal, and the density is its
        importance weight, whose mean is exact. A proposal that fails has weight zero.
        """
        system = self.system

        def some(part: slice) -> tuple[Tensor, Tensor]:
            numbers = system.posterior.numbers(standard[part])
            free, log_density = (
                self._linear(numbers, noise[part])
                if system.posterior.is_linear
                else self._nonlinear(standard[part], numbers, noise[part])
            )
            return free, log_density - system.remainder(standard[part], numbers)

        # With no unknown number, one factorisation of a linear problem serves every draw.
        is_shared = system.posterior.is_linear and not standard.shape[1]
        batch = len(noise) if is_shared else IN_CACHE // (system.size * system.height)
        parts = map_in_threads(some, pieces(len(noise), batch))
        free, log_density = (torch.cat(part) for part in zip(*parts, strict=True))
        return free, log_density.nan_to_num(-math.inf, -math.inf, -math.inf)

    def _linear(self, numbers: Numbers, noise: Tensor) -> tuple[Tensor, Tensor]:
        system, size = self.system, self.system.size
        physics, rest = system.rows(noise.new_zeros(1, size), numbers)
        kept, log_volume = system.normalised(qr_factor(physics))
        factor = qr_factor(torch.cat([kept.mT, rest], -1))
        free = solve(factor[:, :size, :size], noise - factor[:, :size, -1])
        return free, log_volume - factor[:, -1, -1].square() / 2 - log_determinant(factor, size)

    def predicted(self, standard: Tensor) -> Tensor:
        """c's mean at each z, to first order around the nearest optimum."""
        guesses = [start.regression(standard) for start in self.starts]
        distances = torch.stack([guide.answer.whiten(standard).norm(dim=1) for guide in self.modes])
        return torch.stack(guesses)[distances.argmin(0), torch.arange(len(standard))]

    def _explained(self, physics: Tensor) -> Tensor:
        """The rows, with only that part of each column that the states can make up for."""
        system = self.system
        if system.model.normalisation != "full" or system.state_size in (0, system.size):
            return physics
        basis: Tensor = torch.linalg.qr(physics[:, : system.state_size].mT).Q
        return physics @ basis @ basis.mT

    def _approach(self, standard: Tensor, numbers: Numbers) -> _Frame:
        """Gauss-Newton steps towards the mode. Any point near it will do."""
        system, size = self.system, self.system.size
        free = self.predicted(standard)
        near = NEAR * free.new_tensor([[field.form.scale] for field in system.model.fields])
        for _ in range(6):
            physics, rest = system.rows(free, numbers)
            rows = torch.cat([self._explained(physics), rest], -1)
            factor = qr_factor(rows)
            upper = factor[:, :size, :size]
            step = solve(upper, -factor[:, :size, -1])
            free = free + step
            if not (system.probe_changes(step).abs() > near).any():
                break
        return _Frame(
            free, upper, torch.linalg.solve_triangular(upper.mT, rows[:, :size], upper=False)
        )

    def _chord(
        self, frame: _Frame, numbers: Numbers, free: Tensor, noise: Tensor, newton: Solver
    ) -> Tensor:
        """Newton's method for Q'r(c) = noise, with a Jacobian that is not renewed."""
        for _ in range(CHORD_STEPS):
            error = (self.system.residual(free, numbers)[:, None] @ frame.basis.mT)[:, 0] - noise
            if not (error.norm(dim=1) > TOLERANCE).any():
                break
            free = free - newton(error)
        return free

    def _nonlinear(
        self, standard: Tensor, numbers: Numbers, noise: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Randomise-then-optimise: solve Q'r(c) = noise, with Q from the Jacobian near the mode.

        A Gaussian draw would leave the thin curved sheet on which the physics holds. This stays
        on it, and has density N(noise) |det Q'J(c)|.
        """
        system, size = self.system, self.system.size
        frame = self._approach(standard, numbers)
        newton: Solver = partial(solve, frame.upper)
        free = frame.centre + newton(noise)
        for _ in range(4):
            free = self._chord(frame, numbers, free, noise, newton)
            physics, rest = system.rows(free, numbers)
            projected = frame.basis @ torch.cat([physics, rest], -1).mT
            packed, pivots, _ = torch.linalg.lu_factor_ex(projected[..., :size])
            newton = partial(_lu_solve, packed, pivots)
            distance = (projected[..., -1] - noise).norm(dim=1)
            if not ((distance > TOLERANCE) & (distance < 1e12)).any():
                break
        log_proposal = log_determinant(packed, size) - projected[..., -1].square().sum(1) / 2
        kept, log_volume = system.normalised(qr_factor(physics))
        log_target = log_volume - (kept[..., -1].square().sum(1) + rest[:, -1].square().sum(1)) / 2
        return free, torch.where(distance <= 5 * TOLERANCE, log_target - log_proposal, -math.inf)

    def profile(self, standard: Tensor) -> tuple[Tensor, Tensor]:
        """For (B, unknowns) z: c's mode, and the log density of z with c's volume held fixed.

        In a tangent space that volume changes by nats within a percent of a parameter, as the
        fixed basis stops matching the field. Holding it is like a Jeffreys prior on c.
        """
        system, size = self.system, self.system.size
        numbers, free = system.posterior.numbers(standard), self.predicted(standard)
        for _ in range(6):
            physics, rest = system.rows(free, numbers)
            factor = qr_factor(torch.cat([system.normalised(qr_factor(physics))[0].mT, rest], -1))
            free = free - solve(factor[:, :size, :size], factor[:, :size, -1])
            if not (factor[:, :size, -1].norm(dim=1) > 1).any():
                break
        density = -factor[:, -1, -1].square() / 2 - system.remainder(standard, numbers)
        for effective_dof, sigma in zip(self.starts[0].effective_dof, numbers.sigmas, strict=True):
            density = density + effective_dof * sigma[:, 0].log()
        return free, density

    def bending(self, standard: Tensor, noise: Tensor) -> Tensor:
        """At one z, how far each Gaussian draw of c must move to lie on that sheet."""
        if self.system.posterior.is_linear:
            return torch.zeros_like(noise)
        numbers = self.system.posterior.numbers(standard[None])
        frame = self._approach(standard[None], numbers)
        newton = partial(solve, frame.upper)
        gaussian = frame.centre + newton(noise)
        return self._chord(frame, numbers, gaussian, noise, newton) - gaussian


@dataclass(frozen=True)
class _Frame:
    """A point near the mode, and the factors R and Q' of the Jacobian beside it."""

    centre: Tensor
    upper: Tensor
    basis: Tensor


def _lu_solve(packed: Tensor, pivots: Tensor, vectors: Tensor) -> Tensor:
    solution: Tensor = torch.linalg.lu_solve(packed, pivots, vectors[..., None])
    return solution[..., 0]
